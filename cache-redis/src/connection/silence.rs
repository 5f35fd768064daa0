//! When a connection has been silent for too long, and whose fault that is.

use std::time::{Duration, Instant};

use cache_core::backend::BackendError;
use parking_lot::Mutex;

use crate::error::{Fault, unavailable};

/// A connection looks at its silence this often in each timeout.
const TICKS: u32 = 8;
/// How many timeouts a connection waits while another's large transfer may be filling the network.
const CROWDED_TIMEOUTS: u32 = 8;
/// The end of a request may lie in buffers after it was written. They are taken to hold this much
/// at most, and to drain at a byte a microsecond at least.
const BUFFERED_BYTES: u64 = 16 << 20;

/// What all of one server's connections have heard from it.
#[derive(Default)]
pub(crate) struct Pulse(Mutex<Beats>);

#[derive(Clone, Copy, Default)]
struct Beats {
    heard_at: Option<Instant>,
    crowded_at: Option<Instant>,
}

impl Pulse {
    pub(super) fn note_reply(&self, now: Instant) {
        self.0.lock().heard_at = Some(now);
    }

    pub(super) fn note_crowding(&self, at: Instant) {
        let mut beats = self.0.lock();
        beats.crowded_at = beats.crowded_at.max(Some(at));
    }

    pub(super) fn was_heard_within(&self, span: Duration, now: Instant) -> bool {
        self.0.lock().heard_at.is_some_and(|at| now.saturating_duration_since(at) < span)
    }

    fn was_crowded_within(&self, span: Duration, now: Instant) -> bool {
        self.0.lock().crowded_at.is_some_and(|at| now.saturating_duration_since(at) < span)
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
    /// With `should_ping`, another connection is to find out whether the server is alive.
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
        (self.length, self.counted_until) = (Duration::ZERO, now);
    }

    /// `progress_at` is when the oldest request, of `request_bytes`, was made or last moved on.
    pub fn judge(
        &mut self,
        (progress_at, request_bytes): (Instant, u64),
        pulse: &Pulse,
        now: Instant,
    ) -> Verdict {
        let timeout = self.timeout;
        if progress_at > self.counted_until {
            self.reset(progress_at);
        }
        // A tick that comes late shows that this process stood still, and not that Redis did.
        let gap = now.saturating_duration_since(self.counted_until);
        self.length += gap.min(timeout / TICKS * 2 + Duration::from_millis(2));
        self.counted_until = now;

        let is_alive = pulse.was_heard_within(timeout * 3 / 4, now);
        let mut patience = timeout;
        if is_alive {
            patience += Duration::from_micros(request_bytes.min(BUFFERED_BYTES));
            if pulse.was_crowded_within(timeout, now) {
                patience += timeout * (CROWDED_TIMEOUTS - 1);
            }
        }
        if self.length < patience {
            let is_quiet = self.length >= timeout / 8 && !pulse.was_heard_within(timeout / 8, now);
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

    /// How long a request of `bytes` waits, and how it ends. `each_tick` may tell the pulse things.
    fn wait(only_reads: bool, bytes: u64, each_tick: impl Fn(&Pulse, Instant)) -> (u128, Fault) {
        let (mut silence, pulse) = (Silence::new(TIMEOUT, only_reads), Pulse::default());
        let start = Instant::now() + Duration::from_millis(1);
        let mut now = start;
        loop {
            now += silence.until_next_tick();
            each_tick(&pulse, now);
            if let Verdict::GiveUp(fault) = silence.judge((start, bytes), &pulse, now) {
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
        let (waited, fault) = wait(false, 0, Pulse::note_reply);
        assert!(waited == 240 && matches!(fault, Fault::Failed(BackendError::Refused(_))));
        assert!(matches!(wait(true, 0, Pulse::note_reply), (240, Fault::Closed(_))));
        assert_eq!(wait(false, 3_000_000, Pulse::note_reply).0, 3_240);
        let crowded = |pulse: &Pulse, now| {
            pulse.note_reply(now);
            pulse.note_crowding(now);
        };
        assert_eq!(wait(false, 0, crowded).0, 8 * 240);
    }

    #[test]
    fn time_in_which_this_process_stood_still_is_no_silence() {
        let (mut silence, start) = (Silence::new(TIMEOUT, true), Instant::now());
        let verdict = silence.judge((start, 0), &Pulse::default(), start + 100 * TIMEOUT);
        assert!(matches!(verdict, Verdict::Wait { .. }));
    }
}
