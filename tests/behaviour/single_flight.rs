//! Guarantees 1 and 2 within a process, and 8.

use seawall::cached;

use crate::support::{Db, Row, begin, crowd, row, until};
use crate::world::World;

suite! { everywhere:
    a_thousand_callers_make_one_load,
    pass_through_makes_one_load_too,
    other_keys_do_not_wait,
    a_waiter_takes_over_from_a_cancelled_loader,
    a_waiter_takes_over_from_a_loader_that_panics,
    a_cancelled_waiter_affects_nobody,
    an_overdue_load_holds_nobody_back,
    recursion_on_one_key_does_not_deadlock,
    recursion_under_max_loads_does_not_deadlock,
    awkward_keys_stay_apart,
    versions_and_functions_stay_apart,
}

#[cached(name = "single_flight.get", ttl = "1h", skip(db), handle = cache)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn a_thousand_callers_make_one_load(_: &World, db: &Db) {
    let gate = db.gate();
    let callers = crowd(1_000, |_| get(db.clone(), 1)).await;
    drop(gate);
    assert_eq!(callers.await.unwrap(), vec![row("old"); 1_000]);
    assert_eq!(get(db.clone(), 1).await, row("old"));
    assert_eq!((db.queries(), cache().stats().loads, cache().stats().misses), (1, 1, 1));
}

async fn pass_through_makes_one_load_too(_: &World, db: &Db) {
    #[cached(strategy = "pass_through", ttl = "1h", skip(db))]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    let callers = crowd(200, |_| get(db.clone(), 1)).await;
    drop(gate);
    assert_eq!(callers.await.unwrap(), vec![row("old"); 200]);
    assert_eq!((get(db.clone(), 1).await, db.queries()), (row("old"), 1));
}

async fn other_keys_do_not_wait(_: &World, db: &Db) {
    let gate = db.gate();
    let slow = begin(get(db.clone(), 1)).await;
    db.reaches(1).await;
    gate.pass_later_ones();
    assert_eq!(get(db.clone(), 2).await, row("old"));
    assert!(!slow.is_finished());
}

async fn a_waiter_takes_over_from_a_cancelled_loader(_: &World, db: &Db) {
    let gate = db.gate();
    let loader = begin(get(db.clone(), 1)).await;
    db.reaches(1).await;
    let waiters = crowd(50, |_| get(db.clone(), 1)).await;
    let cancelled_at = tokio::time::Instant::now();
    loader.abort();
    db.reaches(2).await;
    assert!(cancelled_at.elapsed().as_millis() < 1_000, "it waited for the lease to lapse");
    drop(gate);
    assert_eq!((waiters.await.unwrap(), db.queries()), (vec![row("old"); 50], 2));
}

async fn a_waiter_takes_over_from_a_loader_that_panics(_: &World, db: &Db) {
    #[cached(name = "single_flight.get.2", ttl = "1h", key = 1, handle = cache, key_type = u8)]
    async fn get(db: Db, panics: bool) -> Row {
        let row = db.read(1).await;
        if panics {
            std::panic::resume_unwind(Box::new("the loader panics"));
        }
        row
    }
    let gate = db.gate();
    let loader = begin(get(db.clone(), true)).await;
    db.reaches(1).await;
    let waiters = crowd(50, |_| get(db.clone(), false)).await;
    drop(gate);
    assert!(loader.await.unwrap_err().is_panic());
    assert_eq!((waiters.await.unwrap(), db.queries()), (vec![row("old"); 50], 2));
    assert_eq!(cache().stats().load_failures, 1);
}

async fn a_cancelled_waiter_affects_nobody(_: &World, db: &Db) {
    let gate = db.gate();
    let staying = crowd(2, |_| get(db.clone(), 1)).await;
    let leaving = begin(get(db.clone(), 1)).await;
    leaving.abort();
    until(async || leaving.is_finished()).await;
    drop(gate);
    assert_eq!((staying.await.unwrap(), db.queries()), (vec![row("old"); 2], 1));
}

async fn an_overdue_load_holds_nobody_back(_: &World, db: &Db) {
    #[cached(ttl = "1h", load_timeout = "300ms", max_loads = 1, skip(db))]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    let hung = begin(get(db.clone(), 1)).await;
    db.reaches(1).await;
    gate.pass_later_ones();
    db.set(1, "new");
    assert_eq!(get(db.clone(), 1).await, row("new"));
    drop(gate);
    assert_eq!(hung.await.unwrap(), row("old"));
    assert_eq!((get(db.clone(), 1).await, db.queries()), (row("new"), 2));
}

async fn recursion_on_one_key_does_not_deadlock(_: &World, _: &Db) {
    #[cached(ttl = "1h", skip(depth), load_timeout = "50 years")]
    async fn descend(id: u64, depth: u64) -> u64 {
        if depth == 0 { id } else { Box::pin(descend(id, depth - 1)).await + 1 }
    }
    assert_eq!(tokio::spawn(descend(10, 3)).await.unwrap(), 13);
    assert_eq!(descend(10, 0).await, 13);
}

async fn recursion_under_max_loads_does_not_deadlock(_: &World, _: &Db) {
    #[cached(ttl = "1h", max_loads = 1, load_timeout = "50 years")]
    async fn fibonacci(n: u64) -> u64 {
        tokio::task::yield_now().await;
        if n < 2 { n } else { Box::pin(fibonacci(n - 1)).await + Box::pin(fibonacci(n - 2)).await }
    }
    // The later callers lead flights that the first one needs, and wait for its permit.
    let callers = crowd(4, |index| fibonacci(20 - index)).await;
    assert_eq!(callers.await.unwrap(), [6765, 4181, 2584, 1597]);
}

async fn awkward_keys_stay_apart(_: &World, db: &Db) {
    #[cached(name = "single_flight.pair", ttl = "1h", skip(db), handle = cache)]
    async fn pair(db: &Db, left: &str, right: &str) -> (String, String) {
        db.read(0).await.unwrap();
        (left.to_owned(), right.to_owned())
    }
    let words = ["", ":", "a", "a:a", "*", "{", "}", "{a}", " ", "\n", "茶馆", "v2", "%3A"];
    for _ in 0..2 {
        for (left, right) in words.iter().flat_map(|left| words.map(|right| (*left, right))) {
            assert_eq!(pair(db, left, right).await, (left.to_owned(), right.to_owned()));
        }
    }
    assert_eq!(db.queries(), words.len().pow(2));
    cache().invalidate(&("*", "{")).await.unwrap();
    assert_eq!(cache().peek(&("*", "{")).await, None);
    assert!(cache().peek(&("*", "}")).await.is_some());
    cache().clear().await.unwrap();
    for word in words {
        assert_eq!(cache().peek(&(word, word)).await, None);
    }
}

async fn versions_and_functions_stay_apart(world: &World, _: &Db) {
    let build = |version: Option<u32>| {
        let builder = seawall::Cache::<(String, u8), u32>::builder("versioned");
        let builder = builder.ttl(crate::support::secs(3600));
        version.into_iter().fold(builder, seawall::Builder::version).build().unwrap()
    };
    let (peer, plain) = (world.peer().await, build(None));
    let second = peer.enter(|| build(Some(2)));
    plain.put(&("v2", 1), 1).await.unwrap();
    peer.run(second.put(&("v2", 1), 2)).await.unwrap();
    assert_eq!(plain.peek(&("v2", 1)).await, Some(1));
    cache().put(&1, Some("other".into())).await.unwrap();
    plain.clear().await.unwrap();
    assert_eq!(plain.peek(&("v2", 1)).await, None);
    assert_eq!(peer.run(second.peek(&("v2", 1))).await, Some(2));
    assert_eq!(cache().peek(&1).await, Some(Some("other".into())));
}
