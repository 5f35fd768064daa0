//! What the large hosts refuse, all at once.

use std::collections::HashMap;

pub(crate) type Command = Vec<Vec<u8>>;

pub(crate) const UNDECLARED: &str = "script tried accessing undeclared key";

/// Put before each script, so that the real server refuses the keys that it did not declare.
const KEY_GUARD: &str = "local server, declared = redis, {}
for _, key in ipairs(KEYS) do declared[key] = true end
local function guarded(call) return function(name, ...)
  local words, first, last = { ... }, 1, 1
  if name == 'TIME' or name == 'PUBLISH' then last = 0 end
  if name == 'BITOP' then first = 2 end
  if string.find('BITOP DEL UNLINK EXISTS MGET', name, 1, true) and name ~= 'GET' then last = #words end
  for place = first, last do
    if not declared[words[place]] then error('script tried accessing undeclared key') end
  end
  return call(name, ...)
end end
local redis = setmetatable({ call = guarded(server.call), pcall = guarded(server.pcall) }, { __index = server })
";

/// Put after that, so that a script may publish only in the slot of its keys. The channel of
/// notices is hardly ever in that, so here it may not publish at all.
const SHARDED_PUBLISH: &str = "local unsharded = redis
local function sharded(call, fail) return function(name, ...)
  if name ~= 'PUBLISH' then return call(name, ...) end
  return fail({ err = 'ERR Script attempted to access keys that do not hash to the same slot' })
end end
local redis = setmetatable({ call = sharded(unsharded.call, error), pcall = sharded(unsharded.pcall, function(it) return it end) }, { __index = unsharded })
";

#[derive(Default)]
pub(crate) struct Rules {
    pub shards_publish: bool,
    pub checks_scripts: bool,
    pub refuses_mget_across_slots: bool,
    /// The hash of each guarded script, by that of the script as it was sent.
    guarded: HashMap<Vec<u8>, Vec<u8>>,
}

fn slot_of(key: &[u8]) -> u16 {
    let key = String::from_utf8_lossy(key);
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    let tag = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(&key);
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16384
}

fn hash_of(script: &[u8]) -> Vec<u8> {
    redis::Script::new(str::from_utf8(script).unwrap()).get_hash().into()
}

impl Rules {
    /// Makes `command` what the server is to get, or gives the error with which it is refused.
    pub fn apply(&mut self, name: &str, command: &mut Command) -> Result<(), &'static str> {
        let keys = match name {
            "EVAL" | "EVALSHA" => {
                let count: usize = String::from_utf8_lossy(&command[2]).parse().unwrap();
                if count == 0 {
                    return Err("ERR Lua scripts without any input keys are not supported");
                }
                &command[3..3 + count]
            }
            "DEL" | "UNLINK" | "EXISTS" => &command[1..],
            "MGET" if self.refuses_mget_across_slots => &command[1..],
            "BITOP" => &command[2..],
            _ => &[],
        };
        if keys.iter().any(|key| slot_of(key) != slot_of(&keys[0])) {
            return Err("CROSSSLOT Keys in request don't hash to the same slot");
        }
        if name == "EVAL" {
            let source = String::from_utf8_lossy(&command[1]);
            if self.checks_scripts && ["unpack", "PUBLISH"].iter().any(|it| source.contains(it)) {
                return Err("ERR bad lua script for redis cluster");
            }
            let sharded = if self.shards_publish { SHARDED_PUBLISH } else { "" };
            let guarded = [KEY_GUARD, sharded, &source].concat().into_bytes();
            self.guarded.insert(hash_of(&command[1]), hash_of(&guarded));
            command[1] = guarded;
        } else if name == "EVALSHA" {
            command[1] = self.guarded.get(&command[1]).cloned().unwrap_or(vec![b'0'; 40]);
        }
        Ok(())
    }
}
