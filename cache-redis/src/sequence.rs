//! Many commands in one round trip. Those that are redirected, or whose script the server lacks,
//! are sent again alone.

use std::sync::Arc;

use cache_core::backend::Result;
use futures_util::future::try_join_all;
use redis::{Cmd, ToRedisArgs, pipe};

use crate::connection::{Connection, Reply};
use crate::router::Router;
use crate::scripts::Script;

/// One command, on one key.
pub(crate) struct Step<'a> {
    key: &'a str,
    command: Cmd,
    script: Option<&'static Script>,
}

impl<'a> Step<'a> {
    pub fn plain(key: &'a str, command: Cmd) -> Self {
        Self { key, command, script: None }
    }

    pub fn script(script: &'static Script, key: &'a str, arguments: impl ToRedisArgs) -> Self {
        Self { key, command: script.by_hash(&[key], &arguments), script: Some(script) }
    }

    async fn send_alone(&self, router: &Router) -> Result<Reply> {
        let reply = router.send(self.key, self.command.clone()).await?;
        match (reply.error_code(), self.script) {
            (Some("NOSCRIPT"), Some(script)) => {
                router.send(self.key, script.with_source(&self.command)).await
            }
            _ => Ok(reply),
        }
    }
}

fn has_not_run(reply: &Reply) -> bool {
    matches!(reply.error_code(), Some("MOVED" | "ASK" | "NOSCRIPT"))
}

async fn send_together<'a>(
    connection: &Connection,
    steps: impl Iterator<Item = &'a Step<'a>>,
) -> Result<Vec<Reply>> {
    let mut commands = pipe();
    for step in steps {
        commands.add_command(step.command.clone());
    }
    connection.send_all(&commands).await
}

/// Runs steps that have one master, in order. Each must be safe to repeat.
pub(crate) async fn send_in_order(router: &Router, steps: Vec<Step<'_>>) -> Result<()> {
    let Some(first) = steps.first() else { return Ok(()) };
    let replies = send_together(&*router.connection_for(first.key).await?, steps.iter()).await?;
    let redone_from = replies.iter().position(has_not_run).unwrap_or(steps.len());
    replies.into_iter().take(redone_from).try_for_each(|reply| reply.into_value().map(drop))?;
    // Later ones may have run before it, so they run again after it.
    for step in &steps[redone_from..] {
        Box::pin(step.send_alone(router)).await?.into_value()?;
    }
    Ok(())
}

/// Runs the steps in any order, each on its own master, and gives their replies in order.
pub(crate) async fn send_each(router: &Router, steps: Vec<Step<'_>>) -> Result<Vec<Reply>> {
    let mut groups: Vec<(Arc<Connection>, Vec<usize>)> = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        let connection = router.connection_for(step.key).await?;
        match groups.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &connection)) {
            Some((_, places)) => places.push(place),
            None => groups.push((connection, vec![place])),
        }
    }
    let mut sent = Vec::new();
    for (connection, places) in &groups {
        sent.push(send_group(router, connection, places, &steps));
    }
    let mut replies: Vec<_> = try_join_all(sent).await?.into_iter().flatten().collect();
    replies.sort_by_key(|(place, _)| *place);
    Ok(replies.into_iter().map(|(_, reply)| reply).collect())
}

async fn send_group(
    router: &Router,
    connection: &Connection,
    places: &[usize],
    steps: &[Step<'_>],
) -> Result<Vec<(usize, Reply)>> {
    let own: Vec<_> = places.iter().map(|place| &steps[*place]).collect();
    let replies = send_together(connection, own.into_iter()).await?;
    let (again, mut done): (Vec<_>, Vec<_>) =
        places.iter().copied().zip(replies).partition(|(_, reply)| has_not_run(reply));
    // The first goes alone, so that the server has its script when the others come.
    let (first, others) = again.split_at(again.len().min(1));
    for group in [first, others] {
        let mut sent = Vec::new();
        for (place, _) in group {
            sent.push(async move { Ok((*place, steps[*place].send_alone(router).await?)) });
        }
        done.extend(try_join_all(sent).await?);
    }
    Ok(done)
}
