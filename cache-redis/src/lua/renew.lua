-- Renews the lease of the token in ARGV[1], if its cell holds nothing else, for ARGV[2] ms. Such a
-- lease lasts as long as its key. Replies with 2 where cell.lua has to decide.
-- A large batch renews thousands a second, and this costs Redis a third of what cell.lua does.

local text = redis.pcall('GETRANGE', KEYS[1], 0, 63)
local token = type(text) == 'string' and string.match(text, '^sw1 [LW] none %- 0 0 %d+ (%x+) ')
if token ~= ARGV[1] then return 2 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
