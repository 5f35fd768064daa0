//! Empties the outbox: in its one task as rows fall due, and all at once for `shutdown`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select};

use super::before_init::missing_init;
use super::guard::InvalidationGuard;
use super::outbox::Outbox;
use super::table::{Kind, QUEUED, QueueId, Row};
use crate::backend::Result;
use crate::clock::Time;
use crate::remote::{Client, Jobs, breaker_is_open};
use crate::scope::Target;

pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// With its delivery, this keeps an old row from lasting a second past its transaction's commit.
const HOLD_INTERVAL: Duration = Duration::from_millis(750);
/// How many repeats are queued before other work has its turn.
const REPEATS_AT_ONCE: usize = 1024;

/// These run side by side, so that no queue waits for another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Deliver(QueueId),
    SendHeld,
}

impl Outbox {
    /// Never returns.
    pub(super) async fn keep_sending(self: Arc<Self>) {
        let mut jobs = Jobs::new();
        loop {
            let now = self.env.now();
            let next_due = self.table.first_repeat().map_or(Time::NEVER, |row| row.due);
            self.queue_repeats(now, REPEATS_AT_ONCE);
            if let Some(client) = &self.client {
                for id in self.table.queues(QUEUED) {
                    jobs.start(Job::Deliver(id.clone()), self.keep_delivering(client, id));
                }
            }
            if self.has_holds() {
                jobs.start(Job::SendHeld, self.keep_sending_held());
            }
            if next_due <= now {
                jobs.run_until(tokio::task::yield_now()).await;
            } else {
                let added = pin!(self.added.notified());
                self.env.clock.before(next_due, select(pin!(jobs.finish_one()), added)).await;
            }
        }
    }

    /// Queues up to `most` of the repeats that are due by `time`.
    fn queue_repeats(self: &Arc<Self>, time: Time, most: usize) {
        for _ in 0..most {
            let Some(row) = self.table.first_repeat().filter(|row| row.due <= time) else { return };
            match row.kind {
                Kind::Precaution => self.queue(&row.part.target.clone().sparing_puts()),
                _ => self.queue(&row.part.target),
            }
            // Removed last, so that a shutdown always finds it in one place or the other.
            self.table.remove(&row);
        }
    }

    async fn keep_sending_held(self: &Arc<Self>) {
        let mut last = self.env.now();
        while self.has_holds() {
            self.env.clock.sleep_until(last + HOLD_INTERVAL).await;
            last = self.env.now();
            let send = |id| InvalidationGuard::new(self, self.take_held(id, last)).send();
            join_all(self.table.queues(&[Kind::Held]).iter().map(send)).await;
        }
    }

    /// What to send for one cache's holds. Those that have ended by `time` are removed.
    fn take_held(&self, id: &QueueId, time: Time) -> Vec<Target> {
        let rows = self.table.rows(id);
        for row in rows.iter().filter(|row| row.due <= time) {
            self.table.remove(row);
        }
        rows.into_iter().map(|row| row.part.target.sparing_puts()).collect()
    }

    async fn keep_delivering(&self, client: &Client, id: QueueId) {
        while self.deliver(client, &id).await.is_err() {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Tries each row of a queue once, for as long as its shard is up. What fails is queued anew.
    async fn deliver(&self, Client { link, .. }: &Client, id: &QueueId) -> Result<()> {
        let require_up = || if link.is_down(&id.shard) { Err(breaker_is_open()) } else { Ok(()) };
        require_up()?;
        let mut outcome = Ok(());
        for group in self.table.rows(id).chunks(link.at_once()) {
            require_up()?;
            let deliver = async |row: &Row| {
                let sent = link.deliver_queued(&row.part).await;
                self.table.remove(row);
                sent
            };
            let sent = join_all(group.iter().map(deliver).collect::<Vec<_>>()).await;
            outcome = sent.into_iter().collect::<Result<()>>().and(outcome);
        }
        outcome
    }

    /// Tries once to deliver all that is queued.
    pub async fn flush(&self) -> Result<()> {
        let Some(client) = &self.client else {
            return if self.has_queued() { Err(missing_init()) } else { Ok(()) };
        };
        let queues = self.table.queues(QUEUED);
        let deliver = |id| self.deliver(client, id);
        let sent = join_all(queues.iter().map(deliver)).await;
        let checked = client.link.check_signatures().await;
        sent.into_iter().chain([checked]).collect()
    }

    /// When the last repeat that `shutdown` waits for is due, of those that are due by `limit`.
    pub fn last_delayed_by(&self, limit: Time) -> Option<Time> {
        self.table.last_repeat(|row| row.kind == Kind::Delayed && row.due <= limit).map(|it| it.due)
    }

    /// Queues every repeat and every hold, whether or not it is due.
    pub fn queue_all(self: &Arc<Self>) {
        self.queue_repeats(Time::NEVER, usize::MAX);
        for id in self.table.queues(&[Kind::Held]) {
            for target in self.take_held(&id, Time::NEVER) {
                self.queue(&target);
            }
        }
    }
}
