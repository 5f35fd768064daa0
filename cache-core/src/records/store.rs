//! A loaded entry's way into the backend.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use tokio::sync::OnceCell;

use super::check::Listing;
use super::lease::LeaseGuard;
use super::validate::{Validation, validate_dependencies};
use super::{convert, signature, tokens};
use crate::clock::Time;
use crate::codec::{Extras, Origin, Signed};
use crate::deps::{Dependencies, DependencyGroups};
use crate::engine::{Engine, Lifetimes, Query};
use crate::entry::Entry;
use crate::remote::Client;

/// What became of an entry on its way to the backend.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stored {
    /// The backend has its record.
    Yes,
    /// The backend has a hint in its place.
    AsHint,
    /// The backend can't take it, but it is as good as any local copy.
    No,
    /// Its lease was taken away, as an invalidation or a `put` does.
    Fenced,
    /// Something that it was computed from has changed.
    Overtaken,
}

/// The keys of one load have the same inputs, so the first to be stored validates those for all.
pub(crate) struct SharedValidation {
    keys: usize,
    answer: OnceCell<Validation>,
}

impl SharedValidation {
    pub fn for_keys(keys: usize) -> Self {
        Self { keys, answer: OnceCell::new() }
    }

    async fn get(
        &self,
        engine: &Engine,
        client: &Client,
        dependencies: &Arc<Dependencies>,
        keep_for: Duration,
    ) -> &Validation {
        // A token must outlast its records. One that goes earlier causes misses, and nothing worse.
        let life = if self.keys == 1 { keep_for } else { engine.lifetimes.longest() };
        let life = life.saturating_add(engine.policy.load_timeout);
        let validate = async || {
            let validation = validate_dependencies(engine, client, dependencies, self.keys, life);
            validation.await.unwrap_or_else(|_| {
                engine.report.counts().backend_errors.increment();
                Validation::LocalOnly
            })
        };
        Box::pin(self.answer.get_or_init(validate)).await
    }
}

impl LeaseGuard {
    /// Stores an entry that was made `now`, and whose dependencies are these `groups`.
    pub async fn store(
        self: Box<Self>,
        query: Query<'_>,
        entry: &Entry,
        groups: &DependencyGroups,
        shared: &SharedValidation,
        now: Time,
    ) -> Stored {
        let engine = query.engine;
        let Some(client) = engine.client() else { return Stored::No };
        if [&groups.plain_key, &groups.inputs].into_iter().flatten().any(|it| it.has_changed()) {
            return Stored::Overtaken;
        }
        let record = entry.is_kept(now).then(|| convert::encode(query, entry));
        let Some(Ok(mut record)) = record else {
            self.held.discard_record();
            return Stored::No;
        };

        let own = SharedValidation::for_keys(1);
        let keep_for = entry.kept_until() - now;
        let (of_plain_key, of_inputs) = join(
            OptionFuture::from(
                groups.plain_key.as_ref().map(|it| own.get(engine, client, it, keep_for)),
            ),
            OptionFuture::from(
                groups.inputs.as_ref().map(|it| shared.get(engine, client, it, keep_for)),
            ),
        )
        .await;
        // Validation finds out if there are more than a record can list.
        if let Some(all) = &entry.validity().dependencies
            && groups.inputs.as_ref().is_some_and(|inputs| inputs.is_provisional())
        {
            all.make_provisional();
            Lifetimes::make_provisional(&entry.meta, now);
        }
        let mut extras = convert::extras_of(entry, Origin::Loaded(self.sign(query, entry)));
        for validation in of_plain_key.into_iter().chain(of_inputs) {
            match validation {
                Validation::Valid(listing) => add_listing(&mut extras, listing),
                Validation::NotYet { listing, has_new_tag } => {
                    if self.follows_hint && *has_new_tag {
                        engine.report.new_tags_again();
                    }
                    add_listing(&mut extras, listing);
                    extras.is_hint = true;
                }
                Validation::Overtaken => return Stored::Overtaken,
                Validation::LocalOnly => {
                    self.held.discard_record();
                    return Stored::No;
                }
            }
        }

        extras.reserve = convert::set_lifetime(&mut record, entry, engine.clock().now());
        if extras.is_hint {
            record.payload.clear();
            record.compressed = false;
            record.fresh_for = Duration::ZERO;
        }
        record.stamp = convert::stamp(&self.tag_tokens, &extras.origin);
        extras.add_to(&mut record);
        let extend_tags = tokens::take_for_tags(query, client, tokens::life_for(engine, &record));
        match join(self.held.store(&record), extend_tags).await.0 {
            Ok(true) if extras.is_hint => Stored::AsHint,
            Ok(true) => Stored::Yes,
            Ok(false) => Stored::Fenced,
            Err(_) => {
                engine.report.counts().backend_errors.increment();
                Stored::No
            }
        }
    }

    fn sign(&self, query: Query<'_>, entry: &Entry) -> Signed {
        let deadline = entry.validity().deadline();
        Signed {
            omissions: query.values.omissions(entry.value()),
            deadline_after: deadline.map(|deadline| deadline - entry.meta.keep_until.get()),
            ..signature::sign(query, self.generation, entry.meta.is_absent())
        }
    }
}

fn add_listing(extras: &mut Extras, listing: &Listing) {
    match listing {
        Listing::Inline(listed) => {
            let is_new = |it: &&(String, _)| !extras.dependencies.tokens.contains(it);
            let new: Vec<_> = listed.tokens.iter().filter(is_new).cloned().collect();
            extras.dependencies.tokens.extend(new);
            extras.dependencies.rows.extend_from_slice(&listed.rows);
        }
        Listing::Shared(id) => extras.list = Some(*id),
    }
}
