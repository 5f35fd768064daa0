//! What a caller asks of the engine, and what it is told to do.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::load::Load;
use crate::clock::Time;
use crate::codec::CodecError;
use crate::entry::{Entry, Meta, Value};
use crate::error::Refusal;
use crate::key::Key;

/// Makes a clone of a load's error for each waiter.
pub type SharedError = Arc<dyn Fn() -> Box<dyn Any> + Send + Sync>;

/// What a cache's options say about one value.
#[derive(Default)]
pub(crate) struct Verdict {
    pub absent: bool,
    pub wanted: bool,
    pub own_ttl: Option<Duration>,
    pub weight: u32,
}

/// All that depends on the value's type.
pub(crate) trait ValueRules: Send + Sync {
    fn judge(&self, value: &Value) -> Verdict;
    fn codec(&self) -> &'static str;
    fn encode(&self, value: &Value, absent: bool) -> Result<Vec<u8>, CodecError>;
    fn decode(&self, key: &Key, bytes: &[u8], meta: Meta) -> Result<Arc<Entry>, CodecError>;
}

/// Which entries answer a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    /// One that stays fresh for longer than this.
    FreshFor(Duration),
    /// A stale one too.
    Kept,
}

impl Want {
    pub const FRESH: Self = Self::FreshFor(Duration::ZERO);

    pub fn is_met_by(self, meta: &Meta, now: Time) -> bool {
        match self {
            Self::FreshFor(margin) => meta.is_fresh(now + margin),
            Self::Kept => meta.is_kept(now),
        }
    }
}

/// How a caller bears waiting.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// Whether it has a fallback, without which it can't be refused.
    pub refusable: bool,
    /// When `max_wait` runs out.
    pub deadline: Time,
    /// It runs inside a load that holds a slot, so waiting for a slot or a flight could deadlock.
    pub must_not_wait: bool,
}

/// One caller's wish for one key.
#[derive(Clone)]
pub(crate) struct Request {
    pub key: Key,
    pub tags: Vec<Key>,
    pub rules: Arc<dyn ValueRules>,
    pub want: Want,
    pub patience: Patience,
    /// Whether it takes [`Turn::Busy`] in place of waiting for another's load.
    pub returns_busy: bool,
    /// How many loads it has waited for in vain.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Local,
    Backend,
    /// Another caller's flight.
    Flight,
}

pub(crate) enum Turn {
    /// Return this value.
    Fresh(Arc<Entry>, Source),
    /// Return this value, and see that it is reloaded.
    Stale(Arc<Entry>, Source),
    /// Return `None`: the Bloom filter has never seen the key.
    Filtered,
    /// Run the body.
    Load(Load),
    /// The load that it waited for gave an error. It may return the stale value, the error or,
    /// for a failure, its fallback; else it asks again.
    Failed { stale: Option<Arc<Entry>>, error: Option<SharedError>, is_failure: bool },
    /// Return the stale value, else the fallback.
    Refused(Refusal, Option<Arc<Entry>>),
    /// Another is loading.
    Busy,
}
