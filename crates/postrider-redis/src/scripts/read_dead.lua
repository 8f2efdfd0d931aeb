-- ARGV: the id after which to start, and that of the last letter to read, if it is known.
-- Returns that last id, and the ids and the entries of a page.
check(DEAD, 'stream')
local after, last = ARGV[4], ARGV[5]
if last == '' then
  last = (redis.call('XREVRANGE', DEAD, '+', '-', 'COUNT', 1)[1] or { '0-1' })[1]
end
local ids, entries, bytes = {}, {}, 0
while #ids < 1024 and bytes < MAX_BYTES do
  local letters = redis.call('XRANGE', DEAD, '(' .. after, last, 'COUNT', 8)
  if #letters == 0 then
    break
  end
  for _, letter in ipairs(letters) do
    after, bytes = letter[1], bytes + #letter[2][2]
    ids[#ids + 1], entries[#entries + 1] = after, letter[2][2]
  end
end
return { last, ids, entries }
