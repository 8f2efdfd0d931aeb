-- KEYS: for each group, its list or sorted set and its queue's sizes; then perhaps the bindings.
-- ARGV: the bindings' version; then for each group its channel, delay, largest size, count, entries.
-- Returns 'stale' if the bindings have changed, 'unheard' if a channel was refused, or else 'done'.
if #KEYS % 2 == 1 and bindings_version(KEYS[#KEYS]) ~= ARGV[1] then
  return 'stale'
end

local groups, at = {}, 2
for key = 1, #KEYS - 1, 2 do
  local delay, largest, last = tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), at + 3 + ARGV[at + 3]
  local exists = check(KEYS[key], delay > 0 and 'zset' or 'list')
  if largest > SMALL then
    check(KEYS[key + 1], 'hash')
  end
  groups[#groups + 1] = { key, ARGV[at], delay, largest, at + 4, last, exists }
  at = last + 1
end

local is_heard = true
for _, group in ipairs(groups) do
  local key, channel, delay, largest, first, last, exists = unpack(group)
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
  note_size(KEYS[key + 1], delay == 0 and 'ready' or 'delayed', largest)
  if is_news and not ring(channel) then
    is_heard = false
  end
end
return is_heard and 'done' or 'unheard'
