//! Tags, and the tokens of keys that entries depend on, which have the same form. `lua/cell.lua`
//! writes it too.
//!
//! ```text
//! <token>[ <expiry>]
//! ```
//!
//! Each is 16 hex digits, of which the first 13 are Redis's clock in microseconds when it was made.

use std::time::Duration;

use cache_core::backend::{Change, Fence, Notice, Result, TagState};
use futures_util::future::join_all;
use redis::{Cmd, Value, cmd};

use crate::connection::Reply;
use crate::error::unexpected;
use crate::header::{millis, parse_token, token_text};
use crate::router::Router;
use crate::scripts::CELL;
use crate::sequence::{Step, send_each, send_in_order};
use crate::tokens::Tokens;

const RANDOM_BITS: u32 = 12;
/// A token from further in the future than this is a random one, which an older release made.
const LARGEST_CLOCK_STEP: Duration = Duration::from_secs(60 * 60);

/// `None` for anything that is not a tag. `now` is in microseconds.
fn parse(text: &[u8], now: u64) -> Option<TagState> {
    let mut fields =
        text.split(|byte| *byte == b' ').map(|it| parse_token(it).filter(|_| it.len() == 16));
    let mut state = TagState::new(fields.next()??);
    state.expiry = fields.next().map_or(Some(0), |expiry| Some(expiry?.0))?;
    let changed_at = if state.expiry == 0 { state.token.0 } else { state.expiry } >> RANDOM_BITS;
    state.age = match Duration::from_micros(changed_at.saturating_sub(now)) {
        ahead if ahead > LARGEST_CLOCK_STEP => Duration::MAX,
        _ => Duration::from_micros(now.saturating_sub(changed_at)),
    };
    fields.next().is_none().then_some(state)
}

/// Gets each tag, made if need be.
pub(crate) async fn take(
    (router, tokens): (&Router, &Tokens),
    keys: &[String],
    life: Duration,
) -> Result<Vec<TagState>> {
    let step = |key| Step::script(&CELL, key, ("tag", token_text(tokens.next()), millis(life)));
    let replies = send_each(router, keys.iter().map(|key| step(key)).collect()).await?;
    let state = |reply: Reply| {
        let (text, now): (Vec<u8>, u64) = reply.parse()?;
        parse(&text, now).ok_or_else(unexpected)
    };
    replies.into_iter().map(state).collect()
}

pub(crate) async fn read(router: &Router, keys: &[String]) -> Result<Vec<Option<TagState>>> {
    let state = |value, now: u64| match value {
        Value::BulkString(text) => parse(&text, now.saturating_mul(1000)),
        _ => None,
    };
    let (Some(first), false) = (keys.first(), router.is_cluster()) else {
        // `MGET` can't cross slots, but it takes a key of another type for a missing one.
        let get = |key: &String| cmd("MGET").arg(key).clone();
        let replies =
            send_each(router, keys.iter().map(|key| Step::plain(key, get(key))).collect());
        let only = |reply: Reply| {
            let now = reply.now;
            Ok(reply.parse::<Vec<Value>>()?.pop().and_then(|value| state(value, now)))
        };
        return replies.await?.into_iter().map(only).collect();
    };
    let reply = router.send(first, Cmd::mget(keys)).await?;
    let now = reply.now;
    Ok(reply.parse::<Vec<Value>>()?.into_iter().map(|value| state(value, now)).collect())
}

/// Every command has one key, since a Cluster refuses more while it moves their slot.
pub(crate) async fn invalidate_all(
    (router, tokens): (&Router, &Tokens),
    channel: &str,
    notice: &Notice,
    fences: &[Fence],
) -> Result<()> {
    let only_expires = notice.change == Change::Expired;
    let token = || token_text(tokens.next());
    let on_cell = |key| match only_expires {
        true => Step::script(&CELL, key, ("expire", token())),
        false => Step::plain(key, Cmd::del(key)),
    };
    let on_tag = |key, notice: Option<&Notice>| {
        let publishing = notice.map(|notice| (channel, notice.to_string()));
        match (only_expires, publishing) {
            (true, publishing) => Step::script(&CELL, key, ("expire_tag", token(), publishing)),
            (false, None) => Step::plain(key, Cmd::del(key)),
            (false, publishing) => Step::script(&CELL, key, ("remove", publishing)),
        }
    };
    if !router.is_cluster() {
        // The first fence is the notice's own, so its tag goes last, together with the notice.
        let cells = fences.iter().filter_map(|fence| fence.cell.as_deref()).map(on_cell);
        let tags = fences.iter().enumerate().rev();
        let tags = tags.map(|(place, fence)| on_tag(&fence.tag, (place == 0).then_some(notice)));
        return send_in_order(router, cells.chain(tags).collect()).await;
    }
    // No order holds among masters, so each fence publishes for itself.
    let sent = fences.iter().enumerate().map(|(place, Fence { cell, tag, .. })| {
        let own = match (place, cell) {
            (0, _) => notice.clone(),
            (_, Some(cell)) => notice.about(notice.change, cell),
            (_, None) => notice.about(Change::Invalidated, tag),
        };
        let steps = cell.as_deref().map(on_cell).into_iter().chain([on_tag(tag, Some(&own))]);
        send_in_order(router, steps.collect())
    });
    join_all(sent.collect::<Vec<_>>()).await.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use cache_core::backend::Token;

    use super::*;

    #[test]
    fn a_tag_tells_its_age() {
        let read = |text: &str| {
            parse(text.as_bytes(), 0x500).map(|it| (it.token, it.expiry, it.age.as_micros()))
        };
        assert_eq!(read("0000000000100abc"), Some((Token(0x100abc), 0, 0x400)));
        assert_eq!(
            read("0000000000100abc 0000000000400def"),
            Some((Token(0x100abc), 0x400def, 0x100))
        );
        assert_eq!(read("0000000000600abc").unwrap().2, 0, "the clock has stepped back");
        assert_eq!(read("f000000000000000").unwrap().2, Duration::MAX.as_micros());
        for other in ["", "100abc", "0000000000100abc ", "0000000000100abc 1 2", "sw1 L none"] {
            assert_eq!(read(other), None);
        }
    }
}
