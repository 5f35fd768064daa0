//! Dependencies in the backend. A record lists a token for each, and is served only while they all
//! stand. `ARCHITECTURE.md` has the protocol.
//!
//! The hard part is that a token must not vouch for a value that is older than it:
//!
//! ```text
//! process A:  remove the entry, remove its token, publish ·····························▶
//! process B:                                      read the old copy, take a new token    hear
//! ```

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use tokio::sync::OnceCell;

use super::engine::Engine;
use crate::backend::{BackendError, Presence, Result, TagVersion};
use crate::codec::{Extras, Origin};
use crate::deps::{Dependency, Evidence, Flag, Lineage, MOST_DEPENDENCIES, Moment, Proof};
use crate::generation::TRUSTED_FOR;
use crate::remote::Client;
use crate::scope::Action;

/// Bounds the calls in flight. Where each has a deadline, more would spend it queueing.
const AT_ONCE: usize = 1024;
/// Each record of a batch lists all of the batch's dependencies. This bounds them together.
const MOST_IN_BATCH: usize = 1 << 18;

/// Each source's address and token.
pub(super) type Listed = Vec<(String, TagVersion)>;

/// Whether a load's value may go to the backend.
pub(super) enum Vouched {
    /// Yes, with these dependencies.
    Yes(Listed),
    /// No: some of these tokens are newer than what was read. The next load will find them there.
    NotYet {
        listed: Listed,
        /// Whether one is that of a tag from `depends_on`.
        has_new_tag: bool,
    },
    /// No: it was computed from something that has been invalidated.
    Overtaken,
    /// No, but it is as good as any local copy.
    LocalOnly,
}

/// Gets each flag's token, made if need be, and kept for `life` at least.
pub(super) async fn take_tokens(
    engine: &Engine,
    Client { link, .. }: &Client,
    flags: &[Arc<Flag>],
    life: Duration,
) -> Result<Vec<TagVersion>> {
    let mut versions = Vec::with_capacity(flags.len());
    for flags in flags.chunks(AT_ONCE) {
        let states = link.call(link.backend.tags(&token_keys(flags), life)).await?;
        for (flag, state) in flags.iter().zip(one_for_each(flags, states)?) {
            engine.process.flags.saw_token(flag, state);
            versions.push(state.version());
        }
    }
    Ok(versions)
}

pub(super) fn token_keys(flags: &[Arc<Flag>]) -> Vec<String> {
    flags.iter().map(|flag| flag.source.token_key()).collect()
}

pub(super) fn one_for_each<Q, T>(asked: &[Q], answers: Vec<T>) -> Result<Vec<T>> {
    let miscounted = || BackendError::Refused("it gave the wrong number of tags".into());
    (answers.len() == asked.len()).then_some(answers).ok_or_else(miscounted)
}

/// A lineage's sources in the backend, at every depth, with their present tokens.
#[derive(Default)]
struct Tokens {
    flags: Vec<Arc<Flag>>,
    versions: Vec<TagVersion>,
    /// Each flag's place, by its address in memory.
    places: HashMap<usize, usize>,
    /// The place of each cache's own flag, by its prefix.
    caches: HashMap<Arc<str>, usize>,
}

/// A dependency whose token may be newer than the value that was read.
struct Doubt {
    flag: Arc<Flag>,
    evidence: Evidence,
    /// The lineage that lists it.
    owner: Arc<Lineage>,
}

/// Takes the tokens for a load of so many `keys`, and finds out whether they vouch for it.
pub(super) async fn vouch(
    engine: &Engine,
    client: &Client,
    lineage: &Arc<Lineage>,
    (keys, life): (usize, Duration),
) -> Result<Vouched> {
    if lineage.any(|dependency| matches!(dependency.proof, Proof::LocalOnly)) {
        engine.report.computed_from_unnamed_cache();
        return Ok(Vouched::LocalOnly);
    }
    let mut tokens = Tokens::default();
    let mut is_whole = true;
    lineage.visit(|dependency, _| {
        is_whole = tokens.add(&dependency.flag);
        is_whole
    });
    if keys * tokens.flags.len() > MOST_IN_BATCH {
        engine.report.too_many_dependencies_in_batch();
        return Ok(Vouched::LocalOnly);
    }
    tokens.versions = take_tokens(engine, client, &tokens.flags, life).await?;

    let (refuted, doubts) = tokens.judge(lineage);
    if !refuted.is_empty() {
        refuted.iter().for_each(|doubt| read_anew(engine, doubt, lineage));
        return Ok(Vouched::Overtaken);
    }
    let doubts = unresolved(client, doubts).await?;
    doubts.iter().for_each(|doubt| read_anew(engine, doubt, lineage));
    let addresses = tokens.flags.iter().map(|flag| flag.source.address());
    let listed = addresses.zip(tokens.versions.iter().copied()).collect();
    if !doubts.is_empty() {
        let has_new_tag = doubts.iter().any(|doubt| matches!(doubt.evidence, Evidence::LateTag));
        return Ok(Vouched::NotYet { listed, has_new_tag });
    }
    tokens.remember_in(lineage);
    // Its own calls are within the bound, so its author expects it to follow them all.
    if !is_whole && !lineage.is_cut_short() {
        engine.report.too_many_inherited_dependencies();
        lineage.make_provisional();
    }
    Ok(Vouched::Yes(listed))
}

/// Drops what was read before its token, so that the next load reads it after.
fn read_anew(engine: &Engine, Doubt { flag, evidence, owner }: &Doubt, own: &Arc<Lineage>) {
    let (holders, flags) = (&engine.process.outbox.holders, &engine.process.flags);
    if !Arc::ptr_eq(owner, own) {
        owner.invalidate(flags, flags.next_serial());
    }
    match (&flag.source.key, evidence) {
        (None, _) | (_, Evidence::LateTag) => {}
        (Some(key), _) if !flag.source.is_tag() => holders.drop_copies(&flag.source.prefix, key),
        // Only the tag's flag leads to the copies that have it.
        (Some(tag), _) => flags.apply(&flag.source.prefix, &Action::RemoveLoaded(tag.clone())),
    }
}

impl Tokens {
    /// False if there is no room for it.
    fn add(&mut self, flag: &Arc<Flag>) -> bool {
        if self.place(flag).is_none() {
            if self.flags.len() >= MOST_DEPENDENCIES {
                return false;
            }
            if flag.source.key.is_none() {
                self.caches.insert(Arc::clone(&flag.source.prefix), self.flags.len());
            }
            self.places.insert(Arc::as_ptr(flag).addr(), self.flags.len());
            self.flags.push(Arc::clone(flag));
        }
        true
    }

    fn place(&self, flag: &Arc<Flag>) -> Option<usize> {
        self.places.get(&Arc::as_ptr(flag).addr()).copied()
    }

    /// The sources whose tokens have changed since they were read, and those that may have.
    fn judge(&self, lineage: &Arc<Lineage>) -> (Vec<Doubt>, Vec<Doubt>) {
        let (mut refuted, mut doubts) = (Vec::new(), Vec::new());
        lineage.visit(|Dependency { flag, proof }, owner| {
            let Some(place) = self.place(flag) else { return false };
            let doubt =
                |evidence| Doubt { flag: Arc::clone(flag), evidence, owner: Arc::clone(owner) };
            match proof {
                Proof::Token(known) if *known != self.versions[place] => {
                    refuted.push(doubt(Evidence::None))
                }
                Proof::AsOf(moment, evidence) => {
                    let had_token = |&it: &usize, moment| {
                        self.flags[it].had_token_before(self.versions[it], moment)
                    };
                    // A key is also invalidated with its whole cache.
                    let cache = self.caches.get(&flag.source.prefix);
                    let earlier = Moment { time: moment.time.minus(TRUSTED_FOR), serial: 0 };
                    if !cache.into_iter().chain([&place]).all(|it| had_token(it, *moment)) {
                        doubts.push(doubt(evidence.clone()));
                    } else if let Evidence::Hit(_, stamp) = evidence
                        && cache.is_some_and(|it| !had_token(it, earlier))
                    {
                        doubts.push(doubt(Evidence::Generation(*stamp)));
                    }
                }
                Proof::Token(_) | Proof::Unneeded | Proof::LocalOnly => {}
            }
            true
        });
        (refuted, doubts)
    }

    /// Spares the loads that build on this one the same doubts, when the evidence may be gone.
    fn remember_in(&self, lineage: &Arc<Lineage>) {
        lineage.visit(|Dependency { flag, proof }, _| {
            let version = self.place(flag).map(|place| self.versions[place]);
            if let (Some(version), Proof::AsOf(..) | Proof::Unneeded) = (version, &proof) {
                *proof = Proof::Token(version);
            }
            version.is_some()
        });
    }
}

/// The doubts that are left once the backend has been asked. An invalidation changes a key's cell
/// and filter before its token, so if they are still as they were read, none came before the token.
async fn unresolved(Client { link, .. }: &Client, mut doubts: Vec<Doubt>) -> Result<Vec<Doubt>> {
    let generations: HashMap<_, _> =
        doubts.iter().map(|it| (Arc::clone(&it.flag.source.prefix), OnceCell::new())).collect();
    let generation_of = |prefix: &Arc<str>| {
        let (prefix, generation) = (Arc::clone(prefix), &generations[prefix]);
        generation.get_or_try_init(async move || link.generation_under(&prefix).await)
    };
    let still_holds = async |Doubt { flag, evidence, .. }: &Doubt| match evidence {
        Evidence::None | Evidence::LateTag => Ok(false),
        Evidence::Generation(stamp) => Ok(stamp.is_of(*generation_of(&flag.source.prefix).await?)),
        Evidence::Record(token) | Evidence::Hit(token, _) => {
            let (address, prefix) = (flag.source.address(), &flag.source.prefix);
            let generation = generation_of(prefix);
            let (found, generation) =
                try_join(link.call(link.backend.read(&address)), generation).await?;
            let Some(mut found) = found.filter(|found| found.token.short() == *token) else {
                return Ok(false);
            };
            let origin = Extras::take_from(&mut found.record).map(|extras| extras.origin);
            // The end of a generation leaves its records where they are.
            let Some(Origin::Loaded(signed)) = origin else { return Ok(true) };
            Ok(generation.is_some_and(|it| it.stamp(found.record.absent) == signed.generation))
        }
        Evidence::Filtered(scope) => {
            let entry = flag.source.key.as_ref().and_then(|key| scope.filter_entry(key));
            let Some((filters, (filter, hash))) = link.backend.filters().zip(entry) else {
                return Ok(false);
            };
            Ok(link.call(filters.look_up(filter, hash)).await? == Presence::Absent)
        }
    };
    let mut answers = Vec::with_capacity(doubts.len());
    for group in doubts.chunks(AT_ONCE) {
        answers.extend(try_join_all(group.iter().map(still_holds)).await?);
    }
    let mut answers = answers.into_iter();
    doubts.retain(|_| answers.next() != Some(true));
    Ok(doubts)
}
