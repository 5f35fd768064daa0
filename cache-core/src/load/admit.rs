//! Takes a load past `max_loads`, the breaker and the pace of rechecks.

use super::guard::LoadGuard;
use crate::context::yield_to_audit;
use crate::engine::{Engine, Outcome};
use crate::error::Refusal;
use crate::limits::{Admission, WaitLimits};
use crate::records;

pub(crate) type One<'a> = [LoadGuard<'a>; 1];
pub(crate) type Many<'a> = Vec<LoadGuard<'a>>;

/// The keys of one run of a body: [`One`] or [`Many`].
pub(crate) trait Keys<'a>:
    AsRef<[LoadGuard<'a>]> + AsMut<[LoadGuard<'a>]> + IntoIterator<Item = LoadGuard<'a>>
{
}

impl<'a> Keys<'a> for One<'a> {}
impl<'a> Keys<'a> for Many<'a> {}

/// Keys whose body may run now.
pub(crate) struct Admitted<'a, K> {
    /// Dropped before the keys, so that a waiter who takes over finds the breaker's probe free.
    /// `None` where nothing limits it.
    pub(super) admission: Option<Box<Admission<'a>>>,
    pub(super) keys: K,
}

/// Keys that were not admitted. They still hold their flights.
pub(crate) struct Refused<K> {
    refusal: Refusal,
    keys: K,
}

impl Refused<One<'_>> {
    pub fn outcome(self) -> Outcome {
        let [guard] = self.keys;
        guard.refuse(self.refusal)
    }
}

impl Refused<Many<'_>> {
    pub fn outcomes(self) -> Vec<Outcome> {
        self.keys.into_iter().map(|guard| guard.refuse(self.refusal)).collect()
    }
}

impl<'a, K: Keys<'a>> Admitted<'a, K> {
    pub fn keys(&self) -> &[LoadGuard<'a>] {
        self.keys.as_ref()
    }
}

/// [`admit`] with no await, where there is nothing to ask.
#[inline]
pub(crate) fn admit_at_once(guard: LoadGuard<'_>) -> Result<Admitted<'_, One<'_>>, LoadGuard<'_>> {
    let is_free = guard.query.engine.limits.is_unlimited()
        && !guard.is_recheck()
        && guard.surroundings.as_ref().is_none_or(|it| it.lacking_tokens.is_empty());
    if is_free { Ok(Admitted { admission: None, keys: [guard] }) } else { Err(guard) }
}

pub(crate) async fn admit<'a, K: Keys<'a>>(
    engine: &'a Engine,
    keys: K,
    wait: WaitLimits,
) -> Result<Admitted<'a, K>, Refused<K>> {
    match ask_limits(engine, keys.as_ref(), wait).await {
        Ok(admission) => Ok(Admitted { admission: admission.map(Box::new), keys }),
        Err(refusal) => Err(Refused { refusal, keys }),
    }
}

async fn ask_limits<'a>(
    engine: &'a Engine,
    guards: &[LoadGuard<'_>],
    wait: WaitLimits,
) -> Result<Option<Admission<'a>>, Refusal> {
    let mut surroundings = guards.iter().filter_map(|guard| guard.surroundings.as_ref());
    let lacking: Vec<_> = surroundings.clone().flat_map(|it| &it.lacking_tokens).cloned().collect();
    records::take_before_load(engine, &lacking).await;

    let is_exempt = engine.limits.is_unlimited()
        || !engine.is_enabled()
        || guards.iter().any(|guard| guard.transaction().is_some());
    let audit = surroundings.find_map(|it| it.audit.as_ref());
    if let Some(audit) = audit.filter(|_| !is_exempt && !engine.process.is_audited_strictly()) {
        if let Ok(admission) = engine.limits.admit_spare() {
            return Ok(Some(admission));
        }
        audit.abandon("a cache that it calls has no free permit, or an open breaker");
        yield_to_audit().await;
    }
    let admission = if guards.iter().all(|guard| guard.is_recheck()) {
        Some(engine.limits.admit_recheck()?)
    } else if is_exempt {
        None
    } else {
        let still_waiting = |wait| guards.iter().for_each(|guard| guard.hold_through(wait));
        Some(Box::pin(engine.limits.admit(wait, still_waiting)).await?)
    };
    for guard in guards.iter().filter(|guard| guard.is_recheck()) {
        engine.limits.rechecks.begin(guard.query.key(), engine.clock().now());
    }
    Ok(admission)
}
