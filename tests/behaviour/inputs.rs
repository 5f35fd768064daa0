//! How long a value lasts, by its own `ttl` and by what became of its inputs.

use std::time::Duration;

use seawall::{Status, cached, observe};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::{Db, DbError, Row, begin, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    nothing_is_fresh_past_its_ttl,
    a_value_ends_at_an_inputs_deadline,
    an_inputs_plain_ttl_shortens_nothing,
    a_value_is_provisional_if_an_inner_call_failed_or_was_given_up,
    a_value_is_provisional_if_an_inner_call_was_given_up_during_its_store,
    a_spawned_call_is_followed,
    a_spawned_task_is_outside_its_load_once_that_has_ended,
    a_carried_task_is_inside_its_transaction_until_that_ends,
    a_carried_tasks_own_transaction_ends_by_itself,
    spawned_calls_still_wait_for_their_permits,
}

async fn fresh_for(call: impl Future) -> Duration {
    observe(call).await.1[0].fresh_for
}

async fn nothing_is_fresh_past_its_ttl(_: &World, _: &Db) {
    #[cached(ttl = "1000s")]
    async fn usual(id: u64) -> Option<u64> {
        (id < 40).then_some(id)
    }
    #[cached(ttl = "1000s", jitter = "1h")]
    async fn wide(_id: u64) {}

    for id in 0..40 {
        assert!((secs(890)..=secs(1000)).contains(&fresh_for(usual(id)).await));
        assert!((secs(100)..=secs(120)).contains(&fresh_for(usual(40 + id)).await));
        assert!((secs(490)..=secs(1000)).contains(&fresh_for(wide(id)).await));
    }
}

/// A signed link, which lasts for `millis`.
#[cached(ttl = "1m", ttl_from = |link| ms(link.1), skip(db))]
async fn link(db: &Db, millis: u64) -> (Option<String>, u64) {
    (db.read(1).await.unwrap(), millis)
}

#[cached(strategy = "logical_expire", ttl = "2m", skip(db))]
async fn card(db: &Db, millis: u64) -> Option<String> {
    link(db, millis).await.0
}

#[cached(strategy = "logical_expire", ttl = "1h", soft_timeout = "20s", skip(db))]
async fn page(db: &Db, millis: u64) -> Option<String> {
    card(db, millis).await
}

async fn a_value_ends_at_an_inputs_deadline(world: &World, db: &Db) {
    #[cached(ttl = "1h", ttl_from = |_| ms(300), soft_timeout = "20s", skip(db))]
    async fn detached(db: &Db) -> Option<String> {
        db.read(1).await.unwrap()
    }
    #[cached(ttl = "1h", max_stale = "1h", skip(db))]
    async fn of_detached(db: &Db) -> Option<String> {
        detached(db).await
    }
    // Its input is loaded inside it, is a hit, is a hit in another process, or is never stored.
    card(db, 301).await;
    world.peer().await.run(card(db, 302)).await;
    let all = async || {
        let pages = futures_util::future::join_all([300, 301, 302, 0].map(|it| page(db, it))).await;
        [pages, vec![of_detached(db).await]].concat()
    };
    all().await;
    db.set(1, "new");
    sleep(ms(320)).await;
    assert_eq!(all().await, vec![Some("new".to_owned()); 5]);
}

async fn an_inputs_plain_ttl_shortens_nothing(world: &World, db: &Db) {
    let half_an_hour = 1_800_000;
    world.peer().await.run(card(db, half_an_hour)).await;
    assert!((secs(1790)..=secs(1800)).contains(&fresh_for(page(db, half_an_hour)).await));
}

async fn a_value_is_provisional_if_an_inner_call_failed_or_was_given_up(_: &World, db: &Db) {
    #[cached(ttl = "1h", failure_if = |error| *error == DbError::Down, skip(db))]
    async fn account(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(ttl = "1h", skip(db))]
    async fn may_log_in(db: &Db, id: u64) -> bool {
        let limit = if id == 3 { ms(50) } else { secs(60) };
        timeout(limit, account(db, id)).await.is_ok_and(|account| account.is_ok())
    }
    db.fail(Some(DbError::NotFound));
    assert!(fresh_for(may_log_in(db, 1)).await > secs(3000), "that error is an answer");
    db.fail(Some(DbError::Down));
    assert!(fresh_for(may_log_in(db, 2)).await <= secs(1));
    db.fail(None);
    let gate = db.gate();
    assert!(fresh_for(may_log_in(db, 3)).await <= secs(1));
    drop(gate);
    until(async || may_log_in(db, 2).await && may_log_in(db, 3).await).await;
}

#[cached(name = "spawned-role", ttl = "1h", skip(db), handle = roles)]
async fn role(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn a_value_is_provisional_if_an_inner_call_was_given_up_during_its_store(
    world: &World,
    _: &Db,
) {
    #[cached(ttl = "1h", skip(has_run))]
    async fn inner(has_run: &Notify) {
        has_run.notify_one();
    }
    #[cached(ttl = "1h")]
    async fn gave_up() -> bool {
        let has_run = Notify::new();
        tokio::select! {
            biased;
            () = inner(&has_run) => false,
            () = has_run.notified() => true,
        }
    }
    let (gave_up, calls) = observe(gave_up()).await;
    assert!(gave_up || world.is_paused, "a store in Redis takes a round trip");
    assert_eq!(calls[0].fresh_for <= secs(1), gave_up);
}

async fn a_spawned_call_is_followed(world: &World, db: &Db) {
    fn in_a_helper(db: Db, id: u64) -> tokio::task::JoinHandle<Row> {
        tokio::spawn(seawall::carry(role(db, id)))
    }
    #[cached(ttl = "1h", skip(db))]
    async fn allowed(db: &Db, id: u64) -> Row {
        let (db, mut set) = (db.clone(), JoinSet::new());
        match id {
            0 => tokio::spawn(role(db, id)).await.unwrap(),
            1 => {
                set.spawn(async move { role(db, id).await });
                set.join_next().await.unwrap().unwrap()
            }
            2 => tokio::join!(tokio::task::spawn(role(db, id))).0.unwrap(),
            3 => Some(role(db, id)).map(tokio::spawn).unwrap().await.unwrap(),
            4 => tokio::runtime::Handle::current().spawn(Box::pin(role(db, id))).await.unwrap(),
            5 => {
                let set: JoinSet<_> = [role(db, id)].into_iter().collect();
                set.join_all().await.remove(0)
            }
            6 => [role(db, id)].into_iter().collect::<JoinSet<_>>().join_all().await.remove(0),
            _ => in_a_helper(db, id).await.unwrap(),
        }
    }
    let peer = world.peer().await;
    for id in 0..8 {
        assert_eq!(
            [peer.run(allowed(db, id)).await, allowed(db, id).await],
            [row("old"), row("old")]
        );
        db.set(id, "revoked");
        roles().invalidate(&id).await.unwrap();
        assert_eq!(allowed(db, id).await, row("revoked"), "{id}");
        until(async || !world.is_shared || peer.run(allowed(db, id)).await == row("revoked")).await;
    }
}

async fn a_spawned_task_is_outside_its_load_once_that_has_ended(_: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db, go))]
    async fn prefetching(db: Db, go: tokio::sync::oneshot::Receiver<()>) {
        tokio::spawn(async move {
            go.await.unwrap();
            role(db, 1).await
        });
    }
    let (go, goes) = tokio::sync::oneshot::channel();
    prefetching(db.clone(), goes).await;
    go.send(()).unwrap();
    until(async || roles().peek(&1).await.is_some()).await;
    roles().invalidate(&1).await.unwrap();
    let again = prefetching(db.clone(), tokio::sync::oneshot::channel().1);
    assert_eq!(observe(again).await.1[0].status, Status::Hit);
}

async fn a_carried_task_is_inside_its_transaction_until_that_ends(_: &World, db: &Db) {
    role(db.clone(), 1).await.unwrap();
    let (go, goes) = tokio::sync::oneshot::channel();
    let own = db.clone();
    let task = seawall::transaction(async {
        db.set(1, "uncommitted");
        assert_eq!(
            tokio::spawn(seawall::carry(role(db.clone(), 1))).await.unwrap(),
            row("uncommitted")
        );
        db.set(1, "old");
        Some(
            begin(seawall::carry(async move {
                goes.await.unwrap();
                role(own, 2).await
            }))
            .await,
        )
    });
    let task = task.await.unwrap();
    assert_eq!(role(db.clone(), 1).await, row("old"));
    go.send(()).unwrap();
    task.await.unwrap().unwrap();
    assert!(roles().peek(&2).await.is_some());
}

async fn a_carried_tasks_own_transaction_ends_by_itself(_: &World, db: &Db) {
    let (commit, commits) = tokio::sync::oneshot::channel();
    let own = db.clone();
    let write = seawall::transaction(async move {
        roles().invalidate(&1).await.unwrap();
        commits.await.unwrap();
        own.set(1, "new");
    });
    let task = seawall::transaction(async { Some(begin(seawall::carry(write)).await) }).await;
    assert_eq!(role(db.clone(), 1).await, row("old"));
    commit.send(()).unwrap();
    task.unwrap().await.unwrap();
    assert_eq!(role(db.clone(), 1).await, row("new"));
}

async fn spawned_calls_still_wait_for_their_permits(_: &World, db: &Db) {
    #[cached(ttl = "1h", max_loads = 2, skip(db))]
    async fn inner(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(ttl = "1h", max_loads = 1, skip(db))]
    async fn outer(db: Db) -> usize {
        (0..10).map(|id| inner(db.clone(), id)).collect::<JoinSet<_>>().join_all().await.len()
    }
    let gate = db.gate();
    let call = begin(outer(db.clone())).await;
    db.reaches(2).await;
    sleep(ms(50)).await;
    drop(gate);
    assert_eq!((call.await.unwrap(), db.peak()), (10, 2));
}
