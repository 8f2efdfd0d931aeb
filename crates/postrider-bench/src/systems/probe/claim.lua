local taken = redis.call('LPOP', KEYS[1], ARGV[1]) or {}
if #taken > 0 then
    redis.call('RPUSH', KEYS[2], unpack(taken))
end
return taken
