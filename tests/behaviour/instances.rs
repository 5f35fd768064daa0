//! Caches that an instance owns: `cache = …` and `Cache::local()`.

use std::collections::HashMap;
use std::sync::Arc;

use seawall::{Breaker, BuildError, Builder, Cache, Refusal, Strategy, Unnamed};
use seawall::{cached, cached_batch, invalidates};

use crate::support::{Db, DbError, Logs, Row, crowd, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    two_instances_share_nothing,
    the_builders_hooks_apply,
    the_builders_strategy_and_soft_timeout_apply,
    an_instance_that_cannot_be_copied_reloads_in_its_caller,
    a_local_cache_is_a_dependency_and_has_tags,
    a_local_cache_is_freed_with_its_last_handle,
    options_that_make_no_sense_are_refused,
}

suite! { shared:
    a_named_cache_is_shared_and_a_local_one_is_not,
}

type Rows = Cache<u64, Option<String>>;

#[derive(Clone)]
struct Repo {
    rows: Rows,
    db: Db,
}

impl Repo {
    fn new(db: &Db, rows: Result<Rows, BuildError>) -> Self {
        Self { rows: rows.unwrap(), db: db.clone() }
    }

    #[cached(cache = self.rows)]
    async fn get(&self, id: u64) -> Row {
        self.db.read(id).await
    }

    #[cached_batch(cache = self.rows, keys = ids)]
    async fn many(&self, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
        self.db.read_many(ids).await
    }

    #[invalidates(cache = self.rows, key = id)]
    async fn set(&self, id: u64, text: &str) {
        self.db.set(id, text);
    }
}

fn local() -> Builder<u64, Option<String>, Unnamed> {
    Cache::local().ttl(secs(3600))
}

fn named() -> Builder<u64, Option<String>> {
    Cache::builder("instance").ttl(secs(3600))
}

async fn two_instances_share_nothing(_: &World, db: &Db) {
    let (one, other) = (Repo::new(db, local().build()), Repo::new(&Db::new(), local().build()));
    other.db.set(1, "other");
    let gate = db.gate();
    let callers = crowd(50, |_| {
        let one = one.clone();
        async move { one.get(1).await }
    });
    let callers = callers.await;
    assert_eq!(other.get(1).await, row("other"));
    drop(gate);
    assert_eq!(callers.await.unwrap(), vec![row("old"); 50]);
    one.set(1, "new").await;
    one.rows.clear().await.unwrap();
    assert_eq!(
        [one.many(&[1]).await.unwrap()[&1].clone(), other.many(&[1]).await.unwrap()[&1].clone()],
        ["new", "other"]
    );
    assert_eq!((one.get(1).await, db.queries(), other.db.queries()), (row("new"), 2, 1));
}

async fn the_builders_hooks_apply(_: &World, db: &Db) {
    let rows = named().valid_if(|id| *id > 0).tags(|id| [id % 2]).max_stale(secs(3600));
    let rows = rows
        .failure_if(|error: &DbError| *error == DbError::Down)
        .breaker(Breaker::default().min_calls(1).failure_rate(0.01));
    let repo = Repo::new(db, rows.fallback_error(|_, why| DbError::Refused(why)).build());
    assert_eq!((repo.get(0).await, repo.many(&[0, 1, 2]).await.unwrap().len()), (Ok(None), 2));
    seawall::invalidate_tag(1).await.unwrap();
    repo.rows.expire(&2).await.unwrap();
    db.fail(Some(DbError::NotFound));
    assert_eq!(
        [repo.get(1).await, repo.get(2).await],
        [Err(DbError::NotFound), Err(DbError::NotFound)]
    );
    db.fail(Some(DbError::Down));
    assert_eq!(repo.get(3).await, Err(DbError::Down));
    let refused = DbError::Refused(Refusal::BreakerOpen);
    assert_eq!((repo.get(3).await, repo.many(&[3]).await), (Err(refused), Err(refused)));
}

async fn the_builders_strategy_and_soft_timeout_apply(_: &World, db: &Db) {
    let stale = Repo::new(db, named().strategy(Strategy::LogicalExpire).build());
    let soft = Repo::new(db, local().max_stale(secs(3600)).soft_timeout(ms(50)).build());
    for (repo, id) in [(&stale, 1), (&soft, 2), (&soft, 3)] {
        repo.get(id).await.unwrap();
        db.set(id, "new");
        repo.rows.expire(&id).await.unwrap();
    }
    let gate = db.gate();
    assert_eq!([stale.get(1).await, soft.get(2).await], [row("old"), row("old")]);
    assert_eq!(soft.many(&[3]).await.unwrap()[&3], "old");
    drop(gate);
    for (repo, id) in [(&stale, 1), (&soft, 2), (&soft, 3)] {
        until(async || repo.rows.peek(&id).await == Some(Some("new".into()))).await;
    }
    assert_eq!(db.queries(), 6);

    let warm = Repo::new(db, Cache::local().ttl(ms(100)).strategy(Strategy::RefreshAhead).build());
    warm.get(4).await.unwrap();
    db.reaches(9).await;
}

async fn an_instance_that_cannot_be_copied_reloads_in_its_caller(_: &World, db: &Db) {
    struct Unique(Repo);

    impl Unique {
        #[cached(cache = self.0.rows)]
        async fn get(&self, id: u64) -> Row {
            self.0.db.read(id).await
        }

        #[cached(cache = self.0.rows)]
        async fn shared(self: &Arc<Self>, id: u64) -> Row {
            self.0.db.read(id).await
        }
    }
    let logs = Logs::capture(tracing::Level::WARN);
    let unique = Arc::new(Unique(Repo::new(db, named().strategy(Strategy::LogicalExpire).build())));
    for (id, warnings) in [(1, 0), (2, 1)] {
        unique.shared(id).await.unwrap();
        db.set(id, "new");
        unique.0.rows.expire(&id).await.unwrap();
        let got = if id == 1 { unique.shared(id).await } else { unique.get(id).await };
        assert_eq!(
            (got, logs.count("take `self: &Arc<Self>`")),
            (row(["old", "new"][warnings]), warnings)
        );
    }
}

async fn a_local_cache_is_a_dependency_and_has_tags(_: &World, db: &Db) {
    #[cached(ttl = "1h", local_only, skip(repo))]
    async fn page(repo: &Repo, id: u64) -> Row {
        repo.get(id).await
    }
    let repo = Repo::new(db, local().tags(|_| ["rows"]).build());
    let other = Repo::new(&Db::new(), local().build());
    page(&repo, 1).await.unwrap();
    db.set(1, "new");
    other.set(1, "other").await;
    assert_eq!(page(&repo, 1).await, row("old"));
    repo.set(1, "new").await;
    assert_eq!(page(&repo, 1).await, row("new"));
    db.set(1, "newest");
    seawall::invalidate_tag("rows").await.unwrap();
    assert_eq!(page(&repo, 1).await, row("newest"));
}

async fn a_local_cache_is_freed_with_its_last_handle(_: &World, _: &Db) {
    struct NoSerde;
    let value = Arc::new(NoSerde);
    let cache = Cache::local().ttl(secs(3600)).build().unwrap();
    cache.put(&1, Arc::clone(&value)).await.unwrap();
    assert!(seawall::caches().iter().all(|listed| listed.name() != cache.name()));
    let clone = cache.clone();
    drop(cache);
    assert!(clone.peek(&1).await.is_some());
    drop(clone);
    assert_eq!(Arc::strong_count(&value), 1);
}

async fn options_that_make_no_sense_are_refused(_: &World, _: &Db) {
    let refusals = [
        (local().version(2), "about Redis"),
        (local().local_ttl(secs(1)), "about Redis"),
        (local().idle(secs(3600)), "`ttl` ends an entry before"),
        (local().idle(ms(0)), "`idle` must be longer"),
        (local().soft_timeout(secs(30)), "cancels a load before"),
        (local().soft_timeout(ms(0)), "`soft_timeout` must be longer"),
    ];
    for (builder, reason) in refusals {
        assert!(builder.build().unwrap_err().to_string().contains(reason), "{reason}");
    }
}

async fn a_named_cache_is_shared_and_a_local_one_is_not(world: &World, db: &Db) {
    let peer = world.peer().await;
    for (repo, queries) in
        [(Repo::new(db, named().build()), 1), (Repo::new(db, local().build()), 3)]
    {
        repo.get(1).await.unwrap();
        peer.run(repo.get(1)).await.unwrap();
        assert_eq!(db.queries(), queries);
    }
}
