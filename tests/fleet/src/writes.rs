//! Random writes, each with some kind of invalidation, alone or in a transaction.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::FutureExt;

use crate::caches::{self, ROWS, cache_of, siblings, tag_of};
use crate::client::{Client, Open};
use crate::history::{Event, Invalidation, Reach, Span, Value, late_tag};

#[derive(Clone, Copy, PartialEq)]
enum How {
    Key,
    Put,
    Expire,
    Many,
    Clear,
    Tag,
    Attribute,
}

impl Client {
    pub(crate) async fn write(&self, row: usize) {
        use How::*;
        match cache_of(self, row).name() {
            "connected" if self.happens(50) => return self.commit_late(row).await,
            "mutex" | "logical" | "ahead" if self.happens(5) => return self.commit_late(row).await,
            "filtered" if self.happens(25) => return self.insert(row).await,
            _ => {}
        }
        let how =
            match [Key, Key, Put, Put, Expire, Many, Clear, Tag, Tag, Attribute][self.below(10)] {
                Tag if tag_of(row).is_none() => Key,
                // A value that is put has no body, and so no late tag.
                Put if late_tag(row).is_some() => Key,
                Attribute if cache_of(self, row).name() != "mutex" => Key,
                how => how,
            };
        if self.happens(25) {
            return self.in_transaction(row, how).await;
        }
        let version = self.world.commit(row).await;
        if self.happens(self.mix.refreshes * 3) {
            return self.refresh(row).await;
        }
        let floors: Vec<_> = self.world.versions().await.into_iter().map(AtomicU64::new).collect();
        let invalidation = self.on_exit(self.events(row, how, &floors));
        invalidation.end(self.invalidate(row, how, version).await);
    }

    /// It invalidates before it commits, as code that is called inside a transaction does.
    async fn in_transaction(&self, row: usize, how: How) {
        let floors: Vec<_> = self.world.versions().await.into_iter().map(AtomicU64::new).collect();
        let (version, has_invalidated) = (floors[row].load(Relaxed) + 1, AtomicU64::new(0));
        let mut events = self.events(row, how, &floors);
        let ended = self.on_exit(|span, confirmed| match has_invalidated.load(Relaxed) {
            0 => Vec::new(),
            _ => events(span, confirmed),
        });
        let open = |written| Self { transaction: Some(Open { written }), ..self.clone() };
        seawall::transaction(async {
            open(None).read(row).await;
            let writer = open(Some(row));
            // No await comes between this and the invalidation's start.
            has_invalidated.store(1, Relaxed);
            writer.invalidate(row, how, version).await;
            writer.read(row).await;
            if self.work().await.is_ok() && self.happens(70) {
                floors[row].store(self.world.commit(row).await, Relaxed);
            }
            let _ = self.work().await;
        })
        .await;
        // A transaction does not tell whether the backend took it, but a cache's stats do.
        ended.end(how != How::Tag && cache_of(self, row).stats().pending_invalidations == 0);
    }

    fn events(
        &self,
        row: usize,
        how: How,
        floors: &[AtomicU64],
    ) -> impl FnMut(Span, bool) -> Vec<Event> {
        let rows: Vec<_> = match how {
            How::Many | How::Clear => siblings(row).collect(),
            How::Tag => (0..ROWS).filter(|it| tag_of(*it) == tag_of(row)).collect(),
            _ => vec![row],
        };
        let process = self.process;
        let reach = match how {
            How::Expire => Reach::Expires,
            How::Put => Reach::Puts,
            _ => Reach::Removes,
        };
        move |span, confirmed| {
            let of = |&row: &usize| {
                let floor = floors[row].load(Relaxed);
                Event::Invalidation(Invalidation { process, row, span, floor, reach, confirmed })
            };
            rows.iter().map(of).collect()
        }
    }

    /// Whether it is known to have reached the backend.
    async fn invalidate(&self, row: usize, how: How, version: u64) -> bool {
        let cache = cache_of(self, row);
        let is_ok = match how {
            How::Key => cache.invalidate(&row).await.is_ok(),
            How::Put => {
                let value = self.value(row, version).map(|it| Value { is_put: true, ..it });
                cache.put(&row, value).await.is_ok()
            }
            How::Expire => cache.expire(&row).await.is_ok(),
            How::Many => cache.invalidate_many(siblings(row)).await.is_ok(),
            How::Clear => cache.clear().await.is_ok(),
            How::Tag => seawall::invalidate_tag(tag_of(row).unwrap_or_default()).await.is_ok(),
            // The attribute does not tell whether the backend took it.
            How::Attribute => caches::commit(self, row).map(|_| false).await,
        };
        // Another master may have a neighbouring version's key, or the filter that a `put` tells.
        let may_lack_part =
            cache.name() == "versioned" || (cache.name() == "filtered" && how == How::Put);
        is_ok
            && !(may_lack_part
                && self.world.has_several_masters()
                && cache.stats().pending_invalidations > 0)
    }
}
