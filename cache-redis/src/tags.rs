//! Tags, and the tokens of keys that entries depend on, which have the same form. `lua/cell.lua`
//! writes it too.
//!
//! ```text
//! <token>[ <expiry>]
//! ```
//!
//! Each is 16 hex digits, of which the first 13 are Redis's clock in microseconds when it was made.

use std::time::Duration;

use cache_core::backend::{Result, TagState};
use futures_util::future::try_join_all;

use crate::cutoffs::{RANDOM_BITS, VoidUntil};
use crate::error::unexpected;
use crate::header::{millis, parse_token, token_text};
use crate::reply::Reply;
use crate::router::Router;
use crate::scripts::CELL;
use crate::tokens::Tokens;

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

/// Reads the tag, and creates it if it is missing.
pub(crate) async fn get_or_create(
    router: &Router,
    tokens: &Tokens,
    key: &str,
    life: Duration,
) -> Result<TagState> {
    let run = |cutoff: VoidUntil| async move {
        let arguments = ("tag", token_text(tokens.next()), millis(life), cutoff.0);
        router.write(&CELL.on(key, &[], arguments)).await
    };
    let read = |reply: Reply| {
        let (text, now): (Vec<u8>, u64) = reply.parse()?;
        parse(&text, now).map(|state| (state, state.token)).ok_or_else(unexpected)
    };
    router.past_cutoffs(key, run, read).await
}

pub(crate) async fn read(router: &Router, keys: &[String]) -> Result<Vec<Option<TagState>>> {
    let read = async |key: &String| {
        let reply = router.get(key).await?;
        let (now, cutoff) = (reply.now, router.void_until(&reply, key).await?);
        let state = reply.into_text()?.and_then(|text| parse(&text, now.saturating_mul(1000)));
        Ok(state.filter(|state| !cutoff.voids(state.token, now)))
    };
    try_join_all(keys.iter().map(read).collect::<Vec<_>>()).await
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
