//! Cut-offs, which end many keys at once, and leave their removal to `sweep.rs`.
//!
//! Every cell, tag and filter has a token that tells when it was made. A **cut-off** is a time and a set
//! of keys: whatever was made there until then is **void**, and is read as if it were gone.
//!
//! All cut-offs are in one list, which a Cluster has at every anchor, so that no slot moves out of its
//! reach. The list begins with a **stamp**, a digest of itself. A connection reads that ahead of each
//! group of requests, so a hit stays one round trip, and no reader relies on a notice.
//!
//! ```text
//! <stamp>⏎<microseconds> <first slot>-<last slot>[,…] <prefix>⏎…
//! ```

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use cache_core::backend::{Prefix, Shard, Token};
use tokio::sync::Notify;

use crate::header::{Millis, parse_token};
use crate::slots::slot_of;

pub(crate) const STAMP_BYTES: usize = 16;
/// The part of a token that is not its date.
pub(crate) const RANDOM_BITS: u32 = 12;
/// A token from further in the future, in microseconds, is a random one. `lua/dates.lua` has it too.
const LARGEST_LEAD: u64 = 1_000_000;
/// Before a cut-off is lifted, replicas get this long to take the removals, and readers that met a
/// void key to read the list.
pub(crate) const SETTLE_FOR: Duration = Duration::from_secs(1);
/// A Cluster's masters may have different lists for a while.
const LISTS_KEPT: usize = 8;

pub(crate) fn cutoffs_key(namespace: &str, anchor: &str) -> String {
    format!("{namespace}:#cutoffs{anchor}")
}

/// What a server's list of cut-offs was just before it made a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stamp {
    Empty,
    Of(u64),
    /// The server doesn't have the list's slot.
    Unknown,
}

impl Stamp {
    pub fn parse(text: &[u8]) -> Self {
        text.get(..STAMP_BYTES).and_then(parse_token).map_or(Self::Empty, |it| Self::Of(it.0))
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Cutoff {
    /// In microseconds of the server's clock.
    pub date: u64,
    pub slots: Shard,
    pub prefix: Prefix,
}

impl Cutoff {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.splitn(3, ' ');
        let date = words.next()?.parse().ok()?;
        let range = |text: &str| {
            let (first, last) = text.split_once('-')?;
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let slots =
            Shard::new(words.next()?.split(',').map(range).collect::<Option<Vec<_>>>()?, "");
        Some(Self { date, slots, prefix: Prefix::parse(words.next()?)? })
    }

    pub fn covers(&self, key: &str) -> bool {
        let is_about_servers = || {
            let scope = key.split([':', '{']).nth(1);
            matches!(scope, Some("#mark" | "#cutoffs"))
        };
        self.prefix.contains(key) && self.slots.has(slot_of(key)) && !is_about_servers()
    }
}

impl fmt::Display for Cutoff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slots = self.slots.slots().map(|it| format!("{}-{}", it.start(), it.end()));
        write!(formatter, "{} {} {}", self.date, slots.collect::<Vec<_>>().join(","), self.prefix)
    }
}

/// Until when what was made under one key is void. It is 0 where no cut-off covers the key.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VoidUntil(pub u64);

impl VoidUntil {
    pub fn voids(self, token: Token, now: Millis) -> bool {
        let date = token.0 >> RANDOM_BITS;
        self.0 != 0
            && (date <= self.0
                || date > now.saturating_mul(1000).max(self.0).saturating_add(LARGEST_LEAD))
    }
}

pub(crate) struct List {
    pub stamp: Stamp,
    pub cutoffs: Vec<Cutoff>,
}

impl List {
    pub fn parse(text: &[u8]) -> Self {
        let lines = String::from_utf8_lossy(text);
        let cutoffs = lines.split('\n').skip(1).filter_map(Cutoff::parse).collect();
        Self { stamp: Stamp::parse(text), cutoffs }
    }

    pub fn void_until(&self, key: &str) -> VoidUntil {
        let dates = self.cutoffs.iter().filter(|it| it.covers(key)).map(|it| it.date);
        VoidUntil(dates.max().unwrap_or(0))
    }
}

/// The lists that this process has read last, the newest first.
#[derive(Default)]
pub(crate) struct KnownLists {
    lists: ArcSwap<Vec<Arc<List>>>,
    /// Notified when there may be something to sweep.
    pub found: Arc<Notify>,
}

impl KnownLists {
    /// `None` if that list has to be read.
    pub fn void_until(&self, stamp: Stamp, key: &str) -> Option<VoidUntil> {
        match stamp {
            Stamp::Empty => {
                if !self.lists.load().is_empty() {
                    self.lists.store(Arc::default());
                }
                Some(VoidUntil(0))
            }
            _ => Some(self.lists.load().iter().find(|it| it.stamp == stamp)?.void_until(key)),
        }
    }

    /// A guess for a script, which can't read the list itself.
    pub fn guess(&self, key: &str) -> VoidUntil {
        self.lists.load().first().map(|list| list.void_until(key)).unwrap_or_default()
    }

    pub fn add(&self, list: Arc<List>) {
        if !list.cutoffs.is_empty() {
            self.found.notify_one();
        }
        self.lists.rcu(|old| {
            let others = old.iter().filter(|it| it.stamp != list.stamp).take(LISTS_KEPT - 1);
            [&list].into_iter().chain(others).cloned().collect::<Vec<_>>()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_pinned_and_voids_only_what_is_old_or_undated() {
        let line = "5000000 0-9,12-16383 cache:a: cache:a: cache:a:v1:";
        let text = format!("00000000000000ff\n{line}\nnoise\n7 0-16383 other:");
        let list = List::parse(text.as_bytes());
        assert_eq!((list.stamp, list.cutoffs[0].to_string()), (Stamp::Of(255), line.into()));
        let keys = ["cache:a:1", "cache:a:v2:1", "other:b:1", "other:#lock:a", "other:#cutoffs{1}"];
        assert_eq!(keys.map(|key| list.void_until(key).0), [5_000_000, 0, 7, 0, 0]);

        let voids = |date: u64| VoidUntil(5_000_000).voids(Token(date << RANDOM_BITS), 6_000);
        assert_eq!(
            [5_000_000, 5_000_001, 7_000_000, 1 << 50].map(voids),
            [true, false, false, true]
        );
    }
}
