-- Removes KEYS, which share a slot, and publishes. ARGV holds the channel and the notice, and then
-- 1 if it is to be sent only when a key was there. With an empty channel, a later step publishes.
-- There is no shebang, so that Redis still runs it when it is out of memory.

local removed = redis.call('DEL', unpack(KEYS))
if ARGV[1] ~= '' and (removed > 0 or ARGV[3] ~= '1') then redis.call('PUBLISH', ARGV[1], ARGV[2]) end
return removed
