//! How late an end can be seen, since lifetimes travel to and from the backend as spans.

use std::time::Duration;

use super::Bounds;
use crate::history::{Event, Read, Span};

/// Seawall's clock can't tell apart the events of one simulated millisecond.
pub const TICK: Duration = Duration::from_millis(1);

/// The most round trips between a flight's look at the clock and its landing.
const TRIPS_TO_LAND: u32 = 6;

pub struct Timing {
    is_simulated: bool,
    /// The most by which a span grows when one process stores it and another reads it.
    skew: f64,
    delay: Duration,
    flaky_delay: Duration,
    /// The cuts in which calls still got through, and so may have been late.
    flaky: Vec<Span>,
    cuts: Vec<Span>,
    settling: Duration,
}

impl Timing {
    /// Of a real network only `settling` is known.
    pub fn new(history: &[Event], Bounds { settling, .. }: Bounds) -> Self {
        let (mut slowest, mut fastest, mut delays) = (1.0_f64, 1.0_f64, (settling, settling));
        let (mut cuts, mut outages) = (Vec::new(), Vec::new());
        for event in history {
            match *event {
                Event::Link { store_rate, delay, flaky_delay } => {
                    (slowest, fastest) = (slowest.min(store_rate), fastest.max(store_rate));
                    delays = (delay, flaky_delay);
                }
                Event::Cut { span, .. } => cuts.push(span),
                Event::Severed { span, .. } => outages.push(span),
                _ => {}
            }
        }
        let flaky = cuts.iter().filter(|span| !outages.contains(span)).copied().collect();
        let (delay, flaky_delay) = delays;
        let is_simulated = history.iter().any(|event| matches!(event, Event::Link { .. }));
        Self { is_simulated, skew: fastest / slowest, delay, flaky_delay, flaky, cuts, settling }
    }

    /// A span that Seawall times, which on a real clock may run late.
    pub fn widened(&self, span: Duration) -> Duration {
        if self.is_simulated { span } else { span + self.settling }
    }

    pub fn was_flaky(&self, from: Duration, to: Duration) -> bool {
        self.flaky.iter().any(|span| span.overlaps(from, to))
    }

    /// The latest that a span of `life` from `made_at` seems to end. It was stored `stores` times, the
    /// last for a value made at `last_made_at`, and was under way for `legs` requests or replies.
    pub fn end(
        &self,
        (made_at, last_made_at): (Duration, Duration),
        life: Duration,
        (stores, legs): (u32, u32),
    ) -> Duration {
        let is_late = self.was_flaky(made_at, last_made_at + self.settling);
        let delay = if is_late { self.flaky_delay } else { self.delay };
        made_at + (life + delay * legs).mul_f64(self.skew.powi(stores as i32)) + TICK
    }

    /// The earliest that the read's answer was judged. A flight that it joined may have been waiting
    /// for the backend since before it began.
    pub fn judged_from(&self, read: &Read) -> Duration {
        let (began, lately) = (read.span.began, read.span.began.saturating_sub(self.settling));
        began.saturating_sub(match read.has_waited {
            false => Duration::ZERO,
            true if self.cuts.iter().any(|span| span.overlaps(lately, began)) => self.settling,
            true => self.settling.min(self.delay * 2 * TRIPS_TO_LAND),
        })
    }
}
