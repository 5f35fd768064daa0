//! The audit of one call: when its body runs, and how often.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use super::compared::Compared;
use super::hit::Hit;
use super::rerun::{LONGEST_IN_CALLER, Patience, Rerun};
use super::verdict;
use crate::clock::Time;
use crate::engine::Engine;
use crate::hooks::{Cacheable, ErrorHooks};
use crate::suspects::{Found, SPAN, TICK};

/// How often one call runs a body that differs from the entry.
const RUNS: u32 = 5;
/// A test has no later calls to rely on, and a tossed coin must not fail it.
const STRICT_RUNS: u32 = 24;

/// What a run's result is to the audit. `None` for a failure, which shows nothing.
pub(crate) fn found<V: Cacheable, E>(
    result: Result<V, &E>,
    errors: ErrorHooks<E>,
) -> Option<Found> {
    match result {
        Ok(value) => Some(Found::Value(Arc::new(value))),
        Err(error) => (!errors.is_failure(error)).then_some(Found::Error),
    }
}

pub(crate) struct Audit {
    engine: Arc<Engine>,
    keys: Vec<Compared>,
    patience: Patience,
    began: Time,
    runs: u32,
    /// Whether the body can be run once more after the present run.
    pub can_repeat: bool,
    turn: Turn,
}

/// A cache runs one audit at a time.
#[derive(PartialEq)]
enum Turn {
    /// It has a place among those that wait in their tasks.
    Awaited,
    Held,
    /// It has ended, or is a test's.
    Unneeded,
}

impl Audit {
    /// `None` while the cache has too many others, and outside tokio, where no verdict could follow.
    pub fn begin(hits: Vec<Hit>) -> Option<Box<Self>> {
        let query = &hits.first()?.query;
        let engine = Arc::clone(&query.engine);
        let (began, is_strict) = (engine.clock().now(), engine.process.is_audited_strictly());
        tokio::runtime::Handle::try_current().ok()?;
        let turn = match () {
            () if is_strict => Turn::Unneeded,
            () if engine.auditor.begin(began, engine.policy.load_timeout) => Turn::Held,
            // Or of calls that follow each other with no wait, only the first would ever be audited.
            () if uses_tasks(&engine) && engine.auditor.begin_waiting() => Turn::Awaited,
            () => return None,
        };
        let is_endless = is_strict || query.call_key.function().has_connection;
        Some(Box::new(Self {
            engine,
            patience: if is_endless { Patience::Endless } else { Patience::Brief },
            keys: hits.into_iter().map(Compared::new).collect(),
            began,
            runs: 0,
            can_repeat: false,
            turn,
        }))
    }

    /// Whether a body that can move is to run in a task.
    pub fn belongs_in_task(&self) -> bool {
        uses_tasks(&self.engine)
    }

    pub fn move_to_task(&mut self) {
        self.patience = Patience::UntilLoadTimeout;
    }

    /// Runs the body once. `split` gives what it has found for each key. True if it is to run again;
    /// otherwise [`Audit::finish`] follows.
    pub async fn run<F: Future>(
        &mut self,
        mut body: Pin<&mut F>,
        split: impl Fn(F::Output) -> Vec<Option<Found>>,
    ) -> bool {
        if !self.take_turn().await {
            return false;
        }
        self.pause().await;
        let engine = Arc::clone(&self.engine);
        let mut found = Vec::new();
        let mut began = Time::NEVER;
        if let Some(mut rerun) = Rerun::start(&engine, self.patience, self.began) {
            began = rerun.began();
            let poll = |context: &mut std::task::Context<'_>| {
                rerun.poll(context, &mut |it| body.as_mut().poll(it).map(|it| found = split(it)))
            };
            if !poll_fn(poll).await {
                found.clear();
            }
        }
        self.compare(found, began).await
    }

    /// False for an audit in a caller, which waits for no other.
    async fn take_turn(&mut self) -> bool {
        while self.turn == Turn::Awaited {
            let (Engine { auditor, policy, .. }, clock) = (&*self.engine, self.engine.clock());
            if auditor.begin(clock.now(), policy.load_timeout) {
                auditor.end_waiting();
                (self.turn, self.began) = (Turn::Held, clock.now());
            } else if self.patience == Patience::UntilLoadTimeout {
                clock.sleep_until(clock.now() + SPAN).await;
            } else {
                return false;
            }
        }
        true
    }

    fn most_runs(&self) -> u32 {
        if self.engine.process.is_audited_strictly() { STRICT_RUNS } else { RUNS }
    }

    /// The last run waits for a clock to tick. The others come first, since most unsteady bodies show in them.
    async fn pause(&self) {
        if self.runs + 1 == self.most_runs() {
            match self.engine.process.is_audited_strictly() {
                true => verdict::wait_in_test(&self.engine, || self.differs()).await,
                false => self.engine.clock().sleep_until(self.engine.clock().now() + SPAN).await,
            }
        }
    }

    fn differs(&self) -> bool {
        self.keys.iter().any(Compared::differs)
    }

    async fn compare(&mut self, found: Vec<Option<Found>>, began: Time) -> bool {
        self.runs += 1;
        let is_last = self.runs == self.most_runs();
        let mut found = found.into_iter();
        for key in &mut self.keys {
            key.add_run(found.next().flatten(), began, is_last).await;
        }
        let has_time = self.patience == Patience::UntilLoadTimeout
            || self.engine.process.is_audited_strictly()
            || self.engine.clock().now() - self.began < LONGEST_IN_CALLER / 2;
        self.can_repeat && !is_last && has_time && self.differs()
    }

    /// Hands each key that has differed over to its verdict.
    pub async fn finish(&mut self) {
        for key in std::mem::take(&mut self.keys) {
            key.finish().await;
        }
        self.end_turn();
    }

    /// For a task that still has the body: the audit that a later hit on its key would be.
    pub async fn finish_and_follow_up(mut self: Box<Self>) -> Option<Box<Self>> {
        let Hit { query, entry, is_filtered, suspect } = &self.keys.first()?.hit;
        let (query, entry, is_filtered) =
            (query.query().to_owned(), Arc::clone(entry), *is_filtered);
        let may_follow_up = suspect.is_none() && self.can_repeat;
        self.finish().await;
        let engine = &self.engine;
        engine.auditor.suspect(&query.call_key.key).filter(|_| may_follow_up)?;
        engine.clock().sleep_until(engine.clock().now() + TICK).await;
        let suspect = engine.auditor.suspect(&query.call_key.key)?;
        let is_wanted = suspect.next_call.get() < Time::NEVER;
        let hit = Hit { query, entry, is_filtered, suspect: Some(suspect) };
        Self::begin(is_wanted.then_some(hit).into_iter().collect())
    }

    fn end_turn(&mut self) {
        match std::mem::replace(&mut self.turn, Turn::Unneeded) {
            Turn::Awaited => self.engine.auditor.end_waiting(),
            Turn::Held => self.engine.auditor.end(),
            Turn::Unneeded => {}
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.end_turn();
    }
}

/// The cache promises its callers a short wait.
fn uses_tasks(Engine { policy, reloads, process, .. }: &Engine) -> bool {
    (policy.strategy.plan().reloads_in_background || policy.soft_timeout.is_some())
        && !reloads.are_left_to_callers()
        && !process.is_audited_strictly()
}
