//! Holds a history against the guarantees, one row at a time.

mod coverage;
mod invalidations;
mod lifetimes;
mod loads;
mod outages;
mod rollbacks;
mod sorted;
mod timing;
mod values;

use std::time::Duration;

pub use self::coverage::Coverage;
use self::sorted::Sorted;
use crate::history::Event;

/// How slow the run's surroundings can be.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// From a notice's publication to its arrival, while the subscription works.
    pub notice: Duration,
    /// From the end of a fault until the backend is trusted again; also the longest that a load
    /// and its store take.
    pub settling: Duration,
}

/// The error is the first breach, as text.
type Verdict = Result<(), String>;

/// The first breach, as text.
pub fn check(history: &[Event], bounds: Bounds, coverage: &mut Coverage) -> Verdict {
    history.iter().try_for_each(|event| values::check_event(event, coverage))?;
    let run = &Sorted::new(history, bounds);
    for (index, row) in run.rows.iter().enumerate() {
        loads::check(run, index, coverage)?;
        for read in &row.reads {
            values::check(run, read, coverage)?;
            lifetimes::check(run, read, coverage)?;
            invalidations::check(run, read, coverage)?;
            outages::check_read(run, read, coverage)?;
        }
        outages::check_loads(run, index, coverage)?;
    }
    Ok(())
}
