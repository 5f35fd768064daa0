//! What a store tells of its servers, if they can fail one at a time or go back to an earlier state.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;

use super::error::Result;

/// The slots that one server holds. Each key is in one slot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard(Option<Arc<Slots>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slots {
    ranges: Vec<(u16, u16)>,
    anchor: String,
}

impl Shard {
    /// Every slot.
    pub const WHOLE: Self = Self(None);

    /// `anchor` is a suffix that puts any key into one of the slots.
    pub fn new(slots: impl IntoIterator<Item = RangeInclusive<u16>>, anchor: &str) -> Self {
        let mut ranges: Vec<_> = slots.into_iter().map(RangeInclusive::into_inner).collect();
        ranges.sort_unstable();
        Self(Some(Arc::new(Slots { ranges, anchor: anchor.to_owned() })))
    }

    /// Its slots, in order.
    pub fn slots(&self) -> impl Iterator<Item = RangeInclusive<u16>> {
        self.ranges().iter().map(|(first, last)| *first..=*last)
    }

    /// A suffix that puts any key on it.
    pub fn anchor(&self) -> &str {
        self.0.as_ref().map_or("", |slots| &slots.anchor)
    }

    /// Whether `slot` is one of its own.
    pub fn has(&self, slot: u16) -> bool {
        self.has_any_of(slot, slot)
    }

    /// Whether the two have a slot in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        other.ranges().iter().any(|(first, last)| self.has_any_of(*first, *last))
    }

    fn has_any_of(&self, first: u16, last: u16) -> bool {
        let ranges = self.ranges();
        ranges.get(ranges.partition_point(|range| range.1 < first)).is_some_and(|it| it.0 <= last)
    }

    fn ranges(&self) -> &[(u16, u16)] {
        self.0.as_ref().map_or(&[(0, u16::MAX)], |slots| &slots.ranges)
    }
}

/// A mark as a server has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marked {
    /// The mark, if there is one.
    pub mark: Option<u64>,
    /// Names the server that answered. It must change whenever another may have taken its place.
    pub server: u64,
}

impl Marked {
    /// What `server` has answered.
    pub fn new(mark: Option<u64>, server: u64) -> Self {
        Self { mark, server }
    }
}

/// The servers of a store. The engine keeps a breaker and a queue for each, and leaves a **mark** on
/// each, a number that only rises. A server that shows an earlier mark has gone back in time.
///
/// Such a store's `clear` must keep to [`Prefix::shard`](super::Prefix::shard), and remove Bloom
/// filters too but no marks. Its `read_tags` must not understate an age.
#[async_trait]
pub trait Servers: Send + Sync {
    /// The key's slot, which never changes.
    fn slot_of(&self, key: &str) -> u16;

    /// The shards as they are known now. There is at least one.
    fn shards(&self) -> Arc<[Shard]>;

    /// Suffixes that spread a key's copies over the shards, which name one of them as their anchor
    /// if they can. The list is the same in every process, and its length is a power of two.
    fn anchors(&self) -> &[String];

    /// Names the open connection on which `slot` is read, or is 0 if there is none. The engine uses
    /// nothing that it reads on a new one until it has seen its mark there.
    fn connection(&self, slot: u16) -> u64;

    /// As [`Backend::check`](super::Backend::check), for one shard.
    async fn check_shard(&self, shard: &Shard) -> Result<()>;

    /// The mark at `key`. It must be answered while writes are paused.
    async fn read_mark(&self, key: &str) -> Result<Marked>;

    /// Sets the mark to `new` for [`MARK_LIFE`] if it is `old`, and tells what it is afterwards.
    async fn replace_mark(&self, key: &str, old: Option<u64>, new: u64) -> Result<Marked>;

    /// Waits for the work that `clear` has left to the background. `shutdown` calls it.
    async fn finish_clears(&self) {}
}

/// How long a server keeps a mark.
pub const MARK_LIFE: std::time::Duration = std::time::Duration::from_secs(7 * 24 * 60 * 60);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_has_exactly_its_slots() {
        let shard = Shard::new([9..=9, 2..=4], "");
        let own: Vec<_> = (0..12).filter(|slot| shard.has(*slot)).collect();
        assert_eq!(own, [2, 3, 4, 9]);
        let overlaps =
            [0..=1, 0..=2, 5..=8, 5..=20].map(|it| shard.overlaps(&Shard::new([it], "")));
        assert_eq!(overlaps, [false, true, false, true]);
        assert!(Shard::WHOLE.has(u16::MAX) && shard.overlaps(&Shard::WHOLE));
    }
}
