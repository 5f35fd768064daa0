//! Checks the user's grants at start-up. A missing grant would otherwise
//! fail later, in the middle of a script.

use cache_core::backend::{Result, Shard};
use redis::Cmd;

use crate::error::{ErrorReply, first_success, misconfigured, unavailable};
use crate::reply::Reply;
use crate::router::Router;
use crate::scripts::Step;
use crate::server::Via;
use crate::traffic::Access;

/// Every command that is used on a key, in a form that changes nothing.
const ON_KEYS: [&str; 15] = [
    "get KEY",
    "mget KEY",
    "set KEY 0 XX",
    "del KEY",
    "unlink KEY",
    "pttl KEY",
    "pexpire KEY 1",
    "setrange KEY -1 0",
    "getrange KEY 0 0",
    "strlen KEY",
    "getbit KEY 0",
    "setbit KEY -1 0",
    "bitop OR KEY KEY",
    "evalsha 0 1 KEY",
    "eval SCRIPT 1 KEY CHANNEL",
];
const OTHERS: [&str; 2] = ["scan 0 COUNT 1", "ping"];
const ON_CLUSTER: [&str; 2] = ["cluster nodes", "asking"];

/// Any master will do, since some may be down or moving a slot. Gives the key that it was tried on.
pub(crate) async fn verify_server(router: &Router, channel: &str) -> Result<String> {
    let shards = router.refresh().await?.shards();
    let verify = async |shard: &Shard| {
        let key = format!("{}:#probe:{}", router.namespace, shard.anchor());
        verify_with_key(router, &key, channel).await.map(|()| key)
    };
    first_success(shards.iter().map(verify).collect()).await
}

async fn verify_with_key(router: &Router, key: &str, channel: &str) -> Result<()> {
    let server = router.master_of(key).await?;
    let on_cluster = if router.is_cluster() { &ON_CLUSTER[..] } else { &[] };
    let lines = [&ON_KEYS[..], &OTHERS, on_cluster].concat();
    let step = |line: &&str| {
        let mut command = Cmd::new();
        for word in line.split(' ') {
            command.arg(match word {
                "KEY" => key,
                "CHANNEL" => channel,
                "SCRIPT" => include_str!("lua/channel_grants.lua"),
                word => word,
            });
        }
        Step::plain(key, command)
    };
    let steps: Vec<_> = lines.iter().map(step).collect();
    let replies = router.retrying(|| server.send(Via::Common(Access::Write), &steps)).await?;
    let is_redirect = |reply: &Reply| matches!(reply.error_code(), Some("MOVED" | "ASK"));
    if router.is_cluster() && replies.iter().any(is_redirect) {
        return Err(unavailable("the Cluster is moving slots"));
    }
    let grants = missing_grants(&lines, &replies, &router.namespace);
    if !grants.is_empty() {
        return Err(misconfigured(format!("the Redis user lacks the grant {}", grants.join(" "))));
    }
    let error_of = |start: &str| {
        lines.iter().zip(&replies).find(|(line, _)| line.starts_with(start))?.1.error()
    };
    if let Some(error) = error_of("get ") {
        return Err(error.to_error());
    }
    let evalsha = error_of("evalsha ").filter(|error| error.code() != "NOSCRIPT");
    match error_of("eval ").or(evalsha) {
        Some(error) if error.is_transient() || error.code() == "OOM" => Err(error.to_error()),
        Some(error) => {
            let fix = "the server must allow Lua scripts, with EVAL and EVALSHA; on Tair, set \
                       script_check_enable to 0";
            Err(error.misconfiguration(fix))
        }
        None => Ok(()),
    }
}

fn missing_grants(lines: &[&str], replies: &[Reply], namespace: &str) -> Vec<String> {
    let is_denied = |reply: &Reply| reply.error().map(ErrorReply::code) == Some("NOPERM");
    let (on_keys, _) = replies.split_at(ON_KEYS.len().min(replies.len()));
    // If every command on a key is denied, the grant that is missing is the key pattern.
    if on_keys.iter().all(is_denied) {
        return vec![format!("~{namespace}:* (with the manual's commands)")];
    }
    let grant = |line: &str| {
        let line = line.replace("cluster ", "cluster|");
        format!("+{}", line.split(' ').next().unwrap_or_default())
    };
    let denied = lines.iter().zip(replies).filter(|(_, reply)| is_denied(reply));
    let mut grants: Vec<_> = denied.map(|(line, _)| grant(line)).collect();
    let on_channel = on_keys.last().and_then(|reply| reply.clone().parse::<Vec<String>>().ok());
    match &on_channel.unwrap_or_default()[..] {
        [only] => grants.push(grant(only)),
        [] => {}
        _ => grants.push(format!("&{namespace}:* (with +publish +subscribe)")),
    }
    grants
}
