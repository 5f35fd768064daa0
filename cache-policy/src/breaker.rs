//! The option `breaker`.

use std::time::Duration;

/// When a function's circuit breaker opens, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Breaker {
    /// The share of failed loads that opens it. The default is 0.3.
    pub failure_rate: f64,
    /// How far back loads count. The default is 60 s.
    pub window: Duration,
    /// How long it refuses loads before it lets one probe through. The default is 30 s.
    pub open_for: Duration,
    /// The fewest loads in the window that can open it. The default is 20.
    pub min_calls: u32,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failure_rate: 0.3,
            window: Duration::from_secs(60),
            open_for: Duration::from_secs(30),
            min_calls: 20,
        }
    }
}

impl Breaker {
    /// Sets the share of failed loads that opens it.
    #[must_use]
    pub fn failure_rate(mut self, failure_rate: f64) -> Self {
        self.failure_rate = failure_rate;
        self
    }

    /// Sets how far back loads count.
    #[must_use]
    pub fn window(mut self, window: Duration) -> Self {
        self.window = window;
        self
    }

    /// Sets how long it stays open.
    #[must_use]
    pub fn open_for(mut self, open_for: Duration) -> Self {
        self.open_for = open_for;
        self
    }

    /// Sets the fewest loads in the window that can open it.
    #[must_use]
    pub fn min_calls(mut self, min_calls: u32) -> Self {
        self.min_calls = min_calls;
        self
    }
}
