//! What a drill's processes and its test agree on.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

pub const ROWS_PER_SHELF: i64 = 2;
/// The writers take these in turn, and leave the last one alone.
pub const SHELVES: i64 = 17;
pub const ROWS: i64 = SHELVES * ROWS_PER_SHELF;

/// On a clock that all processes share, and that nobody sets.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub began: Duration,
    pub ended: Duration,
}

impl Span {
    pub fn since(began: Duration) -> Self {
        Self { began, ended: now() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub span: Span,
    /// Each row with its version.
    pub rows: Vec<(i64, i64)>,
    /// The version that the caller has just given the row, through a `Db`.
    pub own_write: Option<i64>,
}

/// One line of a process's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Read(Read),
    Load,
    /// Since the last such report.
    Hits {
        local: u64,
        in_redis: u64,
    },
    Write {
        writer: usize,
        span: Span,
        row: i64,
        version: i64,
    },
    FailedRead {
        span: Span,
        error: String,
    },
    FailedWrite {
        span: Span,
        error: String,
    },
}
