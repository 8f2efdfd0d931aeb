-- Returns the ready, delayed, running and dead counts, and how the first ready entries start.
check_keys()
local due, ready, running, heads = redis.call('ZCOUNT', DELAYED, '-inf', now), 0, 0, {}
for list = 1, SUSPECTS do
  ready = ready + redis.call('LLEN', KEYS[list])
  heads[#heads + 1] = (redis.call('LINDEX', KEYS[list], 0) or ''):sub(1, 64)
end
heads[#heads + 1] = undelayed(delayed_members(false, 0, 1)[1] or ''):sub(1, 64)
for _, claim in ipairs(redis.call('ZRANGE', CLAIMS, 0, -1)) do
  running = running + select(2, (redis.call('HGET', HELD, claim .. ':marks') or ''):gsub('%.', ''))
end
return { ready + due, redis.call('ZCARD', DELAYED) - due, running, redis.call('XLEN', DEAD), heads }
