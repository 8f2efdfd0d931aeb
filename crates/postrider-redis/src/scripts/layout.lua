-- KEYS: the layout. ARGV: our version. Returns the version in use.
check(KEYS[1], 'string')
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET') or ARGV[1]
