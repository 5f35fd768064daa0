//! Guarantee 13. Each process builds its own cache under one name, as two releases would.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::fmt::Debug;

use seawall::{Cache, cached};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{Db, Process, Row, row, secs, until};
use crate::world::World;

suite! { shared:
    an_invalidation_reaches_the_neighbouring_versions,
    what_depends_on_a_neighbouring_version_follows_too,
    an_entry_that_lacks_a_field_is_a_miss,
    an_entry_with_every_field_is_a_hit,
}

struct Release(Process, Cache<u64, Option<String>>);

async fn release(world: &World, version: Option<u32>) -> Release {
    let process = world.peer().await;
    let builder = Cache::builder("rows").ttl(secs(3600)).local_ttl(secs(3600));
    let builder = version.into_iter().fold(builder, |builder, number| builder.version(number));
    let cache = process.enter(|| builder.build().unwrap());
    Release(process, cache)
}

impl Release {
    async fn get(&self, db: &Db) -> Row {
        self.0.run(self.1.get_or_load_scoped(&1, || db.read(1))).await
    }

    async fn write(&self, db: &Db, way: &str) {
        let Self(process, cache) = self;
        db.set(1, way);
        let written = process.run(async {
            match way {
                "key" => cache.invalidate(&1).await,
                "put" => cache.put(&1, Some(way.into())).await,
                "expire" => cache.expire(&1).await,
                _ => cache.clear().await,
            }
        });
        written.await.unwrap();
    }
}

async fn an_invalidation_reaches_the_neighbouring_versions(world: &World, db: &Db) {
    let far = release(world, Some(5)).await;
    far.get(db).await.unwrap();
    let pairs = [(None, Some(1)), (None, Some(0)), (Some(0), Some(1)), (Some(2), Some(3))];
    for (from, to) in pairs.into_iter().flat_map(|(old, new)| [(old, new), (new, old)]) {
        let (writer, reader) = (release(world, from).await, release(world, to).await);
        reader.get(db).await.unwrap();
        for way in ["key", "put", "expire", "clear"] {
            writer.write(db, way).await;
            assert_eq!(release(world, to).await.get(db).await, row(way), "{from:?} to {to:?}");
            until(async || reader.get(db).await == row(way)).await;
        }
    }
    assert_eq!(release(world, Some(5)).await.get(db).await, row("old"));
}

async fn what_depends_on_a_neighbouring_version_follows_too(world: &World, db: &Db) {
    #[cached(ttl = "1h", local_ttl = "1h", skip(db, inner))]
    async fn page(db: &Db, inner: &Release) -> Row {
        inner.get(db).await
    }
    let (old, new) = (release(world, Some(1)).await, release(world, Some(2)).await);
    for way in ["key", "put", "expire", "clear"] {
        until(async || old.0.run(page(db, &old)).await == db.read(1).await).await;
        new.0.run(page(db, &new)).await.unwrap();
        new.write(db, way).await;
        until(async || old.0.run(page(db, &old)).await == row(way)).await;
        assert_eq!(new.0.run(page(db, &new)).await, row(way));
    }
}

trait Value: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned + 'static {}
impl<V: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned + 'static> Value
    for V
{
}

/// Stores `stored` from one process, and gives what another gets if its load gives `loaded`.
async fn across_a_deploy<V: Value>(world: &World, stored: impl Value, loaded: V) -> V {
    fn build<V: Value>() -> Cache<(), V> {
        Cache::builder("shape").ttl(secs(3600)).build().unwrap()
    }
    let old = world.peer().await;
    old.run(async { build().put(&(), stored).await.unwrap() }).await;
    let (new, load) = (world.peer().await, || async { Ok::<_, Infallible>(loaded) });
    new.run(async { build().get_or_load_scoped(&(), load).await.unwrap() }).await
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct User {
    id: u64,
    banned_at: Option<u32>,
    #[serde(default)]
    strikes: u32,
}

fn banned() -> User {
    User { id: 1, banned_at: Some(9), strikes: 3 }
}

async fn an_entry_that_lacks_a_field_is_a_miss(world: &World, _: &Db) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Event {
        Joined {
            #[serde(flatten)]
            user: User,
        },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Pair(u8, #[serde(default)] u8);

    let whole = json!({"id": 1, "banned_at": null, "strikes": 0});
    for old in [
        json!({"id": 1, "strikes": 0}),
        json!({"id": 1, "banned_at": null}),
        json!({"id": 1, "banned_on": null, "strikes": 0}),
    ] {
        assert_eq!(across_a_deploy(world, old.clone(), Some(banned())).await, Some(banned()));
        assert_eq!(across_a_deploy(world, json!([whole, old]), vec![banned()]).await, [banned()]);
        let map = HashMap::from([("a".to_owned(), banned())]);
        assert_eq!(across_a_deploy(world, json!({"a": old}), map.clone()).await, map);
    }
    let event = Event::Joined { user: banned() };
    assert_eq!(
        across_a_deploy(world, json!({"kind": "Joined", "id": 1}), event.clone()).await,
        event
    );
    assert_eq!(across_a_deploy(world, json!([1]), Pair(1, 2)).await, Pair(1, 2));
}

async fn an_entry_with_every_field_is_a_hit(world: &World, _: &Db) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    }
    let with_a_removed_field = json!({"strikes": 0, "id": 0, "age": 5, "banned_at": null});
    assert_eq!(across_a_deploy(world, with_a_removed_field, banned()).await, User::default());

    let map: HashMap<_, _> = (0..50u8).map(|id| (id, banned())).collect();
    assert_eq!(across_a_deploy(world, map.clone(), HashMap::new()).await, map);
    let in_another_order = vec![banned(), User::default()];
    assert_eq!(across_a_deploy(world, in_another_order, BTreeSet::<User>::new()).await.len(), 2);
    let sparse = vec![Sparse { note: None }, Sparse { note: Some(1) }];
    assert_eq!(across_a_deploy(world, sparse.clone(), Vec::<Sparse>::new()).await, sparse);
}
