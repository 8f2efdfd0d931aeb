-- KEYS: the bindings. ARGV: the version that the caller has.
-- Returns the version, and the bindings if that is another.
local version = bindings_version(KEYS[1])
return { version, version ~= ARGV[1] and redis.call('HKEYS', KEYS[1]) }
