-- KEYS: the list. ARGV: its channel, how many milliseconds it must last, and the replies.
check(KEYS[1], 'list')
if not redis.acl_check_cmd('PEXPIRE', KEYS[1], 1) then
  return redis.error_reply('NOPERM a reply needs the command PEXPIRE on the keys postrider:*')
end
if sliced('RPUSH', KEYS[1], ARGV, 3, #ARGV) == #ARGV - 2 then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
  ring(ARGV[1])
else
  redis.call('PEXPIRE', KEYS[1], ARGV[2], 'GT')
end
