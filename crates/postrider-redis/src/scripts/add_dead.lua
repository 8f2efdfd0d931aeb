-- ARGV: the entries.
check(DEAD, 'stream')
for index = 4, #ARGV do
  bury(ARGV[index])
end
