-- Returns 1 when the lease has ended, or 0 if this must run again.
check_keys()
return end_lease(LEASE, 0) and 1 or 0
