-- ARGV: whether the delayed ones are wanted; how many to leave out; the most to return.
-- Returns some entries, in the order of delivery.
check_keys()
local is_delayed, skip, most = ARGV[4] == '1', tonumber(ARGV[5]), tonumber(ARGV[6])
if not is_delayed then
  for _, list in ipairs({ 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, SUSPECTS }) do
    local length = redis.call('LLEN', KEYS[list])
    if skip < length then
      return redis.call('LRANGE', KEYS[list], skip, skip + math.min(most, how_many('ready')) - 1)
    end
    skip = skip - length
  end
end
local entries = delayed_members(is_delayed, skip, math.min(most, how_many('delayed')))
for index, member in ipairs(entries) do
  entries[index] = undelayed(member)
end
return entries
