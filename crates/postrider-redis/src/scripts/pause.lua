-- KEYS: the paused queues. ARGV: a queue, and whether it is one. It is a script to run on a full server.
check(KEYS[1], 'set')
redis.call(ARGV[2] == '1' and 'SADD' or 'SREM', KEYS[1], ARGV[1])
