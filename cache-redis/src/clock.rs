//! An estimate of a server's clock, from replies to `TIME`.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{FromRedisValue, Value};

use crate::header::Millis;

const RESAMPLE_AFTER: Duration = Duration::from_secs(5);
/// How far two clocks are taken to drift apart between samples.
const DRIFT: Millis = 1;

/// The estimate runs a little ahead of the server's clock, so that no lifetime is overstated.
#[derive(Default)]
pub(crate) struct Clock(Mutex<Option<Sample>>);

struct Sample {
    /// The server's time was at most `millis` at `at`.
    millis: Millis,
    at: Instant,
    resample_at: Instant,
}

impl Sample {
    fn at(&self, time: Instant) -> Millis {
        let elapsed = time.saturating_duration_since(self.at).as_micros().div_ceil(1000);
        self.millis.saturating_add(elapsed as Millis)
    }
}

impl Clock {
    pub fn at(&self, time: Instant) -> Millis {
        self.0.lock().as_ref().map_or(0, |sample| sample.at(time))
    }

    /// True for the one caller that is to send `TIME` now.
    pub fn claim_sampling(&self, now: Instant) -> bool {
        let mut sample = self.0.lock();
        let due = sample.as_mut().filter(|sample| now >= sample.resample_at);
        due.map(|sample| sample.resample_at = now + RESAMPLE_AFTER).is_some()
    }

    /// Records a reply to `TIME`. False if the reply is malformed.
    pub fn sample(&self, reply: Value, asked_at: Instant, now: Instant) -> bool {
        let Ok((seconds, micros)) = <(u64, u64)>::from_redis_value(reply) else { return false };
        let millis = seconds.saturating_mul(1000).saturating_add(micros.div_ceil(1000));
        let mut new = Sample { millis, at: asked_at, resample_at: now + RESAMPLE_AFTER };
        let mut sample = self.0.lock();
        // A reply that waited in a queue puts the estimate ahead by that wait, which would cut
        // lifetimes short. So the old estimate stays if it agrees with the reply.
        let old = sample.as_ref().map(|old| old.at(now).saturating_add(DRIFT));
        if let Some(old) = old.filter(|old| (millis..new.at(now)).contains(old)) {
            new.millis = old;
            new.at = now;
        }
        *sample = Some(new);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_sample_counts_only_if_the_clock_has_stepped() {
        let clock = Clock::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let sample = |seconds, asked, answered| {
            let reply = Value::Array(vec![Value::Int(seconds), Value::Int(0)]);
            assert!(clock.sample(reply, at(asked), at(answered)));
            clock.at(at(answered))
        };
        assert_eq!(sample(100, 0, 0), 100_000);
        assert_eq!(sample(108, 5, 8), 108_000 + DRIFT);
        assert_eq!(sample(200, 10, 11), 201_000);
        assert_eq!(sample(50, 15, 16), 51_000);
    }
}
