-- Sets the mark at KEYS[1] to ARGV[2] for ARGV[3] ms, if it is ARGV[1]. Replies with what it is then.

local mark = redis.call('GET', KEYS[1]) or ''
if mark ~= ARGV[1] then return mark end
-- After a first write, Redis lets a script go on writing though it is out of memory.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return ARGV[2]
