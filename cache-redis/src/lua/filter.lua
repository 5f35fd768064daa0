-- Bloom filters in plain strings. KEYS are the live filter, the next one and a scratch key, as far
-- as the operation in ARGV[1] needs them.
-- A filter is a 64-byte header and then its bits, so one that is evicted has no header and is none.

local live, upcoming, scratch = KEYS[1], KEYS[2], KEYS[3]
local HEADER = 64

local function read(key)
  local header = redis.pcall('GETRANGE', key, 0, HEADER - 1)
  if type(header) ~= 'string' then return nil end
  local bits, hashes, token = string.match(header, '^sw1 bloom ([1-9]%d*) (%d%d?) ([0-9a-f]+) *$')
  if not bits or redis.call('STRLEN', key) ~= HEADER + bits / 8 then return nil end
  return { bits = tonumber(bits), hashes = tonumber(hashes), token = token, header = header }
end

local function position(filter, start, step, round)
  return string.format('%.0f', HEADER * 8 + math.fmod(start + round * step, filter.bits))
end

local operations = {}

function operations.add(start, step)
  for _, key in ipairs(KEYS) do
    local filter = read(key)
    for round = 0, filter and filter.hashes - 1 or -1 do
      -- A filter that can't take the key, for lack of memory, must not go on hiding it.
      if type(redis.pcall('SETBIT', key, position(filter, start, step, round), 1)) == 'table' then
        redis.call('DEL', key)
        break
      end
    end
  end
  return 1
end

function operations.begin(bits, hashes, own, life, cutoff)
  local filter, token = read(upcoming), new_token(own, cutoff)
  if filter and not is_void(filter.token, cutoff) and filter.bits == tonumber(bits) and filter.hashes == tonumber(hashes) then
    token = filter.token
  else
    local header = string.format('sw1 bloom %s %s %s', bits, hashes, token)
    redis.call('SET', upcoming, header .. string.rep(' ', HEADER - #header))
    redis.call('SETRANGE', upcoming, string.format('%.0f', HEADER + bits / 8 - 1), '\0')
  end
  redis.call('PEXPIRE', upcoming, life)
  return token
end

-- The upload has zeros for a header, so the union keeps the other's.
function operations.finish(token, upload)
  for _, key in ipairs({ upcoming, live }) do
    local filter = read(key)
    if filter and filter.token == token then
      redis.call('SET', scratch, upload)
      redis.call('BITOP', 'OR', live, key, scratch)
      redis.call('DEL', scratch, key == upcoming and upcoming or scratch)
      return 1
    end
  end
  return 0
end

return operations[ARGV[1]](unpack(ARGV, 2))
