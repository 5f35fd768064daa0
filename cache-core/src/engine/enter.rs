//! The slow path, one for all strategies: the local tier, then the key's flight, as its leader or
//! as a waiter.

use std::sync::Arc;

use super::fetch::Fetched;
use super::flight::{Flight, Outcome, Role};
use super::load::Load;
use super::turn::{Patience, Request, Source, Turn, ValueRules, Want};
use super::{Engine, nesting};
use crate::clock::Time;
use crate::entry::Entry;
use crate::error::Refusal;
use crate::key::{Key, KeyError, encode};

impl Engine {
    /// A request for a fresh value, from a caller that begins to wait now.
    pub fn request(
        &self,
        key: Key,
        tags: &[String],
        rules: &Arc<dyn ValueRules>,
        refusable: bool,
    ) -> Result<Request, KeyError> {
        let tags = tags.iter().map(|tag| encode(tag, self.max_key_bytes));
        let mut tags = tags.collect::<Result<Vec<_>, _>>()?;
        tags.sort();
        tags.dedup();
        Ok(Request {
            key,
            tags,
            rules: Arc::clone(rules),
            want: Want::FRESH,
            patience: self.patience(refusable),
            returns_busy: false,
            failures: 0,
        })
    }

    pub fn patience(&self, refusable: bool) -> Patience {
        let max_wait = self.policy.max_wait.filter(|_| refusable);
        Patience {
            refusable,
            deadline: max_wait.map_or(Time::NEVER, |wait| self.clock.now() + wait),
            must_not_wait: nesting::holds_slot(),
        }
    }

    /// Decides what the caller does next. It waits for another's load, but runs none.
    pub async fn enter(self: &Arc<Self>, request: &Request) -> Turn {
        loop {
            if !self.is_enabled() {
                return Turn::Load(Load::alone(self, &request.rules));
            }
            let now = self.clock.now();
            if let Some(copy) = self.usable_copy(request, request.want, now) {
                return answer(copy, Source::Local, now);
            }
            if self.local_filter_rejects(&request.key) {
                return Turn::Filtered;
            }
            if nesting::is_loading(self, &request.key) {
                return Turn::Load(Load::alone(self, &request.rules));
            }
            let wants_fresh = request.want != Want::Kept;
            let start = || {
                let tags = self.process.tags.current(&request.tags);
                Flight::new(tags, wants_fresh, now + self.policy.load_timeout)
            };
            match self.flights.join(&request.key, wants_fresh, now, start) {
                Role::Leader(flight) => {
                    let load = Load::leading(self, request, flight, now);
                    return self.lead(request, load, now).await;
                }
                Role::Waiter(flight) => {
                    if let Some(turn) = self.follow(request, &flight).await {
                        return turn;
                    }
                }
            }
        }
    }

    /// The local copy, if it may be used without asking the backend.
    pub(super) fn usable_copy(
        &self,
        request: &Request,
        want: Want,
        now: Time,
    ) -> Option<Arc<Entry>> {
        let stands_alone = || self.trusted_client(&request.key, &request.tags).is_none();
        self.local.as_ref()?.get(&request.key).filter(|copy| {
            let meta = &copy.meta;
            meta.is_alive(now)
                && want.is_met_by(meta, now)
                && (meta.is_checked(now) || stands_alone())
        })
    }

    async fn lead(&self, request: &Request, mut load: Load, now: Time) -> Turn {
        // Looked up again, since another flight may have landed before this one was attached.
        let copy = self.usable_copy(request, Want::Kept, now);
        let answers = |copy: &Option<Arc<Entry>>, now| {
            copy.clone().filter(|copy| request.want.is_met_by(&copy.meta, now))
        };
        if let Some(copy) = answers(&copy, now) {
            return load.share(copy, Source::Local, now);
        }
        if copy.is_some() {
            load.set_stale(copy);
        }
        let Some(client) = self.trusted_client(&request.key, &request.tags) else {
            return Turn::Load(load);
        };
        load.give_way(request.want == Want::Kept);
        // Boxed, to keep the future of a cache in memory small.
        let fetched = Box::pin(self.fetch(client, request, &mut load)).await;
        load.give_way(false);
        match fetched {
            Fetched::Entry(entry, asked_at) => load.share(entry, Source::Backend, asked_at),
            Fetched::Filtered => load.filtered(),
            Fetched::Nothing => Turn::Load(load),
            Fetched::Busy => Turn::Busy,
            Fetched::OutOfTime => Turn::Refused(Refusal::WaitedTooLong, load.stale()),
            Fetched::Unavailable => {
                let now = self.clock.now();
                let copy = self.local_copy(&request.key, now).or(load.stale());
                if let Some(copy) = answers(&copy, now) {
                    return load.share(copy, Source::Local, now);
                }
                load.set_stale(copy);
                Turn::Load(load)
            }
        }
    }

    /// `None` sends the caller round again.
    async fn follow(self: &Arc<Self>, request: &Request, flight: &Flight) -> Option<Turn> {
        let takes_stale = flight.passes_over_stale && request.want == Want::Kept;
        if (takes_stale || request.patience.must_not_wait)
            && let Some((entry, source, at)) = Box::pin(self.peek(request)).await
        {
            return Some(answer(entry, source, at));
        }
        if request.patience.must_not_wait || flight.admits_extra_loader(request.failures) {
            return Some(Turn::Load(Load::alone(self, &request.rules)));
        }
        if request.returns_busy {
            return Some(Turn::Busy);
        }
        let deadline = request.patience.deadline;
        let outcome = flight.outcome(&self.clock, deadline).await;
        let now = self.clock.now();
        let stale = || flight.stale.lock().clone().filter(|stale| stale.meta.is_kept(now));
        match outcome.cloned() {
            Some(Outcome::Value(entry)) => Some(Turn::Fresh(entry, Source::Flight)),
            Some(Outcome::Stale(entry)) if request.want == Want::Kept => {
                Some(Turn::Stale(entry, Source::Flight))
            }
            Some(Outcome::Filtered) => Some(Turn::Filtered),
            Some(Outcome::Failed(error)) => {
                Some(Turn::Failed { stale: stale(), error, is_failure: true })
            }
            Some(Outcome::Answered(error)) => {
                Some(Turn::Failed { stale: None, error, is_failure: false })
            }
            Some(Outcome::Refused(refusal)) if request.patience.refusable => {
                Some(Turn::Refused(refusal, stale()))
            }
            None if now >= deadline => Some(Turn::Refused(Refusal::WaitedTooLong, stale())),
            Some(Outcome::Stale(_) | Outcome::Refused(_) | Outcome::Abandoned) | None => None,
        }
    }

    /// Counts a call by the turn that ends its wait.
    pub fn count(&self, key: &Key, turn: &Turn) {
        let counters = self.counters();
        let (counter, what) = match turn {
            Turn::Fresh(entry, source) | Turn::Stale(entry, source) => {
                if matches!(turn, Turn::Stale(..)) {
                    counters.stale_hits.increment();
                } else if entry.meta.absent && !matches!(source, Source::Flight) {
                    counters.absence_hits.increment();
                }
                match source {
                    Source::Local => (&counters.local_hits, "local hit"),
                    Source::Backend => (&counters.backend_hits, "backend hit"),
                    Source::Flight => (&counters.coalesced, "coalesced"),
                }
            }
            Turn::Filtered => (&counters.bloom_rejections, "rejected by the Bloom filter"),
            Turn::Failed { .. } => (&counters.coalesced, "coalesced"),
            Turn::Load(_) | Turn::Refused(..) => (&counters.misses, "miss"),
            Turn::Busy => return,
        };
        counter.increment();
        if tracing::level_enabled!(tracing::Level::DEBUG) {
            self.trace(key, what);
        }
    }
}

pub(super) fn answer(entry: Arc<Entry>, source: Source, now: Time) -> Turn {
    match entry.meta.is_fresh(now) {
        true => Turn::Fresh(entry, source),
        false => Turn::Stale(entry, source),
    }
}
