//! The strategies, and the plain fields that each one stands for.

/// What a cache does on a miss and past `ttl`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// One caller among all processes loads, and the others wait for it.
    #[default]
    Mutex,
    /// One caller in each process loads. Nobody waits for another process.
    PassThrough,
    /// As `Mutex`, but an expired value is returned at once and reloaded in the background.
    LogicalExpire,
    /// As `LogicalExpire`, and keys in use are reloaded before they expire.
    RefreshAhead,
}

impl Strategy {
    /// The strategy as the attribute spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::PassThrough => "pass_through",
            Self::LogicalExpire => "logical_expire",
            Self::RefreshAhead => "refresh_ahead",
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn plan(self) -> Plan {
        let (shares_lease, reloads_in_background, keeps_warm) = match self {
            Self::Mutex => (false, false, false),
            Self::PassThrough => (true, false, false),
            Self::LogicalExpire => (false, true, false),
            Self::RefreshAhead => (false, true, true),
        };
        Plan { shares_lease, reloads_in_background, keeps_warm }
    }
}

/// What a strategy changes in a call. The engine reads these fields, and never the strategy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// It loads under another process's lease, and doesn't wait for it.
    pub shares_lease: bool,
    /// It returns a stale value at once, and reloads it in a task.
    pub reloads_in_background: bool,
    /// It reloads keys in use before they expire.
    pub keeps_warm: bool,
}
