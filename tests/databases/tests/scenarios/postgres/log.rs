//! The log stays bounded, and no change is lost to that.

use database_tests::eventually;
use database_tests::postgres::run;
use seawall::Mode;
use test_servers::Postgres;

use super::world::{NAME, World, hit, loaded};

impl World {
    async fn logged(&self) -> i64 {
        let sql = "SELECT count(*) FROM seawall.changes WHERE relation IN ('shops'::regclass, 'owners'::regclass)";
        sqlx::query_scalar(sql).fetch_one(&self.outside).await.unwrap()
    }

    /// Has upkeep save a mark, and then find all marks an hour old.
    async fn prune_all(&self) {
        for _ in 0..2 {
            self.write("UPDATE seawall.marks SET made_at = made_at - interval '2 h'").await;
            // Upkeep follows a poll, so the next one waits for it.
            self.db.sync().await.unwrap();
        }
    }
}

#[tokio::test]
async fn pruning_spares_an_open_transaction_and_resets_a_reader_that_is_behind() {
    let server = Postgres::start();
    let world = World::on(&server, Mode::Tiered).await;
    let behind = world.peer().await;
    behind.ask(NAME, 1).await;
    let mut open = world.outside.begin().await.unwrap();
    sqlx::query("UPDATE shops SET name = 'late' WHERE id = 2").execute(&mut *open).await.unwrap();
    world.write("UPDATE shops SET name = 'pruned' WHERE id = 1").await;
    world.ask(NAME, 2).await;
    world.ask(NAME, 3).await;
    world.prune_all().await;
    assert_eq!(world.logged().await, 0);

    open.commit().await.unwrap();
    run(&world.outside, "SELECT seawall.prune()").await;
    world.db.sync().await.unwrap();
    assert_eq!([world.ask(NAME, 2).await, world.ask(NAME, 3).await], [loaded("late"), hit("Maps")]);
    behind.db.sync().await.unwrap();
    assert_eq!(behind.ask(NAME, 1).await, loaded("pruned"));
    assert_eq!((world.db.stats().resets, behind.db.stats().resets), (0, 1));
}

#[tokio::test]
async fn an_unread_log_stops_and_its_reader_then_ends_everything() {
    let server = Postgres::start();
    let world = World::on(&server, Mode::Tiered).await;
    world.ask(NAME, 1).await;
    // As if 200,000 transactions had passed with no reader.
    let use_up = "SELECT setval('seawall.fuse', pg_current_xact_id()::text::int8);
                  UPDATE seawall.state SET logged_up_to = pg_current_xact_id()::text::int8";
    run(&world.outside, use_up).await;
    run(&world.outside, "UPDATE shops SET name = 'unlogged' WHERE id = 1").await;
    let mut open = world.outside.begin().await.unwrap();
    sqlx::query("UPDATE shops SET name = 'late' WHERE id = 2").execute(&mut *open).await.unwrap();
    assert_eq!(world.logged().await, 0);

    world.db.sync().await.unwrap();
    assert_eq!(
        [world.ask(NAME, 1).await, world.ask(NAME, 2).await],
        [loaded("unlogged"), loaded("Books")]
    );
    open.commit().await.unwrap();
    world.db.sync().await.unwrap();
    assert_eq!(world.ask(NAME, 2).await, loaded("late"));
    world.write("UPDATE shops SET name = 'logged' WHERE id = 1").await;
    assert_eq!((world.logged().await, world.ask(NAME, 2).await), (1, hit("late")));
}

#[tokio::test]
async fn a_new_process_reads_a_long_log_in_pages() {
    let server = Postgres::start();
    let world = World::on(&server, Mode::Redis).await;
    let pass =
        "DO $$ BEGIN FOR n IN 1..12000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$";
    for id in 1..=3 {
        world.write(&format!("UPDATE shops SET name = 'before' WHERE id = {id}")).await;
        world.ask(NAME, id).await;
        run(&world.outside, pass).await;
        run(&world.outside, "SELECT seawall.confirm_fuse(epoch, logged_up_to) FROM seawall.state")
            .await;
    }
    run(&world.outside, "UPDATE shops SET name = 'after' WHERE id = 2").await;
    let peer = world.peer().await;
    let answers = [peer.ask(NAME, 1).await, peer.ask(NAME, 2).await, peer.ask(NAME, 3).await];
    assert_eq!(answers, [hit("before"), loaded("after"), hit("before")]);
}

#[tokio::test]
async fn no_serializable_write_fails_for_the_log() {
    let server = Postgres::with_settings(&["default_transaction_isolation=serializable"]);
    let world = World::on(&server, Mode::Memory).await;
    let mut writes = Vec::new();
    for id in [1, 2] {
        let mut transaction = world.outside.begin().await.unwrap();
        let insert = sqlx::query("INSERT INTO owners VALUES ($1 + 10)").bind(id);
        insert.execute(&mut *transaction).await.unwrap();
        writes.push(transaction);
        world.prune_all().await;
    }
    for transaction in writes {
        transaction.commit().await.unwrap();
    }
    eventually("the changes", async || {
        world.db.sync().await.is_ok() && world.db.stats().changes == 2
    })
    .await;
}

#[tokio::test]
async fn a_log_too_long_for_a_poll_ends_everything_and_is_pruned() {
    let server = Postgres::start();
    let world = World::on(&server, Mode::Memory).await;
    world.ask(NAME, 1).await;
    let backfill = "INSERT INTO seawall.changes (relation, keys) SELECT 'owners'::regclass, '{}'
                    FROM generate_series(1, 300001); UPDATE shops SET name = 'last'";
    world.write(backfill).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("last"));
    world.prune_all().await;
    eventually("the pruning", async || world.db.sync().await.is_ok() && world.logged().await == 0)
        .await;
}

#[tokio::test]
async fn a_fuse_from_another_server_logs_nothing() {
    let (server, world) = (Postgres::shared(), World::new(Mode::Memory).await);
    let copy = server.create_database();
    server.run(&copy, &server.dump(&world.database));
    let write = "SELECT FROM setval('seawall.fuse', 900000000); UPDATE shops SET name = 'new';
                 SELECT count(*) FROM seawall.changes WHERE relation = 'shops'::regclass";
    assert_eq!([server.run(&copy, write), server.run(&world.database, write)], ["0", "1"]);
}
