check_keys()
redis.call('ZADD', LEASES, now + LENGTH, LEASE)
-- Idle workers must learn of this lease, to notice if it runs out.
ring(CHANNEL)
