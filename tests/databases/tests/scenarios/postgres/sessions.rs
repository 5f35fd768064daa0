//! Row-level security, and other state of a connection. A value that rests on it is shared only if
//! its load has set it.

use database_tests::postgres::{pool, unhurried};
use seawall::cached;
use seawall::postgres::Db;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Executor};
use test_servers::Postgres;

use super::world::{Loads, NAME, World, ask, hit, loaded, query};

once! {
    a_load_that_sets_its_tenant_is_cached_and_followed,
    a_setting_from_elsewhere_makes_a_value_private,
    another_search_path_or_a_temporary_table_does_too,
    a_chain_through_a_view_sees_what_its_owner_does,
    a_hidden_row_follows_what_would_show_it,
    a_partitions_own_policy_hides_nothing_from_its_parent,
}

const VISIBLE: &str = "SELECT name FROM shops WHERE id >= $1 ORDER BY id";

impl World {
    /// A role that may follow the database, and sees the shops that `policy` lets it.
    async fn role_under(&self, policy: &str) -> String {
        let role = format!("{}_user", self.database);
        self.write(&format!(
            "CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA seawall TO {role};
             GRANT SELECT, UPDATE ON shops, owners TO {role};
             CREATE FUNCTION tenant() RETURNS int8 STABLE LANGUAGE plpgsql AS
               $$ BEGIN RETURN current_setting('app.tenant'); END $$;
             CREATE FUNCTION visible() RETURNS SETOF text STABLE LANGUAGE plpgsql AS
               $$ BEGIN RETURN QUERY SELECT name FROM shops ORDER BY id; END $$;
             ALTER TABLE shops ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON shops USING ({policy})"
        ))
        .await;
        role
    }
}

#[cached(ttl = "1h", skip(loads))]
async fn visible_to(db: &Db, loads: &Loads, role: &str, tenant: i64) -> sqlx::Result<String> {
    loads.add();
    let mut transaction = db.begin().await?;
    transaction.execute(AssertSqlSafe(format!("SET LOCAL ROLE {role}"))).await?;
    query(&mut *transaction, "SELECT set_config('app.tenant', $1::text, true)", tenant).await?;
    query(&mut *transaction, VISIBLE, 0).await
}

async fn a_load_that_sets_its_tenant_is_cached_and_followed(world: World) {
    let policy = "owner IN (SELECT id FROM owners WHERE id = current_setting('app.tenant')::int8 AND note IS NULL)";
    let role = world.role_under(policy).await;
    let ask = async |tenant| {
        (visible_to(&world.db, &world.loads, &role, tenant).await.unwrap(), world.loads.take() > 0)
    };
    assert_eq!([ask(1).await, ask(2).await], [loaded("Tea"), loaded("Books,Maps")]);
    assert_eq!([ask(1).await, ask(2).await], [hit("Tea"), hit("Books,Maps")]);
    world.write("UPDATE owners SET note = 'banned' WHERE id = 2").await;
    assert_eq!(ask(2).await, loaded(""));
    world.write("ALTER POLICY own ON shops USING (true)").await;
    assert_eq!(ask(2).await, loaded("Tea,Books,Maps"));
}

async fn a_setting_from_elsewhere_makes_a_value_private(world: World) {
    let role = world.role_under("true").await;
    let url = Postgres::shared().url_as(&role, &world.database);
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&url).unwrap();
    let db = unhurried(pool.clone()).follow().await.unwrap();
    for policy in ["owner = current_setting('app.tenant')::int8", "owner = tenant()"] {
        world.write(&format!("ALTER POLICY own ON shops USING ({policy})")).await;
        for sql in [VISIBLE, "SELECT visible() WHERE $1 = 0", &format!("{VISIBLE} FOR SHARE")] {
            for (tenant, names) in [(1, "Tea"), (2, "Books,Maps")] {
                database_tests::postgres::run(&pool, &format!("SET app.tenant = {tenant}")).await;
                assert_eq!(ask(&db, &world.loads, sql, 0).await.unwrap(), names, "{policy}: {sql}");
            }
        }
    }
    assert_eq!(db.stats().statements_private, 12);
}

async fn another_search_path_or_a_temporary_table_does_too(world: World) {
    world
        .write("CREATE SCHEMA other; CREATE TABLE other.shops AS SELECT 1 id, 'other' AS name")
        .await;
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&world.url).unwrap();
    let db = unhurried(pool.clone()).follow().await.unwrap();
    for (change, name) in [
        ("SET search_path = other", "other"),
        (
            "RESET search_path; CREATE TEMP TABLE shops AS SELECT 1 id, 'temporary' AS name",
            "temporary",
        ),
        ("DROP TABLE pg_temp.shops", "Tea"),
    ] {
        database_tests::postgres::run(&pool, change).await;
        assert_eq!(ask(&db, &world.loads, NAME, 1).await.unwrap(), name);
    }
    let options = format!("{}?options=-c%20search_path%3Dother", world.url);
    assert_ne!(unhurried(database_tests::postgres::pool(&options)).follow().await.unwrap(), db);
}

async fn a_chain_through_a_view_sees_what_its_owner_does(world: World) {
    let role = world.role_under("false").await;
    world
        .write(&format!(
            "CREATE VIEW cards AS SELECT s.id, o.email FROM shops s JOIN owners o ON o.id = s.owner;
             GRANT SELECT ON cards TO {role}"
        ))
        .await;
    let db =
        unhurried(pool(&Postgres::shared().url_as(&role, &world.database))).follow().await.unwrap();
    for (round, change) in [
        "SELECT".to_owned(),
        format!(
            "REVOKE ALL ON shops, owners FROM {role}; ALTER TABLE shops DISABLE ROW LEVEL SECURITY"
        ),
    ]
    .iter()
    .enumerate()
    {
        world.write(change).await;
        let email = async || {
            ask(&db, &world.loads, "SELECT email FROM cards WHERE id = $1", 1).await.unwrap()
        };
        email().await;
        world.write(&format!("UPDATE owners SET email = '{round}' WHERE id = 1")).await;
        assert_eq!(email().await, round.to_string());
    }
    assert_eq!(db.stats().statements_private, 0);
}

async fn a_hidden_row_follows_what_would_show_it(world: World) {
    let policy =
        "EXISTS (SELECT FROM owners o WHERE o.id = shops.owner AND o.note = 'public' OFFSET 0)";
    let role = world.role_under(policy).await;
    let db =
        unhurried(pool(&Postgres::shared().url_as(&role, &world.database))).follow().await.unwrap();
    assert_eq!(ask(&db, &world.loads, NAME, 1).await.unwrap(), "");
    world.write("UPDATE owners SET note = 'public' WHERE id = 1").await;
    assert_eq!(ask(&db, &world.loads, NAME, 1).await.unwrap(), "Tea");
}

async fn a_partitions_own_policy_hides_nothing_from_its_parent(world: World) {
    let role = world.role_under("true").await;
    world
        .write(&format!(
            "CREATE TABLE parts (id int PRIMARY KEY, owner int) PARTITION BY RANGE (id);
             CREATE TABLE only_part PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1, 1);
             ALTER TABLE only_part ENABLE ROW LEVEL SECURITY; GRANT SELECT ON parts, only_part TO {role}"
        ))
        .await;
    world.watch(&["parts"]).await;
    let db =
        unhurried(pool(&Postgres::shared().url_as(&role, &world.database))).follow().await.unwrap();
    let sql = "SELECT o.email FROM parts p JOIN owners o ON o.id = p.owner WHERE p.id = $1";
    assert_eq!(ask(&db, &world.loads, sql, 1).await.unwrap(), "ann@example.com");
    world.write("UPDATE owners SET email = 'new' WHERE id = 1").await;
    assert_eq!(ask(&db, &world.loads, sql, 1).await.unwrap(), "new");
}
