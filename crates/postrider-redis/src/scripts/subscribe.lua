-- A right that is found missing half way through a script would lose what it was moving.
for _, call in ipairs({ { 'RPUSH', 0 }, { 'LPUSH', 0 }, { 'LRANGE', 0, 0 }, { 'HSET', 0, 0 }, { 'HGET', 0 }, { 'HMGET', 0 }, { 'HDEL', 0 },
  { 'ZADD', 0, 0 }, { 'ZREM', 0 }, { 'ZREMRANGEBYRANK', 0, 0 }, { 'ZCOUNT', 0, 0 }, { 'ZRANGE', 0, 0 }, { 'XADD', '*', 0, 0 }, { 'EXISTS' }, { 'DEL' } }) do
  if not redis.acl_check_cmd(call[1], claim_key(LEASE), unpack(call, 2)) then
    return redis.error_reply('NOPERM a worker needs the command ' .. call[1] .. ' on the keys postrider:*')
  end
end
check_keys()
redis.call('ZADD', LEASES, now + LENGTH, LEASE)
-- Idle workers must learn of this lease, to notice if it runs out.
ring(CHANNEL)
