-- Changes a cell or a tag. KEYS[1] is its key, and ARGV[1] the operation.
-- There is no shebang, so that Redis still lets it delete and publish when it is out of memory.

local key = KEYS[1]
local NEVER = 9007199254740991
local LONGEST_LEASE = 3600000
local now = math.floor(micros / 1000)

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

-- It is given no channel, or an empty one, where a later step publishes.
local function publish(found, channel, notice, only_if_found)
  return (channel or '') ~= '' and (found or only_if_found ~= '1') and redis.call('PUBLISH', channel, notice) or 0
end

-- A record keeps its date under a new token, or a caller that has yet to learn of a cut-off could
-- bring it back.
local function next_token(cell, own, cutoff)
  return has_record(cell) and token_at(date_of(cell.token) + 1, own) or new_token(own, cutoff)
end

-- A lease with no record lasts as long as its key, whose expiry Redis itself worked out. One with no
-- end, or with more left than any process asks for, is none of Seawall's.
local function lease_left(cell)
  if not cell or cell.lease == '-' then return 0 end
  local of_key = cell.kind == 'none' and redis.call('PTTL', key) or 0
  local left = math.max(of_key, cell.lease_until - now, 0)
  return (of_key == -1 or left > LONGEST_LEASE) and 0 or left
end

local operations = {}

function operations.lease_left()
  return lease_left((read()))
end

-- Replies with the outcome, the lease's token, the time, the cell's text and whether it was foreign.
function operations.claim(own, lease, mode, accept_stale, reject, fresh_beyond, longest, cutoff, ...)
  local cell, foreign = read()
  local function reply(outcome, holder, text)
    return { outcome, holder, string.format('%.0f', now), text, foreign and 1 or 0 }
  end
  if mode == 'seize' or (cell and is_void(cell.token, cutoff)) then cell = nil end
  local text = cell and cell.text or ''
  if cell then
    if has_record(cell) and cell.token ~= reject and (now + fresh_beyond < cell.fresh or accept_stale == '1') then
      return reply('answered', cell.token, text)
    end
    local left = lease_left(cell)
    if left > tonumber(longest) then
      cell.lease_until = after(longest)
      write(cell, redis.pcall)
    end
    if left > 0 then
      if mode == 'adopt' then return reply('adopted', cell.token, text) end
      if cell.lease == 'L' then redis.pcall('SETRANGE', key, 4, 'W') end
      return reply('busy', cell.token, text)
    end
  end
  cell = cell or drop_record({})
  cell.token = next_token(cell, own, cutoff)
  cell.lease, cell.lease_until = cell.lease == 'W' and 'W' or 'L', after(lease)
  write(cell, redis.call)
  publish(true, ...)
  return reply('granted', cell.token, text)
end

function operations.renew(token, lease)
  local cell = read()
  if not holds_lease(cell, token) then return 0 end
  cell.lease_until = after(lease)
  write(cell, redis.call)
  return 1
end

-- The reply of the steps that end a lease: 2 if another process waits for that, and else 1.
local function settle(lease, ...)
  if lease ~= 'W' then return 1 end
  publish(true, ...)
  return 2
end

function operations.release(token, keep_record, ...)
  local cell = read()
  if not holds_lease(cell, token) then return 0 end
  local lease = cell.lease
  write_unleased(keep_record == '1' and cell or drop_record(cell))
  return settle(lease, ...)
end

-- Releases the lease of a claim that was sent at `sent_at` and got no reply, if that was granted.
function operations.abandon(own, sent_at, ...)
  local cell = read()
  local is_own = cell and string.sub(cell.token, 14) == string.sub(own, 12, 14)
    and (has_record(cell) or date_of(cell.token) >= sent_at * 1000)
  return is_own and operations.release(cell.token, '1', ...) or 0
end

function operations.store(token, kind, codec, fresh_for, keep_for, stamp, payload, ...)
  local cell = read()
  if not holds_lease(cell, token) then return cell and cell.token == token and 1 or 0 end
  write({
    lease = '-', kind = kind, codec = codec, fresh = after(fresh_for), keep = after(keep_for),
    lease_until = 0, token = token, stamp = stamp, payload = payload,
  }, redis.call)
  return settle(cell.lease, ...)
end

-- What `idle` has cut off a record's time of being fresh and of being kept, if it has cut the first.
local function reserve(cell)
  if string.sub(cell.codec, 1, 3) ~= 'ext' then return nil end
  local words = string.gsub(string.sub(cell.text, cell.start, cell.start + 95), '^digest=%x+ ', '')
  local fresh, keep = string.match(words, '^idle=(%w+),(%w+)')
  if fresh and fresh ~= '0' then return tonumber(fresh) or NEVER, tonumber(keep) or NEVER end
end

function operations.expire(own, ...)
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
  cell.token = next_token(cell, own, '0')
  write_unleased(cell)
  return publish(found, ...)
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
function operations.tag(own, life, cutoff)
  local text = read_tag()
  if text and is_void(string.sub(text, 1, 16), cutoff) then text = nil end
  if not text or redis.call('PTTL', key) < math.min(tonumber(life), NEVER / 4) then
    text = text or new_token(own, cutoff)
    redis.call('SET', key, text, 'PX', string.format('%.0f', math.min(2 * life + 1, NEVER / 2)))
  end
  return { text, string.format('%.0f', micros) }
end

-- Leaves stale what depends on the tag. With no memory left for that, it removes the tag.
function operations.expire_tag(own, ...)
  local text = read_tag()
  local reply = text and redis.pcall('SET', key, string.sub(text, 1, 16) .. ' ' .. token_at(micros, own), 'KEEPTTL')
  if reply and reply.err then redis.call('DEL', key) end
  return publish(text, ...)
end

return operations[ARGV[1]](unpack(ARGV, 2))
