//! `hash_key`.

use std::collections::HashMap;
use std::convert::Infallible;

use futures_util::stream;
use seawall::{Cache, Error, cached, cached_batch, invalidates};

use crate::support::{Db, Logs, Row, row, secs, until};
use crate::world::World;

suite! { everywhere:
    every_way_to_invalidate_finds_the_digest_and_logs_no_key,
    a_key_may_have_a_mebibyte,
    batches_and_the_filter_use_the_digest,
}

suite! { shared:
    other_processes_share_entries_and_invalidations,
}

#[cached(name = "hashed", ttl = "1h", hash_key, skip(db), handle = cache)]
async fn get(db: &Db, _token: &str, id: u64) -> Row {
    db.read(id).await
}

async fn every_way_to_invalidate_finds_the_digest_and_logs_no_key(_: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db))]
    async fn page(db: &Db) -> Row {
        get(db, "hunter2", 1).await
    }
    #[invalidates(cache, key = (token, 1))]
    async fn log_out(token: &str) {}

    let (logs, named) = (Logs::capture(tracing::Level::TRACE), seawall::cache("hashed").unwrap());
    for way in 0..4 {
        assert_eq!([page(db).await, get(db, "hunter2", 1).await], [row("old"), row("old")]);
        let explained = named.explain_parts(&["hunter2", "1"]).await.to_string();
        assert!(explained.contains("a call gets the") && !explained.contains("hunter2"));
        match way {
            0 => cache().invalidate(&("hunter2", 1)).await.unwrap(),
            1 => named.invalidate(&("hunter2", "1")).await.unwrap(),
            2 => named.invalidate_parts(&["hunter2", "1"]).await.unwrap(),
            _ => log_out("hunter2").await,
        }
        assert_eq!((db.queries(), cache().peek(&("hunter2", 1)).await), (way + 1, None));
    }
    let mismatch = named.invalidate("hunter2").await.unwrap_err();
    assert!(
        matches!(mismatch, Error::KeyMismatch { .. }) && !mismatch.to_string().contains("hunter2")
    );
    assert!(logs.count("#sha256-") > 0 && logs.count("hunter2") == 0);
}

async fn a_key_may_have_a_mebibyte(_: &World, db: &Db) {
    #[cached(ttl = "1h")]
    async fn unhashed(query: &str) -> usize {
        query.len()
    }
    let logs = Logs::capture(tracing::Level::WARN);
    // Each space is escaped, which doesn't count against the limit.
    let (longest, too_long) = ("a ".repeat((1 << 19) - 1), "a".repeat(1 << 20));
    for query in [&longest, &longest, &too_long, &too_long] {
        get(db, query, 1).await.unwrap();
    }
    assert_eq!((db.queries(), logs.count("the limit is 1 MiB")), (3, 1));
    seawall::cache("hashed").unwrap().invalidate(&(&longest, 1)).await.unwrap();
    assert_eq!(cache().peek(&(&*longest, 1)).await, None);
    unhashed(&longest).await;
    assert_eq!(logs.count("add `hash_key`"), 1);
}

async fn batches_and_the_filter_use_the_digest(_: &World, db: &Db) {
    #[cached_batch(cache = cache, keys = ids, skip(db))]
    async fn many(
        cache: &Cache<u64, Option<String>>,
        db: &Db,
        ids: &[u64],
    ) -> HashMap<u64, String> {
        db.read_many(ids).await.unwrap()
    }
    let cache = Cache::builder("filtered").ttl(secs(3600)).hash_key();
    let cache = cache.bloom(seawall::Bloom::new(100, 0.0001)).build().unwrap();
    cache.rebuild_bloom(|| stream::iter([1, 2].map(Ok::<_, Infallible>))).await.unwrap();
    assert_eq!(many(&cache, db, &[1, 2, 3]).await.len(), 2);
    cache.invalidate(&3).await.unwrap();
    assert_eq!(
        (many(&cache, db, &[1, 2, 3]).await.len(), db.log()),
        (3, vec![vec![1, 2], vec![3]])
    );
}

async fn other_processes_share_entries_and_invalidations(world: &World, db: &Db) {
    let peer = world.peer().await;
    get(db, "hunter2", 1).await.unwrap();
    db.set(1, "new");
    assert_eq!(peer.run(get(db, "hunter2", 1)).await, row("old"));
    cache().invalidate(&("hunter2", 1)).await.unwrap();
    let began = tokio::time::Instant::now();
    until(async || peer.run(get(db, "hunter2", 1)).await == row("new")).await;
    assert!(began.elapsed() < cache().policy().local_ttl / 2);
}
