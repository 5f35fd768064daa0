//! A process's marks, and who the server is that has them.

use cache_core::backend::{MARK_LIFE, Marked, Result};
use redis::Cmd;

use crate::error::{unavailable, unexpected};
use crate::header::millis;
use crate::router::Router;
use crate::scripts::{MARK, Step};
use crate::server::Via;
use crate::traffic::Access;

pub(crate) async fn read(router: &Router, key: &str) -> Result<Marked> {
    exchange(router, Access::Read, &Step::plain(key, Cmd::get(key))).await
}

pub(crate) async fn replace(
    router: &Router,
    key: &str,
    old: Option<u64>,
    new: u64,
) -> Result<Marked> {
    let old = old.map(|mark| mark.to_string()).unwrap_or_default();
    exchange(router, Access::Write, &MARK.on(key, &[], (old, new, millis(MARK_LIFE)))).await
}

/// Asks who the server is in the same round trip.
async fn exchange(router: &Router, access: Access, step: &Step<'_>) -> Result<Marked> {
    for _ in 0..2 {
        let server = router.master_of(step.key).await?;
        let steps: Vec<_> = [step.clone()].into_iter().chain(server.identity.question()).collect();
        let replies = router.retrying(|| server.send(Via::Common(access), &steps)).await?;
        let mut replies = replies.into_iter();
        let reply = replies.next().ok_or_else(unexpected)?;
        let reply = match reply.error_code() {
            None => reply,
            // The answer must be that of the master which reads go to.
            Some("MOVED") if router.is_cluster() => {
                router.refresh().await?;
                continue;
            }
            Some(_) => router.send(Via::Common(access), step).await?,
        };
        let server = server.identity.of(replies.next(), server.read_connection());
        let mark = reply.into_text()?.and_then(|text| str::from_utf8(&text).ok()?.parse().ok());
        return Ok(Marked::new(mark, server));
    }
    Err(unavailable("the Cluster's nodes disagree on a slot's master"))
}
