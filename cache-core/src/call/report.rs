//! One cache's counts and log lines.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::{AtomicTime, Clock};
use crate::key::{KeyError, KeyRef};
use crate::scope::Scope;
use crate::stats::Counts;

/// Troubles that can come with every call, and so are logged once a minute.
#[derive(Clone, Copy)]
pub(crate) enum Trouble {
    UnusableKey,
    UnstorableValue,
    UnreadableEntry,
    OtherErrorType,
    UnusableFallback,
}

pub(crate) struct Reporter {
    pub name: Arc<str>,
    scope: Arc<Scope>,
    clock: Clock,
    next_warning: [AtomicTime; 5],
}

impl Reporter {
    pub fn new(name: &Arc<str>, scope: &Arc<Scope>, clock: Clock) -> Self {
        let (name, scope) = (Arc::clone(name), Arc::clone(scope));
        Self { name, scope, clock, next_warning: Default::default() }
    }

    /// This thread's counts. Don't hold them across an await.
    #[inline]
    pub fn counts(&self) -> &Counts {
        self.scope.counters.own()
    }

    /// Logs how a call was answered, at debug level.
    #[inline]
    pub fn trace(&self, key: KeyRef<'_>, what: &str) {
        if tracing::level_enabled!(tracing::Level::DEBUG) {
            self.log_trace(key, what);
        }
    }

    #[cold]
    fn log_trace(&self, key: KeyRef<'_>, what: &str) {
        tracing::debug!(cache = &*self.name, %key, "{what}");
    }

    pub fn unusable_key(&self, error: &KeyError) {
        self.warn(Trouble::UnusableKey, &format!("{error}; the call bypasses the cache"));
    }

    pub fn warn(&self, trouble: Trouble, message: &str) {
        match trouble {
            Trouble::UnusableKey => self.counts().unusable_keys.increment(),
            Trouble::UnstorableValue => self.counts().unstorable_values.increment(),
            Trouble::UnreadableEntry => self.counts().decode_failures.increment(),
            Trouble::OtherErrorType | Trouble::UnusableFallback => {}
        }
        let next_warning = &self.next_warning[trouble as usize];
        if next_warning.claim_period(self.clock.now(), Duration::from_secs(60)) {
            tracing::warn!(cache = &*self.name, "{message}");
        }
    }
}
