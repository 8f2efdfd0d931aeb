-- ARGV: for each claim, oldest first: its first tag; the marks that the caller expects, and its new
-- ones; the number of moves; and for each move its index, its kind, a number and an entry.
--
-- An ack is only a mark. A move is made only if its message is still open, so this can be repeated.
check_keys()
renew()

local function none()
  return 0
end

-- After a failover the server may have lost settlements that the caller takes for made. Their
-- messages must stay open, so only what this call settles is added to the server's marks.
local function merged(marks, expected, new_marks)
  if marks == expected then
    return new_marks
  end
  return (marks:gsub('()%.', function(index)
    return expected:byte(index) == OPEN and new_marks:sub(index, index)
  end))
end

local at, handed_back = 4, {}
while at <= #ARGV do
  local claim, moves = LEASE .. ':' .. ARGV[at], tonumber(ARGV[at + 3])
  local marks = redis.call('HGET', HELD, claim .. ':marks')
  local list, entries, released = nil, nil, {}
  for move = at + 4, at + 3 + moves * 4, 4 do
    local index, kind, number, entry = tonumber(ARGV[move]), ARGV[move + 1], tonumber(ARGV[move + 2]), ARGV[move + 3]
    if marks and marks:byte(index) == OPEN then
      if not entries and (kind == 'release' or kind == 'isolate') then
        list, entries = load_claim(claim)
      end
      if kind == 'release' then
        released[#released + 1] = index
      elseif kind == 'isolate' then
        push('RPUSH', SUSPECTS, { with_losses(entries[index], none) })
      elseif kind == 'ready' then
        push('RPUSH', number + 1, { entry })
      elseif kind == 'delay' then
        local due = now + number + 1
        if redis.call('ZCOUNT', DELAYED, '-inf', due) == 0 then
          ring(CHANNEL)
        end
        redis.call('ZADD', DELAYED, due, entry)
        note_size(SIZES, 'delayed', #entry)
      else
        bury(entry)
      end
    end
  end
  if #released > 0 then
    table.sort(released, function(one, other) return one > other end)
    for place, index in ipairs(released) do
      released[place] = entries[index]
    end
    handed_back[#handed_back + 1] = { list, released }
  end
  marks = marks and merged(marks, ARGV[at + 1], ARGV[at + 2])
  if marks and marks:find('.', 1, true) then
    redis.call('HSET', HELD, claim .. ':marks', marks)
  else
    drop_claim(claim)
  end
  at = at + 4 + moves * 4
end

-- The oldest go last, and so end up at the head.
for claim = #handed_back, 1, -1 do
  push('LPUSH', unpack(handed_back[claim]))
end
