//! What makes a transaction on MySQL private.

use database_tests::mysql::unhurried;
use seawall::mysql::Transaction;
use sqlx::Executor;
use sqlx::mysql::MySqlPoolOptions;

use super::dialect::{BEGIN_WITH_SNAPSHOT, MIGRATE_NAMES};
use super::world::{NAME, OWNER, World, hit, loaded};

once! {
    by_default_it_caches_until_its_first_statement,
    a_pool_that_reads_committed_rows_caches_until_it_writes,
    a_snapshot_from_the_start_or_another_level_is_private,
    ddl_commits_it_and_is_seen_at_once,
    a_commit_in_its_own_words_is_seen_at_once,
    after_a_deadlock_each_write_is_seen_at_once,
}

async fn by_default_it_caches_until_its_first_statement(world: World) {
    let begin = async || world.db.begin().await.unwrap();
    assert_eq!(world.name_in(&mut begin().await).await, loaded("Tea"));
    let mut transaction = begin().await;
    // A hit runs no statement, and so fixes no snapshot.
    assert_eq!(world.name_in(&mut transaction).await, hit("Tea"));
    world.write("UPDATE shops SET name = 'new'").await;
    assert_eq!(world.name_in(&mut transaction).await, loaded("new"));
    world.write("UPDATE shops SET name = 'newer'").await;
    assert_eq!(world.name_in(&mut transaction).await, loaded("new"));
    transaction.rollback().await.unwrap();
    assert_eq!(world.name_in(&mut begin().await).await, loaded("newer"));
}

async fn a_pool_that_reads_committed_rows_caches_until_it_writes(world: World) {
    let pool = MySqlPoolOptions::new().after_connect(|connection, _| {
        let level = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
        Box::pin(async move { connection.execute(level).await.map(drop) })
    });
    let db = unhurried(pool.connect_lazy(&world.url).unwrap()).follow().await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    assert_eq!(world.name_in(&mut transaction).await, loaded("Tea"));
    assert_eq!(world.name_in(&mut transaction).await, hit("Tea"));
    db.execute("UPDATE shops SET name = 'new'").await.unwrap();
    assert_eq!(world.name_in(&mut transaction).await, loaded("new"));
    transaction.execute("UPDATE shops SET name = 'uncommitted'").await.unwrap();
    assert_eq!(world.name_in(&mut transaction).await, loaded("uncommitted"));
}

async fn a_snapshot_from_the_start_or_another_level_is_private(world: World) {
    let assert_private = async |mut transaction: Transaction, name| {
        assert_eq!(world.name_in(&mut transaction).await, loaded(name));
        assert_eq!(world.name_in(&mut transaction).await, loaded(name));
        transaction.rollback().await.unwrap();
    };
    let begin = async |statement: &'static str| world.db.begin_with(statement).await.unwrap();
    let with_snapshot = begin(BEGIN_WITH_SNAPSHOT).await;
    world.write("UPDATE shops SET name = 'new'").await;
    assert_private(with_snapshot, "Tea").await;
    assert_private(begin("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN").await, "new").await;

    let mut writer = world.outside.begin().await.unwrap();
    writer.execute("UPDATE shops SET name = 'dirty'").await.unwrap();
    let dirty = begin("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN").await;
    assert_private(dirty, "dirty").await;
    assert_eq!(world.name_in(&mut world.db.begin().await.unwrap()).await, loaded("new"));
}

async fn ddl_commits_it_and_is_seen_at_once(world: World) {
    world.store(NAME).await;
    world.store(OWNER).await;
    let mut transaction = world.db.begin().await.unwrap();
    transaction.execute("UPDATE owners SET email = 'ann' WHERE id = 1").await.unwrap();
    transaction.execute(MIGRATE_NAMES).await.unwrap();
    assert_eq!(
        [world.ask(NAME, 1).await, world.ask(OWNER, 1).await],
        [loaded("new"), loaded("ann")]
    );
    // From here on each of its statements commits.
    transaction.execute("UPDATE shops SET name = 'later'").await.unwrap();
    assert_eq!(world.ask(NAME, 1).await, loaded("later"));
}

async fn a_commit_in_its_own_words_is_seen_at_once(world: World) {
    for commit in ["COMMIT", "BEGIN"] {
        world.store(NAME).await;
        let mut transaction = world.db.begin().await.unwrap();
        sqlx::query("UPDATE shops SET name = ?")
            .bind(commit)
            .execute(&mut *transaction)
            .await
            .unwrap();
        transaction.execute(commit).await.unwrap();
        assert_eq!(world.ask(NAME, 1).await, loaded(commit));
        transaction.rollback().await.unwrap();
    }
}

async fn after_a_deadlock_each_write_is_seen_at_once(world: World) {
    let (mut victim, mut other) =
        (world.db.begin().await.unwrap(), world.outside.begin().await.unwrap());
    victim.execute("UPDATE shops SET name = 'lost' WHERE id = 1").await.unwrap();
    // InnoDB rolls back the one that has written less.
    other.execute("UPDATE owners SET note = 'a'; UPDATE owners SET note = 'b'").await.unwrap();
    let (lost, won) = tokio::join!(
        victim.execute("UPDATE owners SET note = 'lost' WHERE id = 1"),
        other.execute("UPDATE shops SET name = 'won' WHERE id = 1"),
    );
    assert!(lost.unwrap_err().to_string().contains("Deadlock") && won.is_ok());
    other.commit().await.unwrap();
    world.db.sync().await.unwrap();
    assert_eq!(world.store(NAME).await, "won");
    victim.execute("UPDATE shops SET name = 'outside' WHERE id = 1").await.unwrap();
    assert_eq!(world.ask(NAME, 1).await, loaded("outside"));
}
