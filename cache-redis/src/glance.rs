//! A claim's first step, which settles the two common cases in one round trip: a hit, and a miss
//! on an empty key.
//!
//! Alone, it is `SET key lease NX GET`, which costs what a `GET` does. While the connection is
//! busy, concurrent ones are merged into an `MGET` and a script, which travel together.

use std::sync::Arc;
use std::time::Duration;

use cache_core::backend::{Result, Token};
use futures_util::future::try_join;
use redis::{Arg, Cmd, Value};
use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::error::{from_code, unavailable, unexpected};
use crate::group::{Glance, Group};
use crate::header::{bare_lease, millis, token_text};
use crate::pool::within;
use crate::router::Router;
use crate::scripts::GLANCE;
use crate::tokens::Tokens;

/// Smaller groups let the server and this process work at the same time.
const GROUP: usize = 64;

pub(crate) async fn glance(
    router: &Router,
    tokens: &Tokens,
    key: &str,
    lease: Duration,
) -> Result<Glance> {
    let connection = router.connection_for(key).await?;
    // A script's keys must share a Cluster slot.
    if !router.is_cluster()
        && let Some(merged) = join_group(&connection, tokens, key, lease)
    {
        return merged.await.map_err(|_| unavailable("its runtime is shutting down"))?;
    }
    // Boxed, since every merged caller would carry its size.
    Box::pin(alone(router, &connection, tokens.next(), key, lease)).await
}

async fn alone(
    router: &Router,
    connection: &Connection,
    token: Token,
    key: &str,
    lease: Duration,
) -> Result<Glance> {
    let text = bare_lease(token, connection.now() + millis(lease));
    let mut command = Cmd::with_capacity(7, key.len() + text.len() + 24);
    command.arg("SET").arg(key).arg(text).arg("NX").arg("GET").arg("PX").arg(millis(lease));
    let reply = router.send_on(connection, &command).await?;
    match reply.value {
        Value::Nil => Ok(Glance::Granted(token)),
        Value::BulkString(text) => Ok(Glance::Text(text, reply.now)),
        // A replica would answer the script too, with entries that are no longer invalidated.
        Value::ServerError(error) if error.code() == "READONLY" => Err(from_code(error.code())),
        _ => Ok(Glance::Unclear),
    }
}

/// `None` if the caller had better go alone.
fn join_group(
    connection: &Arc<Connection>,
    tokens: &Tokens,
    key: &str,
    lease: Duration,
) -> Option<oneshot::Receiver<Result<Glance>>> {
    let mut forming = connection.forming.lock();
    if forming.as_ref().map_or(!connection.is_busy(), |group| group.lease != lease) {
        return None;
    }
    let group = forming.get_or_insert_with(|| {
        let mut read = Cmd::with_capacity(GROUP + 1, GROUP * key.len());
        read.arg("MGET");
        Group { lease, read, callers: Vec::with_capacity(GROUP) }
    });
    let (sender, receiver) = oneshot::channel();
    group.read.arg(key);
    group.callers.push(sender);
    let is_first = group.callers.len() == 1;
    let full = forming.take_if(|group| group.callers.len() == GROUP);
    drop(forming);
    if is_first || full.is_some() {
        let (connection, token) = (Arc::clone(connection), tokens.next());
        tokio::spawn(async move {
            if full.is_none() {
                // Lets the other callers that are ready to run join first.
                tokio::task::yield_now().await;
            }
            if let Some(group) = full.or_else(|| connection.forming.lock().take()) {
                group.send(&connection, token).await;
            }
        });
    }
    Some(receiver)
}

impl Group {
    async fn send(self, connection: &Connection, first_token: Token) {
        // Nobody waits for a silent server longer than a lease lasts.
        match within(self.lease, self.ask(connection, first_token)).await {
            Ok(glances) => {
                for (caller, glance) in self.callers.into_iter().zip(glances) {
                    let _ = caller.send(Ok(glance));
                }
            }
            Err(error) => {
                for caller in self.callers {
                    let _ = caller.send(Err(error.clone()));
                }
            }
        }
    }

    async fn ask(&self, connection: &Connection, first_token: Token) -> Result<Vec<Glance>> {
        let key = |argument| if let Arg::Simple(key) = argument { Some(key) } else { None };
        let keys: Vec<&[u8]> = self.read.args_iter().skip(1).filter_map(key).collect();
        let lease = bare_lease(first_token, connection.now() + millis(self.lease));
        let token = token_text(first_token);
        let (before, after) = lease.rsplit_once(&token).ok_or_else(unexpected)?;
        let arguments = ([before, &token[..14]].concat(), after, millis(self.lease));
        let leasing = GLANCE.run_on(connection, &keys, arguments);
        let (granted, texts) = try_join(leasing, connection.send(&self.read)).await?;
        let (granted, now): (Vec<u64>, _) = (granted.parse()?, texts.now);
        // A refused `MGET` leaves every key unclear, so that no grant is lost.
        let texts = texts.value.into_sequence().unwrap_or_else(|_| vec![Value::Nil; keys.len()]);
        // Another's command may come between the two, which leaves a key granted or unclear.
        let glance = |(text, index)| match text {
            _ if granted.contains(&index) => Glance::Granted(Token(first_token.0 | index)),
            Value::BulkString(text) => Glance::Text(text, now),
            _ => Glance::Unclear,
        };
        Ok(texts.into_iter().zip(0..).map(glance).collect())
    }
}
