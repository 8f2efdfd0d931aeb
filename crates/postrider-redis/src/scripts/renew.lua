-- ARGV: the allowance. Returns the outlook.
check(LEASES, 'zset')
renew()
return outlook(tonumber(ARGV[4]))
