//! Each recipe, as the manual prints it, does what its text says.

use std::time::Duration;

use seawall::testing::isolate;
use sqlx::SqlitePool;
use sqlx::sqlite::SqlitePoolOptions;

macro_rules! recipe {
    ($heading:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $heading, ".rs"));
    };
}

async fn database(schema: &'static str) -> SqlitePool {
    let options = SqlitePoolOptions::new().max_connections(1);
    let pool = options.connect("sqlite::memory:").await.unwrap();
    execute(&pool, schema).await;
    pool
}

/// A write that no cache hears of.
async fn execute(pool: &SqlitePool, sql: &'static str) {
    sqlx::raw_sql(sql).execute(pool).await.unwrap();
}

/// SQLite answers from another thread, so the clock can't stay paused while it is asked.
async fn pass(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

fn loads(cache: &str) -> u64 {
    seawall::cache(cache).unwrap().stats().loads
}

#[test]
fn every_snippet_is_run_here() {
    let snippets = include_str!("../../../docs/recipes.md").matches("```rust").count();
    assert_eq!(snippets, include_str!("recipes.rs").matches("\n    recipe!(").count());
}

mod permissions {
    recipe!("Permissions computed from roles");

    #[tokio::test]
    async fn an_answer_follows_the_role_and_the_membership() -> Result<()> {
        let _guard = super::isolate();
        let schema = "CREATE TABLE members (user_id, role); CREATE TABLE rights (role, action);
                      INSERT INTO members VALUES (7, 'editor')";
        let pool = super::database(schema).await;
        assert!(!can(&pool, 7, "edit").await?);
        allow(&pool, "editor", "edit").await?;
        assert!(can(&pool, 7, "edit").await? && can(&pool, 7, "edit").await?);
        revoke(&pool, 7).await?;
        assert_eq!((can(&pool, 7, "edit").await?, super::loads("can")), (false, 3));
        Ok(())
    }
}

mod second_key {
    recipe!("A lookup by a second key");

    #[tokio::test]
    async fn a_changed_address_ends_the_old_entry_and_the_absence() -> Result<()> {
        let _guard = super::isolate();
        let schema = "CREATE TABLE users (id, email); INSERT INTO users VALUES (7, 'old')";
        let pool = super::database(schema).await;
        let both =
            async || tokio::try_join!(user_by_email(&pool, "old"), user_by_email(&pool, "new"));
        assert_eq!(both().await?, (Some(7), None));
        change_email(&pool, 7, "new").await?;
        assert_eq!(both().await?, (None, Some(7)));
        Ok(())
    }
}

mod list {
    recipe!("A list and its rows");

    #[tokio::test]
    async fn an_edit_leaves_the_list_cached_and_a_new_post_does_not() -> Result<()> {
        let _guard = super::isolate();
        let schema = "CREATE TABLE posts (id INTEGER PRIMARY KEY, forum, title);
                      INSERT INTO posts VALUES (1, 5, 'a'), (2, 5, 'b')";
        let pool = super::database(schema).await;
        assert_eq!(listing(&pool, 5, 0).await?, ["b", "a"]);
        edit(&pool, 1, "A").await?;
        assert_eq!(listing(&pool, 5, 0).await?, ["b", "A"]);
        assert_eq!([super::loads("posts"), super::loads("title")], [1, 2]);
        assert_eq!(title(&pool, 3).await?, None);
        publish(&pool, 5, "c").await?;
        assert_eq!(listing(&pool, 5, 0).await?, ["c", "b", "A"]);
        Ok(())
    }
}

mod tenants {
    recipe!("Tenants");

    #[tokio::test]
    async fn each_has_its_own_entries_and_loses_only_those() -> Result<()> {
        let _guard = super::isolate();
        let schema = "CREATE TABLE settings (tenant, name, value);
                      INSERT INTO settings VALUES (1, 'theme', 'dark'), (2, 'theme', 'light')";
        let pool = super::database(schema).await;
        let theme = async |tenant| setting(&pool, tenant, "theme").await.unwrap().unwrap();
        assert_eq!([theme(1).await, theme(2).await], ["dark", "light"]);
        super::execute(&pool, "UPDATE settings SET value = 'new'").await;
        after_import(1).await.unwrap();
        assert_eq!([theme(1).await, theme(2).await], ["new", "light"]);
        Ok(())
    }
}

mod transaction {
    recipe!("Transactions");

    #[tokio::test]
    async fn a_commit_shows_and_a_rollback_does_not() -> Result<()> {
        let _guard = super::isolate();
        let schema =
            "CREATE TABLE accounts (id, balance); INSERT INTO accounts VALUES (1, 9), (2, 0)";
        let pool = super::database(schema).await;
        let both = async || tokio::try_join!(balance(&pool, 1), balance(&pool, 2));
        assert_eq!(both().await?, (9, 0));
        assert_eq!((transfer(&pool, 1, 2, 10).await?, both().await?), (false, (9, 0)));
        // A handler's future must be `Send`.
        let owned = pool.clone();
        let is_done =
            tokio::spawn(async move { transfer(&owned, 1, 2, 4).await }).await.unwrap()?;
        assert_eq!((is_done, both().await?), (true, (5, 4)));
        Ok(())
    }
}

mod replica {
    recipe!("Reads from a lagging replica");

    #[tokio::test]
    async fn the_old_row_lasts_until_the_second_invalidation() -> Result<()> {
        let _guard = super::isolate();
        let schema = "CREATE TABLE users (id, bio); INSERT INTO users VALUES (7, 'old')";
        let (primary, replica) = (super::database(schema).await, super::database(schema).await);
        set_bio(&primary, 7, "new").await?;
        assert_eq!(bio(&replica, 7).await?.unwrap(), "old");
        assert_eq!(own_bio(&primary, 7).await?.unwrap(), "new");
        super::execute(&replica, "UPDATE users SET bio = 'new'").await;
        super::pass(super::Duration::from_millis(2_300)).await;
        assert_eq!(bio(&replica, 7).await?.unwrap(), "new");
        Ok(())
    }
}

mod sessions {
    recipe!("Sessions");

    #[tokio::test(start_paused = true)]
    async fn one_lasts_while_it_is_used_or_until_its_logout() -> Result<(), seawall::Error> {
        let _guard = super::isolate();
        tokio::try_join!(log_in("busy", 1), log_in("idle", 2))?;
        for _ in 0..4 {
            tokio::time::sleep(super::Duration::from_mins(15)).await;
            assert_eq!(user_of("busy").await, Some(1));
        }
        log_out("busy").await?;
        assert_eq!([user_of("busy").await, user_of("idle").await], [None, None]);
        Ok(())
    }
}

mod vendor {
    recipe!("A slow vendor");

    #[tokio::test(start_paused = true)]
    async fn a_caller_leaves_early_and_the_answer_is_stored() {
        let (_guard, began) = (super::isolate(), tokio::time::Instant::now());
        assert_eq!((rating(7).await, began.elapsed()), (None, Duration::from_millis(100)));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!((rating(7).await, super::loads("rating")), (Some(2), 1));
    }
}

mod token {
    recipe!("An access token that says when it expires");

    #[seawall::cached(name = "fetched", ttl = "1h")]
    async fn fetched() -> String {
        authorization().await
    }

    #[tokio::test(start_paused = true)]
    async fn it_ends_a_minute_early_and_takes_no_value_with_it() {
        let _guard = super::isolate();
        fetched().await;
        tokio::time::sleep(Duration::from_secs(839)).await;
        assert!(tokens().peek(&()).await.is_some());
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(tokens().peek(&()).await.is_none());

        token().await;
        tokens().invalidate(&()).await.unwrap();
        fetched().await;
        assert!(tokens().peek(&()).await.is_none() && super::loads("fetched") == 1);
    }
}

mod large {
    recipe!("Bytes and large values");

    #[tokio::test]
    async fn hits_share_the_bytes_and_memory_is_bounded() -> Result<()> {
        let _guard = super::isolate();
        let schema = "CREATE VIEW images AS SELECT value AS id, zeroblob(100000000) AS data
                      FROM json_each('[1, 2, 3]')";
        let pool = super::database(schema).await;
        let (first, second) = (image(&pool, 1).await?, image(&pool, 1).await?);
        assert_eq!(first.as_ptr(), second.as_ptr());
        tokio::try_join!(image(&pool, 2), image(&pool, 3))?;
        assert_eq!(seawall::cache("image").unwrap().stats().entries, 2);
        Ok(())
    }
}

mod audited {
    recipe!("Tests that find a forgotten invalidation");

    /// So the recipe's own test panics for the forgotten invalidation, and for nothing else.
    #[tokio::test]
    async fn the_same_steps_pass_once_the_write_invalidates() -> Result<()> {
        let _guard = isolate().audited();
        let pool = super::database("CREATE TABLE stock AS SELECT 1 AS item, 5 AS count").await;
        assert_eq!([stock(&pool, 1).await?, stock(&pool, 1).await?], [5, 5]);
        sell(&pool, 1).await?;
        let cache = seawall::cache("stock").unwrap();
        cache.invalidate("1").await.unwrap();
        assert_eq!([stock(&pool, 1).await?, stock(&pool, 1).await?], [4, 4]);
        assert_eq!((cache.stats().audited, cache.stats().audit_mismatches), (2, 0));
        Ok(())
    }

    #[tokio::test]
    async fn the_clock_can_be_moved_between_queries() -> Result<()> {
        let _guard = isolate().audited();
        let pool = super::database("CREATE TABLE stock AS SELECT 1 AS item, 5 AS count").await;
        stock(&pool, 1).await?;
        sell(&pool, 1).await?;
        tokio::time::pause();
        tokio::time::advance(super::Duration::from_hours(1)).await;
        tokio::time::resume();
        assert_eq!([stock(&pool, 1).await?, stock(&pool, 1).await?], [4, 4]);
        Ok(())
    }
}
