//! Commands on one slot's keys, and the Lua scripts among them.
//!
//! Hosts refuse a script that has no key, keys of several slots, or one that it did not declare.

use std::sync::{Arc, LazyLock};

use redis::{Arg, Cmd, ToRedisArgs, cmd};

pub(crate) struct Script {
    source: &'static str,
    sha: LazyLock<String>,
    /// Its bit in the set of scripts that a connection has sent.
    pub bit: u8,
}

macro_rules! script {
    ($bit:literal, $($file:literal),+) => {{
        const SOURCE: &str = concat!($(include_str!($file)),+);
        let sha = || redis::Script::new(SOURCE).get_hash().to_owned();
        Script { source: SOURCE, sha: LazyLock::new(sha), bit: $bit }
    }};
}

pub(crate) static CELL: Script = script!(1, "lua/dates.lua", "lua/cell.lua");
pub(crate) static FILTER: Script = script!(2, "lua/dates.lua", "lua/filter.lua");
pub(crate) static REMOVE: Script = script!(4, "lua/remove.lua");
pub(crate) static RENEW: Script = script!(8, "lua/renew.lua");
pub(crate) static SWEEP: Script = script!(16, "lua/dates.lua", "lua/sweep.lua");
pub(crate) static CUTOFFS: Script = script!(32, "lua/cutoffs.lua");
pub(crate) static MARK: Script = script!(64, "lua/mark.lua");

/// One command, and the key that decides its server.
#[derive(Clone)]
pub(crate) struct Step<'a> {
    pub key: &'a str,
    pub command: Arc<Cmd>,
    /// Set if the command names a script by its hash.
    pub script: Option<&'static Script>,
}

impl Script {
    /// `others` must share the slot of `key`.
    pub fn on<'a>(
        &'static self,
        key: &'a str,
        others: &[&str],
        arguments: impl ToRedisArgs,
    ) -> Step<'a> {
        let mut command = Cmd::with_capacity(16, 256);
        command.arg("EVALSHA").arg(&*self.sha).arg(1 + others.len()).arg(key).arg(others);
        command.arg(arguments);
        Step { key, command: Arc::new(command), script: Some(self) }
    }
}

impl<'a> Step<'a> {
    pub fn plain(key: &'a str, command: Cmd) -> Self {
        Self { key, command: Arc::new(command), script: None }
    }

    /// The same step with `EVAL` and the script's source, which also loads the script.
    pub fn with_source(&self) -> Self {
        let Some(script) = self.script else { return self.clone() };
        let mut command = cmd("EVAL");
        command.arg(script.source);
        for argument in self.arguments().skip(2) {
            command.arg(argument);
        }
        Self::plain(self.key, command)
    }

    pub fn bytes(&self) -> usize {
        self.arguments().map(<[u8]>::len).sum()
    }

    fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        let bytes = |argument| if let Arg::Simple(bytes) = argument { Some(bytes) } else { None };
        self.command.args_iter().filter_map(bytes)
    }
}
