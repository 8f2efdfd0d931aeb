-- Returns the ready, delayed, running and dead counts.
check_keys()
local due, ready, running = redis.call('ZCOUNT', DELAYED, '-inf', now), 0, 0
for list = 1, SUSPECTS do
  ready = ready + redis.call('LLEN', KEYS[list])
end
for _, claim in ipairs(redis.call('ZRANGE', CLAIMS, 0, -1)) do
  running = running + select(2, (redis.call('HGET', HELD, claim .. ':marks') or ''):gsub('%.', ''))
end
return { ready + due, redis.call('ZCARD', DELAYED) - due, running, redis.call('LLEN', DEAD) }
