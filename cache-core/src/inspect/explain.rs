//! Looks at one key in each tier as a call would, but stores, counts and notes nothing.

use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use super::explanation::{Explanation, Held, Input, Span, State, Tier, list};
use crate::backend::{Presence, Record, Result};
use crate::clock::Time;
use crate::codec::{Extras, Listed, Origin};
use crate::deps::{Dependencies, MOST_DEPENDENCIES, Proof, Source, Validity};
use crate::engine::Engine;
use crate::entry::Meta;
use crate::follow;
use crate::hooks::AnyValueHooks;
use crate::key::{FunctionId, Key};
use crate::records::{bloom, convert};
use crate::remote::Client;
use crate::scope::Cause;
use crate::secrets::{self, HIDDEN};
use crate::stats::BreakerState;

const OTHER_ARGUMENTS: &str = "it is for other arguments or another function, with the same key";
const UNHEARD: &str = "its database has not been heard from within `max_lag`";

/// A key, with what is known of it. A caller by name knows less than a handle.
pub(crate) struct Asked<'a> {
    pub engine: &'a Engine,
    pub key: &'a Key,
    pub digest: Option<u64>,
    pub has_secret_tags: bool,
    pub tags: Option<Vec<Key>>,
    pub values: Option<&'a dyn AnyValueHooks>,
}

impl Explanation {
    /// For a key that no tier can hold.
    pub(crate) fn of_no_entry(cache: &str, reason: String) -> Self {
        Self { cache: cache.to_owned(), reason, ..Self::default() }
    }

    pub(crate) fn has_found_anything(&self) -> bool {
        self.local.entry.is_some() || self.backend.entry.is_some() || self.loading_here
    }
}

impl Tier {
    fn new(state: State, note: impl Into<String>) -> Self {
        Self { state, note: Some(note.into()), entry: None }
    }

    /// `flaw` is why the entry is not served, whatever its age.
    fn holding(entry: Held, flaw: Option<String>) -> Self {
        let state = match entry.fresh_for_ms.0.is_zero() {
            _ if flaw.is_some() => State::Invalid,
            true => State::Stale,
            false => State::Fresh,
        };
        Self { state, note: flaw, entry: Some(entry) }
    }
}

impl Asked<'_> {
    pub async fn explain(mut self) -> Explanation {
        let Self { engine, key, .. } = self;
        let mut it = Explanation::of_no_entry(&engine.report.name, String::new());
        it.key = Some(Source::new(&engine.scope, Some(key)).shown());
        it.loading_here = engine.local.has_flight(key);
        it.local = self.look_locally();
        let shown =
            |tag: &Key| if self.has_secret_tags { HIDDEN.into() } else { tag.as_ref().unescaped() };
        it.tags = self.tags.iter().flatten().map(shown).collect();
        let mut is_filtered = bloom::rejects_locally(engine, key);
        if let Some(client) = engine.client() {
            match self.look_in_backend(client).await {
                Ok(found) => (it.backend, it.lease_ms, is_filtered) = found,
                Err(error) => it.backend = Tier::new(State::Unavailable, error.to_string()),
            }
        }
        let (served_from, reason) = self.verdict(&it, is_filtered);
        Explanation { served_from, reason: reason.into(), ..it }
    }

    fn look_locally(&mut self) -> Tier {
        if !self.engine.keeps_copies {
            return Tier::default();
        }
        let now = self.engine.clock().now();
        let Some(copy) = self.engine.local.get(self.key).filter(|copy| copy.is_kept(now)) else {
            return Tier { state: State::Empty, ..Tier::default() };
        };
        let meta = &copy.meta;
        let validity = copy.validity();
        let own_tags = validity.dependencies.as_ref().and_then(Dependencies::declared_tags);
        let own_tags = own_tags.iter().flat_map(|tags| tags.own_sources());
        self.tags.get_or_insert_with(|| own_tags.filter_map(|it| it.source.key.clone()).collect());
        let unless_never = |time: Time| (time < Time::NEVER).then(|| Span(time - now));
        let held = Held {
            absence: meta.is_absent(),
            fresh_for_ms: Span(if copy.is_fresh(now) {
                meta.fresh_until.get() - now
            } else {
                Duration::ZERO
            }),
            kept_for_ms: Span(copy.kept_until() - now),
            idle_in_ms: unless_never(validity.idle_until()),
            checked_for_ms: unless_never(meta.checked_until.get()),
            age_ms: meta.loaded_at.get().map(|loaded_at| Span(now - loaded_at)),
            provisional: validity.is_provisional(),
            dependencies: validity.dependencies.as_ref().map(inputs_of).unwrap_or_default(),
        };
        let is_for_others =
            !validity.is_for(self.digest) || validity.function() != FunctionId::OWNER;
        let flaw = validity.invalidated_by().map(invalidated_by);
        let flaw = flaw.or(validity.lapsed_for().map(|_| UNHEARD.into()));
        Tier::holding(held, flaw.or(is_for_others.then(|| OTHER_ARGUMENTS.into())))
    }

    /// The tier, its lease, and whether the Bloom filter would answer.
    async fn look_in_backend(&self, client: &Client) -> Result<(Tier, Option<Span>, bool)> {
        let Engine { scope, process, .. } = self.engine;
        let link = &client.link;
        let address = scope.whole_key(self.key);
        let found = link.read(&address).await?;
        let lease = Some(Span(link.lease_left(&address).await?));
        let mut tier = match found {
            Some(found) => self.judge(client, found.record).await?,
            None => Tier { state: State::Empty, ..Tier::default() },
        };
        let mut tags = self.tags.iter().flatten();
        if !process.outbox.trusts_backend_for(scope, self.key)
            || tags.any(|it| !process.outbox.trusts_backend_for(&process.tag_scope, it))
        {
            let note = "it lacks an invalidation that this process has queued";
            return Ok((
                Tier { entry: tier.entry.take(), ..Tier::new(State::Unavailable, note) },
                lease,
                false,
            ));
        }
        let presence = link.filter_presence(scope, self.key).await?;
        Ok((tier, lease, presence == Some(Presence::Absent) && self.engine.may_use_filter()))
    }

    async fn judge(&self, client: &Client, mut record: Record) -> Result<Tier> {
        let extras = Extras::take_from(&mut record);
        let Some(extras) = extras else { return Ok(Tier::new(State::Invalid, "it is damaged")) };
        let kept_for = Span(record.keep_for);
        extras.reserve.iter().for_each(|reserve| reserve.give_back(&mut record));
        let mut held = Held {
            absence: record.absent,
            fresh_for_ms: Span(record.fresh_for),
            kept_for_ms: kept_for,
            idle_in_ms: extras.reserve.map(|_| kept_for),
            provisional: extras.is_provisional,
            ..Held::default()
        };

        let shared = match extras.list {
            Some(id) => client.link.read_list(&self.engine.scope.prefix, id).await?,
            None => Some(Listed::default()),
        };
        let lists = || [&extras.dependencies].into_iter().chain(&shared);
        let listed = lists().flat_map(|list| &list.tokens);
        let listed: Vec<_> =
            listed.filter_map(|(at, version)| Some((Source::from_address(at)?, version))).collect();
        let token_keys: Vec<_> = listed.iter().map(|(source, _)| source.token_key()).collect();
        let states = client.link.read_tokens(&token_keys).await?;
        let mut is_input_invalidated = false;
        for ((source, version), state) in listed.iter().zip(states) {
            let is_invalidated = self.engine.process.outbox.has_queued_for_source(source)
                || source.is_invalidated(**version, state);
            let changed = is_invalidated || state.is_some_and(|it| it.version() != **version);
            is_input_invalidated |= is_invalidated;
            if changed {
                held.fresh_for_ms = Span::default();
            }
            // A whole cache is listed for its `clear`, which is worth showing only once it has come.
            if source.key.is_some() || changed {
                held.dependencies.push(Input { key: source.shown(), changed });
            }
        }
        let mut is_unheard = false;
        for read in lists().flat_map(|list| &list.rows) {
            let (rows, has_lapsed) = follow::describe_rows(self.engine.process.id, read);
            is_unheard |= has_lapsed;
            is_input_invalidated |= rows.iter().any(|(_, changed)| *changed);
            held.dependencies.extend(rows.into_iter().map(|(key, changed)| Input { key, changed }));
        }
        let tag_scope = &self.engine.process.tag_scope;
        let tag_keys: Vec<_> =
            self.tags.iter().flatten().map(|tag| tag_scope.whole_key(tag)).collect();
        let states = client.link.read_tokens(&tag_keys).await?;
        let tokens: Option<Vec<_>> = states.into_iter().map(|it| Some(it?.version())).collect();
        let has_other_stamp =
            tokens.is_none_or(|tokens| convert::stamp(&tokens, &extras.origin) != record.stamp);
        let can_decode = |values| {
            let meta = Meta::new(Time::ZERO, Time::ZERO, record.absent);
            convert::decode(
                self.engine,
                values,
                self.key,
                &record,
                &extras.origin,
                meta,
                Validity::NONE,
            )
            .is_some()
        };
        let signed = if let Origin::Loaded(signed) = &extras.origin { Some(signed) } else { None };
        let anchor = signed.map_or(0, |it| client.link.anchor_of(it.stamp(record.absent)));
        let generation = match signed {
            Some(_) => client.link.read_generation(&self.engine.scope, anchor).await?,
            None => None,
        };
        let signer = &self.engine.scope.signer;
        let owners = [FunctionId::OWNER, signer.owner()];
        let flaw = match () {
            () if extras.is_hint => Some("it only tells the next load which tokens to take".into()),
            () if signed.is_some_and(|it| !it.signature.agrees_with(signer.signature())) => {
                Some("it was loaded for key arguments with other names or types".into())
            }
            () if signed.is_some_and(|it| !it.stamp(record.absent).is_of(generation)) => {
                Some("the cache's loaded entries have been ended since".into())
            }
            () if signed.is_some_and(|it| !owners.contains(&it.function))
                && signer.owner() != FunctionId::OWNER =>
            {
                Some(OTHER_ARGUMENTS.into())
            }
            () if has_other_stamp && self.tags.is_some() => Some(invalidated_by(Cause::Tag)),
            () if shared.is_none() => Some("the list of its dependencies is gone".into()),
            () if is_input_invalidated => Some(invalidated_by(Cause::Dependency)),
            () if is_unheard => Some(UNHEARD.into()),
            () if signed.is_none() && self.engine.follows_rows() => {
                Some("it follows no rows, and the cache does".into())
            }
            () if extras.digest.zip(self.digest).is_some_and(|(stored, own)| stored != own) => {
                Some(OTHER_ARGUMENTS.into())
            }
            () if !self.values.is_none_or(can_decode) => {
                Some("it can't be decoded as this program's type".into())
            }
            () => None,
        };
        let mut tier = Tier::holding(held, flaw);
        if has_other_stamp && tier.note.is_none() {
            tier.note = Some(
                "unless one of its tags was invalidated, which only the handle can check".into(),
            );
        }
        Ok(tier)
    }

    /// Follows the order of `read`.
    fn verdict(&self, it: &Explanation, is_filtered: bool) -> (Option<&'static str>, &'static str) {
        let engine = self.engine;
        let is_checked = |held: &Held| held.checked_for_ms.is_none_or(|left| !left.0.is_zero());
        let is_alone = matches!(it.backend.state, State::Unavailable | State::Unused);
        let is_put = || engine.local.get(self.key).is_some_and(|it| it.meta.is_put());
        let may_use_copy =
            it.local.entry.as_ref().is_some_and(is_checked) || (is_alone && is_put());
        let local = if may_use_copy { it.local.state } else { State::Empty };
        let takes_stale = engine.reloads_in_background();
        let is_leased = it.lease_ms.is_some_and(|left| !left.0.is_zero());
        match (local, it.backend.state) {
            _ if !engine.is_enabled() => {
                (None, "a call runs the body, since the cache is switched off")
            }
            _ if is_alone && !may_use_copy && it.local.state == State::Fresh => (
                None,
                "a call loads, since the backend can't confirm the copy, and gets that only if the load fails or must wait",
            ),
            (State::Fresh, _) => (Some("local"), "a call gets the fresh local copy"),
            (State::Stale, _) if takes_stale => {
                (Some("local"), "a call gets the stale local copy, and has it reloaded")
            }
            (_, State::Fresh) => (Some("backend"), "a call gets the backend's fresh entry"),
            (_, State::Stale) if takes_stale => {
                (Some("backend"), "a call gets the backend's stale entry, and has it reloaded")
            }
            (_, state) if is_filtered && state != State::Stale => (
                Some("filter"),
                "a call gets `None`, since the Bloom filter has never seen the key",
            ),
            _ if it.loading_here => {
                (None, "a call waits for the load that is running in this process")
            }
            _ if is_leased && !engine.policy.strategy.plan().shares_lease => {
                (None, "a call waits for the process that holds the lease")
            }
            _ if engine.limits.breaker_state() == BreakerState::Open => {
                (None, "a call is refused, since the breaker is open")
            }
            (State::Stale, _) | (_, State::Stale) => {
                (None, "a call loads, and gets the stale entry only if that fails or is refused")
            }
            _ => (None, "a call loads, since no tier has an entry that may be served"),
        }
    }
}

fn invalidated_by(cause: Cause) -> String {
    format!("a {cause} was invalidated")
}

/// An entry's tags and other dependencies, as a log may show them.
pub(crate) fn list_dependencies(validity: &Validity) -> String {
    let Some(dependencies) = &validity.dependencies else { return String::new() };
    let tags = dependencies.declared_tags().map(|tags| tags.own_sources()).unwrap_or_default();
    let tags = tags.iter().filter_map(|tag| {
        let Source { prefix, key } = &tag.source;
        Some(format!(
            "tag {}",
            secrets::shown(prefix, key.as_ref()?.as_ref()).unescaped().escape_debug()
        ))
    });
    list(
        &tags.chain(inputs_of(dependencies).into_iter().map(|input| input.key)).collect::<Vec<_>>(),
    )
}

/// All but its own declared tags, which are shown apart.
fn inputs_of(dependencies: &Arc<Dependencies>) -> Vec<Input> {
    let own_tags = dependencies.declared_tags();
    let mut inputs = Vec::new();
    let mut seen = HashSet::new();
    let _ = dependencies.try_visit(|dependency, listed_by| {
        let watched = &dependency.watched;
        let changed = watched.is_invalidated();
        let is_shown = (watched.source.key.is_some() || changed)
            && own_tags.as_ref().is_none_or(|tags| !Arc::ptr_eq(tags, listed_by));
        if is_shown && seen.insert(Arc::as_ptr(watched)) {
            let key = match &dependency.proof {
                Proof::Row(followed, row) => followed.table.describe(*row),
                _ => watched.source.shown(),
            };
            inputs.push(Input { key, changed });
        }
        if inputs.len() < MOST_DEPENDENCIES { Continue(()) } else { Break(()) }
    });
    inputs
}
