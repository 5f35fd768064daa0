//! Invalidates a key's cell in each neighbouring version, and the tokens through which other
//! entries depend on it.

use cache_core::backend::{Change, Fence, Notice, Result};
use futures_util::future::join_all;
use redis::Cmd;

use crate::header::token_text;
use crate::publisher::Publisher;
use crate::router::Router;
use crate::scripts::{CELL, REMOVE, Step};
use crate::tokens::Tokens;

/// Commands to different masters of a Cluster, or to the shards behind one endpoint, run in any
/// order. So a notice is published by the script that makes the last change that it announces.
pub(crate) async fn invalidate_all(
    router: &Router,
    tokens: &Tokens,
    publisher: &Publisher,
    notice: &Notice,
    fences: &[Fence],
) -> Result<()> {
    let is_cluster = router.is_cluster();
    let steps_of = |index: usize| {
        let Fence { cell, tag, .. } = &fences[index];
        let own = match (index, cell) {
            (0, _) => notice.clone(),
            (_, Some(cell)) => notice.about(notice.change, cell),
            (_, None) => notice.about(Change::Invalidated, tag),
        };
        // Outside a Cluster the first fence runs last, and its notice covers them all. Another
        // fence publishes only if it changed something, which a process may have read after that
        // notice.
        let only_if_changed = index > 0 && !is_cluster;
        let publish_args = (publisher.for_script(&own), only_if_changed);
        let token = || token_text(tokens.next());
        match (notice.change, cell) {
            (Change::Expired, cell) => {
                let if_changed = only_if_changed.then(|| publish_args.clone());
                let on_cell =
                    cell.as_ref().map(|it| CELL.on(it, &[], ("expire", token(), if_changed)));
                let on_tag = CELL.on(tag, &[], ("expire_tag", token(), publish_args));
                on_cell.into_iter().chain([on_tag]).collect()
            }
            (_, None) => vec![REMOVE.on(tag, &[], publish_args)],
            // A Cluster refuses a script with two keys while it moves their slot.
            (_, Some(cell)) if is_cluster => {
                vec![Step::plain(cell, Cmd::del(cell)), REMOVE.on(tag, &[], publish_args)]
            }
            (_, Some(cell)) => vec![REMOVE.on(cell, &[tag], publish_args)],
        }
    };
    let steps: Vec<Vec<Step<'_>>> = (0..fences.len()).map(steps_of).collect();
    if is_cluster {
        let sent = join_all(steps.iter().map(|steps| router.write_in_order(steps))).await;
        sent.into_iter().collect::<Result<()>>()?;
    } else {
        router.write_in_order(&steps.into_iter().rev().flatten().collect::<Vec<_>>()).await?;
    }
    publisher.after_script(notice).await
}
