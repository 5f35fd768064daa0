//! One request's reads from the backend.

use std::sync::Arc;

use futures_util::future::{join4, try_join4};

use super::engine::Engine;
use super::grant::Grant;
use super::report::Trouble;
use super::request::Request;
use super::standing::{self, Checked, Standing};
use super::{bloom, record, signature, tags, usage, vouch};
use crate::backend::{self, Claim, Found, Presence, Result, TagVersion, Token};
use crate::clock::Time;
use crate::codec::{Extras, Origin, Signed};
use crate::deps::{Basis, Flag};
use crate::entry::{Entry, Meta};
use crate::remote::Client;
use crate::scope::Cause;

pub(super) struct Fetch<'a> {
    engine: &'a Engine,
    client: &'a Client,
    /// The whole key.
    pub address: String,
    /// When the last read began. Lifetimes count from then, so that a copy never outlives its record.
    pub asked_at: Time,
    /// The token of the record that the last claim found, usable or not.
    pub found_token: Option<Token>,
    /// The token of a record that the plain read found, and that can't be served.
    pub unusable: Option<Token>,
    /// The dependencies of the last record, which its reload is likely to have too.
    last_checked: Option<Arc<Checked>>,
    found_hint: bool,
    /// A request reports at most one record as unreadable.
    has_reported: bool,
}

impl<'a> Fetch<'a> {
    pub fn new(request: &Request<'a>, client: &'a Client) -> Self {
        Self {
            engine: request.engine,
            client,
            address: request.engine.scope.whole_key(request.key),
            asked_at: Time::ZERO,
            found_token: None,
            unusable: None,
            last_checked: None,
            found_hint: false,
            has_reported: false,
        }
    }

    /// Reads the entry, its tags and the Bloom filter in one round trip, and writes nothing. Also
    /// tells what the filter says of the key, if the cache has one.
    pub async fn read(
        &mut self,
        request: &Request<'_>,
    ) -> Result<(Option<Arc<Entry>>, Option<Presence>)> {
        let Self { engine, client, .. } = *self;
        self.asked_at = engine.clock().now();
        let found = client.link.call(client.link.backend.read(&self.address));
        let reads_generation = signature::should_read_generation(engine);
        let (found, tag_tokens, presence, ()) = match (request.tags(), &engine.scope.filter_key) {
            ([], None) if !reads_generation => (found.await?, Some(Vec::new()), None, ()),
            _ => {
                let presence = bloom::look_up_in_backend(engine, client, request.key);
                let generation = async {
                    if reads_generation {
                        client.link.read_generation(&engine.scope).await?;
                    }
                    Ok(())
                };
                Box::pin(try_join4(found, tags::read(request, client), presence, generation))
                    .await?
            }
        };
        let presence = presence.map(|presence| match self.awaits_repeat(request, true) {
            true => Presence::NoFilter,
            false => bloom::unless_foreign(engine, presence),
        });
        // A tag may be missing only because it was read a moment before the load that made it. So
        // its record is left for the claim to judge.
        let Some(tag_tokens) = tag_tokens else { return Ok((None, presence)) };
        let token = found.as_ref().map(|found| found.token);
        let entry = self.open(request, found, &tag_tokens).await?;
        self.unusable = token.filter(|_| entry.is_none());
        Ok((entry, presence))
    }

    /// Reads the entry and its tags, and tries for the lease, in one round trip. If that is
    /// granted, `request` holds it.
    pub async fn claim(
        &mut self,
        (address, claim): (&Arc<str>, &Claim),
        request: &mut Request<'_>,
    ) -> Result<(Option<Arc<Entry>>, backend::Lease)> {
        let Self { engine, client, .. } = *self;
        self.asked_at = engine.clock().now();
        let claimed = client.leases.claim(address, claim);
        let mut sources =
            request.tracker.as_ref().map(|it| it.lacking_tokens()).unwrap_or_default();
        sources.extend(request.plain_flag(false));
        let (claimed, tag_tokens, generation, ()) = join4(
            claimed,
            tags::take(request, client, tags::life_for_load(engine)),
            signature::join(engine, client),
            take_early(engine, client, &sources),
        )
        .await;
        let ((claimed, held), tag_tokens, generation) = (claimed?, tag_tokens?, generation?);
        if let Some(held) = &held {
            held.renew_until(engine.clock().now() + engine.policy.load_timeout);
        }
        if claimed.replaced_foreign {
            self.report_unreadable();
        }
        self.found_token = claimed.found.as_ref().map(|found| found.token);
        let entry = self.open(request, claimed.found, &tag_tokens).await?;
        if let Some(held) = held {
            let earlier = self.last_checked.take();
            take_early(engine, client, earlier.as_ref().map_or(&[], |it| &it.lacking_tokens)).await;
            let grant = Grant {
                held,
                tag_tokens,
                generation,
                follows_hint: self.found_hint,
                _earlier: earlier,
                vouching: None,
            };
            request.lease = Some(Box::new(grant));
        }
        Ok((entry, claimed.lease))
    }

    /// `None` if the record was invalidated through a tag or a dependency, is another caller's, or
    /// can't be read. Dependencies take a second round trip.
    async fn open(
        &mut self,
        request: &Request<'_>,
        found: Option<Found>,
        tag_tokens: &[TagVersion],
    ) -> Result<Option<Arc<Entry>>> {
        let Some(Found { mut record, token }) = found else { return Ok(None) };
        let (asked_at, engine) = (self.asked_at, self.engine);
        let Some(mut extras) = Extras::take_from(&mut record) else {
            self.report_unreadable();
            return Ok(None);
        };
        let origin = extras.origin;
        if !self.is_for(request, &extras, record.absent).await? {
            return Ok(None);
        }
        let mut idle_until = Time::NEVER;
        if let Some(reserve) = extras.reserve.take() {
            idle_until = asked_at + record.keep_for;
            reserve.give_back(&mut record);
        }
        let mut meta =
            Meta::new(asked_at + record.fresh_for, asked_at + record.keep_for, record.absent);
        meta.checked_until.set(engine.lifetimes.checked_until(asked_at));
        meta.record = token.short();
        meta.basis = request.basis_with(tag_tokens);
        match origin {
            Origin::Loaded(Signed { deadline_after: Some(span), .. }) => {
                let deadline = Some(meta.keep_until.get() + span);
                meta.basis = Some(Basis::changed(meta.basis.as_deref(), asked_at, |it| {
                    it.deadline = deadline
                }));
            }
            // An older release's may be a session.
            Origin::Unknown if engine.policy.idle.is_some() => meta.mark_as_put(),
            Origin::Put => meta.mark_as_put(),
            Origin::Loaded(_) | Origin::Unknown => {}
        }
        if !meta.is_put() && self.awaits_repeat(request, record.absent) {
            return Ok(None);
        }
        let has_inputs = !extras.dependencies.is_empty() || extras.is_provisional;
        let is_served = match has_inputs {
            true => Box::pin(self.check_inputs(request, extras, &mut meta)).await?,
            false => !extras.is_hint,
        };
        if !is_served {
            return Ok(None);
        } else if record.stamp != record::stamp(tag_tokens, &origin) {
            engine.report.found_invalidated(request.key, Cause::Tag);
            return Ok(None);
        }
        usage::follow(engine, &mut meta, (asked_at, idle_until));
        let entry =
            record::decode((engine, &**request.values), request.key, (&record, &origin), meta);
        if entry.is_none() {
            self.report_unreadable();
        }
        Ok(entry)
    }

    /// Whether this process has queued a repeat that will end a loaded value or absence of the key.
    fn awaits_repeat(&self, request: &Request<'_>, is_absent: bool) -> bool {
        let Engine { scope, process, .. } = self.engine;
        process.outbox.has_queued_for_loaded(scope, request.key, is_absent)
            || request
                .tags()
                .iter()
                .any(|tag| process.outbox.has_queued_for_loaded(&process.tag_scope, tag, is_absent))
    }

    /// Whether the record is for this caller's arguments, function and signature.
    async fn is_for(
        &self,
        request: &Request<'_>,
        extras: &Extras,
        is_absent: bool,
    ) -> Result<bool> {
        let signed = if let Origin::Loaded(signed) = &extras.origin { Some(signed) } else { None };
        if let Some(signed) = signed
            && !signature::is_current(self.engine, self.client, signed, is_absent).await?
        {
            return Ok(false);
        }
        let function = request.subject.caller().function;
        let clashes =
            extras.digest.zip(request.digest()).is_some_and(|(stored, own)| stored != own)
                || signed.is_some_and(|signed| !signature::is_own(self.engine, function, signed));
        if clashes {
            request.report_clash();
        }
        Ok(!clashes)
    }

    /// False if the record is not to be served.
    async fn check_inputs(
        &mut self,
        request: &Request<'_>,
        extras: Extras,
        meta: &mut Meta,
    ) -> Result<bool> {
        // The records of one batch are then equal, and share one check.
        let extras = Arc::new(Extras { digest: None, origin: Origin::Unknown, ..extras });
        let shared = request.batch_checks.as_deref();
        let Some(checked) = standing::check(self.engine, self.client, &extras, shared).await?
        else {
            self.report_unreadable();
            return Ok(false);
        };
        self.found_hint = extras.is_hint;
        let Checked { standing, lineage, .. } = &**self.last_checked.insert(checked);
        match standing {
            Standing::Invalidated => {
                self.engine.report.found_invalidated(request.key, Cause::Dependency);
                return Ok(false);
            }
            Standing::Expired(age) if meta.is_fresh(self.asked_at) => {
                meta.expire(self.asked_at.minus(*age))
            }
            Standing::Expired(_) | Standing::Unchanged => {}
        }
        meta.basis = Some(Basis::with_lineage(meta.basis.as_deref(), lineage, self.asked_at));
        Ok(!extras.is_hint && meta.keep_until.get() > self.asked_at)
    }

    fn report_unreadable(&mut self) {
        if !std::mem::replace(&mut self.has_reported, true) {
            let message = "an entry in the backend can't be decoded, or lacks a field of its type, and \
                           is replaced; raise `version` when a value's shape changes";
            self.engine.report.warn(Trouble::UnreadableEntry, message);
        }
    }
}

/// Takes tokens before a load, so that they vouch for it. Without them, what is built on it is
/// stored only at its second load.
async fn take_early(engine: &Engine, client: &Client, flags: &[Arc<Flag>]) {
    if !flags.is_empty() {
        let _ =
            Box::pin(vouch::take_tokens(engine, client, flags, engine.policy.load_timeout)).await;
    }
}

/// A leader takes its tags, and the tokens for the load around it, with its claim. A request that
/// has no flight, or is `local_only`, makes none.
pub(super) async fn take_tokens_of_lone_loads(engine: &Engine, requests: &[Request<'_>]) {
    let mut flags = Vec::new();
    for request in requests.iter().filter(|it| it.flight.is_none() || engine.client().is_none()) {
        let Some(tracker) = &request.tracker else { continue };
        flags.extend(tracker.lacking_tokens());
        flags.extend(tracker.lacking_among(request.basis.iter().flat_map(|basis| &basis.tags)));
    }
    if let Some(client) = &engine.process.client {
        take_early(engine, client, &flags).await;
    }
}
