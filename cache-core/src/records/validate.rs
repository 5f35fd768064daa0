//! Before a record is stored: which tokens stand for the dependencies of its value.
//!
//! A record lists a token for each, and is served only while they are all unchanged. Tokens are taken
//! when the load ends, so one may be newer than what the load read, and must then not be listed:
//!
//! ```text
//! process A:  remove the entry, remove its token, publish ·····························▶
//! process B:                                      read the old copy, take a new token    hear
//! ```
//!
//! | A token will do if | Because |
//! |---|---|
//! | The value came with that same token | It has been there since before the value's own load. |
//! | It is older than the value, by its age or because this process saw it before | Any invalidation since would have removed it. A call that goes to the backend inside a load takes its token on the way, for this. |
//! | Asked after it was taken, the key still has the copy's record, or the filter still rejects the key | An invalidation changes those first, so none came before the token. |
//!
//! A hit may rely on a generation that was read a second before, so that is read again if its cache's
//! own token is newer. Where no row applies, what was read is dropped, and a **hint** is stored: a
//! record with the list and no value. The next load finds those tokens there before it begins.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::check::Listing;
use super::tokens::{self, AT_ONCE};
use crate::backend::{Presence, Result, TagVersion};
use crate::codec::{Extras, Listed, Origin};
use crate::deps::{
    Dependencies, Dependency, Evidence, MOST_DEPENDENCIES, Moment, Proof, Source, SourceKind,
    WatchedSource,
};
use crate::engine::Engine;
use crate::follow;
use crate::generation::{Stamp, TRUSTED_FOR};
use crate::remote::Client;
use crate::rows::RowsRead;
use crate::scope::Action;

/// The records of a batch each have a list of up to this length. A longer one is stored once for all,
/// which costs its readers one more round trip.
const LONGEST_REPEATED_LIST: usize = 8;
/// The same for rows, which are shorter and need no round trip of their own.
const MOST_REPEATED_ROWS: usize = 64;

/// Whether a load's value may go to the backend.
pub(super) enum Validation {
    /// Yes, with these dependencies.
    Valid(Listing),
    /// No: some of these tokens are newer than what was read. The next load will find them there.
    NotYet {
        listing: Listing,
        /// Whether one is that of a tag from `depends_on`.
        has_new_tag: bool,
    },
    /// No: it was computed from something that has been invalidated.
    Overtaken,
    /// No, but it is as good as any local copy.
    LocalOnly,
}

/// A value's sources at every depth, with their present tokens.
#[derive(Default)]
struct Tokens {
    sources: Vec<Arc<WatchedSource>>,
    versions: Vec<TagVersion>,
    /// Each source's place, by its address in memory.
    places: HashMap<usize, usize>,
    /// The place of each whole cache, by its prefix.
    caches: HashMap<Arc<str>, usize>,
}

/// A dependency whose token may be newer than the value that was read.
struct UnverifiedDependency {
    watched: Arc<WatchedSource>,
    evidence: Evidence,
    listed_by: Arc<Dependencies>,
}

/// Takes tokens that last for `life`, for dependencies that so many `keys` share.
pub(super) async fn validate_dependencies(
    engine: &Engine,
    client: &Client,
    dependencies: &Arc<Dependencies>,
    keys: usize,
    life: Duration,
) -> Result<Validation> {
    if dependencies.any(|dependency| matches!(dependency.proof, Proof::LocalOnly)) {
        engine.report.computed_from_unnamed_cache();
        return Ok(Validation::LocalOnly);
    }
    let Some(rows) = follow::list_rows(engine.process.id, dependencies) else {
        return Ok(Validation::LocalOnly);
    };
    if !rows.is_empty() && dependencies.has_changed() {
        return Ok(Validation::Overtaken);
    }
    let mut tokens = Tokens::default();
    let is_whole = visit_with_tokens(dependencies, |it, _| tokens.add(&it.watched)).is_continue();
    tokens.versions = tokens::take(engine, client, &tokens.sources, life).await?;

    let (changed, unverified) = tokens.compare_with(dependencies);
    if !changed.is_empty() {
        changed.iter().for_each(|it| it.drop_what_was_read(engine, dependencies));
        return Ok(Validation::Overtaken);
    }
    let unverified = ask_for_evidence(client, unverified).await?;
    unverified.iter().for_each(|it| it.drop_what_was_read(engine, dependencies));

    let addresses = tokens.sources.iter().map(|watched| watched.source.address());
    let listed = Listed { tokens: addresses.zip(tokens.versions.iter().copied()).collect(), rows };
    let is_long = listed.tokens.len() > LONGEST_REPEATED_LIST
        || listed.rows.iter().map(RowsRead::count).sum::<usize>() > MOST_REPEATED_ROWS;
    let listing = match keys > 1 && is_long {
        true => Listing::Shared(client.link.keep_list(&engine.scope.prefix, listed, life).await?),
        false => Listing::Inline(listed),
    };
    if !unverified.is_empty() {
        let has_new_tag = unverified.iter().any(|it| matches!(it.evidence, Evidence::LateTag));
        return Ok(Validation::NotYet { listing, has_new_tag });
    }
    tokens.remember_in(dependencies);
    // Only the dependencies of its inputs took it past the bound, so no warning has been given yet.
    if !is_whole && !dependencies.is_cut_short() {
        engine.report.too_many_inherited_dependencies();
        dependencies.make_provisional();
    }
    Ok(Validation::Valid(listing))
}

/// Visits all but the rows.
fn visit_with_tokens(
    dependencies: &Arc<Dependencies>,
    mut visit: impl FnMut(&mut Dependency, &Arc<Dependencies>) -> ControlFlow<()>,
) -> ControlFlow<()> {
    dependencies.try_visit(|dependency, listed_by| match dependency.proof {
        Proof::Row(..) => Continue(()),
        _ => visit(dependency, listed_by),
    })
}

impl UnverifiedDependency {
    /// The next load then reads it after its token was made.
    fn drop_what_was_read(&self, engine: &Engine, own: &Arc<Dependencies>) {
        let process = &engine.process;
        // An entry's declared tags are dealt with below, in a way that spares a value that was put.
        if !Arc::ptr_eq(&self.listed_by, own) && !self.listed_by.is_declared_tags() {
            self.listed_by.invalidate(process.sources.next_serial());
        }
        let source = &self.watched.source;
        let Source { prefix, key: Some(key) } = source else { return };
        match source.kind() {
            SourceKind::Key => process.outbox.holders.drop_copies(prefix, key),
            SourceKind::Tag if !matches!(self.evidence, Evidence::LateTag) => {
                process.sources.apply(prefix, &Action::RemoveLoaded(key.clone()));
            }
            SourceKind::Tag | SourceKind::Cache => {}
        }
    }
}

impl Tokens {
    /// `Break` if there is no room for it.
    fn add(&mut self, watched: &Arc<WatchedSource>) -> ControlFlow<()> {
        if self.place(watched).is_none() {
            if self.sources.len() >= MOST_DEPENDENCIES {
                return Break(());
            }
            if watched.source.kind() == SourceKind::Cache {
                self.caches.insert(Arc::clone(&watched.source.prefix), self.sources.len());
            }
            self.places.insert(Arc::as_ptr(watched).addr(), self.sources.len());
            self.sources.push(Arc::clone(watched));
        }
        Continue(())
    }

    fn place(&self, watched: &Arc<WatchedSource>) -> Option<usize> {
        self.places.get(&Arc::as_ptr(watched).addr()).copied()
    }

    /// The sources whose tokens have changed since they were read, and those that may have.
    fn compare_with(
        &self,
        dependencies: &Arc<Dependencies>,
    ) -> (Vec<UnverifiedDependency>, Vec<UnverifiedDependency>) {
        let mut changed = Vec::new();
        let mut unverified = Vec::new();
        let is_older = |place: usize, moment| {
            self.sources[place].had_token_before(self.versions[place], moment)
        };
        let _ = visit_with_tokens(dependencies, |Dependency { watched, proof }, listed_by| {
            let Some(place) = self.place(watched) else { return Break(()) };
            let with = |evidence| UnverifiedDependency {
                watched: Arc::clone(watched),
                evidence,
                listed_by: Arc::clone(listed_by),
            };
            match proof {
                Proof::Token(known) if *known != self.versions[place] => {
                    changed.push(with(Evidence::None));
                }
                Proof::AsOf(moment, evidence) => {
                    // A key is also invalidated with its whole cache.
                    let cache = self.caches.get(&watched.source.prefix).copied();
                    let earlier = Moment { time: moment.time.minus(TRUSTED_FOR), serial: 0 };
                    if !cache.into_iter().chain([place]).all(|it| is_older(it, *moment)) {
                        unverified.push(with(evidence.clone()));
                    } else if let Evidence::Hit(_, stamp) = evidence
                        && cache.is_some_and(|cache| !is_older(cache, earlier))
                    {
                        unverified.push(with(Evidence::Generation(*stamp)));
                    }
                }
                Proof::Token(_) | Proof::Unneeded | Proof::LocalOnly | Proof::Row(..) => {}
            }
            Continue(())
        });
        (changed, unverified)
    }

    /// Spares the loads that build on this one the same questions, when the evidence may be gone.
    /// Declared tags are left out: a value that was put would never get over a token that has expired.
    fn remember_in(&self, dependencies: &Arc<Dependencies>) {
        let _ = visit_with_tokens(dependencies, |Dependency { watched, proof }, listed_by| {
            let Some(place) = self.place(watched) else { return Break(()) };
            if matches!(proof, Proof::AsOf(..) | Proof::Unneeded) && !listed_by.is_declared_tags() {
                *proof = Proof::Token(self.versions[place]);
            }
            Continue(())
        });
    }
}

/// Those whose evidence no longer holds in the backend.
async fn ask_for_evidence(
    Client { link, .. }: &Client,
    unverified: Vec<UnverifiedDependency>,
) -> Result<Vec<UnverifiedDependency>> {
    let generations = Mutex::new(HashMap::<_, Arc<OnceCell<_>>>::new());
    let generation_of = async |prefix: &Arc<str>, anchor: usize| {
        let cell = Arc::clone(generations.lock().entry((Arc::clone(prefix), anchor)).or_default());
        cell.get_or_try_init(|| link.generation_under(prefix, anchor)).await.copied()
    };
    let stands = async |prefix: &Arc<str>, stamp: Stamp| {
        Result::Ok(stamp.is_of(generation_of(prefix, link.anchor_of(stamp)).await?))
    };
    let still_holds =
        async |UnverifiedDependency { watched, evidence, .. }: &UnverifiedDependency| {
            let source = &watched.source;
            match (evidence, &source.key) {
                (Evidence::Generation(stamp), _) => stands(&source.prefix, *stamp).await,
                (Evidence::Record(token) | Evidence::Hit(token, _), _) => {
                    let address = source.address();
                    let likely = generation_of(&source.prefix, link.anchor_for(&address));
                    let (found, _) = try_join(link.read(&address), likely).await?;
                    let Some(mut found) = found.filter(|found| found.token.short() == *token)
                    else {
                        return Ok(false);
                    };
                    // The end of a generation leaves its records where they are.
                    Ok(match Extras::take_from(&mut found.record).map(|extras| extras.origin) {
                        Some(Origin::Loaded(signed)) => {
                            stands(&source.prefix, signed.stamp(found.record.absent)).await?
                        }
                        _ => true,
                    })
                }
                (Evidence::Filtered(scope), Some(key)) => {
                    Ok(link.filter_presence(scope, key).await? == Some(Presence::Absent))
                }
                (Evidence::None | Evidence::LateTag | Evidence::Filtered(_), _) => {
                    Result::Ok(false)
                }
            }
        };
    let mut holds = Vec::with_capacity(unverified.len());
    for group in unverified.chunks(AT_ONCE) {
        holds.extend(try_join_all(group.iter().map(still_holds)).await?);
    }
    Ok(unverified.into_iter().zip(holds).filter(|(_, holds)| !holds).map(|(it, _)| it).collect())
}
