//! One task for each shard, which closes its breaker once it answers again, and checks its server for
//! lost writes: before a new connection is read from, and once a second.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;

use super::jobs::Jobs;
use super::link::{Link, first_slot};
use super::marks::Marks;
use crate::backend::{BackendError, Result, Shard};
use crate::clock::Time;

/// The time between two probes, and between two marks.
const INTERVAL: Duration = Duration::from_millis(200);
/// The time between two looks at a server while nothing is invalidated.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

impl Link {
    /// Never returns.
    pub(super) async fn keep_watching(&self, namespace: &str) {
        let mut jobs = Jobs::new();
        loop {
            let attention = self.health.attention.notified();
            for anchor in self.shards().iter().map(|shard| shard.anchor().to_owned()) {
                jobs.start(anchor.clone(), self.watch(namespace, anchor));
            }
            let is_fixed = self.backend.servers().is_none();
            let next = if is_fixed { Time::NEVER } else { self.env.now() + IDLE_INTERVAL };
            self.env.clock.before(next, select(pin!(attention), pin!(jobs.finish_one()))).await;
        }
    }

    /// Returns when no shard has this anchor any more.
    async fn watch(&self, namespace: &str, anchor: String) {
        let servers = self.backend.servers();
        let mut marks = servers.map(|servers| Marks::new(self, servers, namespace, &anchor));
        let (mut next_tick, mut next_look) = (Time::ZERO, Time::ZERO);
        loop {
            let attention = self.health.attention.notified();
            let shards = self.shards();
            self.health.align_with(&shards);
            marks.iter_mut().for_each(|marks| marks.follow_moved_slots(&shards));
            let Some(shard) = shards.iter().find(|shard| shard.anchor() == anchor) else {
                self.trust.forget(&anchor);
                return self.trust.has_looked.notify_waiters();
            };
            let (now, is_open) = (self.env.now(), self.health.is_open(shard));
            let is_due = marks.as_ref().is_some_and(|marks| {
                marks.is_due()
                    || next_look <= now
                    || self.trusted_connection(first_slot(shard)).is_none()
            });
            let is_awaited = self.trust.change(&anchor, |it| std::mem::take(&mut it.is_awaited));
            if is_awaited || (next_tick <= now && (is_open || is_due)) {
                let is_well = self.look(shard, is_open, marks.as_mut()).await;
                next_look = if is_well { now + IDLE_INTERVAL } else { now };
            }
            if next_tick <= now {
                next_tick = self.env.now() + INTERVAL;
            }
            let is_idle = marks.is_none() && !self.health.is_open(shard);
            let next = if is_idle { Time::NEVER } else { next_tick };
            if self.shards().contains(shard) {
                self.env.clock.before(next, attention).await;
            }
        }
    }

    /// False if it failed.
    async fn look(&self, shard: &Shard, is_open: bool, mut marks: Option<&mut Marks<'_>>) -> bool {
        if let Some(marks) = marks.as_mut().filter(|_| is_open) {
            marks.note_outage();
        }
        let outcome = self.probe_and_verify(shard, is_open, marks.as_deref_mut()).await;
        match &outcome {
            Ok(()) if is_open => self.health.close(shard),
            Ok(()) => {}
            Err(error) => {
                self.trust.change(shard.anchor(), |it| {
                    (it.failed_looks, it.is_awaited) = (it.failed_looks + 1, false);
                });
                self.health.report_cause(shard, error);
            }
        }
        self.trust.has_looked.notify_waiters();
        if let Some(marks) = marks.filter(|marks| outcome.is_ok() && marks.is_due()) {
            marks.advance().await;
        }
        outcome.is_ok()
    }

    async fn probe_and_verify(
        &self,
        shard: &Shard,
        is_open: bool,
        marks: Option<&mut Marks<'_>>,
    ) -> Result<()> {
        if is_open {
            match self.check(shard).await {
                Ok(()) | Err(BackendError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        match marks {
            // The probe may have found out which shards there are.
            Some(marks) if self.shards().contains(shard) => marks.verify(shard).await,
            Some(_) => Err(BackendError::Unavailable("its slots have moved".into())),
            None => Ok(()),
        }
    }
}
