//! One call's reads of one key from the backend.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join, join4, try_join4};

use super::check::{self, Checked, DependencyStatus, Listing, SharedChecks};
use super::lease::LeaseGuard;
use super::{bloom, convert, signature, tokens};
use crate::backend::{
    BackendError, Claim, Found, Lease, Presence, Result, TagState, TagVersion, Token,
};
use crate::clock::Time;
use crate::codec::{Extras, Origin, Signed};
use crate::deps::{Dependencies, DependencyGroups, Proof, WatchedSource};
use crate::engine::{Engine, Query, Trouble, usage};
use crate::entry::{Entry, Meta};
use crate::generation::TRUSTED_FOR;
use crate::remote::{Client, ReplayCount};
use crate::scope::Cause;

pub(crate) struct Fetch<'a> {
    query: Query<'a>,
    pub client: &'a Client,
    /// The query's declared dependencies, which were watched before the first read.
    declared: DependencyGroups,
    shared_checks: Option<&'a SharedChecks>,
    /// The whole key.
    pub address: Arc<str>,
    /// The anchor of the generation on its shard.
    anchor: usize,
    /// When the last read began. Lifetimes count from then, so that a copy never outlives its record.
    pub asked_at: Time,
    /// The token of the record that the last read or claim found, unless a plain read could serve it.
    pub rejected: Option<Token>,
    /// Whether it has met a record for other arguments, or another function.
    pub has_clashed: bool,
    /// The dependencies of the last record, which its reload is likely to have too.
    last_checked: Vec<Arc<Checked>>,
    found_hint: bool,
    /// A call reports at most one record as unreadable.
    has_reported: bool,
    /// Whether a repeat was queued when the last read began, for a value and for an absence. It may
    /// be delivered, and so gone from the queue, before the old record's reply is looked at.
    awaited_repeat: [bool; 2],
    /// As it was when the caller found nothing queued for the key.
    replays: ReplayCount,
}

/// The answer to a claim.
pub(crate) struct Claimed {
    /// The record, fresh or stale, if it may be served.
    pub entry: Option<Arc<Entry>>,
    pub lease: Lease,
    /// Set if the lease was granted or adopted.
    pub guard: Option<Box<LeaseGuard>>,
}

impl<'a> Fetch<'a> {
    /// `None` unless the backend may be asked for this key.
    pub fn new(
        query: Query<'a>,
        declared: &DependencyGroups,
        shared_checks: Option<&'a SharedChecks>,
    ) -> Option<Self> {
        let replays = query.engine.client()?.link.journal.replays();
        let client = query.trusted_client()?;
        let address: Arc<str> = query.engine.scope.whole_key(query.key()).into();
        Some(Self {
            query,
            client,
            declared: declared.clone(),
            shared_checks,
            anchor: client.link.anchor_for(&address),
            address,
            asked_at: Time::ZERO,
            rejected: None,
            has_clashed: false,
            last_checked: Vec::new(),
            found_hint: false,
            has_reported: false,
            awaited_repeat: [false; 2],
            replays,
        })
    }

    /// Whether invalidations have been queued again meanwhile, which its answers may lack.
    pub fn is_overtaken_by_replay(&self) -> bool {
        self.client.link.journal.replays() != self.replays
    }

    fn unless_overtaken<T>(&self, answer: T) -> Result<T> {
        let overtaken = || BackendError::Unavailable("its server has changed".into());
        if self.is_overtaken_by_replay() { Err(overtaken()) } else { Ok(answer) }
    }

    fn begin_round_trip(&mut self) {
        self.asked_at = self.query.engine.clock().now();
        self.awaited_repeat = [false, true].map(|is_absent| self.has_queued_repeat(is_absent));
    }

    /// Reads the record, its tags and the Bloom filter in one round trip, and writes nothing. Also
    /// tells what the filter says of the key, if the cache has one.
    pub async fn read(&mut self) -> Result<(Option<Arc<Entry>>, Option<Presence>)> {
        let Self { query, client, .. } = *self;
        let engine = query.engine;
        self.begin_round_trip();
        let found = client.link.read(&self.address);
        // In a burst only the first reads it, since a record that comes before the answer asks again.
        let reads_generation =
            !engine.scope.generation.was_asked_within(self.anchor, TRUSTED_FOR, self.asked_at);
        let is_alone = query.call_key.tags().is_empty()
            && engine.scope.filter_key.is_none()
            && !reads_generation;
        let (found, tag_tokens, presence, ()) = if is_alone {
            (found.await?, Some(Vec::new()), None, ())
        } else {
            let presence = bloom::look_up_in_backend(engine, client, query.key()).map(Ok);
            let generation = async {
                if reads_generation {
                    client.link.read_generation(&engine.scope, self.anchor).await?;
                }
                Ok(())
            };
            Box::pin(try_join4(found, self.read_tags(), presence, generation)).await?
        };
        let presence = presence.map(|presence| match self.awaits_repeat(true) {
            true => Presence::NoFilter,
            false => presence,
        });
        // A tag may be missing only because it was read a moment before the load that made it. So
        // its record is left for the claim to judge.
        let Some(tag_tokens) = tag_tokens else { return self.unless_overtaken((None, presence)) };
        let token = found.as_ref().map(|found| found.token);
        let entry = self.open(found, &tag_tokens).await?;
        self.rejected = token.filter(|_| entry.is_none());
        self.unless_overtaken((entry, presence))
    }

    /// `None` if one of them has no token.
    async fn read_tags(&self) -> Result<Option<Vec<TagVersion>>> {
        let states = self.client.link.read_tokens(&self.query.tag_keys()).await?;
        // A load may follow with no lease, and a load around it will ask how old these are.
        for (tag, state) in self.declared_tags().iter().zip(&states) {
            if let Some(state) = state {
                let sources = &self.query.engine.process.sources;
                sources.saw_token(tag, TagState { age: Duration::ZERO, ..*state });
            }
        }
        Ok(states.into_iter().map(|state| Some(state?.version())).collect())
    }

    fn declared_tags(&self) -> Vec<Arc<WatchedSource>> {
        self.declared.tags.as_ref().map(|tags| tags.own_sources()).unwrap_or_default()
    }

    /// Reads the record and its tags, tries for the lease, and takes tokens for `sources`, in one round
    /// trip.
    pub async fn claim(
        &mut self,
        claim: &Claim,
        mut sources: Vec<Arc<WatchedSource>>,
    ) -> Result<Claimed> {
        let Self { query, client, .. } = *self;
        let engine = query.engine;
        self.begin_round_trip();
        sources.extend(query.watch_plain_key(false));
        let (claimed, tag_tokens, generation, ()) = join4(
            client.leases.claim(&self.address, claim),
            tokens::take_for_tags(query, client, tokens::life_for_load(engine)),
            signature::join(engine, client, self.anchor),
            tokens::take_before_load(engine, &sources),
        )
        .await;
        let (claimed, held) = claimed?;
        let tag_tokens = tag_tokens?;
        let generation = generation?;
        if let Some(held) = &held {
            held.renew_until(engine.clock().now() + engine.policy.load_timeout);
        }
        if claimed.replaced_foreign {
            self.report_unreadable();
        }
        self.rejected = claimed.found.as_ref().map(|found| found.token);
        let entry = self.open(claimed.found, &tag_tokens).await?;
        let entry = self.unless_overtaken(entry)?;
        let Some(held) = held else {
            return Ok(Claimed { entry, lease: claimed.lease, guard: None });
        };
        let earlier = std::mem::take(&mut self.last_checked);
        for checked in &earlier {
            Box::pin(checked.prepare_reload(engine, client)).await;
        }
        let follows_hint = self.found_hint;
        let guard = LeaseGuard { held, tag_tokens, generation, _earlier: earlier, follows_hint };
        Ok(Claimed { entry, lease: claimed.lease, guard: Some(Box::new(guard)) })
    }

    /// `None` if the record was invalidated through a tag or a dependency, is another caller's, or
    /// can't be read. Dependencies take a second round trip.
    async fn open(
        &mut self,
        found: Option<Found>,
        tag_tokens: &[TagVersion],
    ) -> Result<Option<Arc<Entry>>> {
        let Some(Found { mut record, token }) = found else { return Ok(None) };
        let Self { query, asked_at, .. } = *self;
        let engine = query.engine;
        let Some(mut extras) = Extras::take_from(&mut record) else {
            self.report_unreadable();
            return Ok(None);
        };
        let origin = extras.origin;
        // An older release's record has no origin. Under `idle` it may be a session, so it counts as put.
        let is_put =
            origin == Origin::Put || (origin == Origin::Unknown && engine.policy.idle.is_some());
        if !self.is_for_query(&extras, record.absent).await?
            || (!is_put && self.awaits_repeat(record.absent))
            || (!matches!(origin, Origin::Loaded(_)) && engine.follows_rows())
        {
            return Ok(None);
        }
        let mut idle_until = Time::NEVER;
        if let Some(reserve) = extras.reserve.take() {
            idle_until = asked_at + record.keep_for;
            reserve.give_back(&mut record);
        }
        let keep_until = asked_at + record.keep_for;
        let mut meta = Meta::new(asked_at + record.fresh_for, keep_until, record.absent);
        meta.checked_until.set(engine.lifetimes.checked_until(asked_at));
        meta.record = token.short();
        if is_put {
            meta.mark_as_put();
        }
        let groups = match extras.has_dependencies() {
            true => Box::pin(self.check_dependencies(extras, &meta)).await?,
            false => (!extras.is_hint).then(|| self.declared.clone()),
        };
        let Some(mut groups) = groups else { return Ok(None) };
        if record.stamp != convert::stamp(tag_tokens, &origin) {
            engine.report.found_invalidated(query.key(), Cause::Tag);
            return Ok(None);
        }
        let proofs = tag_tokens.iter().map(|version| Proof::Token(*version));
        let tags = self.declared_tags().into_iter().zip(proofs);
        groups.tags = (!tag_tokens.is_empty()).then(|| Dependencies::of_tags(tags));

        let mut validity = query.validity(groups.union());
        if let Origin::Loaded(Signed { deadline_after: Some(span), .. }) = origin {
            validity.details_mut().deadline = Some(keep_until + span);
        }
        usage::follow(engine, &meta, &mut validity, idle_until);
        let entry =
            convert::decode(engine, &**query.values, query.key(), &record, &origin, meta, validity);
        if entry.is_none() {
            self.report_unreadable();
        }
        Ok(entry)
    }

    /// Whether the backend may lack a repeat of this process's that ends a loaded value or absence.
    fn awaits_repeat(&self, is_absent: bool) -> bool {
        self.awaited_repeat[usize::from(is_absent)] || self.has_queued_repeat(is_absent)
    }

    fn has_queued_repeat(&self, is_absent: bool) -> bool {
        let Engine { scope, process, .. } = &**self.query.engine;
        let is_queued = |scope, key| process.outbox.has_queued_for_loaded(scope, key, is_absent);
        is_queued(scope, self.query.key())
            || self.query.call_key.tags().iter().any(|tag| is_queued(&process.tag_scope, tag))
    }

    /// Whether the record is for this caller's arguments, function and signature.
    async fn is_for_query(&mut self, extras: &Extras, is_absent: bool) -> Result<bool> {
        let Query { engine, call_key, .. } = self.query;
        let mut clashes = extras.digest.zip(call_key.digest()).is_some_and(|(it, own)| it != own);
        if let Origin::Loaded(signed) = &extras.origin {
            if !signature::is_current(engine, self.client, signed, is_absent).await? {
                return Ok(false);
            }
            clashes |= !signature::is_own(engine, call_key.function().id, signed);
        }
        self.has_clashed |= clashes;
        Ok(!clashes)
    }

    /// `None` if the record is not to be served. An input that was expired makes `meta` stale.
    async fn check_dependencies(
        &mut self,
        extras: Extras,
        meta: &Meta,
    ) -> Result<Option<DependencyGroups>> {
        let Self { query, client, shared_checks, asked_at, .. } = *self;
        let Extras { dependencies, list, is_provisional, is_hint, .. } = extras;
        let check = |listing| {
            check::check(query.engine, client, listing, is_provisional, asked_at, shared_checks)
        };
        // Beside a shared list, a record lists only its own plain key.
        let inline = (list.is_none() || !dependencies.is_empty()).then_some(dependencies);
        let (inline, shared) = join(
            OptionFuture::from(inline.map(Listing::Inline).map(check)),
            OptionFuture::from(list.map(Listing::Shared).map(check)),
        )
        .await;
        let checked: Result<Option<Vec<_>>> = inline.into_iter().chain(shared).collect();
        let Some(checked) = checked? else {
            self.report_unreadable();
            return Ok(None);
        };
        self.found_hint = is_hint;
        self.last_checked = checked;
        match self.last_checked.iter().map(|checked| checked.status).max() {
            Some(DependencyStatus::Invalidated) => {
                query.engine.report.found_invalidated(query.key(), Cause::Dependency);
                return Ok(None);
            }
            Some(DependencyStatus::Expired(age)) if self.asked_at < meta.fresh_until.get() => {
                meta.expire(self.asked_at.minus(age));
            }
            _ => {}
        }
        let mut checked = self.last_checked.iter().map(|it| Arc::clone(&it.dependencies));
        let groups =
            DependencyGroups { inputs: checked.next_back(), plain_key: checked.next(), tags: None };
        Ok((!is_hint && meta.keep_until.get() > self.asked_at).then_some(groups))
    }

    fn report_unreadable(&mut self) {
        if !std::mem::replace(&mut self.has_reported, true) {
            let message = "an entry in the backend can't be decoded, or lacks a field of its type, and \
                           is replaced; raise `version` when a value's shape changes";
            self.query.engine.report.warn(Trouble::UnreadableEntry, message);
        }
    }
}
