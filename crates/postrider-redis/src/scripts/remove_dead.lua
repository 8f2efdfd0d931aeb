-- ARGV: for each letter its id, and the rank and the entry that take its place, if any does.
-- Returns how many were still there.
check_keys()
local removed = 0
for at = 4, #ARGV, 3 do
  local id, entry = ARGV[at], ARGV[at + 2]
  -- The copy comes first, as a script that fails is not rolled back.
  if entry ~= '' and #redis.call('XRANGE', DEAD, id, id) > 0 then
    push('RPUSH', ARGV[at + 1] + 1, { entry })
  end
  removed = removed + redis.call('XDEL', DEAD, id)
end
if redis.call('XLEN', DEAD) == 0 then
  redis.call('DEL', DEAD)
end
return removed
