-- ARGV: the state, and the most to delete. Returns how many were.
check_keys()
local state, most, has_unique = ARGV[4], tonumber(ARGV[5]), check_unique(UNIQUE)
if state == 'Dead' then
  local count = redis.call('XLEN', DEAD)
  redis.call('UNLINK', DEAD)
  return count
end

local entries = {}
for list = 1, state == 'Ready' and SUSPECTS or 0 do
  entries = #entries > 0 and entries or redis.call('LPOP', KEYS[list], math.min(most, how_many('ready'))) or {}
end
if #entries == 0 then
  local members = delayed_members(state == 'Delayed', 0, math.min(most, how_many('delayed')))
  sliced('ZREM', DELAYED, members, 1, #members)
  for index, member in ipairs(members) do
    entries[index] = undelayed(member)
  end
end
if has_unique then
  free_keys(entries)
end
forget_size('ready', unpack(KEYS, 1, TOP))
forget_size('delayed', DELAYED)
return #entries
