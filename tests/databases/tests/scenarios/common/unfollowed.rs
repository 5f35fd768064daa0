//! What can't be followed lasts a second, and says why.

use std::time::Duration;

use seawall::cached;
use tracing::Level;

use super::dialect::{Db, NOTES};
use super::world::{Loads, World, query};
use crate::logs::Logs;

everywhere! { its_value_lasts_a_second_under_any_strategy, }

once! { untracked_leaves_a_statement_to_the_ttl, }

const NOTE: &str = concat!("SELECT text FROM notes WHERE id = ", parameter!());

#[cached(name = "note", strategy = "logical_expire", ttl = "1h")]
async fn note(db: &Db) -> sqlx::Result<String> {
    query(db, NOTE, 1).await
}

#[cached(name = "page", strategy = "logical_expire", ttl = "1h")]
async fn page(db: &Db) -> sqlx::Result<String> {
    note(db).await
}

async fn its_value_lasts_a_second_under_any_strategy(world: World) {
    world.write(NOTES).await;
    assert_eq!(page(&world.db).await.unwrap(), "old");
    world.write("UPDATE notes SET text = 'new'").await;
    // Redis's clock can't be paused.
    tokio::time::sleep(Duration::from_millis(1_050)).await;
    assert_eq!(page(&world.db).await.unwrap(), "new");
}

#[cached(name = "untracked_note", ttl = "1h", jitter = "0s", handle = untracked_notes, skip(loads))]
async fn untracked_note(db: &Db, loads: &Loads) -> sqlx::Result<String> {
    loads.add();
    seawall::untracked(query(db, NOTE, 1)).await
}

async fn untracked_leaves_a_statement_to_the_ttl(world: World) {
    world.write(NOTES).await;
    let logs = Logs::capture(Level::WARN);
    untracked_note(&world.db, &world.loads).await.unwrap();
    let explained = serde_json::to_value(untracked_notes().explain(&world.db).await).unwrap();
    assert!(
        explained["local"]["entry"]["fresh_for_ms"].as_u64().unwrap() > 3_000_000,
        "{explained}"
    );
    assert_eq!(logs.text(), "");
}
