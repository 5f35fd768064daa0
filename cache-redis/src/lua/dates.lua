-- Comes before each script that makes or judges a token. A token is 16 hex digits: the time at which
-- it was made, in microseconds, and three digits of the caller's own. `cutoffs.rs` has the same rule.

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]

local function token_at(date, own)
  return string.format('%07x%06x', math.floor(date / 16777216) % 268435456, date % 16777216) .. string.sub(own, 12, 14)
end

local function date_of(token)
  if #token ~= 16 then return 0 end
  return tonumber(string.sub(token, 1, 7), 16) * 16777216 + tonumber(string.sub(token, 8, 13), 16)
end

-- A token from the future is a random one, which an older release made.
local function is_void(token, cutoff)
  if cutoff == '0' then return false end
  local date, limit = date_of(token), tonumber(cutoff)
  return date <= limit or date > math.max(micros, limit) + 1000000
end

-- It comes after the cut-off, even if this server's clock is behind the one that made that.
local function new_token(own, cutoff)
  local limit = tonumber(cutoff)
  return token_at(micros > limit and micros or limit + 1 + micros % 1000, own)
end

