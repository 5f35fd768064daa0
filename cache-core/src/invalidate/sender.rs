//! Empties the outbox: in its one task as rows fall due, and all at once for `shutdown`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select};

use super::before_init::missing_init;
use super::guard::InvalidationGuard;
use super::outbox::Outbox;
use super::table::{Kind, QUEUED, QueueId};
use crate::backend::Result;
use crate::clock::Time;
use crate::remote::{Client, Jobs};
use crate::scope::Target;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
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
                Kind::Precaution => self.queue(&row.target.clone().sparing_puts()),
                _ => self.queue(&row.target),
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
        rows.into_iter().map(|row| row.target.sparing_puts()).collect()
    }

    async fn keep_delivering(&self, client: &Client, id: QueueId) {
        let mut resume_after = String::new();
        while self.deliver(client, &id, &mut resume_after).await.is_err() {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Tries each row of a queue once, unless a whole group fails and the backend is down. The next
    /// pass resumes after that group, or the keys of a dead shard would hold back all others.
    async fn deliver(
        &self,
        client: &Client,
        id: &QueueId,
        resume_after: &mut String,
    ) -> Result<()> {
        let link = &client.link;
        let mut rows = self.table.rows(id);
        let start = rows.partition_point(|row| row.target.address() <= *resume_after);
        rows.rotate_left(start);
        let mut rows = rows.into_iter();
        let mut outcome = Ok(());
        loop {
            let group: Vec<_> = rows.by_ref().take(link.at_once()).collect();
            let Some(last) = group.last() else { return outcome };
            let sent = join_all(group.iter().map(|row| link.deliver_queued(&row.target))).await;
            let all_failed = sent.iter().all(Result::is_err);
            for (row, result) in group.iter().zip(sent) {
                match result {
                    Ok(()) => self.table.remove(row),
                    Err(error) => outcome = Err(error),
                }
            }
            if all_failed && !link.health.is_up() {
                *resume_after = last.target.address();
                return outcome;
            }
        }
    }

    /// Tries once to deliver all that is queued.
    pub async fn flush(&self) -> Result<()> {
        let Some(client) = &self.client else {
            return if self.has_queued() { Err(missing_init()) } else { Ok(()) };
        };
        let queues = self.table.queues(QUEUED);
        let deliver = |id| async move { self.deliver(client, id, &mut String::new()).await };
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
