//! How many misses the tier would have with other amounts of room, by miniature simulation
//! (Waldspurger et al., USENIX ATC 2017).
//!
//! Keys are sampled by their hash, so a sampled key's every use is seen. Each **model** is the tier's
//! own eviction order, with its room cut by the same factor. It holds **shadows**: entries that have
//! a weight and a lifetime, but no value. Fewer keys are sampled as more uses have been seen.

use std::sync::Arc;

use crate::clock::Time;
use crate::deps::{Dependencies, Validity};
use crate::entry::{Entry, Meta};
use crate::key::{Key, KeyRef};
use crate::local::entries::{Entries, kind};
use crate::local::eviction::{Eviction, InShard};
use crate::local::removed::Removed;
use crate::local::table::Bucket;

/// The room of each model, as a multiple of the tier's.
pub(crate) const ROOMS: [f64; 4] = [0.5, 1.0, 2.0, 10.0];
/// The entries of the model with the tier's own room: at first, and in the end.
const MOST_ENTRIES: u64 = 2048;
const FEWEST_ENTRIES: u64 = 128;
/// After this many uses, half as many keys are sampled.
const USES_PER_HALVING: u64 = 1 << 16;

const BITS_FOR_SAMPLING: u32 = 32;

/// What the tier may hold.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// For values, and for absences.
    pub weight: [u64; 2],
    /// About how many values that is.
    pub entries: u64,
}

pub(super) struct Curve<E: Eviction> {
    room: Room,
    /// One key in two to the power of this is sampled.
    halvings: u32,
    models: [Model<E>; ROOMS.len()],
    /// For each model, scaled up to all keys.
    pub misses: [u64; ROOMS.len()],
    uses: u64,
    /// It advances whenever the smallest model has taken in an eighth of its room.
    pub epoch: u16,
    taken_in_epoch: u64,
    serves_stale: bool,
}

struct Model<E: Eviction> {
    capacity: [u64; 2],
    orders: [E; 2],
    queues: [E::Queues; 2],
    entries: Entries,
}

/// What a shadow has in place of a value.
type Watched = Option<Arc<Dependencies>>;

impl<E: Eviction> Curve<E> {
    pub fn new(room: Room, serves_stale: bool) -> Self {
        let halvings = halvings(room, 0);
        Self {
            room,
            halvings,
            models: Model::all(room, halvings),
            misses: [0; ROOMS.len()],
            uses: 0,
            epoch: 0,
            taken_in_epoch: 0,
            serves_stale,
        }
    }

    /// A key is sampled if its hash has none of these bits. A table uses the lower ones.
    pub fn mask(&self) -> u64 {
        !(u64::MAX >> self.halvings)
    }

    /// A call has read the entry, or has had to get it. With `counts`, a model that lacks it misses.
    pub fn add_use(&mut self, hash: u64, entry: &Entry, now: Time, counts: bool) {
        if hash & self.mask() != 0 {
            return;
        }
        let Meta { keep_until, fresh_until, checked_until, .. } = &entry.meta;
        let served_until = if self.serves_stale { keep_until } else { fresh_until };
        let (until, watched) =
            (served_until.get().min(checked_until.get()), &entry.validity().dependencies);
        for (place, model) in self.models.iter_mut().enumerate() {
            if !model.read(hash, now) {
                model.insert(hash, shadow(hash, entry, until, watched.clone()));
                self.misses[place] += u64::from(counts) << self.halvings;
                self.taken_in_epoch += if place == 0 { entry.meta.weight() } else { 0 };
            }
        }
        if self.taken_in_epoch > self.models[0].capacity[kind(entry)] / 8 {
            self.begin_epoch();
        }
        self.uses += 1;
        if self.uses.is_multiple_of(USES_PER_HALVING) {
            self.fit(self.room);
        }
    }

    /// The key was invalidated, which it would have been with any room.
    pub fn forget(&mut self, hash: u64) {
        for model in &mut self.models {
            if let Some((bucket, _)) = model.find(hash) {
                model.remove(bucket);
            }
        }
    }

    pub fn clear(&mut self) {
        self.models = Model::all(self.room, self.halvings);
        self.begin_epoch();
    }

    /// Follows a room that the budget has changed, or whose entries have turned out to be of another size.
    pub fn fit(&mut self, room: Room) {
        let is_far = |old: u64, new: u64| old.abs_diff(new) > old.max(new) / 8;
        let has_changed =
            is_far(self.room.weight[0], room.weight[0]) || is_far(self.room.entries, room.entries);
        let room = if has_changed { room } else { self.room };
        let halvings = halvings(room, self.uses);
        if halvings != self.halvings || is_far(self.room.weight[0], room.weight[0]) {
            self.rebuild(room, halvings);
        }
    }

    fn rebuild(&mut self, room: Room, halvings: u32) {
        (self.room, self.halvings) = (room, halvings);
        let mask = self.mask();
        let old = std::mem::replace(&mut self.models, Model::all(room, halvings));
        for (old, model) in old.into_iter().zip(&mut self.models) {
            for shadow in old.entries.into_values() {
                if let KeyRef::Number(hash) = shadow.key()
                    && hash & mask == 0
                {
                    model.insert(hash, shadow);
                }
            }
        }
        self.begin_epoch();
    }

    fn begin_epoch(&mut self) {
        (self.epoch, self.taken_in_epoch) = (self.epoch.wrapping_add(1), 0);
    }
}

fn halvings(room: Room, uses: u64) -> u32 {
    let fewest = room.entries.div_ceil(MOST_ENTRIES).next_power_of_two().ilog2();
    let most = (room.entries / FEWEST_ENTRIES).max(1).ilog2().min(BITS_FOR_SAMPLING);
    u64::from(most).min(u64::from(fewest) + uses / USES_PER_HALVING) as u32
}

fn shadow(hash: u64, entry: &Entry, until: Time, watched: Watched) -> Arc<Entry> {
    let mut meta = Meta::new(until, until, entry.meta.is_absent());
    meta.weight = u32::try_from(entry.meta.weight()).unwrap_or(u32::MAX).into();
    Entry::new(&Key::Number(hash), meta, Validity::NONE, watched)
}

impl<E: Eviction> Model<E> {
    fn all(room: Room, halvings: u32) -> [Self; ROOMS.len()] {
        ROOMS.map(|factor| {
            let scale = factor / (1_u64 << halvings) as f64;
            let capacity = room.weight.map(|weight| (weight as f64 * scale).round() as u64);
            let orders = capacity.map(|capacity| E::new(capacity, 1));
            Self { capacity, orders, queues: Default::default(), entries: Entries::default() }
        })
    }

    fn find(&self, hash: u64) -> Option<(Bucket, &Arc<Entry>)> {
        self.entries.find(hash as u32, |shadow| shadow.key() == KeyRef::Number(hash))
    }

    /// Whether it has a shadow that could be served. One that has ended is removed.
    fn read(&mut self, hash: u64, now: Time) -> bool {
        let Some((bucket, shadow)) = self.find(hash) else { return false };
        let watched = shadow.open::<Watched>(KeyRef::Number(hash)).and_then(|it| it.0.as_ref());
        let is_hit = shadow.is_kept(now) && watched.is_none_or(|it| it.invalidated().is_none());
        match is_hit {
            true => self.orders[kind(shadow)].note_read(0, bucket.id, shadow),
            false => self.remove(bucket),
        }
        is_hit
    }

    fn insert(&mut self, hash: u64, shadow: Arc<Entry>) {
        let kind = kind(&shadow);
        if shadow.meta.weight() <= self.capacity[kind] {
            self.change(kind, |order, shard| _ = order.insert(shard, hash as u32, shadow));
        }
    }

    fn remove(&mut self, bucket: Bucket) {
        if let Some(shadow) = self.entries.remove(bucket) {
            self.change(kind(&shadow), |order, shard| order.remove(shard, bucket.id, &shadow));
        }
    }

    fn change(&mut self, kind: usize, change: impl FnOnce(&E, InShard<'_, E>)) {
        let shard = InShard {
            number: 0,
            entries: &mut self.entries,
            queues: &mut self.queues[kind],
            removed: &mut Removed::default(),
            evictions: &mut 0,
        };
        change(&self.orders[kind], shard);
    }
}
