-- KEYS: for each group, its list or sorted set, and its queue's sizes and unique messages; then
-- perhaps the bindings.
-- ARGV: the bindings' version and the publisher's time; then for each group its channel, delay,
-- largest size, whether it has unique messages, its count and its entries.
-- Returns 'stale' if the bindings have changed, 'unheard' if a channel was refused, or else 'done';
-- and which entries were skipped, counted from 0 through all groups.
if #KEYS % 3 == 1 and bindings_version(KEYS[#KEYS]) ~= ARGV[1] then
  return { 'stale', {} }
end

local groups, at, counted, skipped = {}, 3, 0, {}
for key = 1, #KEYS - 2, 3 do
  local delay, largest, last = tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), at + 4 + ARGV[at + 4]
  local exists, has_unique = check(KEYS[key], delay > 0 and 'zset' or 'list'), ARGV[at + 3] == '1'
  if largest > SMALL then
    check(KEYS[key + 1], 'hash')
  end
  if has_unique then
    check(KEYS[key + 2], 'hash')
  end
  groups[#groups + 1] = { key, ARGV[at], delay, largest, at + 5, last, exists, has_unique }
  at = last + 1
end

-- Returns the entries that are to be stored, and what their keys are then to hold.
local function without_duplicates(key, first, last, skip)
  local keys, holders, is_taken, kept, taken = {}, {}, {}, {}, {}
  for index = 1, last - first + 1 do
    local unique, holder = uniqueness(ARGV[first + index - 1], skip)
    keys[index], holders[index] = unique or '', holder
  end
  for index, old in ipairs(values_of(key, keys)) do
    local unique, holder = keys[index], holders[index]
    -- A holder starts with the time at which its message expires.
    if holder and (is_taken[unique] or old and (tonumber(old:sub(1, 15)) or 0) > tonumber(ARGV[2])) then
      skipped[#skipped + 1] = counted + index - 1
    else
      kept[#kept + 1] = ARGV[first + index - 1]
      if holder then
        is_taken[unique], taken[#taken + 1], taken[#taken + 2] = true, unique, holder
      end
    end
  end
  return kept, taken
end

local is_heard = true
for _, group in ipairs(groups) do
  local key, channel, delay, largest, first, last, exists, has_unique = unpack(group)
  local entries, taken, count = ARGV, {}, last - first + 1
  if has_unique then
    entries, taken = without_duplicates(KEYS[key + 2], first, last, delay > 0 and 21 or 0)
    first, last = 1, #entries
  end
  local is_news = not exists
  if delay == 0 then
    sliced('RPUSH', KEYS[key], entries, first, last)
  else
    -- The clock rounds down, so one more millisecond keeps a message from being early.
    local due, members = string.format('%d', clock() + delay + 1), {}
    is_news = redis.call('ZCOUNT', KEYS[key], '-inf', due) == 0
    for index = first, last do
      members[#members + 1] = due
      members[#members + 1] = entries[index]
    end
    sliced('ZADD', KEYS[key], members, 1, #members)
  end
  -- A key comes after its message: on its own, it would have that skipped for ever.
  sliced('HSET', KEYS[key + 2], taken, 1, #taken)
  if last >= first then
    note_size(KEYS[key + 1], delay == 0 and 'ready' or 'delayed', largest)
    is_heard = (not is_news or ring(channel)) and is_heard
  end
  counted = counted + count
end
return { is_heard and 'done' or 'unheard', skipped }
