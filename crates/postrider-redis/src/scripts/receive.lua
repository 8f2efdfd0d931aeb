-- ARGV: the allowance; whether to take a suspect; the most messages and bytes; the first tag.
-- Returns the outlook, and the entries of each new claim.
local allowance, most, budget, tag = tonumber(ARGV[4]), tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local is_suspect = ARGV[5] == '1'

local function promote_due()
  local due = delayed_members(false, 0, how_many('delayed'))
  if #due == 0 then
    return
  end
  local lists = {}
  for _, member in ipairs(due) do
    local entry, list = undelayed(member)
    lists[list] = lists[list] or {}
    table.insert(lists[list], entry)
  end
  for list, entries in pairs(lists) do
    push('RPUSH', list, entries)
  end
  redis.call('ZREMRANGEBYRANK', DELAYED, 0, #due - 1)
  forget_size('delayed', DELAYED)
end

local claims, has_unique = {}, check_unique(UNIQUE)

local function claim_from(list, size)
  local taken = {}
  while most > #taken and budget > 0 do
    local count = math.min(most - #taken, math.max(1, math.floor(budget / size)))
    local popped = redis.call('LPOP', KEYS[list], count)
    if not popped then
      break
    end
    local before = #taken
    for index, entry in ipairs(popped) do
      taken[before + index], budget = entry, budget - #entry
    end
  end
  if #taken > 0 then
    local claim = string.format('%s:%012x', LEASE, tag)
    -- Packing them into one string would double the cost: Lua hashes each byte of a new string.
    sliced('RPUSH', claim_key(claim), taken, 1, #taken)
    redis.call('HSET', HELD, claim, list, claim .. ':marks', string.rep('.', #taken))
    redis.call('ZADD', CLAIMS, 0, claim)
    if has_unique then
      free_keys(taken)
    end
    claims[#claims + 1], most, tag = taken, most - #taken, tag + #taken
  end
end

check_keys()
renew()
local other, expiry = first_other_lease()
if other and expiry <= now - allowance then
  end_lease(other, 1)
end
promote_due()
if is_suspect then
  claim_from(SUSPECTS, budget)
else
  local size = largest('ready')
  for list = TOP, 1, -1 do
    claim_from(list, size)
  end
  if size > SMALL then
    forget_size('ready', unpack(KEYS, 1, TOP))
  end
end
return { outlook(allowance), claims }
