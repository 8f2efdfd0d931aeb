-- ARGV: for each claim, oldest first: its first tag; its new marks, or '' if none is open; the
-- number of moves; and for each move its index, its kind, a number and an entry.
--
-- An ack is only a mark. A move is made only if its message is still open, so this can be repeated.
check_keys()
renew()

local function none()
  return 0
end

local at, handed_back = 4, {}
while at <= #ARGV do
  local claim, new_marks, moves = LEASE .. ':' .. ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local marks = redis.call('HGET', HELD, claim .. ':marks')
  local list, entries, released = nil, nil, {}
  for move = at + 3, at + 2 + moves * 4, 4 do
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
        redis.call('RPUSH', DEAD, entry)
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
  if new_marks == '' then
    drop_claim(claim)
  elseif marks then
    redis.call('HSET', HELD, claim .. ':marks', new_marks)
  end
  at = at + 3 + moves * 4
end

-- The oldest go last, and so end up at the head.
for claim = #handed_back, 1, -1 do
  push('LPUSH', unpack(handed_back[claim]))
end
