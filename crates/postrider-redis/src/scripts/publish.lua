-- KEYS: for each group, its list or sorted set, and its queue's sizes and unique messages; then
-- perhaps the bindings.
-- ARGV: the bindings' version and the publisher's time; then for each group its channel, delay,
-- largest size, how many lists follow its entries, its count and its entries. If any is unique, a
-- list has each one's key, or nothing; if such a one expires, or two have one key, another has each
-- one's holder.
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
    check_unique(KEYS[key + 2])
  end
  groups[#groups + 1] = { key, ARGV[at], delay, largest, at + 5, last, exists, lists }
  at = last + 1 + lists * ARGV[at + 4]
end

-- Moves the entries that are to be stored to the front. Returns the place of the last, the holders
-- that are to be set, and the keys that are to have none.
local function without_duplicates(set, first, count, has_holders)
  local given, keys, last_key, holders, displaced = ARGV, first + count, first + 2 * count - 1, {}, {}
  local was_taken, any = answers('SMISMEMBER', set, given, keys, last_key), 0
  for index = 1, count do
    any = any + was_taken[index]
  end
  if any == 0 and not has_holders then
    return keys - 1, holders, displaced
  end

  local is_taken, last = {}, first - 1
  local olds = any > 0 and answers('HMGET', holders_of(set), given, keys, last_key) or {}
  for index = 1, count do
    local key, old = given[keys + index - 1], olds[index]
    -- A holder starts with the time at which its message expires.
    local has_expired = old and (tonumber(old:sub(1, 15)) or math.huge) <= tonumber(given[2])
    if key ~= '' and (is_taken[key] or was_taken[index] == 1 and not has_expired) then
      skipped[#skipped + 1] = counted + index - 1
    else
      local holder = has_holders and given[last_key + index] or ''
      last, is_taken[key] = last + 1, true
      given[last] = given[first + index - 1]
      if holder ~= '' then
        holders[#holders + 1] = key
        holders[#holders + 1] = holder
      elseif old then
        displaced[#displaced + 1] = key
      end
    end
  end
  return last, holders, displaced
end

local is_heard = true
for _, group in ipairs(groups) do
  local key, channel, delay, largest, first, last, exists, lists = unpack(group)
  local set, count, holders, displaced = KEYS[key + 2], last - first + 1, nil, nil
  if lists > 0 then
    last, holders, displaced = without_duplicates(set, first, count, lists > 1)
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
  if lists > 0 then
    sliced('HSET', holders_of(set), holders, 1, #holders)
    sliced('HDEL', holders_of(set), displaced, 1, #displaced)
    sliced('SADD', set, ARGV, first + count, first + 2 * count - 1)
    -- An entry that is not unique has the empty key. Writing that also gives `WAIT` something to wait
    -- for when all is skipped, as it is when a publish is repeated after a wait that failed.
    redis.call('SADD', set, '')
    redis.call('SREM', set, '')
  end
  if last >= first then
    note_size(KEYS[key + 1], delay == 0 and 'ready' or 'delayed', largest)
    is_heard = (not is_news or ring(channel)) and is_heard
  end
  counted = counted + count
end
return { is_heard and 'done' or 'unheard', skipped }
