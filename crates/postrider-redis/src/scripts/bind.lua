-- KEYS: the bindings. ARGV: a new version, then bindings.
check(KEYS[1], 'hash')
for index = 2, #ARGV do
  if redis.call('HSET', KEYS[1], ARGV[index], '') == 1 then
    redis.call('HSET', KEYS[1], 'version', ARGV[1])
  end
end
