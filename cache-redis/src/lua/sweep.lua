-- Removes KEYS[1], unless it is a cell, a tag or a filter that was made after the cut-off in ARGV[1].

local head = redis.pcall('GETRANGE', KEYS[1], 0, 191)
if type(head) ~= 'string' then head = '' end
local token = string.match(head, '^sw1 [LW-] %l+ %S+ %d+ %d+ %d+ (%x+) ')
  or string.match(head, '^sw1 bloom %d+ %d+ (%x+)')
  or string.match(head, '^(%x+) ?%x*$')
if token and not is_void(token, ARGV[1]) then return 0 end
return redis.call('UNLINK', KEYS[1])
