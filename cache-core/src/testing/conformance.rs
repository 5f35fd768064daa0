//! The checks that every [`Backend`] must pass.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, sleep, timeout};

use crate::backend::{
    Backend, Change, Claim, ClaimMode, Claimed, Event, Fence, Filter, FilterHash, FilterShape,
    FilterStore, Lease, Notice, Prefix, Presence, Record, Token,
};
use cache_policy::Bloom;

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(300);

/// Checks `backend` against the contract of [`Backend`], in a few seconds. It uses only keys that
/// start with `cache:conformance-`, and leaves some behind for up to ten minutes.
///
/// # Panics
///
/// At the first breach, with a message that names the rule.
pub async fn conformance(backend: &dyn Backend) {
    backend.check().await.expect("a working backend passes `check`");
    let (sender, events) = unbounded_channel();
    let report = move |event| drop(sender.send(event));
    let mut suite = Suite {
        backend,
        events,
        name: format!("cache:conformance-{:x}", RandomState::new().hash_one(0)),
    };
    let checks = pin!(async {
        suite.expect(Event::Subscribed, "`listen` reports its subscription").await;
        suite.stores_under_a_lease().await;
        suite.grants_one_lease_at_a_time().await;
        suite.fences_on_invalidation().await;
        suite.lets_leases_lapse().await;
        suite.keeps_stale_records().await;
        suite.adopts_and_seizes().await;
        suite.clears_one_prefix().await;
        suite.keeps_tags().await;
        suite.tells_the_states_of_tags().await;
        suite.invalidates_cells_with_their_tags().await;
        if let Some(filters) = backend.filters() {
            keeps_filters(filters, &suite.key("{bloom}")).await;
        }
    });
    if let Either::Left((error, _)) = select(backend.listen(&report), checks).await {
        panic!("`listen` ended on a working backend: {error}");
    }
}

struct Suite<'a> {
    backend: &'a dyn Backend,
    events: UnboundedReceiver<Event>,
    name: String,
}

fn record(fresh_for: Duration, keep_for: Duration) -> Record {
    Record {
        payload: b"any \x00 bytes\n\xff".to_vec(),
        codec: "custom".into(),
        compressed: true,
        absent: true,
        stamp: u64::MAX,
        fresh_for,
        keep_for,
    }
}

impl Suite<'_> {
    fn key(&self, key: &str) -> String {
        format!("{}:{key}", self.name)
    }

    async fn expect(&mut self, wanted: Event, rule: &str) {
        let heard = async { while self.events.recv().await.is_some_and(|it| it != wanted) {} };
        timeout(Duration::from_secs(5), heard).await.expect(rule);
    }

    async fn claim(&self, key: &str, claim: Claim) -> Claimed {
        self.backend.claim(key, &claim).await.expect("`claim` succeeds")
    }

    async fn lease(&self, key: &str, lease: Duration) -> Lease {
        self.claim(key, Claim::new(ClaimMode::Exclusive, lease)).await.lease
    }

    async fn grant(&self, key: &str, lease: Duration) -> Token {
        match self.lease(key, lease).await {
            Lease::Granted(token) => token,
            other => panic!("a cell with no fresh record and no lease is granted, not {other:?}"),
        }
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> bool {
        self.backend.store(key, token, record).await.expect("`store` succeeds")
    }

    async fn fill(&self, key: &str, record: Record) -> Token {
        let token = self.grant(key, LONG).await;
        assert!(self.store(key, token, &record).await, "a lease's holder can store");
        token
    }

    async fn read(&self, key: &str) -> Option<Record> {
        Some(self.backend.read(key).await.expect("`read` succeeds")?.record)
    }

    async fn renew(&self, key: &str, token: Token) -> bool {
        self.backend.renew(key, token, LONG).await.expect("`renew` succeeds")
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) {
        self.backend.release(key, token, keep_record).await.expect("`release` succeeds");
    }

    async fn invalidate(&mut self, key: &str, change: Change) {
        let notice = Notice { origin: 7, ..Notice::new(change, key) };
        self.backend.invalidate(&notice).await.expect("`invalidate` succeeds");
        self.expect(Event::Notice(notice), "`invalidate` publishes, even for an empty cell").await;
    }

    async fn stores_under_a_lease(&mut self) {
        let key = self.key("茶%20stored");
        assert_eq!(self.read(&key).await, None, "a new cell is empty");
        assert!(!self.store(&key, Token(1), &record(LONG, LONG)).await, "a store needs a grant");
        let token = self.fill(&key, record(LONG, LONG * 2)).await;
        let read = self.read(&key).await.expect("a stored record is read");
        assert_eq!(read, record(read.fresh_for, read.keep_for), "a record comes back whole");
        assert!((LONG / 2..=LONG).contains(&read.fresh_for), "freshness counts down");
        assert!((LONG..=LONG * 2).contains(&read.keep_for), "life counts down");
        assert_eq!(self.lease(&key, LONG).await, Lease::NotNeeded, "a fresh record answers");
        assert!(self.store(&key, token, &Record::default()).await, "a repeated store succeeds");
        self.release(&key, token, false).await;
        assert!(!self.renew(&key, token).await, "a store ends its lease");
        let payload = self.read(&key).await.map(|record| record.payload);
        assert_eq!(payload, Some(read.payload), "an ended lease changes nothing");
        let mut claim = Claim::new(ClaimMode::Exclusive, LONG);
        claim.reject = Some(token);
        let claimed = self.claim(&key, claim).await;
        assert!(matches!(claimed.lease, Lease::Granted(_)), "a rejected record is leased");
        assert_eq!(self.lease(&key, LONG).await, Lease::NotNeeded, "and still answers others");

        let key = self.key("forever");
        self.fill(&key, record(LONG, Duration::MAX)).await;
        let keep_for = self.read(&key).await.map(|record| record.keep_for);
        assert!(keep_for > Some(LONG * 1_000_000), "a record can be kept forever");
        self.invalidate(&key, Change::Invalidated).await;
    }

    async fn grants_one_lease_at_a_time(&mut self) {
        let key = self.key("contended");
        let leases = join_all((0..20).map(|_| self.lease(&key, LONG))).await;
        let mut granted = leases.iter().filter(|lease| matches!(lease, Lease::Granted(_)));
        let (Some(&Lease::Granted(token)), None) = (granted.next(), granted.next()) else {
            panic!("exactly one of many claims is granted, not {leases:?}");
        };
        assert_eq!(self.read(&key).await, None, "a lease is no record");
        self.release(&key, Token(!token.0), true).await;
        assert_eq!(self.lease(&key, LONG).await, Lease::Busy(token), "only its holder releases");
        let left = self.backend.lease_left(&key).await.expect("`lease_left` succeeds");
        assert!((LONG / 2..=LONG).contains(&left), "`lease_left` counts down");
        self.release(&key, token, true).await;
        let settled = Event::Notice(Notice::settled(&key));
        self.expect(settled.clone(), "a release tells the waiters").await;
        let next = self.grant(&key, LONG).await;
        assert_ne!(next, token, "each grant has a new token");
        assert_eq!(self.lease(&key, LONG).await, Lease::Busy(next), "a lease excludes");
        assert!(self.store(&key, next, &record(LONG, LONG)).await, "a lease's holder can store");
        self.expect(settled, "a store tells the waiters").await;
    }

    async fn fences_on_invalidation(&mut self) {
        for change in [Change::Invalidated, Change::Expired] {
            let key = self.key(&format!("{change:?}"));
            self.invalidate(&key, change).await;
            let token = self.grant(&key, LONG).await;
            self.invalidate(&key, change).await;
            assert!(!self.renew(&key, token).await, "renewing never creates a lease");
            assert!(!self.store(&key, token, &record(LONG, LONG)).await, "an invalidation fences");
            self.fill(&key, record(LONG, LONG)).await;
            assert!(!self.store(&key, token, &record(LONG, LONG)).await, "a fence stays");
            self.invalidate(&key, change).await;
            assert_eq!(self.read(&key).await, None, "a record that is never stale is removed");
        }
    }

    async fn lets_leases_lapse(&self) {
        let [lapsed, renewed, expired] = ["lapsed", "renewed", "expired"].map(|key| self.key(key));
        let old = self.grant(&lapsed, SHORT).await;
        let token = self.grant(&renewed, SHORT).await;
        assert!(self.renew(&renewed, token).await, "a lease's holder can renew");
        self.fill(&expired, record(Duration::ZERO, SHORT)).await;
        self.grant(&expired, LONG).await;
        let outlived = self.key("outlived");
        self.fill(&outlived, record(Duration::ZERO, LONG)).await;
        self.grant(&outlived, SHORT).await;
        sleep(SHORT + SHORT / 2).await;
        self.grant(&lapsed, LONG).await;
        assert!(!self.store(&lapsed, old, &record(LONG, LONG)).await, "a new grant fences");
        assert_eq!(self.lease(&renewed, LONG).await, Lease::Busy(token), "a renewal extends");
        assert_eq!(self.read(&expired).await, None, "a lease does not extend a record's life");
        assert!(self.read(&outlived).await.is_some(), "nor does it shorten it");
        self.grant(&outlived, LONG).await;
    }

    async fn keeps_stale_records(&mut self) {
        let key = self.key("stale");
        let stored = self.fill(&key, record(LONG * 5, LONG * 6)).await;
        self.invalidate(&key, Change::Expired).await;
        let read = self.read(&key).await.expect("`Expired` keeps the record");
        assert!(read.fresh_for.is_zero() && read.keep_for <= LONG, "as a stale one");
        assert!(!self.store(&key, stored, &read).await, "`Expired` changes the token");
        let mut claim = Claim::new(ClaimMode::Exclusive, LONG);
        claim.accept_stale = true;
        let claimed = self.claim(&key, claim).await;
        assert_eq!(claimed.lease, Lease::NotNeeded, "a stale record answers if it is accepted");
        let token = self.grant(&key, LONG).await;
        let claimed = self.claim(&key, Claim::new(ClaimMode::Exclusive, LONG)).await;
        assert!(claimed.found.is_some(), "a busy cell still shows its record");
        self.release(&key, token, true).await;
        assert!(self.read(&key).await.is_some(), "a release can keep the record");
        let token = self.grant(&key, LONG).await;
        self.release(&key, token, false).await;
        assert_eq!(self.read(&key).await, None, "a release can drop the record");
    }

    async fn adopts_and_seizes(&mut self) {
        let key = self.key("shared");
        let adopt = Claim::new(ClaimMode::Adopt, LONG);
        let Lease::Granted(token) = self.claim(&key, adopt.clone()).await.lease else {
            panic!("`Adopt` takes a free lease");
        };
        assert_eq!(self.claim(&key, adopt).await.lease, Lease::Adopted(token), "or shares it");
        self.store(&key, token, &record(LONG, LONG)).await;
        let notice = Notice::new(Change::Invalidated, &key);
        let seize = Claim::new(ClaimMode::Seize(notice.clone()), LONG);
        for _ in 0..2 {
            let lease = self.claim(&key, seize.clone()).await.lease;
            assert!(matches!(lease, Lease::Granted(_)), "`Seize` takes any cell");
            self.expect(Event::Notice(notice.clone()), "`Seize` publishes").await;
        }
        assert_eq!(self.read(&key).await, None, "`Seize` drops the record");
        assert!(!self.store(&key, token, &record(LONG, LONG)).await, "`Seize` fences");
    }

    async fn clears_one_prefix(&mut self) {
        let versions = ["", "v1:"].map(|version| format!("{}[*]:{version}", self.name).into());
        let prefix = Prefix::of_versions(&versions);
        let inside: Vec<_> = (0..40).map(|key| format!("{}{key}", versions[key % 2])).collect();
        let outside =
            [format!("{}v2:1", prefix.as_str()), format!("{}*:1", self.name), self.key("1")];
        for key in inside.iter().chain(&outside) {
            self.fill(key, record(LONG, LONG)).await;
        }
        let leased = format!("{}leased", prefix.as_str());
        let token = self.grant(&leased, LONG).await;
        let notice = Notice::new(Change::Cleared, prefix.as_str());
        self.backend.clear(&prefix, &notice).await.expect("`clear` succeeds");
        self.expect(Event::Notice(notice), "`clear` publishes").await;
        assert!(!self.store(&leased, token, &record(LONG, LONG)).await, "`clear` fences");
        for key in &inside {
            assert_eq!(self.read(key).await, None, "`clear` empties its prefix");
        }
        for key in &outside {
            assert!(self.read(key).await.is_some(), "`clear` spares other caches and versions");
        }
    }

    async fn keeps_tags(&mut self) {
        let (keys, backend) = ([self.key("tag")], self.backend);
        let tag = async |life| backend.tags(&keys, life).await.expect("`tags` succeeds")[0].token;
        let first = tag(SHORT / 3).await;
        assert_eq!(tag(LONG).await, first, "a tag keeps its token");
        sleep(SHORT).await;
        assert_eq!(tag(LONG).await, first, "for the longest life that was asked");
        self.invalidate(&keys[0], Change::Invalidated).await;
        assert_ne!(tag(LONG).await, first, "an invalidated tag gets a new token");
    }

    async fn tells_the_states_of_tags(&self) {
        let (keys, backend) =
            (["first-state", "second-state"].map(|key| self.key(key)), self.backend);
        let began = Instant::now();
        let made = backend.tags(&keys, LONG).await.expect("`tags` succeeds");
        sleep(SHORT / 3).await;
        let later = backend.tags(&keys, LONG).await.expect("`tags` succeeds");
        assert!(later[0].age <= began.elapsed(), "an age is never overstated");
        let read = backend.read_tags(&keys).await.expect("`read_tags` succeeds");
        let tokens: Vec<_> = read.iter().flatten().map(|state| state.token).collect();
        assert_eq!(tokens, [made[0].token, made[1].token], "`read_tags` keeps the order");
    }

    async fn invalidates_cells_with_their_tags(&mut self) {
        let cells = [self.key("own"), self.key("v1:own")];
        let tags = cells.clone().map(|cell| format!("{}:#dep:{{{cell}}}", self.name));
        let fence =
            |place: usize| Fence { cell: Some(cells[place].clone()), tag: tags[place].clone() };
        for change in [Change::Expired, Change::Invalidated] {
            for cell in &cells {
                self.fill(cell, record(LONG, LONG * 2)).await;
            }
            let before = self.backend.tags(&tags, LONG).await.expect("`tags` succeeds");
            let notice = Notice { origin: 7, ..Notice::new(change, &cells[0]) };
            let fenced = self.backend.invalidate_all(&notice, &[fence(0), fence(1)]).await;
            fenced.expect("`invalidate_all` succeeds");
            self.expect(Event::Notice(notice), "`invalidate_all` publishes").await;
            let after = self.backend.read_tags(&tags).await.expect("`read_tags` succeeds");
            for ((cell, before), after) in cells.iter().zip(before).zip(after) {
                let is_stale = self.read(cell).await.map(|record| record.fresh_for.is_zero());
                let is_kept = change == Change::Expired;
                assert_eq!(is_stale, is_kept.then_some(true), "each cell is fenced");
                let kept = after.filter(|after| after.token == before.token);
                let is_changed = kept.is_none_or(|after| is_kept && after.expiry != before.expiry);
                assert!(is_changed, "each tag is removed, or for `Expired` may change its expiry");
            }
        }
    }
}

async fn keeps_filters(filters: &dyn FilterStore, key: &str) {
    let shape = |capacity| FilterShape::fitting(Bloom::new(capacity, 0.0001)).expect("it fits");
    let passes = async |word| {
        filters.look_up(key, FilterHash::of(word)).await.expect("check") != Presence::Absent
    };
    let add = async |word| filters.add(key, FilterHash::of(word)).await.expect("`add` succeeds");
    let begin = async |capacity| filters.begin_rebuild(key, shape(capacity)).await.expect("begin");
    let finish = async |token, capacity, word| {
        let mut built = Filter::new(shape(capacity));
        built.add(FilterHash::of(word));
        filters.finish_rebuild(key, token, &built).await.expect("`finish_rebuild` succeeds")
    };
    add("early").await;
    assert!(passes("unseen").await, "without a live filter every key passes");
    let token = begin(100).await;
    assert_eq!(begin(100).await, token, "a second rebuild joins the first");
    add("during").await;
    assert!(passes("unseen").await, "a half-built filter hides nothing");
    assert!(finish(token, 100, "first").await && finish(token, 100, "second").await, "both finish");
    add("after").await;
    for word in ["first", "second", "during", "after"] {
        assert!(passes(word).await, "the filter has {word:?}");
    }
    assert!(!passes("unseen").await, "a live filter rejects other keys");
    let resized = begin(300).await;
    add("both").await;
    assert!(passes("both").await && passes("first").await, "the live filter answers meanwhile");
    assert!(finish(resized, 300, "third").await, "a rebuild can change the shape");
    assert!(passes("both").await && !passes("first").await, "the next filter replaces it");
    let token = begin(300).await;
    filters.remove(key).await.expect("`remove` succeeds");
    assert!(!finish(token, 300, "late").await, "`remove` interrupts a rebuild");
    assert!(passes("unseen").await, "and leaves no live filter");
}
