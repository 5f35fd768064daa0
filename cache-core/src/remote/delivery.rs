//! What each kind of invalidation does in the backend.
//!
//! Its keys may lie on several shards. What one of those doesn't take is queued as a [`Part`] of its
//! own, so a retry repeats nothing on the others. Only the tokens of dependents are removed again, as
//! they must go after all else.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{BoxFuture, join, join_all, try_join_all};
use parking_lot::Mutex;

use super::journal::ReplayCount;
use super::link::{BULK_TIMEOUT, Link, first_slot};
use super::part::{Part, Reach};
use crate::backend::{
    BackendError, Change, Fence, Notice, ONLY_LOADED, Prefix, Purpose, Result, Shard, Token,
};
use crate::codec::{Extras, Origin};
use crate::deps::Source;
use crate::scope::{Action, Target};

/// One attempt at one part.
struct Delivery<'a> {
    link: &'a Link,
    part: &'a Part,
    notice: Notice,
    /// Whether the target's own cell has just got its new value, and so is left out.
    has_seized: bool,
    failures: Mutex<Vec<Failure>>,
}

struct Failure {
    shard: Shard,
    reach: Reach,
    error: BackendError,
    /// False if only neighbouring versions lack it.
    is_own: bool,
}

impl Link {
    pub fn notice(&self, target: &Target) -> Notice {
        let mut notice =
            Notice { origin: self.origin, ..Notice::new(target.change(), target.address()) };
        // Any other cache has its values in the backend, and loses nothing by dropping a copy.
        let spares_puts = target.scope.is_replayed || target.action.spares_puts();
        if target.scope.is_local_only && target.action.key().is_some() && spares_puts {
            notice.key.push_str(ONLY_LOADED);
        }
        let number = self.notices.fetch_add(1, Relaxed);
        notice.with_purpose(match target.action.spares_puts() {
            true => Purpose::Precaution(number),
            false => Purpose::Removal(number),
        })
    }

    pub(super) fn queue(&self, part: Part) {
        if let Some(queue) = self.queue.get() {
            queue(part);
        }
    }

    /// Sends one invalidation, to its own version and the neighbouring ones, and queues what fails.
    /// That is an error unless only a neighbour lacks it.
    pub async fn deliver(&self, target: &Target) -> Result<()> {
        self.deliver_with(&Part::whole(target.clone()), self.notice(target), true).await
    }

    /// The same for one that was queued, where any failure is an error. This process has not applied a
    /// replay, and goes on using the backend while one that spares puts is queued, so it hears those.
    pub async fn deliver_queued(&self, part: &Part) -> Result<()> {
        let mut notice = self.notice(&part.target);
        let purpose = match part.reach {
            Reach::AllButPut(digest) => Purpose::Put(digest),
            _ => notice.purpose(),
        };
        if part.target.scope.is_replayed || !matches!(purpose, Purpose::Removal(_)) {
            notice = Notice { origin: 0, ..notice }.with_purpose(purpose);
        }
        self.deliver_with(part, notice, false).await
    }

    async fn deliver_with(&self, part: &Part, notice: Notice, only_own: bool) -> Result<()> {
        let replays = self.journal.replays();
        let delivery = Delivery::new(self, part, notice);
        delivery.run().await;
        delivery.finish(replays, only_own)
    }

    /// The rest of an invalidation whose own cell has its new value, and was leased after so many
    /// `replays`.
    /// `put` is the token of that value, if it was put.
    pub async fn deliver_after_seizing(
        &self,
        target: &Target,
        put: Option<Token>,
        announced: Result<()>,
        replays: ReplayCount,
    ) -> Result<()> {
        let digest = put.map(Token::digest);
        let reach = digest.map_or(Reach::All, Reach::AllButPut);
        let part = Part { reach, ..Part::whole(target.clone()) };
        let mut notice = self.notice(target);
        if let Some(digest) = digest {
            notice = notice.with_purpose(Purpose::Put(digest));
        }
        let delivery = Delivery { has_seized: true, ..Delivery::new(self, &part, notice) };
        if let (Err(error), Some(filter)) = (announced, &target.scope.filter_key) {
            // The new record is found whatever the filter says.
            delivery.fail(self.shard_at(self.slot_of(filter)), &part.reach, error, false);
        }
        let mut fences = fences(target);
        fences[0].cell = None;
        join(delivery.fence(fences, &part.reach), self.reach_other_signatures(&target.scope)).await;
        delivery.finish(replays, true)
    }

    /// Tells the cache's Bloom filter, if it has one, that the target may exist now.
    pub async fn announce_to_filter(&self, target: &Target) -> Result<()> {
        let scope = &target.scope;
        let Some((filters, filter_key)) = self.backend.filters().zip(scope.filter_key.as_ref())
        else {
            return Ok(());
        };
        let told = match target.action.key().and_then(|key| scope.filter_entry(key)) {
            Some((_, hash)) => filters.add(filter_key, hash),
            None => filters.remove(filter_key),
        };
        self.call(self.slot_of(filter_key), told).await
    }

    /// Whether any of the keys that it changes is on its shard.
    pub(super) fn has_work(&self, Part { target, shard, .. }: &Part) -> bool {
        let tokens = fences(target).into_iter().map(|fence| fence.tag);
        let keys = target.scope.filter_key.clone().into_iter().chain(tokens);
        target.action.key().is_none() || keys.into_iter().any(|key| shard.has(self.slot_of(&key)))
    }
}

impl<'a> Delivery<'a> {
    fn new(link: &'a Link, part: &'a Part, notice: Notice) -> Self {
        Self { link, part, notice, has_seized: false, failures: Mutex::default() }
    }

    async fn run(&self) {
        let Self { link, part: Part { target, reach, .. }, notice, .. } = self;
        match target.action {
            _ if *reach == Reach::Dependents => self.end_dependents(&self.part.shard).await,
            Action::Clear if target.scope.is_local_only => {
                self.step(&notice.key, link.backend.invalidate(notice)).await;
                self.end_dependents(&Shard::WHOLE).await;
            }
            Action::Clear => Box::pin(self.clear()).await,
            Action::ClearLoaded | Action::ClearAbsences => Box::pin(self.end_generations()).await,
            Action::RemoveLoaded(_) if target.is_tag() => {
                self.fence(vec![Fence { cell: None, tag: target.address() }], reach).await;
            }
            _ if target.is_tag() => self.step(&notice.key, link.backend.invalidate(notice)).await,
            _ => self.invalidate_key().await,
        }
    }

    /// The filter comes first. Otherwise a load could be told that the row is absent after the key's
    /// token was removed, and store that under the next token.
    async fn invalidate_key(&self) {
        let Self { link, part: Part { target, shard, reach }, .. } = self;
        let has_announced = self.announce_to_filter().await;
        join(self.fence(fences(target), reach), link.reach_other_signatures(&target.scope)).await;
        if has_announced && *shard != Shard::WHOLE {
            Box::pin(self.end_dependents(&Shard::WHOLE)).await;
        }
    }

    async fn clear(&self) {
        let Self { link, part: Part { target, shard, reach }, .. } = self;
        // Checked first, so that a dead shard fails at once, and not in ten minutes.
        let shards = link.shards();
        let check = async |it: &Shard| {
            let checked = async {
                link.health.require_up(first_slot(it))?;
                link.check(it).await
            };
            checked.await.map_err(|error| self.fail(it.clone(), reach, error, true)).is_ok()
        };
        let wanted: Vec<_> = shards.iter().filter(|it| it.overlaps(shard)).collect();
        let checks: Vec<_> = wanted.iter().map(|it| check(it)).collect();
        let are_up = join_all(checks).await;
        let up: Vec<_> = wanted.iter().zip(&are_up).filter(|it| *it.1).map(|it| it.0).collect();
        let slots = match up[..] {
            [] => return,
            _ if up.len() == wanted.len() => shard.clone(),
            _ => Shard::new(up.iter().flat_map(|it| it.slots()), ""),
        };
        self.announce_to_filter().await;
        let keys = match reach {
            Reach::Tags(start) => Prefix::starting_with(start),
            _ => Prefix::of_versions(&target.scope.versions),
        };
        let keys = keys.on(slots);
        match link.run_within(BULK_TIMEOUT, link.backend.clear(&keys, &self.notice)).await {
            Ok(()) => self.end_dependents(&Shard::WHOLE).await,
            // Each tries again by itself, so that only the one that failed keeps at it.
            Err(error) => {
                up.iter().for_each(|it| self.fail(Shard::clone(it), reach, error.clone(), true))
            }
        }
    }

    async fn end_generations(&self) {
        let Self { link, part: Part { target, shard, reach }, .. } = self;
        if target.action == Action::ClearAbsences {
            self.announce_to_filter().await;
        }
        let keys = link.generation_keys(&target.scope.prefix).into_iter().enumerate();
        let keys = keys.filter(|(_, key)| shard.has(link.slot_of(key)));
        let end_on = async |(shard, keys): (Shard, Vec<(usize, String)>)| {
            let end = |(place, (anchor, _))| self.end_generation(anchor, place == 0);
            let ends: Vec<_> = keys.into_iter().enumerate().map(end).collect();
            if let Err(error) = try_join_all(ends).await {
                self.fail(shard, reach, error, true);
            }
        };
        let groups = link.by_shard(keys, |(_, key)| key);
        let count = groups.len();
        join_all(groups.into_iter().map(end_on).collect::<Vec<_>>()).await;
        target.scope.generation.forget();
        if self.failures.lock().len() < count.max(1) {
            self.end_dependents(&Shard::WHOLE).await;
        }
    }

    /// Most anchors have no generation, and are passed over unless a notice `is_needed` from them.
    async fn end_generation(&self, anchor: usize, is_needed: bool) -> Result<()> {
        let Self { link, part: Part { target, .. }, notice, .. } = self;
        let notice = Notice { key: target.address() + link.anchor(anchor), ..notice.clone() };
        let has_generation = match target.action {
            Action::ClearAbsences => link.end_absences(&target.scope, anchor).await?,
            _ => is_needed || link.read(&notice.key).await?.is_some(),
        };
        if has_generation || is_needed {
            link.call(link.slot_of(&notice.key), link.backend.invalidate(&notice)).await?;
        }
        Ok(())
    }

    /// Ends the entries that were computed from the target, as far as their tokens are on `shard`.
    async fn end_dependents(&self, shard: &Shard) {
        let target = &self.part.target;
        if !target.is_tag() {
            let tokens = fences(target).into_iter().map(|it| Fence { cell: None, ..it });
            self.fence_on(shard, tokens.collect(), &Reach::Dependents).await;
        }
    }

    /// True if the filter is on the part's shard, and has been told.
    async fn announce_to_filter(&self) -> bool {
        let Self { link, part, .. } = self;
        let slot = part.target.scope.filter_key.as_ref().map(|key| link.slot_of(key));
        let Some(slot) = slot.filter(|slot| part.shard.has(*slot)) else { return false };
        let announced = link.announce_to_filter(&part.target).await;
        announced.map_err(|error| self.fail(link.shard_at(slot), &part.reach, error, true)).is_ok()
    }

    async fn fence(&self, fences: Vec<Fence>, reach: &Reach) {
        self.fence_on(&self.part.shard, fences, reach).await;
    }

    /// The first fence is that of the target's own version. Each shard announces its own first.
    async fn fence_on(&self, within: &Shard, fences: Vec<Fence>, reach: &Reach) {
        let link = self.link;
        let fences = fences.into_iter().enumerate();
        let fences = fences.filter(|(_, fence)| within.has(link.slot_of(&fence.tag)));
        let send = async |(shard, group): (Shard, Vec<(usize, Fence)>)| {
            let (version, first) = &group[0];
            let is_own = *version == 0;
            let notice = match (&first.cell, reach) {
                (_, Reach::Dependents) => self.notice.about(Change::Invalidated, &first.tag),
                (Some(cell), _) if !is_own => self.notice.about(self.notice.change, cell),
                _ => self.notice.clone(),
            };
            let mut fences: Vec<_> = group.into_iter().map(|(_, fence)| fence).collect();
            let sent = async {
                self.require_answering(&shard)?;
                let may_hold_own_put = matches!(reach, Reach::AllButPut(_)) && !self.has_seized;
                if self.part.target.action.spares_puts() || may_hold_own_put {
                    let checks = fences.iter_mut().map(|fence| self.spare_put(fence));
                    Box::pin(try_join_all(checks.collect::<Vec<_>>())).await?;
                }
                link.call(first_slot(&shard), link.backend.invalidate_all(&notice, &fences)).await
            };
            if let Err(error) = sent.await {
                self.fail(shard, reach, error, is_own);
            }
        };
        let groups = link.by_shard(fences, |(_, fence)| &fence.tag);
        join_all(groups.into_iter().map(send).collect::<Vec<_>>()).await;
    }

    /// A `put` has fenced the loads before it, so its cell needs no fence.
    async fn spare_put(&self, fence: &mut Fence) -> Result<()> {
        let Some(cell) = &fence.cell else { return Ok(()) };
        let Some(mut found) = self.link.read(cell).await? else { return Ok(()) };
        let is_put =
            Extras::take_from(&mut found.record).is_some_and(|it| it.origin == Origin::Put);
        let is_spared = match self.part.reach {
            Reach::AllButPut(digest) => found.token.digest() == digest,
            _ => is_put,
        };
        fence.cell.take_if(|_| is_spared);
        Ok(())
    }

    /// Makes one call about `key`, if that is on the part's shard.
    async fn step(&self, key: &str, call: BoxFuture<'_, Result<()>>) {
        let slot = self.link.slot_of(key);
        if self.part.shard.has(slot)
            && let Err(error) = self.link.call(slot, call).await
        {
            self.fail(self.link.shard_at(slot), &self.part.reach, error, true);
        }
    }

    /// An invalidation waits for a silent shard only once.
    fn require_answering(&self, shard: &Shard) -> Result<()> {
        let failures = self.failures.lock();
        let is_silent = |it: &&Failure| matches!(it.error, BackendError::Unavailable(_));
        let mut silent = failures.iter().filter(is_silent).filter(|it| it.shard == *shard);
        silent.next().map_or(Ok(()), |it| Err(it.error.clone()))
    }

    fn fail(&self, shard: Shard, reach: &Reach, error: BackendError, is_own: bool) {
        self.failures.lock().push(Failure { shard, reach: reach.clone(), error, is_own });
    }

    fn finish(self, replays: ReplayCount, only_own: bool) -> Result<()> {
        let Self { link, part, notice, failures, .. } = self;
        for notice in part.notices(notice.origin) {
            link.foresight.note(&notice, link.env.now());
            link.journal.add_own(notice, link.env.now());
        }
        // A server may have taken it, and been replaced, before the journal knew of it.
        for shard in link.journal.replayed_since(replays) {
            let again = Part { shard, ..part.clone() };
            if again.shard.overlaps(&part.shard) && link.has_work(&again) {
                link.queue(again);
            }
        }
        let mut outcome = Ok(());
        for Failure { shard, reach, error, is_own } in failures.into_inner() {
            link.queue(Part { target: part.target.clone(), shard, reach });
            if is_own || !only_own {
                outcome = Err(error);
            }
        }
        outcome
    }
}

/// One for each version, its own first. Those of a clear have only their cache's token.
fn fences(Target { scope, action }: &Target) -> Vec<Fence> {
    let fence = |prefix: &Arc<str>| {
        let source = Source { prefix: Arc::clone(prefix), key: action.key().cloned() };
        Fence { cell: source.key.is_some().then(|| source.address()), tag: source.token_key() }
    };
    scope.versions.iter().map(fence).collect()
}
