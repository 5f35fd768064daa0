-- Leases those of many keys that are empty, and replies with their positions. An MGET reads the
-- rest, because passing values through Lua costs more than all else that a hit asks of Redis.
-- ARGV holds a bare lease's text on both sides of its token's last byte, and the lease's length.

local granted = {}
if redis.call('EXISTS', unpack(KEYS)) < #KEYS then
  for index = 0, #KEYS - 1 do
    local lease = string.format('%s%02x%s', ARGV[1], index, ARGV[2])
    local reply = redis.pcall('SET', KEYS[index + 1], lease, 'NX', 'PX', ARGV[3])
    if type(reply) == 'table' and reply.ok then granted[#granted + 1] = index end
  end
end
-- A write that changes nothing. A replica refuses it, and so is not trusted for its hits.
redis.call('DEL', KEYS[1] .. ':#none')
return granted
