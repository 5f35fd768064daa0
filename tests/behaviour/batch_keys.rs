//! A batch's other arguments are part of its keys.

use std::collections::HashMap;

use seawall::{Cache, cached, cached_batch};
use tracing::Level;

use crate::support::{Db, Logs, secs};
use crate::world::World;

suite! { everywhere:
    each_tenant_gets_its_own_rows,
    arguments_are_matched_by_name_from_any_module,
    an_argument_with_no_place_is_an_error_and_bypasses_the_cache,
    an_instance_shares_by_name_too,
    a_key_that_was_not_asked_for_leaves_no_absences,
}

async fn query(db: &Db, tenant: &str, region: &str, ids: &[u64]) -> HashMap<u64, String> {
    db.read_many(ids)
        .await
        .unwrap()
        .into_keys()
        .map(|id| (id, format!("{tenant} {region} {id}")))
        .collect()
}

#[cached(name = "tenants-title", ttl = "1h", tags = [tenant], skip(db), handle = title_cache)]
async fn title(db: &Db, tenant: &str, id: u64, region: &str) -> Option<String> {
    query(db, tenant, region, &[id]).await.remove(&id)
}

#[cached_batch(title_cache, keys = ids, skip(db))]
async fn titles(region: String, db: &Db, ids: &[u64], tenant: &str) -> HashMap<u64, String> {
    query(db, tenant, &region, ids).await
}

/// Its macro can't see the single function.
mod elsewhere {
    use super::*;

    #[cached_batch(title_cache, keys = ids, skip(db))]
    pub async fn titles(db: &Db, region: &str, tenant: &str, ids: &[u64]) -> HashMap<u64, String> {
        query(db, tenant, region, ids).await
    }

    #[cached_batch(title_cache, keys = ids, skip(db))]
    pub async fn misnamed(db: &Db, region: &str, owner: &str, ids: &[u64]) -> HashMap<u64, String> {
        query(db, owner, region, ids).await
    }
}

async fn each_tenant_gets_its_own_rows(_: &World, db: &Db) {
    assert_eq!(titles("eu".into(), db, &[1], "acme").await[&1], "acme eu 1");
    assert_eq!(titles("eu".into(), db, &[1], "bolt").await[&1], "bolt eu 1");
    assert_eq!(title(db, "acme", 1, "eu").await.unwrap(), "acme eu 1");
    assert_eq!(db.queries(), 2);

    title_cache().invalidate(&("bolt", 1, "eu")).await.unwrap();
    titles("eu".into(), db, &[1], "acme").await;
    titles("eu".into(), db, &[1], "bolt").await;
    assert_eq!(db.queries(), 3);
    seawall::invalidate_tag("acme").await.unwrap();
    titles("eu".into(), db, &[1], "acme").await;
    assert_eq!(db.queries(), 4);
}

async fn arguments_are_matched_by_name_from_any_module(_: &World, db: &Db) {
    title(db, "acme", 1, "eu").await;
    title(db, "eu", 2, "acme").await;
    let found = elsewhere::titles(db, "eu", "acme", &[1, 2]).await;
    assert_eq!([&*found[&1], &found[&2]], ["acme eu 1", "acme eu 2"]);
    assert_eq!(db.log(), [[1], [2], [2]]);
}

async fn an_argument_with_no_place_is_an_error_and_bypasses_the_cache(_: &World, db: &Db) {
    let logs = Logs::capture(Level::ERROR);
    for owner in ["acme", "bolt", "acme"] {
        assert_eq!(elsewhere::misnamed(db, "eu", owner, &[1]).await[&1], format!("{owner} eu 1"));
    }
    assert_eq!((db.queries(), logs.count("`owner` has no place in the key")), (3, 1));
}

async fn an_instance_shares_by_name_too(_: &World, db: &Db) {
    struct Titles(Cache<(String, u64), Option<String>>, Db);

    impl Titles {
        #[cached(cache = self.0)]
        async fn one(&self, tenant: &str, id: u64) -> Option<String> {
            query(&self.1, tenant, "", &[id]).await.remove(&id)
        }

        #[cached_batch(cache = self.0, keys = ids)]
        async fn many(&self, ids: Vec<u64>, tenant: &str) -> HashMap<u64, String> {
            query(&self.1, tenant, "", &ids).await
        }
    }
    let titles = Titles(Cache::builder("titles").ttl(secs(3600)).build().unwrap(), db.clone());
    titles.many(vec![1], "acme").await;
    assert_eq!(titles.one("bolt", 1).await.unwrap(), "bolt  1");
    assert_eq!(titles.one("acme", 1).await.unwrap(), "acme  1");
    assert_eq!(titles.many(vec![1], "bolt").await[&1], "bolt  1");
    assert_eq!(db.queries(), 2);
}

async fn a_key_that_was_not_asked_for_leaves_no_absences(world: &World, _: &Db) {
    #[cached(name = "member", ttl = "1h", handle = member_cache)]
    async fn member(name: &str) -> Option<u8> {
        name.eq_ignore_ascii_case("kim").then_some(1)
    }

    #[cached_batch(member_cache, keys = names)]
    async fn members(names: &[String]) -> HashMap<String, u8> {
        let lowered = names.iter().map(|name| name.to_lowercase());
        lowered.filter(|name| name != "nobody").map(|name| (name, 1)).collect()
    }
    members(&["Kim".into(), "lee".into(), "nobody".into()]).await;
    assert_eq!(member_cache().peek("lee").await, Some(Some(1)));
    assert_eq!(member_cache().peek("nobody").await, None);
    assert_eq!(world.peer().await.run(member("Kim")).await, Some(1));
    assert_eq!(member("Kim").await, Some(1));
}
