//! The Lua scripts, and how they are run.

use std::sync::LazyLock;

use cache_core::backend::Result;
use redis::{Arg, Cmd, ToRedisArgs, cmd};

use crate::connection::{Connection, Reply};
use crate::router::Router;

pub(crate) struct Script {
    source: &'static str,
    sha: LazyLock<String>,
}

macro_rules! script {
    ($file:literal) => {
        Script {
            source: include_str!($file),
            sha: LazyLock::new(|| redis::Script::new(include_str!($file)).get_hash().to_owned()),
        }
    };
}

pub(crate) static CELL: Script = script!("lua/cell.lua");
pub(crate) static GLANCE: Script = script!("lua/glance.lua");
pub(crate) static FILTER: Script = script!("lua/filter.lua");

impl Script {
    /// The command that sends the script's source along, which also loads it.
    pub fn in_full(&self, keys: &[impl ToRedisArgs], arguments: &impl ToRedisArgs) -> Cmd {
        call("EVAL", self.source, keys, arguments)
    }

    pub fn by_hash(&self, keys: &[impl ToRedisArgs], arguments: &impl ToRedisArgs) -> Cmd {
        call("EVALSHA", &self.sha, keys, arguments)
    }

    /// Turns what [`Script::by_hash`] gave into what [`Script::in_full`] would.
    pub fn with_source(&self, by_hash: &Cmd) -> Cmd {
        let mut command = cmd("EVAL");
        command.arg(self.source);
        for argument in by_hash.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }

    /// Runs it on the master of `keys`, which must share a Cluster slot.
    pub async fn run(
        &self,
        router: &Router,
        keys: &[&str],
        arguments: impl ToRedisArgs,
    ) -> Result<Reply> {
        let key = keys.first().copied().unwrap_or_default();
        let reply = router.send(key, self.by_hash(keys, &arguments)).await?;
        match reply.error_code() {
            Some("NOSCRIPT") => router.send(key, self.in_full(keys, &arguments)).await,
            _ => Ok(reply),
        }
    }

    pub async fn run_on(
        &self,
        connection: &Connection,
        keys: &[&[u8]],
        arguments: impl ToRedisArgs,
    ) -> Result<Reply> {
        let reply = connection.send(&self.by_hash(keys, &arguments)).await?;
        match reply.error_code() {
            Some("NOSCRIPT") => connection.send(&self.in_full(keys, &arguments)).await,
            _ => Ok(reply),
        }
    }
}

fn call(
    command: &str,
    script: &str,
    keys: &[impl ToRedisArgs],
    arguments: &impl ToRedisArgs,
) -> Cmd {
    let mut command = cmd(command);
    command.arg(script).arg(keys.len()).arg(keys).arg(arguments);
    command
}
