//! Decides when a connection has been silent for too long, and whether the server is down.
//!
//! A server that answers on another connection meanwhile is not down. The requests then fail with
//! an error that leaves the breaker closed.

use std::time::{Duration, Instant};

use cache_core::backend::BackendError;
use parking_lot::Mutex;

use crate::error::{Fault, unavailable};

/// How many times in each timeout a connection checks its silence.
const TICKS: u32 = 8;
/// How many timeouts a connection waits while another's large transfer may be filling the network.
const TIMEOUTS_BESIDE_LARGE_TRANSFER: u32 = 8;
/// A request that was written may still be in the network's buffers. They are assumed to hold at
/// most this much, and to drain at a byte a microsecond or faster.
const BUFFERED_BYTES: u64 = 16 << 20;

/// When a server last replied and when it last had a large transfer, on any of its connections.
#[derive(Default)]
pub(crate) struct Liveness(Mutex<LastActivity>);

#[derive(Clone, Copy, Default)]
struct LastActivity {
    reply_at: Option<Instant>,
    large_transfer_at: Option<Instant>,
}

impl Liveness {
    pub(super) fn note_reply(&self, now: Instant) {
        self.0.lock().reply_at = Some(now);
    }

    pub(super) fn note_large_transfer(&self, at: Instant) {
        let mut last = self.0.lock();
        last.large_transfer_at = last.large_transfer_at.max(Some(at));
    }

    pub(super) fn has_replied_within(&self, span: Duration, now: Instant) -> bool {
        self.0.lock().reply_at.is_some_and(|at| now.saturating_duration_since(at) < span)
    }

    fn had_large_transfer_within(&self, span: Duration, now: Instant) -> bool {
        self.0.lock().large_transfer_at.is_some_and(|at| now.saturating_duration_since(at) < span)
    }
}

/// Adds up one connection's silence, tick by tick.
pub(super) struct Silence {
    timeout: Duration,
    only_reads: bool,
    length: Duration,
    counted_until: Instant,
}

pub(super) enum Verdict {
    /// If `should_ping` is set, another connection must find out whether the server is alive.
    Wait {
        should_ping: bool,
    },
    GiveUp(Fault),
}

impl Silence {
    pub fn new(timeout: Duration, only_reads: bool) -> Self {
        Self { timeout, only_reads, length: Duration::ZERO, counted_until: Instant::now() }
    }

    pub fn until_next_tick(&self) -> Duration {
        let left = self.timeout.checked_sub(self.length).filter(|left| !left.is_zero());
        left.unwrap_or(Duration::MAX).min(self.timeout / TICKS)
    }

    pub fn reset(&mut self, now: Instant) {
        self.length = Duration::ZERO;
        self.counted_until = now;
    }

    /// `progress_at` is when the oldest request was made or last made progress, and `request_bytes`
    /// is its size.
    pub fn judge(
        &mut self,
        progress_at: Instant,
        request_bytes: u64,
        liveness: &Liveness,
        now: Instant,
    ) -> Verdict {
        let timeout = self.timeout;
        if progress_at > self.counted_until {
            self.reset(progress_at);
        }
        // A late tick means that this process was stalled, so most of that time doesn't count
        // against Redis.
        let gap = now.saturating_duration_since(self.counted_until);
        self.length += gap.min(timeout / TICKS * 2 + Duration::from_millis(2));
        self.counted_until = now;

        let is_alive = liveness.has_replied_within(timeout * 3 / 4, now);
        let mut limit = timeout;
        if is_alive {
            limit += Duration::from_micros(request_bytes.min(BUFFERED_BYTES));
            if liveness.had_large_transfer_within(timeout, now) {
                limit += timeout * (TIMEOUTS_BESIDE_LARGE_TRANSFER - 1);
            }
        }
        if self.length < limit {
            let is_quiet =
                self.length >= timeout / 8 && !liveness.has_replied_within(timeout / 8, now);
            return Verdict::Wait { should_ping: is_quiet };
        }
        let silent = unavailable(format!("no answer within {timeout:?}"));
        Verdict::GiveUp(match (is_alive, self.only_reads) {
            (false, _) => Fault::Failed(silent),
            // Only this connection is dead.
            (true, true) => Fault::Closed(silent),
            // As under `CLIENT PAUSE WRITE`. It is no reason to stop reading.
            (true, false) => Fault::Failed(BackendError::Refused(format!(
                "Redis answers reads, but took no write within {timeout:?}"
            ))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(240);

    /// How long a request of `bytes` waits, and how it ends. `each_tick` may update the liveness.
    fn wait(only_reads: bool, bytes: u64, each_tick: impl Fn(&Liveness, Instant)) -> (u128, Fault) {
        let mut silence = Silence::new(TIMEOUT, only_reads);
        let liveness = Liveness::default();
        let start = Instant::now() + Duration::from_millis(1);
        let mut now = start;
        loop {
            now += silence.until_next_tick();
            each_tick(&liveness, now);
            if let Verdict::GiveUp(fault) = silence.judge(start, bytes, &liveness, now) {
                return ((now - start).as_millis(), fault);
            }
        }
    }

    #[test]
    fn a_silent_server_gets_one_timeout_whatever_was_sent() {
        let (waited, fault) = wait(false, 15_000_000, |_, _| {});
        assert!(waited == 240 && matches!(fault, Fault::Failed(BackendError::Unavailable(_))));
    }

    #[test]
    fn a_server_that_answers_on_another_connection_is_not_down() {
        let (waited, fault) = wait(false, 0, Liveness::note_reply);
        assert!(waited == 240 && matches!(fault, Fault::Failed(BackendError::Refused(_))));
        assert!(matches!(wait(true, 0, Liveness::note_reply), (240, Fault::Closed(_))));
        assert_eq!(wait(false, 3_000_000, Liveness::note_reply).0, 3_240);
        let large_transfer = |liveness: &Liveness, now| {
            liveness.note_reply(now);
            liveness.note_large_transfer(now);
        };
        assert_eq!(wait(false, 0, large_transfer).0, 8 * 240);
    }

    #[test]
    fn time_in_which_this_process_stood_still_is_no_silence() {
        let mut silence = Silence::new(TIMEOUT, true);
        let start = Instant::now();
        let verdict = silence.judge(start, 0, &Liveness::default(), start + 100 * TIMEOUT);
        assert!(matches!(verdict, Verdict::Wait { .. }));
    }
}
