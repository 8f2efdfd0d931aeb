-- KEYS: the workers. Returns the records that have not expired.
check(KEYS[1], 'hash')
local now, records = clock(), {}
for _, value in ipairs(redis.call('HVALS', KEYS[1])) do
  records[#records + 1] = (tonumber(value:sub(1, 15)) or 0) >= now and value:sub(16) or nil
end
return records
