-- Many claims' first step at once: reads each key, and leases it if it is empty.
-- A reply is the key's text, 1 for a grant, or 0 where the full script must decide.
-- ARGV holds a bare lease's text on both sides of its token's last byte, and the lease's length.

local texts = redis.call('MGET', unpack(KEYS))
for index = 1, #KEYS do
  if not texts[index] then
    local lease = string.format('%s%02x%s', ARGV[1], index - 1, ARGV[2])
    local reply = redis.pcall('SET', KEYS[index], lease, 'NX', 'PX', ARGV[3])
    texts[index] = type(reply) == 'table' and reply.ok and 1 or 0
  end
end
-- A write that changes nothing. A replica refuses it, and so is not trusted for its hits.
redis.call('DEL', KEYS[1] .. ':#none')
return texts
