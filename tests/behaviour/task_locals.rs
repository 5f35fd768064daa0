//! `Config::task_local`: a tenant that only a task-local holds.

use std::collections::HashMap;
use std::convert::Infallible;

use seawall::{cached, cached_batch};
use tokio::time::sleep;
use tracing::Level;

use crate::support::{Db, Logs, Process, begin, ms, until};
use crate::world::World;

suite! { everywhere:
    each_value_and_none_has_its_own_entries,
    background_loads_get_their_callers_value,
    an_invalidation_reaches_every_value,
    an_invalidation_fences_a_load_under_any_value,
    a_put_stores_under_one_value_and_invalidates_under_the_others,
    a_filter_is_shared_by_all_values,
    a_batch_with_many_inputs_follows_those_and_each_plain_key,
    a_background_load_that_panics_is_left_to_the_next_caller,
}

tokio::task_local! {
    static TENANT: String;
}

async fn start(world: &World) -> Process {
    world.peer_with(|config| config.task_local(&TENANT)).await
}

async fn of<F: Future>(process: &Process, tenant: &str, call: F) -> F::Output {
    match tenant {
        "nobody" => process.run(call).await,
        _ => process.run(TENANT.scope(tenant.to_owned(), call)).await,
    }
}

/// As row-level security would answer.
async fn query(db: &Db, ids: &[u64]) -> HashMap<u64, String> {
    let tenant = TENANT.try_with(String::clone).unwrap_or("nobody".into());
    db.read_many(ids)
        .await
        .unwrap()
        .into_iter()
        .map(|(id, row)| (id, format!("{tenant} {row}")))
        .collect()
}

#[cached(name = "parted", ttl = "1h", max_stale = "1h", bloom(capacity = 100), skip(db), handle = cache)]
async fn get(db: &Db, id: u64) -> Option<String> {
    query(db, &[id]).await.remove(&id)
}

#[cached_batch(cache, keys = ids, skip(db))]
async fn get_many(db: &Db, ids: &[u64]) -> HashMap<u64, String> {
    query(db, ids).await
}

#[cached(ttl = "1h", skip(db))]
async fn derived(db: &Db, id: u64) -> Option<String> {
    get(db, id).await
}

const TENANTS: [&str; 3] = ["acme", "bolt", "nobody"];

async fn each_value_and_none_has_its_own_entries(world: &World, db: &Db) {
    let processes = [start(world).await, start(world).await];
    for process in [&processes[0], &processes[usize::from(world.is_shared)]] {
        for tenant in TENANTS {
            let own = format!("{tenant} old");
            assert_eq!(of(process, tenant, get(db, 1)).await.unwrap(), own);
            assert_eq!(of(process, tenant, get_many(db, &[1, 2])).await[&2], own);
            assert_eq!(of(process, tenant, derived(db, 3)).await.unwrap(), own);
        }
    }
    assert_eq!(db.queries(), 9);
}

async fn background_loads_get_their_callers_value(world: &World, db: &Db) {
    #[cached(strategy = "logical_expire", ttl = "100ms", skip(db))]
    async fn stale(db: &Db) -> String {
        query(db, &[1]).await[&1].clone()
    }
    #[cached(strategy = "refresh_ahead", ttl = "100ms", key = 1, tags = [TENANT.get()])]
    async fn warm(db: &Db) -> String {
        query(db, &[1]).await[&1].clone()
    }
    #[cached(ttl = "100ms", soft_timeout = "20s", skip(db))]
    async fn detached(db: &Db) -> String {
        query(db, &[1]).await[&1].clone()
    }
    let (process, all) =
        (start(world).await, async || [stale(db).await, warm(db).await, detached(db).await]);
    for tenant in ["acme", "bolt"] {
        of(&process, tenant, all()).await;
    }
    db.set(1, "new");
    for tenant in ["acme", "bolt"] {
        until(async || {
            let values = of(&process, tenant, all()).await;
            assert!(values.iter().all(|value| value.starts_with(tenant)), "{values:?}");
            values.iter().all(|value| value.ends_with("new"))
        })
        .await;
    }
}

async fn an_invalidation_reaches_every_value(world: &World, db: &Db) {
    let (process, peer) = (start(world).await, start(world).await);
    for (way, by) in
        ["invalidate", "expire", "by name", "clear"].into_iter().zip(TENANTS.iter().cycle())
    {
        for tenant in TENANTS {
            of(&process, tenant, get_many(db, &[1, 2])).await;
            of(&peer, tenant, derived(db, 1)).await;
        }
        db.set(1, way);
        let invalidate = async {
            match way {
                "invalidate" => cache().invalidate(&1).await,
                "expire" => cache().expire(&1).await,
                "by name" => seawall::cache("parted")?.invalidate("1").await,
                _ => cache().clear().await,
            }
        };
        of(&process, by, invalidate).await.unwrap();
        for tenant in TENANTS {
            let new = Some(format!("{tenant} {way}"));
            assert_eq!(of(&process, tenant, cache().peek(&2)).await.is_some(), way != "clear");
            assert_eq!(of(&process, tenant, get(db, 1)).await, new);
            until(async || !world.is_shared || of(&peer, tenant, derived(db, 1)).await == new)
                .await;
        }
    }
}

async fn an_invalidation_fences_a_load_under_any_value(world: &World, db: &Db) {
    let (process, gate, own) = (start(world).await, db.gate(), db.clone());
    let slow =
        begin(process.run(TENANT.scope("acme".into(), async move { get(&own, 1).await }))).await;
    db.reaches(1).await;
    db.set(1, "new");
    of(&process, "bolt", cache().invalidate(&1)).await.unwrap();
    drop(gate);
    slow.await.unwrap();
    assert_eq!(of(&process, "acme", get(db, 1)).await.unwrap(), "acme new");
}

async fn a_put_stores_under_one_value_and_invalidates_under_the_others(world: &World, db: &Db) {
    let process = start(world).await;
    for writer in TENANTS {
        for tenant in TENANTS {
            of(&process, tenant, get(db, 1)).await;
        }
        db.set(1, writer);
        of(&process, writer, cache().put(&1, Some("put".into()))).await.unwrap();
        for tenant in TENANTS {
            let expected =
                if tenant == writer { "put".into() } else { format!("{tenant} {writer}") };
            assert_eq!(of(&process, tenant, get(db, 1)).await.unwrap(), expected);
        }
    }
}

async fn a_filter_is_shared_by_all_values(world: &World, db: &Db) {
    let process = start(world).await;
    let keys = || futures_util::stream::iter([Ok::<_, Infallible>(1)]);
    of(&process, "bolt", cache().rebuild_bloom(keys)).await.unwrap();
    assert!(of(&process, "acme", get(db, 1)).await.is_some());
    assert_eq!(of(&process, "acme", derived(db, 2)).await, None);
    of(&process, "bolt", cache().invalidate(&2)).await.unwrap();
    assert!(of(&process, "acme", derived(db, 2)).await.is_some());
}

/// The test's own process has not registered the task-local.
async fn a_background_load_that_panics_is_left_to_the_next_caller(_: &World, db: &Db) {
    async fn strictly(db: &Db) -> String {
        TENANT.try_with(|_| ()).unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)));
        query(db, &[1]).await[&1].clone()
    }
    #[cached(strategy = "logical_expire", ttl = "100ms", skip(db))]
    async fn stale(db: &Db) -> String {
        strictly(db).await
    }
    #[cached(ttl = "1h", soft_timeout = "20s", skip(db))]
    async fn detached(db: &Db) -> String {
        strictly(db).await
    }
    let logs = Logs::capture(Level::WARN);
    let calls = async {
        stale(db).await;
        db.set(1, "new");
        sleep(ms(110)).await;
        assert_eq!(stale(db).await, "acme old");
        until(async || logs.count("panicked in the background") == 1).await;
        assert_eq!([stale(db).await, detached(db).await], ["acme new"; 2]);
    };
    TENANT.scope("acme".into(), calls).await;
    assert_eq!(logs.count("`Config::task_local`"), 2);
}

async fn a_batch_with_many_inputs_follows_those_and_each_plain_key(world: &World, db: &Db) {
    #[cached(name = "parted.page", ttl = "1h", skip(db), handle = pages)]
    async fn page(db: &Db, id: u64) -> Option<String> {
        get(db, id).await
    }
    #[cached_batch(pages, keys = ids, skip(db))]
    async fn many_pages(db: &Db, ids: &[u64]) -> HashMap<u64, String> {
        get_many(db, ids).await
    }
    let (process, ids) = (start(world).await, Vec::from_iter(0..10));
    assert_eq!(of(&process, "acme", many_pages(db, &ids)).await.len(), 10);
    // Where there is a backend, this one has only the records to go by.
    let config = |config: seawall::Config| config.task_local(&TENANT).mode(seawall::Mode::Redis);
    let process = if world.is_shared { world.peer_with(config).await } else { process };
    let is_cached = async |id| of(&process, "acme", pages().peek(&id)).await.is_some();

    process.run(pages().invalidate(&1)).await.unwrap();
    assert_eq!([is_cached(1).await, is_cached(2).await], [false, true]);
    process.run(cache().invalidate(&9)).await.unwrap();
    assert!(!is_cached(2).await);
    assert_eq!(of(&process, "acme", page(db, 2)).await.as_deref(), Some("acme old"));
}
