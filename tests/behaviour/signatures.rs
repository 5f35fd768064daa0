//! No function gets another's value, and no release gets an entry whose key or fields meant something else.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;

use futures_util::FutureExt;
use seawall::{Bloom, Cache, cached, cached_batch};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{Db, Process, Row, begin, row, secs, until};
use crate::world::World;

suite! { everywhere:
    functions_on_one_cache_get_their_own_values,
    functions_on_one_cache_do_not_share_a_load,
    a_batch_shares_only_with_its_single_function,
}

suite! { shared:
    functions_with_one_path_get_their_own_values,
    swapped_arguments_are_a_miss,
    an_invalidation_reaches_another_signature,
    the_clears_for_another_signature_are_merged_and_then_stop,
    a_filter_of_another_signature_hides_no_row,
    a_new_field_that_shows_no_json_is_a_miss,
}

struct People {
    texts: Cache<u64, Option<String>>,
    db: Db,
}

impl People {
    fn new(db: &Db) -> Self {
        Self { texts: Cache::builder("texts").ttl(secs(3600)).build().unwrap(), db: db.clone() }
    }

    async fn query(&self, column: &str, ids: &[u64]) -> HashMap<u64, String> {
        self.db
            .read_many(ids)
            .await
            .unwrap()
            .into_keys()
            .map(|id| (id, column.to_owned()))
            .collect()
    }

    #[cached(cache = self.texts)]
    async fn phone(&self, id: u64) -> Option<String> {
        self.query("phone", &[id]).await.remove(&id)
    }

    #[cached(cache = self.texts)]
    async fn nickname(&self, id: u64) -> Option<String> {
        self.query("nickname", &[id]).await.remove(&id)
    }

    #[cached_batch(cache = self.texts, keys = ids)]
    async fn nicknames(&self, ids: &[u64]) -> HashMap<u64, String> {
        self.query("nickname", ids).await
    }

    #[cached_batch(cache = self.texts, keys = ids)]
    async fn addresses(&self, ids: &[u64]) -> HashMap<u64, String> {
        self.query("address", ids).await
    }
}

async fn functions_on_one_cache_get_their_own_values(world: &World, db: &Db) {
    let peer = world.peer().await;
    let other = peer.enter(|| People::new(db));
    let people = People::new(db);
    for _ in 0..2 {
        assert_eq!(people.phone(1).await.unwrap(), "phone");
        assert_eq!(peer.run(other.nickname(1)).await.unwrap(), "nickname");
        assert_eq!(people.nickname(1).await.unwrap(), "nickname");
        assert_eq!(peer.run(other.phone(1)).await.unwrap(), "phone");
    }
    people.texts.put(&2, Some("put".into())).await.unwrap();
    assert_eq!([people.phone(2).await.unwrap(), people.nickname(2).await.unwrap()], ["put"; 2]);
}

async fn functions_on_one_cache_do_not_share_a_load(_: &World, db: &Db) {
    let (people, gate) = (std::sync::Arc::new(People::new(db)), db.gate());
    let [first, second] = [people.clone(), people];
    let phone = begin(async move { first.phone(1).await }).await;
    db.reaches(1).await;
    let nickname = begin(async move { second.nickname(1).await }).await;
    drop(gate);
    assert_eq!(
        [phone.await.unwrap().unwrap(), nickname.await.unwrap().unwrap()],
        ["phone", "nickname"]
    );
}

async fn a_batch_shares_only_with_its_single_function(_: &World, db: &Db) {
    let people = People::new(db);
    people.nicknames(&[1, 2, 3]).await;
    assert_eq!(people.phone(1).await.unwrap(), "phone");
    assert_eq!(people.nickname(2).await.unwrap(), "nickname");
    assert_eq!(db.queries(), 2);
    assert_eq!(people.addresses(&[3]).await[&3], "address");
    assert_eq!(people.nickname(3).await.unwrap(), "nickname");
}

async fn functions_with_one_path_get_their_own_values(world: &World, _: &Db) {
    async fn either(is_first: bool, cache: &Cache<u64, u8>) -> u8 {
        if is_first {
            #[cached(cache = cache)]
            async fn load(cache: &Cache<u64, u8>, _id: u64) -> u8 {
                1
            }
            load(cache, 1).await
        } else {
            #[cached(cache = cache)]
            async fn load(cache: &Cache<u64, u8>, _id: u64) -> u8 {
                2
            }
            load(cache, 1).await
        }
    }
    for (is_first, value) in [(true, 1), (false, 2), (true, 1)] {
        let peer = world.peer().await;
        let cache = peer.enter(|| Cache::builder("twins").ttl(secs(3600)).build().unwrap());
        assert_eq!(peer.run(either(is_first, &cache)).await, value);
    }
}

/// One process of a release. The old one's key is `(user, file)`, and the new one's `(file, user)`.
struct Release {
    process: Process,
    rights: Cache<(u64, u64), Option<String>>,
    pages: Cache<(), Option<String>>,
    is_new: bool,
}

impl Release {
    async fn start(world: &World, is_new: bool, version: u32) -> Self {
        let process = world.peer().await;
        let rights =
            Cache::builder("rights").ttl(secs(3600)).version(version).bloom(Bloom::new(100, 0.001));
        let pages = Cache::builder(format!("pages-{is_new}")).ttl(secs(3600));
        let (rights, pages) = process.enter(|| (rights.build().unwrap(), pages.build().unwrap()));
        Self { process, rights, pages, is_new }
    }

    fn key(&self, user: u64, file: u64) -> (u64, u64) {
        if self.is_new { (file, user) } else { (user, file) }
    }

    async fn right(&self, db: &Db, user: u64, file: u64) -> Row {
        #[cached(cache = release.rights, skip(release, db))]
        async fn old(release: &Release, db: &Db, user: u64, file: u64) -> Row {
            db.read(10 * user + file).await
        }

        #[cached(cache = release.rights, skip(release, db))]
        async fn new(release: &Release, db: &Db, file: u64, user: u64) -> Row {
            db.read(10 * user + file).await
        }
        match self.is_new {
            true => self.process.run(new(self, db, file, user)).await,
            false => self.process.run(old(self, db, user, file)).await,
        }
    }

    async fn page(&self, db: &Db) -> Row {
        self.process.run(self.pages.get_or_load_scoped(&(), || self.right(db, 1, 2))).await
    }

    async fn write(&self, db: &Db, text: &str) {
        db.set(12, text);
        self.process.run(self.rights.invalidate(&self.key(1, 2))).await.unwrap();
    }
}

async fn swapped_arguments_are_a_miss(world: &World, db: &Db) {
    let (old, new) = (Release::start(world, false, 1).await, Release::start(world, true, 1).await);
    db.set(12, "allowed");
    assert_eq!(old.right(db, 1, 2).await, row("allowed"));
    assert_eq!(new.right(db, 2, 1).await, row("old"));
}

async fn an_invalidation_reaches_another_signature(world: &World, db: &Db) {
    for version in [1, 2] {
        let old = Release::start(world, false, 1).await;
        let new = Release::start(world, true, version).await;
        new.right(db, 9, 9).await.unwrap();
        old.process.run(old.rights.put(&(7, 7), Some("put".into()))).await.unwrap();
        for (reader, writer) in [(&old, &new), (&new, &old)] {
            let text = &format!("{version} {}", writer.is_new);
            reader.page(db).await.unwrap();
            writer.write(db, text).await;
            until(async || reader.right(db, 1, 2).await == row(text)).await;
            until(async || reader.page(db).await == row(text)).await;
        }
        assert_eq!(old.right(db, 7, 7).await, row("put"));

        // No process of the old release hears this one, as before a rollback.
        old.page(db).await.unwrap();
        drop(old);
        new.write(db, "last").await;
        new.process.run(seawall::shutdown()).await.unwrap();
        assert_eq!(Release::start(world, false, 1).await.page(db).await, row("last"));
    }
}

async fn the_clears_for_another_signature_are_merged_and_then_stop(world: &World, db: &Db) {
    let (old, new) = (Release::start(world, false, 1).await, Release::start(world, true, 1).await);
    let (began, clears) =
        (tokio::time::Instant::now(), || new.process.enter(|| new.rights.stats().forced_clears));
    new.right(db, 9, 9).await.unwrap();
    for file in 0..20 {
        old.right(db, 3, file).await.unwrap();
        new.write(db, "new").await;
    }
    assert!((1..=began.elapsed().as_secs() + 1).contains(&clears()), "{}", clears());

    drop(old);
    new.process.run(seawall::shutdown()).await.unwrap();
    let before = clears();
    new.right(db, 9, 9).await.unwrap();
    new.write(db, "newer").await;
    new.process.run(seawall::shutdown()).await.unwrap();
    assert_eq!(clears(), before);
}

async fn a_filter_of_another_signature_hides_no_row(world: &World, db: &Db) {
    let (old, new) = (Release::start(world, false, 1).await, Release::start(world, true, 1).await);
    old.right(db, 1, 2).await.unwrap();
    let keys = || futures_util::stream::iter([Ok::<_, Infallible>(old.key(1, 2))]);
    old.process.run(old.rights.rebuild_bloom(keys)).await.unwrap();
    assert_eq!(old.right(db, 2, 1).await, Ok(None));
    new.right(db, 9, 9).await.unwrap();
    // The filter's answer is taken later than a generation is trusted.
    let mut slow = std::pin::pin!(futures_util::future::maybe_done(new.right(db, 1, 2)));
    slow.as_mut().now_or_never();
    tokio::time::sleep(secs(1)).await;
    slow.as_mut().await;
    assert_eq!(slow.take_output(), Some(row("old")));
}

/// Loads `stored` in one process, and gives what another gets if its load gives `loaded`.
async fn across_a_deploy<Old: Value, New: Value>(
    world: &World,
    key: u8,
    stored: Old,
    loaded: New,
) -> New {
    async fn get<V: Value>(world: &World, key: u8, value: V) -> V {
        let (process, load) = (world.peer().await, || async { Ok::<_, Infallible>(value) });
        let cache = process.enter(|| Cache::builder("fields").ttl(secs(3600)).build().unwrap());
        process.run(cache.get_or_load_scoped(&key, load)).await.unwrap()
    }
    get(world, key, stored).await;
    get(world, key, loaded).await
}

trait Value: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned + 'static {}
impl<V: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned + 'static> Value
    for V
{
}

async fn a_new_field_that_shows_no_json_is_a_miss(world: &World, _: &Db) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        id: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Skipped {
        id: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        banned_at: Option<u8>,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Ban {
        banned_at: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Flattened {
        id: u8,
        #[serde(flatten)]
        ban: Option<Ban>,
    }
    let (old, banned) = (Old { id: 1 }, Skipped { id: 1, banned_at: Some(9) });
    assert_eq!(across_a_deploy(world, 0, old.clone(), banned.clone()).await, banned);
    let nested = Some(vec![banned.clone()]);
    assert_eq!(across_a_deploy(world, 1, vec![old.clone()], nested.clone()).await, nested);
    let flattened = Flattened { id: 1, ban: Some(Ban { banned_at: 9 }) };
    assert_eq!(across_a_deploy(world, 2, old.clone(), flattened.clone()).await, flattened);

    // Its own release and the one before both take the new entry.
    let unbanned = Skipped { id: 1, banned_at: None };
    assert_eq!(across_a_deploy(world, 3, unbanned.clone(), banned).await, unbanned);
    assert_eq!(across_a_deploy(world, 4, unbanned, Old { id: 2 }).await, old);
}
