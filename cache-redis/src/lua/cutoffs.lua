-- Changes the list of cut-offs at KEYS[1]. ARGV[1] is `add` or `lift`, and the rest are its lines.
-- Of two lines for the same keys the later stays, and a line is lifted only if it is not later.

local dates, order = {}, {}
local function put(line, is_lifted)
  local date, keys = string.match(line, '^(%d+) (.+)$')
  if not date or tonumber(date) < tonumber(dates[keys] or 0) then return end
  order[#order + 1] = keys
  dates[keys] = not is_lifted and date or nil
end

local old = redis.pcall('GET', KEYS[1])
for line in string.gmatch(type(old) == 'string' and old or '', '\n([^\n]+)') do put(line) end
for place = 2, #ARGV do put(ARGV[place], ARGV[1] == 'lift') end
table.sort(order)
local lines = {}
for _, keys in ipairs(order) do
  if dates[keys] then lines[#lines + 1] = '\n' .. dates[keys] .. ' ' .. keys end
  dates[keys] = nil
end

-- After a first write, Redis lets a script go on writing though it is out of memory.
redis.call('DEL', KEYS[1])
local text = table.concat(lines)
if text ~= '' then redis.call('SET', KEYS[1], string.sub(redis.sha1hex(text), 1, 16) .. text) end
return 1
