//! Invalidations: of a key in each neighbouring version, and of the tokens that stand for them.

use cache_core::backend::{Change, Fence, Notice, Result};
use futures_util::future::join_all;
use redis::Cmd;

use crate::header::token_text;
use crate::router::Router;
use crate::scripts::{CELL, REMOVE, Step};
use crate::tokens::Tokens;

/// No order holds among the masters of a Cluster, or among the shards behind one endpoint. So a notice
/// is published by the step that it must follow.
pub(crate) async fn invalidate_all(
    (router, tokens): (&Router, &Tokens),
    channel: &str,
    notice: &Notice,
    fences: &[Fence],
) -> Result<()> {
    let is_cluster = router.is_cluster();
    let steps_of = |place: usize| {
        let Fence { cell, tag, .. } = &fences[place];
        let own = match (place, cell) {
            (0, _) => notice.clone(),
            (_, Some(cell)) => notice.about(notice.change, cell),
            (_, None) => notice.about(Change::Invalidated, tag),
        };
        // The first notice stands for all, so another is needed only where something was changed
        // that may have been read after it.
        let publishing = (channel, own.to_string(), place > 0 && !is_cluster);
        let token = || token_text(tokens.next());
        match (notice.change, cell) {
            (Change::Expired, cell) => {
                let if_changed = publishing.2.then(|| publishing.clone());
                let on_cell =
                    cell.as_ref().map(|it| CELL.on(it, &[], ("expire", token(), if_changed)));
                let on_tag = CELL.on(tag, &[], ("expire_tag", token(), publishing));
                on_cell.into_iter().chain([on_tag]).collect()
            }
            (_, None) => vec![REMOVE.on(tag, &[], publishing)],
            // A Cluster refuses a script with two keys while it moves their slot.
            (_, Some(cell)) if is_cluster => {
                vec![Step::plain(cell, Cmd::del(cell)), REMOVE.on(tag, &[], publishing)]
            }
            (_, Some(cell)) => vec![REMOVE.on(cell, &[tag], publishing)],
        }
    };
    let steps: Vec<Vec<Step<'_>>> = (0..fences.len()).map(steps_of).collect();
    if !is_cluster {
        return router.write_in_order(&steps.into_iter().rev().flatten().collect::<Vec<_>>()).await;
    }
    join_all(steps.iter().map(|steps| router.write_in_order(steps))).await.into_iter().collect()
}
