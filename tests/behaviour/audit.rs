//! The audit on every backend. `tests/operating` has what doesn't depend on one.

use std::collections::HashMap;
use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use seawall::{Cache, cached, cached_batch, invalidates};
use tokio::time::sleep;

use crate::support::{Db, DbError, Process, Row, ms, row, secs, start, until, with_outages};
use crate::world::World;

suite! { everywhere:
    a_forgotten_invalidation_is_found_and_mended_for_every_kind_of_caller,
    so_it_is_under_a_task_local_and_for_keys_that_are_digests,
}

suite! { shared:
    an_invalidation_on_its_way_from_another_process_is_no_mismatch,
}

#[tokio::test(start_paused = true)]
async fn nor_is_one_that_this_process_cannot_hear() {
    let (world, db) = (World::new("custom", true).await, &Db::new());
    let (config, cut) = with_outages(world.config().audit(1.0));
    let reader = start(config).await;
    reader.run(plain(db, 1)).await.unwrap();
    cut.send(true).unwrap();
    write(db, 1, "new").await;
    for _ in 0..60 {
        assert_eq!(reader.run(plain(db, 1)).await, row("old"));
        sleep(ms(100)).await;
    }
    let stats = reader.enter(|| plain_cache().stats());
    assert_eq!((stats.audited > 0, stats.audit_mismatches), (true, 0));
}

#[cached(name = "audit.plain", ttl = "1h", skip(db), handle = plain_cache)]
async fn plain(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[invalidates(plain_cache, key = id)]
async fn write(db: &Db, id: u64, text: &str) {
    db.set(id, text);
}

#[cached_batch(plain_cache, keys = ids, skip(db))]
async fn many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
    db.read_many(ids).await
}

#[cached(name = "audit.through", strategy = "pass_through", ttl = "1h", skip(db))]
async fn through(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "audit.logical", strategy = "logical_expire", ttl = "1h", skip(db))]
async fn logical(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "audit.ahead", strategy = "refresh_ahead", ttl = "1h", skip(db))]
async fn ahead(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "audit.soft", ttl = "1h", max_stale = "1h", soft_timeout = "10s", skip(db))]
async fn soft(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "audit.filtered", ttl = "1h", bloom(capacity = 1_000), skip(db), handle = filtered_cache)]
async fn filtered(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(cache = cache, skip(db, cache))]
async fn of_instance(db: &Db, cache: &Cache<u64, Option<String>>, id: u64) -> Row {
    db.read(id).await
}

async fn auditor(world: &World) -> Process {
    world.peer_with(|config| config.audit(1.0).audit_grace(ms(200))).await
}

async fn a_forgotten_invalidation_is_found_and_mended_for_every_kind_of_caller(
    world: &World,
    db: &Db,
) {
    let scenario = async {
        let build = |name| Cache::builder(format!("audit.{name}")).ttl(secs(3600)).build().unwrap();
        let (owned, scoped, instance) = (build("owned"), build("scoped"), build("instance"));
        let read_all = async || {
            let own = db.clone();
            [
                plain(db, 1).await,
                many(db, &[2, 3]).await.map(|mut rows| rows.remove(&2)),
                through(db, 1).await,
                logical(db.clone(), 1).await,
                ahead(db, 1).await,
                soft(db, 1).await,
                owned.get_or_load(&1_u64, async move || own.read(1).await).await,
                scoped.get_or_load_scoped(&1_u64, || db.read(1)).await,
                of_instance(db, &instance, 1).await,
                filtered(db, 500).await,
            ]
        };
        let keys = || stream::iter(db.ids()).map(Ok::<_, Infallible>);
        filtered_cache().rebuild_bloom(keys).await.unwrap();
        let old = read_all().await;
        assert_eq!((&old[..9], &old[9]), (&[(); 9].map(|()| row("old"))[..], &Ok(None)));

        [1, 2, 500].into_iter().for_each(|id| db.set(id, "new"));
        assert_eq!(read_all().await, old, "an audited caller gets what is cached");
        until(async || {
            sleep(ms(50)).await;
            read_all().await.iter().all(|found| *found == row("new"))
        })
        .await;
        for name in
            ["through", "logical", "ahead", "soft", "filtered", "owned", "scoped", "instance"]
        {
            let stats = seawall::cache(&format!("audit.{name}")).unwrap().stats();
            assert_eq!(stats.audit_mismatches, 1, "{name}");
        }
        assert_eq!(plain_cache().stats().audit_mismatches, 2, "not the batch's other key");
    };
    auditor(world).await.run(scenario).await;
}

async fn so_it_is_under_a_task_local_and_for_keys_that_are_digests(world: &World, db: &Db) {
    tokio::task_local!(static ROW: u64);
    #[cached(name = "audit.hashed", strategy = "logical_expire", ttl = "1h", hash_key, skip(db))]
    async fn hashed(db: &Db, _email: &str) -> Row {
        db.read(ROW.get()).await
    }
    #[cached(name = "audit.local", ttl = "1h", local_only, skip(db))]
    async fn local(db: &Db, _email: &str) -> Row {
        db.read(ROW.get()).await
    }
    let audited = |config: seawall::Config| config.audit(1.0).audit_grace(ms(200)).task_local(&ROW);
    let read = |id| ROW.scope(id, async { [hashed(db, "a@b").await, local(db, "a@b").await] });
    let scenario = async {
        assert_eq!(read(1).await, read(2).await);
        db.set(1, "new");
        until(async || {
            sleep(ms(50)).await;
            assert_eq!(read(2).await, [row("old"), row("old")]);
            read(1).await == [row("new"), row("new")]
        })
        .await;
        for name in ["audit.hashed", "audit.local"] {
            assert_eq!(seawall::cache(name).unwrap().stats().audit_mismatches, 1, "{name}");
        }
    };
    world.peer_with(audited).await.run(scenario).await;
}

async fn an_invalidation_on_its_way_from_another_process_is_no_mismatch(world: &World, db: &Db) {
    let reader = world.peer_with(|config| config.audit(1.0).audit_grace(secs(2))).await;
    let stats = || reader.enter(|| plain_cache().stats());
    for id in [1, 2] {
        reader.run(plain(db, id)).await.unwrap();
        db.set(id, "new");
        assert_eq!(reader.run(plain(db, id)).await, row("old"));
    }
    write(db, 1, "new").await;
    until(async || {
        sleep(ms(50)).await;
        reader.run(plain(db, 1)).await.unwrap();
        reader.run(plain(db, 2)).await == row("new")
    })
    .await;
    assert_eq!(stats().audit_mismatches, 1, "only the key that nobody has invalidated");
    until(async || plain(db, 2).await == row("new")).await;
}
