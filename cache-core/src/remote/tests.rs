//! The client alone, on a paused clock and a backend that only notes what it is asked.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;
use crate::backend::{
    BackendError, Claim, ClaimMode, Claimed, Event, Fence, Filter, FilterHash, FilterShape,
    FilterStore, Found, Lease, Notice, Prefix, Presence, Record, TagState, Token, async_trait,
};
use crate::clock::Time;
use crate::key::Key;
use crate::scope::{Action, Scope, Target};

const KEY: Key = Key::Number(1);
const TIMEOUT: Duration = Duration::from_millis(250);
const LEASE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Recorder {
    calls: Mutex<Vec<String>>,
    /// Holds every call back, until it is cleared.
    pub is_frozen: AtomicBool,
}

impl Recorder {
    async fn answer<T>(&self, call: impl Into<String>, answer: T) -> Result<T> {
        while self.is_frozen.load(SeqCst) {
            sleep(Duration::from_millis(10)).await;
        }
        self.calls.lock().push(call.into());
        Ok(answer)
    }

    /// The calls since the last time, apart from probes and those for tokens, generations or other versions.
    pub fn take_calls(&self) -> Vec<String> {
        self.calls
            .lock()
            .drain(..)
            .filter(|call| {
                !["check", "#dep", "#generation", ":v"].iter().any(|it| call.contains(it))
            })
            .collect()
    }
}

#[async_trait]
impl Backend for Recorder {
    async fn check(&self) -> Result<()> {
        self.answer("check", ()).await
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        self.answer(format!("read {key}"), None).await
    }

    async fn claim(&self, _: &str, _: &Claim) -> Result<Claimed> {
        self.answer("claim", Claimed::new(None, Lease::Granted(Token(7)))).await
    }

    async fn renew(&self, _: &str, _: Token, _: Duration) -> Result<bool> {
        self.answer("renew", true).await
    }

    async fn release(&self, _: &str, _: Token, keep_record: bool) -> Result<()> {
        self.answer(if keep_record { "release" } else { "discard" }, ()).await
    }

    async fn store(&self, _: &str, _: Token, _: &Record) -> Result<bool> {
        self.answer("store", true).await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        self.answer(format!("{:?} {}", notice.change, notice.key), ()).await
    }

    async fn clear(&self, prefix: &Prefix, _: &Notice) -> Result<()> {
        if prefix.as_str().contains("large") {
            sleep(Duration::from_secs(60)).await;
        }
        self.answer(format!("clear {}", prefix.as_str()), ()).await
    }

    async fn tags(&self, _: &[String], _: Duration) -> Result<Vec<TagState>> {
        panic!("a fault in the backend's own code")
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        self.answer("read_tags", vec![None; keys.len()]).await
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        for Fence { cell, tag } in fences {
            for key in cell.iter().chain([tag]) {
                self.invalidate(&notice.about(notice.change, key)).await?;
            }
        }
        Ok(())
    }

    async fn lease_left(&self, _: &str) -> Result<Duration> {
        self.answer("lease_left", Duration::ZERO).await
    }

    async fn listen(&self, _: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        std::future::pending().await
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        Some(self)
    }
}

#[async_trait]
impl FilterStore for Recorder {
    async fn look_up(&self, _: &str, _: FilterHash) -> Result<Presence> {
        self.answer("look_up", Presence::Possible).await
    }

    /// Slow, as a filter on another server may be.
    async fn add(&self, _: &str, _: FilterHash) -> Result<()> {
        sleep(TIMEOUT / 2).await;
        self.answer("add", ()).await
    }

    async fn begin_rebuild(&self, _: &str, _: FilterShape) -> Result<Token> {
        self.answer("begin_rebuild", Token(7)).await
    }

    async fn finish_rebuild(&self, _: &str, _: Token, _: &Filter) -> Result<bool> {
        self.answer("finish_rebuild", true).await
    }

    async fn remove(&self, _: &str) -> Result<()> {
        self.answer("remove", ()).await
    }
}

pub(crate) fn start() -> (Arc<Client>, Arc<Recorder>) {
    let backend = Arc::<Recorder>::default();
    let env = Arc::new(Environment::simulated(0));
    let settings = Settings { timeout: TIMEOUT, lease: LEASE, ..Settings::default() };
    let client = Arc::new(Client::new(Arc::clone(&backend) as _, &settings, &env));
    tokio::spawn(Arc::clone(&client).maintain("cache".into()));
    (client, backend)
}

async fn claim(client: &Client) -> Result<HeldLease> {
    let claim = Claim::new(ClaimMode::Exclusive, LEASE);
    Ok(client.leases.claim(&"cache:a:1".into(), &claim).await?.1.unwrap())
}

#[tokio::test(start_paused = true)]
async fn three_timeouts_open_the_breaker_until_a_probe_is_answered() {
    let (client, backend) = start();
    let read = || client.link.call(0, backend.read("key"));
    let started = Instant::now();
    backend.is_frozen.store(true, SeqCst);
    for _ in 0..10 {
        assert!(matches!(read().await, Err(BackendError::Unavailable(_))));
    }
    assert_eq!(started.elapsed(), 3 * TIMEOUT);
    assert!(!client.link.health.is_up());
    backend.is_frozen.store(false, SeqCst);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(read().await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_its_turn_while_earlier_ones_are_answered_and_no_longer() {
    let (client, _) = start();
    let call = |takes: Duration| client.link.call(0, sleep(takes).map(Ok));
    let queue = join_all((1..=100).map(|place| call(place * TIMEOUT / 10)));
    assert!(queue.await.iter().all(Result::is_ok));

    let lost = call(Duration::MAX);
    let started = Instant::now();
    let later_ones = async {
        loop {
            sleep(TIMEOUT / 10).await;
            call(Duration::ZERO).await.unwrap();
        }
    };
    select(pin!(lost), pin!(later_ones)).await;
    assert_eq!(started.elapsed(), TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_runtime_gets_time_to_read_the_reply() {
    let (client, _) = start();
    let (reply, replied) = tokio::sync::oneshot::channel();
    let mut call = pin!(client.link.call(0, replied.map(Result::Ok)));
    assert!((&mut call).now_or_never().is_none());
    tokio::time::advance(10 * TIMEOUT).await;
    assert!((&mut call).now_or_never().is_none());
    reply.send(()).unwrap();
    assert!(call.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn many_leases_are_renewed_at_a_bounded_pace_and_anothers_stay_short() {
    let (client, backend) = start();
    let mut many = Vec::new();
    let claim = Claim::new(ClaimMode::Exclusive, LEASE);
    for key in (0..40_000).map(|id| format!("cache:a:{id}")).chain(["cache:#lock:a".into()]) {
        let lease = client.leases.claim(&key.into(), &claim).await.unwrap().1.unwrap();
        lease.renew_until(Time::NEVER);
        many.push(lease);
    }
    sleep(LEASE).await;
    backend.take_calls();
    sleep(Duration::from_secs(10)).await;
    assert!(many.iter().all(|lease| !lease.is_lost()));
    // The lock is renewed once a second.
    assert!((40_000..=10 * (16_000 + 1)).contains(&backend.take_calls().len()));

    backend.is_frozen.store(true, SeqCst);
    sleep(LEASE).await;
    assert_eq!([many[0].is_lost(), many[40_000].is_lost()], [false, true]);
    std::mem::forget(many);
}

#[tokio::test(start_paused = true)]
async fn refusals_leave_the_breaker_closed_and_a_panic_is_an_error() {
    let (client, backend) = start();
    for _ in 0..10 {
        let refused = async { Err::<(), _>(BackendError::Refused("full".into())) };
        assert!(client.link.call(0, refused).await.is_err() && client.link.health.is_up());
    }
    let panicked = client.link.call(0, backend.tags(&[], LEASE)).await;
    assert!(matches!(panicked, Err(BackendError::Unavailable(_))));
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_only_while_it_is_needed() {
    let (client, _) = start();
    let lease = claim(&client).await.unwrap();
    lease.renew_until(Time::ZERO + 10 * LEASE);
    sleep(10 * LEASE).await;
    assert!(!lease.is_lost());
    sleep(LEASE).await;
    assert!(lease.is_lost());
}

#[tokio::test(start_paused = true)]
async fn a_lease_ends_once_whichever_way_it_ends() {
    let (client, backend) = start();
    drop(claim(&client).await);
    sleep(LEASE).await;
    claim(&client).await.unwrap().discard_record();
    sleep(LEASE).await;
    assert_eq!(claim(&client).await.unwrap().store(&Record::default()).await, Ok(true));
    sleep(LEASE).await;
    assert_eq!(backend.take_calls(), ["claim", "release", "claim", "discard", "claim", "store"]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_granted_after_its_caller_left_is_given_back() {
    let (client, backend) = start();
    backend.is_frozen.store(true, SeqCst);
    assert!(claim(&client).await.is_err());
    backend.is_frozen.store(false, SeqCst);
    sleep(LEASE).await;
    assert_eq!(backend.take_calls(), ["claim", "release"]);
}

#[tokio::test(start_paused = true)]
async fn a_notice_ends_a_pause_even_if_it_came_just_before() {
    let (client, _) = start();
    let key = "cache:a:1".into();
    let mut watch = client.wakeups.watch(&key);
    assert!(watch.pause(Time::NEVER).now_or_never().is_some(), "the first only subscribes");
    client.wakeups.wake(&key);
    assert!(watch.pause(Time::NEVER).now_or_never().is_some());
    client.wakeups.wake("cache:a:2");
    let started = Instant::now();
    watch.pause(Time::NEVER).await;
    assert!((LONGEST_PAUSE / 2..=LONGEST_PAUSE).contains(&started.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_changes_the_filter_and_then_the_cell_and_then_the_token() {
    let (client, backend) = start();
    let filter_key = Some("cache:#bloom:{a}".into());
    let scope = Arc::new(Scope { filter_key, ..Scope::new("cache", "a", Some(5), true) });
    let calls_of = async |action| {
        client.link.deliver(&Target::new(&scope, action)).await.unwrap();
        let calls = std::mem::take(&mut *backend.calls.lock()).into_iter();
        let is_own =
            |call: &String| !["v4", "v6", "#generation"].iter().any(|it| call.contains(it));
        calls.filter(is_own).collect::<Vec<_>>()
    };
    let of_key = ["add", "Invalidated cache:a:v5:1", "Invalidated cache:#dep:{cache:a:v5:1}"];
    assert_eq!(calls_of(Action::Remove(KEY)).await, of_key);
    let of_clear = ["check", "remove", "clear cache:a:", "Invalidated cache:#dep:{cache:a:v5:}"];
    assert_eq!(calls_of(Action::Clear).await, of_clear);
}
