//! Five tables, each with its cached read and its own way to invalidate after a write.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use seawall::{Stats, cached, invalidates};

#[derive(Clone, Copy)]
pub enum Way {
    Attribute,
    ByHand,
    Tag,
    Derived,
    Transaction,
}

pub const WAYS: [(Way, &str); 5] = [
    (Way::Attribute, "`#[invalidates]`"),
    (Way::ByHand, "By hand, after the write"),
    (Way::Tag, "By tag"),
    (Way::Derived, "Through a derived value"),
    (Way::Transaction, "In a transaction"),
];

/// More than a race writes, since an eviction would hide a wrong entry.
const CAPACITY: u64 = 10_000_000;

/// A table's rows are written in order, so this count is all of its state.
static WRITTEN: [AtomicU64; WAYS.len()] = [const { AtomicU64::new(0) }; WAYS.len()];

impl Way {
    pub fn written(self) -> u64 {
        WRITTEN[self as usize].load(SeqCst)
    }

    /// Writes the next row, and invalidates nothing.
    pub fn commit(self) {
        let id = WRITTEN[self as usize].fetch_add(1, SeqCst);
        pause();
        // This outlasts the audit's own runs, so that it has to wait for the invalidation.
        if id % 100 == 99 {
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Writes the next row, and invalidates it.
    pub async fn write(self) {
        let id = self.written();
        match self {
            Self::Attribute => write_annotated(id).await,
            Self::ByHand => {
                self.commit();
                manuals().invalidate(&id).await.unwrap();
            }
            Self::Tag => {
                self.commit();
                seawall::invalidate_tag(format!("row:{id}")).await.unwrap();
            }
            Self::Derived => write_inner(id).await,
            Self::Transaction => {
                let update_and_commit = async {
                    update_uncommitted(id).await;
                    self.commit();
                };
                seawall::transaction(update_and_commit).await;
            }
        }
    }

    /// Whether the row has been written, as the cache has it.
    pub async fn read(self, id: u64) -> bool {
        match self {
            Self::Attribute => annotated(id).await,
            Self::ByHand => manual(id).await,
            Self::Tag => tagged(id).await,
            Self::Derived => outer(id).await,
            Self::Transaction => transacted(id).await,
        }
    }

    /// The sum of a count over its caches.
    pub fn count(self, of: fn(Stats) -> u64) -> u64 {
        match self {
            Self::Attribute => of(annotateds().stats()),
            Self::ByHand => of(manuals().stats()),
            Self::Tag => of(taggeds().stats()),
            Self::Derived => of(outers().stats()) + of(inners().stats()),
            Self::Transaction => of(transacteds().stats()),
        }
    }

    /// A write may come between the read and its answer, as with a real query.
    async fn select(self, id: u64) -> bool {
        let is_written = id < self.written();
        if fastrand::u8(..) == 0 {
            pause();
        }
        is_written
    }
}

/// Leaves the other threads time to get in between two steps, or half of the time none.
fn pause() {
    if fastrand::bool() {
        std::thread::sleep(Duration::from_micros(fastrand::u64(..200)));
    }
}

#[cached(name = "race.annotated", ttl = "1h", capacity = CAPACITY, handle = annotateds)]
async fn annotated(id: u64) -> bool {
    Way::Attribute.select(id).await
}

#[invalidates(annotateds, key = id)]
async fn write_annotated(id: u64) {
    Way::Attribute.commit();
}

#[cached(name = "race.manual", ttl = "1h", capacity = CAPACITY, handle = manuals)]
async fn manual(id: u64) -> bool {
    Way::ByHand.select(id).await
}

#[cached(name = "race.tagged", ttl = "1h", capacity = CAPACITY, tags = [format!("row:{id}")], handle = taggeds)]
async fn tagged(id: u64) -> bool {
    Way::Tag.select(id).await
}

#[cached(name = "race.inner", ttl = "1h", capacity = CAPACITY, handle = inners)]
async fn inner(id: u64) -> bool {
    Way::Derived.select(id).await
}

#[cached(name = "race.outer", ttl = "1h", capacity = CAPACITY, handle = outers)]
async fn outer(id: u64) -> bool {
    inner(id).await
}

#[invalidates(inners, key = id)]
async fn write_inner(id: u64) {
    Way::Derived.commit();
}

#[cached(name = "race.transacted", ttl = "1h", capacity = CAPACITY, handle = transacteds)]
async fn transacted(id: u64) -> bool {
    Way::Transaction.select(id).await
}

#[invalidates(transacteds, key = id)]
async fn update_uncommitted(id: u64) {
    pause();
}
