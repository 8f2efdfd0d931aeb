-- KEYS: for each group, its list or sorted set, and its queue's sizes and unique messages; then
-- perhaps the bindings.
-- ARGV: the bindings' version and the publisher's time; then for each group its channel, delay,
-- largest size, how many lists follow its entries, its count and its entries. If any is unique, a
-- list has each one's key, or nothing; if such a one expires, another has each one's holder.
-- Returns 'stale' if the bindings have changed, 'unheard' if a channel was refused, or else 'done';
-- and which entries were skipped, counted from 0 through all groups.
if #KEYS % 3 == 1 and bindings_version(KEYS[#KEYS]) ~= ARGV[1] then
  return { 'stale', {} }
end

local groups, at, counted, skipped = {}, 3, 0, {}
for key = 1, #KEYS - 2, 3 do
  local delay, largest, last = tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), at + 4 + ARGV[at + 4]
  local exists, lists = check(KEYS[key], delay > 0 and 'zset' or 'list'), tonumber(ARGV[at + 3])
  if largest > SMALL then
    check(KEYS[key + 1], 'hash')
  end
  if lists > 0 then
    check(KEYS[key + 2], 'hash')
  end
  groups[#groups + 1] = { key, ARGV[at], delay, largest, at + 5, last, exists, lists }
  at = last + 1 + lists * ARGV[at + 4]
end

-- Moves the entries that are to be stored to the front. Returns the place of the last, and what
-- their keys are then to hold.
local function without_duplicates(key, first, count, has_holders)
  local given, is_taken, taken, last, taken_count = ARGV, {}, {}, first - 1, 0
  local olds = values_of(key, given, first + count, first + 2 * count - 1)
  for index = 0, count - 1 do
    local unique, old = given[first + count + index], olds[index + 1]
    -- A holder starts with the time at which its message expires, if it does.
    if is_taken[unique] or old and (tonumber(old:sub(1, 15)) or math.huge) > tonumber(given[2]) then
      skipped[#skipped + 1] = counted + index
    else
      last = last + 1
      given[last] = given[first + index]
      if unique ~= '' then
        taken_count = taken_count + 2
        is_taken[unique], taken[taken_count - 1], taken[taken_count] = true, unique, has_holders and given[first + 2 * count + index] or ''
      end
    end
  end
  return last, taken
end

local is_heard = true
for _, group in ipairs(groups) do
  local key, channel, delay, largest, first, last, exists, lists = unpack(group)
  local taken, count = {}, last - first + 1
  if lists > 0 then
    last, taken = without_duplicates(KEYS[key + 2], first, count, lists > 1)
  end
  local is_news = not exists
  if delay == 0 then
    sliced('RPUSH', KEYS[key], ARGV, first, last)
  else
    -- The clock rounds down, so one more millisecond keeps a message from being early.
    local due, members = string.format('%d', clock() + delay + 1), {}
    is_news = redis.call('ZCOUNT', KEYS[key], '-inf', due) == 0
    for index = first, last do
      members[#members + 1] = due
      members[#members + 1] = ARGV[index]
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
