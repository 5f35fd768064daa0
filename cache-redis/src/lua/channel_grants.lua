-- Replies with the commands that the user may not run on the channel in ARGV[1].

local denied = {}
if redis.acl_check_cmd then
  for command, arguments in pairs({ publish = { ARGV[1], '' }, subscribe = { ARGV[1] } }) do
    local known, allowed = pcall(redis.acl_check_cmd, command, unpack(arguments))
    if known and not allowed then denied[#denied + 1] = command end
  end
else
  -- Redis 6 can only be tried. An empty message is no notice.
  local reply = redis.pcall('PUBLISH', ARGV[1], '')
  if type(reply) == 'table' and reply.err then denied = { 'publish', 'subscribe' } end
end
return denied
