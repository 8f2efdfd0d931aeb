-- KEYS: the workers. ARGV: an id, its record or nothing, and how many milliseconds that lasts.
check(KEYS[1], 'hash')
local now, sample = clock(), redis.call('HRANDFIELD', KEYS[1], 4, 'WITHVALUES')
-- A worker that dies leaves its record behind.
for at = 1, #sample, 2 do
  if (tonumber(sample[at + 1]:sub(1, 15)) or 0) < now then
    redis.call('HDEL', KEYS[1], sample[at])
  end
end
if ARGV[2] == '' then
  redis.call('HDEL', KEYS[1], ARGV[1])
else
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%015d', now + ARGV[3]) .. ARGV[2])
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
