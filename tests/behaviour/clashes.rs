//! Guarantee 8, where serde or a name hides a difference.

use std::any::type_name_of_val;
use std::collections::HashMap;
use std::hash::Hash;
use std::marker::PhantomData;

use seawall::{cached, cached_batch};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::support::{Db, Logs, crowd, ms, until};
use crate::world::World;

suite! { everywhere:
    instantiations_of_a_named_function_never_swap_values,
    a_skipped_field_of_a_key_still_tells_callers_apart,
    the_variants_of_an_untagged_key_are_told_apart,
    callers_that_differ_share_no_flight,
    a_reload_whose_key_or_tags_read_a_task_local_is_left_to_a_caller,
}

suite! { shared:
    a_value_that_would_come_back_unequal_stays_out_of_the_backend,
    instantiations_under_one_name_never_swap_values,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Query {
    #[serde(skip)]
    tenant: u64,
    id: u64,
}

#[cached(name = "clashes.tenant_of", ttl = "1h", skip(db), handle = tenants)]
async fn tenant_of(db: Db, query: &Query) -> Option<u64> {
    db.read(query.id).await.unwrap();
    Some(query.tenant)
}

async fn a_skipped_field_of_a_key_still_tells_callers_apart(world: &World, db: &Db) {
    #[cached_batch(tenants, keys = queries)]
    async fn tenants_of(queries: &[Query]) -> HashMap<Query, u64> {
        queries.iter().map(|query| (query.clone(), query.tenant)).collect()
    }
    let (logs, peer) = (Logs::capture(tracing::Level::WARN), world.peer().await);
    let [first, second] = [1, 2].map(|tenant| Query { tenant, id: 7 });
    for query in [&first, &first, &second, &second] {
        assert_eq!(tenant_of(db.clone(), query).await, Some(query.tenant));
    }
    assert_eq!(
        (db.queries(), tenants().stats().key_clashes, logs.count("write `key = …`")),
        (2, 1, 1)
    );
    assert_eq!(
        [tenants().peek(&first).await, tenants().peek(&second).await],
        [None, Some(Some(2))]
    );
    assert_eq!(peer.run(tenant_of(db.clone(), &first)).await, Some(1));

    let both = tenants_of(&[first.clone(), second.clone()]).await;
    assert_eq!((both[&first], both[&second]), (1, 2));
    tenants().put(&first, Some(1)).await.unwrap();
    assert_eq!(
        [tenants().peek(&first).await, tenants().peek(&second).await],
        [Some(Some(1)), None]
    );
    tenants().invalidate(&second).await.unwrap();
    assert_eq!(
        tenants().peek(&first).await,
        None,
        "an invalidation takes the key, whoever's it is"
    );
}

async fn the_variants_of_an_untagged_key_are_told_apart(_: &World, _: &Db) {
    #[derive(Debug, Hash, Serialize)]
    #[serde(untagged)]
    enum Owner {
        User(u64),
        Team(u64),
    }
    #[cached(ttl = "1h", strategy = "logical_expire")]
    async fn describe(page: u8, owner: Option<Owner>) -> String {
        format!("{page} {owner:?}")
    }
    for _ in 0..2 {
        assert_eq!(describe(1, Some(Owner::User(7))).await, "1 Some(User(7))");
        assert_eq!(describe(1, Some(Owner::Team(7))).await, "1 Some(Team(7))");
    }
}

async fn callers_that_differ_share_no_flight(_: &World, db: &Db) {
    let gate = db.gate();
    let callers = crowd(40, |index| {
        let (db, query) = (db.clone(), Query { tenant: index % 2, id: 7 });
        async move { tenant_of(db, &query).await.unwrap() }
    })
    .await;
    db.reaches(1).await;
    drop(gate);
    assert_eq!(callers.await.unwrap(), [0, 1].repeat(20));
    assert_eq!(db.queries(), 2);
    assert!(tenants().stats().key_clashes > 0);
}

tokio::task_local! {
    static TENANT: &'static str;
}

fn tenant() -> &'static str {
    TENANT.try_with(|tenant| *tenant).unwrap_or("public")
}

async fn a_reload_whose_key_or_tags_read_a_task_local_is_left_to_a_caller(_: &World, db: &Db) {
    async fn read(db: &Db) -> String {
        format!("{}/{}", tenant(), db.read(1).await.unwrap().unwrap())
    }
    #[cached(name = "by_key", strategy = "logical_expire", ttl = "200ms", key = (tenant(), id))]
    async fn by_key(db: &Db, id: u64) -> String {
        read(db).await
    }
    #[cached(name = "by_tag", strategy = "refresh_ahead", ttl = "200ms", tags = [tenant()], skip(db))]
    async fn by_tag(db: &Db) -> String {
        read(db).await
    }
    fn strict() -> &'static str {
        TENANT
            .try_with(|tenant| *tenant)
            .unwrap_or_else(|_| std::panic::resume_unwind(Box::new(())))
    }
    #[cached(name = "by_panic", strategy = "logical_expire", ttl = "200ms", key = strict())]
    async fn by_panic(db: &Db) -> String {
        read(db).await
    }
    let logs = Logs::capture(tracing::Level::WARN);
    let all = || {
        TENANT.scope("acme", async { [by_key(db, 1).await, by_tag(db).await, by_panic(db).await] })
    };
    assert_eq!(all().await, ["acme/old"; 3]);
    db.set(1, "new");
    sleep(ms(250)).await;
    until(async || {
        let seen = all().await;
        assert!(seen.iter().all(|it| it.starts_with("acme/")), "{seen:?}");
        seen == ["acme/new"; 3]
    })
    .await;
    for name in ["by_key", "by_tag", "by_panic"] {
        assert!(seawall::cache(name).unwrap().stats().reloads_left_to_callers > 0, "{name}");
    }
    assert_eq!(logs.count("or pass its value as an argument"), 3);
}

async fn a_value_that_would_come_back_unequal_stays_out_of_the_backend(world: &World, _: &Db) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Owner {
        User { id: u64 },
        Team { id: u64 },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Account {
        #[serde(skip)]
        is_locked: bool,
    }
    #[cached(name = "clashes.owner", ttl = "1h", handle = owners)]
    async fn owner(is_team: bool) -> Result<Option<Owner>, ()> {
        Ok(Some(if is_team { Owner::Team { id: 7 } } else { Owner::User { id: 7 } }))
    }
    #[cached(name = "clashes.account", ttl = "1h", handle = accounts)]
    async fn account(is_locked: bool) -> Vec<Account> {
        vec![Account { is_locked }]
    }
    let (logs, peer) = (Logs::capture(tracing::Level::WARN), world.peer().await);
    for is_lossy in [false, true] {
        let (own_owner, own_account) = (owner(is_lossy).await, account(is_lossy).await);
        assert_eq!(peer.run(owners().peek(&is_lossy)).await.is_none(), is_lossy);
        assert_eq!(peer.run(owner(is_lossy)).await, own_owner);
        assert_eq!(peer.run(account(is_lossy)).await, own_account);
    }
    accounts().put(&false, vec![Account { is_locked: true }]).await.unwrap();
    assert_eq!(accounts().peek(&false).await, None);
    assert_eq!([owners().stats().unstorable_values, accounts().stats().unstorable_values], [1, 2]);
    assert!(logs.count("a field that serde skips") > 0);
}

struct Repo<T>(PhantomData<T>);

impl<T> Repo<T> {
    #[cached(name = "count", ttl = "1h", local_ttl = "1h", skip(db), handle = counts)]
    async fn count(db: &Db) -> (usize, String) {
        (size_of::<T>(), db.read(1).await.unwrap().unwrap())
    }
}

/// Which one is first in a real process is in `tests/fleet`. Here it is the same for all.
async fn instantiations_under_one_name_never_swap_values(world: &World, db: &Db) {
    let peer = world.peer().await;
    let both = || async { [Repo::<u8>::count(db).await, Repo::<u16>::count(db).await] };
    assert_eq!(
        [both().await, peer.run(both()).await].concat().iter().map(|it| it.0).collect::<Vec<_>>(),
        [1, 2, 1, 2]
    );
    db.set(1, "new");
    Repo::<u16>::counts().invalidate(&()).await.unwrap();
    until(async || peer.run(both()).await == [(1, "new".into()), (2, "new".into())]).await;
}

async fn instantiations_of_a_named_function_never_swap_values(world: &World, _: &Db) {
    #[derive(Hash, Serialize)]
    struct UserId(u64);
    #[derive(Hash, Serialize)]
    struct TeamId(u64);

    #[cached(name = "of_argument", ttl = "1h")]
    async fn of_argument(id: impl Serialize + Hash) -> String {
        type_name_of_val(&id).into()
    }
    #[cached(name = "of_key", ttl = "1h", key = (&id, 1))]
    async fn of_key<T: Serialize + Hash>(id: T) -> String {
        type_name_of_val(&id).into()
    }
    #[cached(name = "clashes.of_skipped", ttl = "1h", skip(_repo), handle = sizes)]
    async fn of_skipped<T>(_repo: &Repo<T>) -> usize {
        size_of::<T>()
    }
    #[cached(name = "through", ttl = "1h", skip(_connection))]
    async fn through<C>(_connection: &mut C, _text: impl Serialize + Hash) -> usize {
        size_of::<C>()
    }
    let all = async || {
        assert!(of_argument(UserId(7)).await.ends_with("UserId"));
        assert!(of_argument(7).await.ends_with("i32"));
        assert!(of_argument(TeamId(7)).await.ends_with("TeamId"));
        assert!(of_key(UserId(7)).await.ends_with("UserId"));
        assert!(of_key(TeamId(7)).await.ends_with("TeamId"));
        assert_eq!(of_skipped(&Repo::<u8>(PhantomData)).await, 1);
        assert_eq!(of_skipped(&Repo::<u16>(PhantomData)).await, 2);
    };
    all().await;
    assert_eq!((sizes().peek(&()).await, sizes().stats().key_clashes), (Some(2), 1));
    world.peer().await.run(all()).await;
    // Neither a skipped argument's own type nor the standard type of a text makes a difference.
    assert_eq!([through(&mut 0u8, "a").await, through(&mut 0u16, String::from("a")).await], [1, 1]);
}
