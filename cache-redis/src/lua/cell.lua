-- Changes a cell or a tag. KEYS[1] is its key, and ARGV[1] the operation.
-- There is no shebang, so that Redis still lets it delete and publish when it is out of memory.

local key = KEYS[1]
local NEVER = 9007199254740991
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function after(span)
  return math.min(now + tonumber(span), NEVER)
end

-- The cell and its text, or nil and whether something else is there.
local function read()
  local text = redis.pcall('GET', key)
  if not text then return nil, false end
  if type(text) == 'table' then
    if string.find(text.err, 'WRONGTYPE') then return nil, true end
    error(text)
  end
  local lease, kind, codec, fresh, keep, lease_until, token, stamp, start =
    string.match(text, '^sw1 ([LW-]) (%l+) ([%l+-]+) (%d+) (%d+) (%d+) ([0-9a-f]+) ([0-9a-f]+) ()')
  if not lease or #token > 16 or #stamp > 16 or #fresh > 16 or #keep > 16 or #lease_until > 16
    or (kind ~= 'value' and kind ~= 'absent' and kind ~= 'none') then
    return nil, true
  end
  return {
    lease = lease, kind = kind, codec = codec, fresh = tonumber(fresh), keep = tonumber(keep),
    lease_until = tonumber(lease_until), token = token, stamp = stamp, text = text, start = start,
  }, false
end

local function has_record(cell)
  return cell.kind ~= 'none' and now < cell.keep
end

local function drop_record(cell)
  cell.kind, cell.codec, cell.fresh, cell.keep, cell.stamp, cell.payload = 'none', '-', 0, 0, '0', ''
  return cell
end

-- The key lives as long as its record or its lease does. `call` may be `redis.pcall`.
local function write(cell, call)
  if not has_record(cell) then drop_record(cell) end
  local ends = math.max(cell.keep, cell.lease_until)
  if ends <= now then return call('DEL', key) end
  local text = string.format('sw1 %s %s %s %.0f %.0f %.0f %s %s ', cell.lease, cell.kind,
    cell.codec, cell.fresh, cell.keep, cell.lease_until, cell.token, cell.stamp)
    .. (cell.payload or string.sub(cell.text, cell.start))
  if ends >= NEVER then return call('SET', key, text) end
  return call('SET', key, text, 'PXAT', string.format('%.0f', ends))
end

-- Ends the lease, even when Redis has no memory left to rewrite the cell.
local function write_unleased(cell)
  cell.lease, cell.lease_until = '-', 0
  local reply = write(cell, redis.pcall)
  if type(reply) == 'table' and reply.err then redis.call('DEL', key) end
end

local function holds_lease(cell, token)
  return cell and cell.token == token and cell.lease ~= '-'
end

-- A step that others follow is given no channel.
local function publish(found, channel, notice, only_if_found)
  return channel and (found or only_if_found ~= '1') and redis.call('PUBLISH', channel, notice) or 0
end

-- A lease with no record lasts as long as its key, whose expiry Redis itself worked out.
local function lease_left(cell)
  if not cell or cell.lease == '-' then return 0 end
  return math.max(cell.kind == 'none' and redis.call('PTTL', key) or 0, cell.lease_until - now, 0)
end

local operations = {}

function operations.lease_left()
  return lease_left((read()))
end

-- Replies with the outcome, the lease's token, the time, the cell's text and whether it was foreign.
function operations.claim(token, lease, mode, accept_stale, reject, channel, notice)
  local cell, foreign = read()
  local function reply(outcome, holder, text)
    return { outcome, holder, string.format('%.0f', now), text, foreign and 1 or 0 }
  end
  if mode == 'seize' then cell = nil end
  local text = cell and cell.text or ''
  if cell then
    if has_record(cell) and cell.token ~= reject and (now < cell.fresh or accept_stale == '1') then
      return reply('answered', '0', text)
    end
    if lease_left(cell) > 0 then
      if mode == 'adopt' then return reply('adopted', cell.token, text) end
      if cell.lease == 'L' then redis.pcall('SETRANGE', key, 4, 'W') end
      return reply('busy', cell.token, text)
    end
  end
  cell = cell or drop_record({})
  cell.lease, cell.lease_until, cell.token = cell.lease == 'W' and 'W' or 'L', after(lease), token
  write(cell, redis.call)
  if mode == 'seize' then redis.call('PUBLISH', channel, notice) end
  return reply('granted', token, text)
end

function operations.renew(token, lease)
  local cell = read()
  if not holds_lease(cell, token) then return 0 end
  cell.lease_until = after(lease)
  write(cell, redis.call)
  return 1
end

function operations.release(token, keep_record, channel, notice)
  local cell = read()
  if not holds_lease(cell, token) then return 0 end
  local awaited = cell.lease == 'W'
  write_unleased(keep_record == '1' and cell or drop_record(cell))
  if awaited then redis.call('PUBLISH', channel, notice) end
  return 1
end

function operations.store(token, kind, codec, fresh_for, keep_for, stamp, payload, channel, notice)
  local cell = read()
  if not holds_lease(cell, token) then return cell and cell.token == token and 1 or 0 end
  write({
    lease = '-', kind = kind, codec = codec, fresh = after(fresh_for), keep = after(keep_for),
    lease_until = 0, token = token, stamp = stamp, payload = payload,
  }, redis.call)
  if cell.lease == 'W' then redis.call('PUBLISH', channel, notice) end
  return 1
end

-- What `idle` has cut off a record's time of being fresh and of being kept, if it has cut the first.
local function reserve(cell)
  if string.sub(cell.codec, 1, 3) ~= 'ext' then return nil end
  local words = string.gsub(string.sub(cell.text, cell.start, cell.start + 95), '^digest=%x+ ', '')
  local fresh, keep = string.match(words, '^idle=(%w+),(%w+)')
  if fresh and fresh ~= '0' then return tonumber(fresh) or NEVER, tonumber(keep) or NEVER end
end

function operations.expire(token, ...)
  local found = read()
  local cell = found or drop_record({})
  if now < cell.fresh then
    local more_fresh, more_kept = reserve(cell)
    if more_fresh then
      cell.keep = math.min(cell.keep, after(more_kept - more_fresh))
    elseif cell.keep < NEVER or cell.fresh == cell.keep then
      cell.keep = now + cell.keep - cell.fresh
    end
    cell.fresh = 0
  end
  cell.token = token
  write_unleased(cell)
  return publish(found, ...)
end

local micros = time[1] * 1000000 + time[2]

-- Sixteen hex digits that tell when they were made: the time, and three digits of the caller's token.
local function dated(token)
  return string.format('%07x%06x', math.floor(micros / 16777216), micros % 16777216) .. string.sub(token, 12, 14)
end

-- A tag's text, or nil: its token, and after an expiry the last of those too.
local function read_tag()
  local text = redis.pcall('GET', key)
  if type(text) ~= 'string' or (#text ~= 16 and #text ~= 33) then return nil end
  local token, expiry = string.match(text, '^([0-9a-f]+) ?([0-9a-f]*)$')
  return token and #token == 16 and #expiry % 16 == 0 and text or nil
end

-- A tag must outlive the records that carry it, and is given twice that time, so that most calls
-- need not extend it. Replies with its text and the time in microseconds.
function operations.tag(token, life)
  local text = read_tag()
  if not text or redis.call('PTTL', key) < math.min(tonumber(life), NEVER / 4) then
    text = text or dated(token)
    redis.call('SET', key, text, 'PX', string.format('%.0f', math.min(2 * life + 1, NEVER / 2)))
  end
  return { text, string.format('%.0f', micros) }
end

-- Leaves stale what depends on the tag. With no memory left for that, it removes the tag.
function operations.expire_tag(token, ...)
  local text = read_tag()
  local reply = text and redis.pcall('SET', key, string.sub(text, 1, 16) .. ' ' .. dated(token), 'KEEPTTL')
  if reply and reply.err then redis.call('DEL', key) end
  return publish(text, ...)
end

return operations[ARGV[1]](unpack(ARGV, 2))
