//! Finds out at start-up what would otherwise fail in the middle of a script.

use std::collections::HashMap;

use cache_core::backend::{BackendError, Result};
use redis::{Value, cmd, from_redis_value_ref};

use crate::connection::Connection;
use crate::router::Router;

/// Every command that is used on a key, with stand-in arguments.
const ON_KEYS: [&str; 15] = [
    "exists KEY",
    "get KEY",
    "mget KEY",
    "set KEY 0 NX GET",
    "del KEY",
    "unlink KEY",
    "pttl KEY",
    "pexpire KEY 1",
    "setrange KEY 0 0",
    "getrange KEY 0 0",
    "strlen KEY",
    "getbit KEY 0",
    "setbit KEY 0 0",
    "bitop OR KEY KEY",
    "evalsha 0 1 KEY",
];
const ON_CHANNELS: [&str; 2] = ["publish CHANNEL 0", "subscribe CHANNEL"];
const OTHERS: [&str; 2] = ["scan 0", "ping"];
const ON_CLUSTER: [&str; 2] = ["cluster nodes", "asking"];

fn misconfigured<T>(why: impl Into<String>) -> Result<T> {
    Err(BackendError::Misconfigured(why.into()))
}

pub(crate) async fn verify_server(router: &Router, namespace: &str, channel: &str) -> Result<()> {
    let connection = router.connection_for("").await?;
    verify_kind(&connection, router.is_cluster()).await?;
    let grants = missing_grants(&connection, router.is_cluster(), namespace, channel).await?;
    match grants.is_empty() {
        true => Ok(()),
        false => misconfigured(format!("the Redis user lacks the grant {}", grants.join(" "))),
    }
}

async fn verify_kind(connection: &Connection, is_cluster: bool) -> Result<()> {
    let reply = connection.send(cmd("HELLO").arg(2)).await?;
    // Some hosted services have no `HELLO`.
    let fields: HashMap<String, Value> = reply.parse().unwrap_or_default();
    let field = |name: &str| from_redis_value_ref::<String>(fields.get(name)?).ok();
    let major = field("version").and_then(|it| it.split('.').next()?.parse::<u32>().ok());
    if major.is_some_and(|major| major < 7) {
        return misconfigured("the server is older than Redis 7");
    }
    if field("mode").is_some_and(|mode| mode == "cluster") && !is_cluster {
        return misconfigured("the server is part of a Cluster; use redis+cluster://");
    }
    Ok(())
}

async fn missing_grants(
    connection: &Connection,
    is_cluster: bool,
    namespace: &str,
    channel: &str,
) -> Result<Vec<String>> {
    let on_cluster = if is_cluster { &ON_CLUSTER[..] } else { &[] };
    let lines = [&ON_KEYS[..], &ON_CHANNELS, &OTHERS, on_cluster].concat();
    let filled = |line: &str| match line.contains("KEY") {
        true => line.replace("KEY", &format!("{namespace}:#probe:0")),
        false => line.replace("CHANNEL", channel),
    };
    let mut script = cmd("EVAL");
    script.arg(include_str!("lua/permissions.lua")).arg(0);
    script.arg(lines.iter().map(|line| filled(line)).collect::<Vec<_>>());
    let reply = connection.send(&script).await?;
    if reply.error_code() == Some("NOPERM") {
        return Ok(vec!["+eval".to_owned()]);
    }
    let denied: Vec<String> = reply.parse()?;
    let mut denied: Vec<_> = lines.into_iter().filter(|it| denied.contains(&filled(it))).collect();

    // When a whole group is denied, it is the pattern that is missing.
    let mut grants = Vec::new();
    for (group, pattern) in [
        (&ON_KEYS[..], format!("~{namespace}:*")),
        (&ON_CHANNELS, format!("&{namespace}:* (with +publish +subscribe)")),
    ] {
        if group.iter().all(|line| denied.contains(line)) {
            denied.retain(|line| !group.contains(line));
            grants.push(pattern);
        }
    }
    grants.extend(denied.iter().map(|line| {
        let line = line.replace("cluster ", "cluster|");
        format!("+{}", line.split(' ').next().unwrap_or_default())
    }));
    Ok(grants)
}
