//! Ends a prefix's keys in a few round trips, whatever Redis holds.
//!
//! If one page of `SCAN` shows all keys, those are removed at once, which older releases see too.
//! Otherwise a cut-off ends them, and `sweeper.rs` has them removed in the background.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use cache_core::backend::{Notice, Prefix, Result, Shard};
use futures_util::future::{join, try_join_all};
use parking_lot::Mutex;
use redis::cmd;

use crate::cutoffs::Cutoff;
use crate::publisher::Publisher;
use crate::router::Router;
use crate::scripts::Step;
use crate::server::Via;
use crate::sweep::{Extent, sweep};
use crate::sweeper::Sweeper;
use crate::thread;
use crate::traffic::Access;

/// `lua/dates.lua` may date a token this far past a cut-off.
const LATEST_AFTER_CUTOFF: u64 = 1_000;
const POLL: Duration = Duration::from_millis(100);

pub(crate) struct Clears {
    router: Arc<Router>,
    publisher: Arc<Publisher>,
    sweeper: Arc<Sweeper>,
    /// This process's last cut-offs for each prefix.
    own: Mutex<BTreeMap<String, Vec<Cutoff>>>,
}

impl Clears {
    pub fn new(router: Arc<Router>, publisher: Arc<Publisher>) -> Self {
        let sweeper = Sweeper::start(Arc::clone(&router), Arc::clone(&publisher));
        Self { router, publisher, sweeper, own: Mutex::default() }
    }

    pub async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        let all = Cutoff { date: u64::MAX, slots: prefix.shard().clone(), prefix: prefix.clone() };
        if sweep(&self.router, &[all], Extent::OnePage).await.is_err() {
            let cutoffs = self.cutoffs_now(prefix).await?;
            self.sweeper.add(&cutoffs).await?;
            self.own.lock().insert(prefix.to_string(), cutoffs);
            self.router.cutoffs.found.notify_one();
        }
        self.publisher.publish(prefix.shard(), notice).await
    }

    /// Waits until this process's cut-offs have been swept.
    pub async fn finish(&self) {
        let own: Vec<_> = self.own.lock().values().flatten().map(Cutoff::to_string).collect();
        let is_own = |cutoff: &Cutoff| own.contains(&cutoff.to_string());
        while !own.is_empty() && self.sweeper.pending().await.due.values().flatten().any(is_own) {
            thread::sleep(POLL).await;
        }
    }

    /// One for each master, so that each is swept by itself. They have the time of the clock that is
    /// furthest ahead, since a moving slot's keys have the dates of two masters.
    async fn cutoffs_now(&self, prefix: &Prefix) -> Result<Vec<Cutoff>> {
        let shards = self.router.layout().await?.shards();
        let shards: Vec<_> = shards.iter().filter(|it| it.overlaps(prefix.shard())).collect();
        let dates =
            try_join_all(shards.iter().map(|it| self.date_on(it)).collect::<Vec<_>>()).await?;
        let date = dates.into_iter().max().unwrap_or_default();
        let cutoff = |shard: &&Shard| Cutoff {
            date,
            slots: common_slots(shard, prefix.shard()),
            prefix: prefix.clone(),
        };
        Ok(shards.iter().map(cutoff).collect())
    }

    /// A time that is no earlier than any token on this master.
    async fn date_on(&self, shard: &Shard) -> Result<u64> {
        let key = self.router.cutoffs_key(shard.anchor());
        let time = Step::plain(&key, cmd("TIME"));
        let time = self.router.send(Via::Common(Access::Read), &time);
        let (time, earlier) = join(time, self.router.list_of(&key)).await;
        let (seconds, micros): (u64, u64) = time?.parse()?;
        let now = seconds.saturating_mul(1_000_000).saturating_add(micros);
        let latest = |cutoff: &Cutoff| cutoff.date.saturating_add(LATEST_AFTER_CUTOFF);
        Ok(earlier?.cutoffs.iter().map(latest).fold(now, u64::max))
    }
}

fn common_slots(one: &Shard, other: &Shard) -> Shard {
    let common = one.slots().flat_map(|own| {
        let cut =
            move |it: RangeInclusive<u16>| *it.start().max(own.start())..=*it.end().min(own.end());
        other.slots().map(cut).filter(|slots| !slots.is_empty())
    });
    Shard::new(common, "")
}
