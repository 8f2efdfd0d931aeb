-- Entries up to this size are not noted in a queue's `sizes`.
local SMALL = 2048

-- Fails if the key holds another type. Returns whether it exists.
local function check(key, wanted)
  local found = redis.call('TYPE', key).ok
  if found ~= 'none' and found ~= wanted then
    error(redis.error_reply('WRONGTYPE the key ' .. key .. ' is a ' .. found .. ', where Postrider keeps a '
      .. wanted .. '; rename or delete it'))
  end
  return found ~= 'none'
end

local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- `unpack` fails near 8,000 values, so a long command is sent in slices. Returns the last reply.
local function sliced(command, key, values, first, last)
  local reply
  for from = first, last, 1000 do
    reply = redis.call(command, key, unpack(values, from, math.min(from + 999, last)))
  end
  return reply
end

-- Asks about each of these values in slices, and returns all the answers.
local function answers(command, key, values, first, last)
  local all = first <= last and redis.call(command, key, unpack(values, first, math.min(first + 999, last))) or {}
  for from = first + 1000, last, 1000 do
    for _, answer in ipairs(answers(command, key, values, from, math.min(from + 999, last))) do
      all[#all + 1] = answer
    end
  end
  return all
end

-- The hash with the holder of each unique key whose message expires. It has the set's hash tag.
local function holders_of(unique)
  return unique .. ':holders'
end

local function check_unique(unique)
  check(holders_of(unique), 'hash')
  return check(unique, 'set')
end

-- Wakes a queue's idle workers. Returns false if the account has no right to the channel.
local function ring(channel)
  return type(redis.pcall('PUBLISH', channel, '')) == 'number'
end

-- Knowing the largest entry lets a fetch take many at once and still keep to its bytes.
local function note_size(sizes, part, size)
  if size > SMALL and size > tonumber(redis.call('HGET', sizes, part) or 0) then
    redis.call('HSET', sizes, part, size)
  end
end

-- It differs after any change, also one made by hand or by a flush.
local function bindings_version(key)
  check(key, 'hash')
  return (redis.call('HGET', key, 'version') or '') .. redis.call('HLEN', key)
end

