-- What the scripts on one queue share.
-- KEYS: the ready lists from rank 0 to 9, then those named below.
-- ARGV: the channel, the lease, and its length; then each script's own.
--
-- A claim is what one fetch took from one list. Its entries are a list of their own, and `held` has
-- where they came from and a mark for each, '.' while it is open. So an ack writes no entry.
local TOP, SUSPECTS = 10, 11
local DELAYED, DEAD, LEASES, CLAIMS, HELD, SIZES, UNIQUE = unpack(KEYS, 12, 18)
local CHANNEL, LEASE, LENGTH = ARGV[1], ARGV[2], tonumber(ARGV[3])
local LOST, OPEN = '\0lost', string.byte('.')
local now = clock()

-- One run moves about this much at most.
local MAX_ENTRIES, MAX_BYTES = 4096, 8 * 1024 * 1024

local function check_keys()
  for list = 1, SUSPECTS do
    check(KEYS[list], 'list')
  end
  for key, wanted in pairs({ [DELAYED] = 'zset', [DEAD] = 'stream', [LEASES] = 'zset', [CLAIMS] = 'zset', [HELD] = 'hash', [SIZES] = 'hash' }) do
    check(key, wanted)
  end
end

-- A lease that has run out can be renewed, until someone starts to end it by setting it to 0.
local function renew()
  local expiry = tonumber(redis.call('ZSCORE', LEASES, LEASE) or 0)
  if expiry == 0 then
    error(redis.error_reply('LEASELOST the lease has ended'))
  end
  -- If a living worker is late, the server may have stood still, and the others deserve their turn.
  if expiry <= now then
    for _, late in ipairs(redis.call('ZRANGE', LEASES, '(0', now, 'BYSCORE', 'LIMIT', 0, 1000)) do
      redis.call('ZADD', LEASES, now + 3000, late)
    end
  end
  redis.call('ZADD', LEASES, now + LENGTH, LEASE)
end

local function largest(part)
  return tonumber(redis.call('HGET', SIZES, part) or SMALL)
end

-- How many of a part's entries one run may take.
local function how_many(part)
  return math.max(1, math.min(MAX_ENTRIES, math.floor(MAX_BYTES / largest(part))))
end

local function forget_size(part, ...)
  if redis.call('EXISTS', ...) == 0 then
    redis.call('HDEL', SIZES, part)
  end
end

-- Some of those that are still delayed, or else of those that are due.
local function delayed_members(is_delayed, skip, most)
  local from, to = is_delayed and '(' .. string.format('%d', now) or '-inf', is_delayed and '+inf' or now
  return redis.call('ZRANGE', DELAYED, from, to, 'BYSCORE', 'LIMIT', skip, most)
end

-- A delayed member's entry, and its list. What is not ours goes on whole, to be found out as poison.
local function undelayed(member)
  local rank = #member > 21 and member:match('^%zdue(%d)')
  return rank and member:sub(22) or member, (rank or 0) + 1
end

local function bury(entry)
  redis.call('XADD', DEAD, '*', 'entry', entry)
end

-- Another message can have taken the key of one that expires, so that is freed by its holder alone.
local function free_keys(entries)
  local freed, count, keys, holders, match = {}, 0, {}, {}, string.match
  for index = 1, #entries do
    local entry = entries[index]
    local key = match(entry, '^%zone(................)')
    if key then
      count = count + 1
      freed[count] = key
    elseif match(entry, '^%zttl') then
      keys[#keys + 1], holders[#holders + 1] = entry:sub(5, 20), entry:sub(21, 43)
    end
  end
  local expiring = count + 1
  for index, holder in ipairs(answers('HMGET', holders_of(UNIQUE), keys, 1, #keys)) do
    freed[#freed + 1] = holder == holders[index] and keys[index] or nil
  end
  sliced('SREM', UNIQUE, freed, 1, #freed)
  sliced('HDEL', holders_of(UNIQUE), freed, expiring, #freed)
end

local function with_losses(entry, change)
  local lost = 0
  if #entry > #LOST and entry:sub(1, #LOST) == LOST then
    lost, entry = entry:byte(#LOST + 1), entry:sub(#LOST + 2)
  end
  lost = math.min(change(lost), 255)
  return lost > 0 and LOST .. string.char(lost) .. entry or entry
end

-- With LPUSH, the last entry ends up at the head.
local function push(command, list, entries)
  local size = 0
  for _, entry in ipairs(entries) do
    size = math.max(size, #entry)
  end
  if sliced(command, KEYS[list], entries, 1, #entries) == #entries and list ~= SUSPECTS then
    ring(CHANNEL)
  end
  if list ~= SUSPECTS then
    note_size(SIZES, 'ready', size)
  end
end

-- It cannot be among KEYS, but it has their hash tag.
local function claim_key(claim)
  return CHANNEL .. ':claim:' .. claim
end

-- Returns the list that the claim came from, and its entries, which are unique no longer.
local function load_claim(claim)
  local entries, prefixes = redis.call('LRANGE', claim_key(claim), 0, -1), { ['\0one'] = 20, ['\0ttl'] = 43 }
  for index, entry in ipairs(entries) do
    local prefix = prefixes[entry:sub(1, 4)]
    entries[index] = prefix and #entry > prefix and entry:sub(prefix + 1) or entry
  end
  return tonumber(redis.call('HGET', HELD, claim)), entries
end

local function drop_claim(claim)
  redis.call('DEL', claim_key(claim))
  redis.call('HDEL', HELD, claim, claim .. ':marks')
  redis.call('ZREM', CLAIMS, claim)
end

-- Puts what is open under a lease back at the head of its lists. Returns whether that was all.
local function end_lease(lease, losses)
  local moved, bytes = 0, 0
  local function add(lost)
    return lost + losses
  end
  redis.call('ZADD', LEASES, 'XX', 0, lease)
  while moved < MAX_ENTRIES and bytes < MAX_BYTES do
    local claim = redis.call('ZREVRANGEBYLEX', CLAIMS, '(' .. lease .. ';', '[' .. lease .. ':', 'LIMIT', 0, 1)[1]
    if not claim then
      redis.call('ZREM', LEASES, lease)
      return true
    end
    local marks, open = redis.call('HGET', HELD, claim .. ':marks'), {}
    if marks then
      local list, entries = load_claim(claim)
      for index = #entries, 1, -1 do
        bytes = bytes + #entries[index]
        if marks:byte(index) == OPEN then
          open[#open + 1] = with_losses(entries[index], add)
        end
      end
      push('LPUSH', list, open)
    end
    drop_claim(claim)
    moved = moved + (marks and #marks or 1)
  end
  return false
end

-- The lease other than ours that runs out first, and when.
local function first_other_lease()
  local first = redis.call('ZRANGE', LEASES, 0, 1, 'WITHSCORES')
  local at = first[1] == LEASE and 3 or 1
  return first[at], tonumber(first[at + 1])
end

-- Milliseconds until there may be something to fetch, up to an hour.
local function outlook(allowance)
  if redis.call('EXISTS', unpack(KEYS, 1, TOP)) > 0 then
    return 0
  end
  local due = tonumber(redis.call('ZRANGE', DELAYED, 0, 0, 'WITHSCORES')[2]) or math.huge
  local _, expiry = first_other_lease()
  -- An allowance does not last, so a lease that it protects is looked at again soon.
  local ends = expiry and math.max(expiry, math.min(expiry + allowance, now + 250)) or math.huge
  return math.max(0, math.min(due - now, ends - now, 3600000))
end

