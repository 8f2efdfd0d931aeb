-- KEYS: the layout. ARGV: our version, and whether to note it. Returns the version in use.
check(KEYS[1], 'string')
if ARGV[2] == '1' then
  redis.call('SET', KEYS[1], ARGV[1], 'NX')
end
return redis.call('GET', KEYS[1]) or ARGV[1]
