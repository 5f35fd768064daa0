//! Users who may do only what the manual asks for.

use std::process::Command;

use database_tests::mysql::{pool, unhurried};
use seawall::mysql::{Db, Error};
use test_servers::MySql;

use super::world::{EMAIL, NAME, World, ask};

once! {
    each_missing_grant_is_named_with_its_statement,
    a_user_who_only_reads_follows_cascades,
    a_table_is_not_followed_while_the_user_cant_see_what_cascades_to_it,
    a_user_with_some_columns_or_only_a_view_gets_no_old_value,
}

suite! { [redis Redis]: a_user_who_sees_fewer_tables_rejects_no_record_of_another, }

const PASSWORD: &str = "p@ss/w:rd é";

impl World {
    fn user(&self) -> String {
        format!("{}_user", self.database)
    }

    /// Makes a user who has these grants, and gives its URL. The password needs escapes there.
    fn user_with(&self, grants: &[&str]) -> String {
        let (server, user) = (MySql::shared(), self.user());
        let grants: String = grants.iter().map(|it| format!("GRANT {it} TO {user};")).collect();
        server.run(
            &self.database,
            &format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; {grants}"),
        );
        // With no TLS and no RSA, sqlx can log in to MySQL only once that has seen the password.
        let mut client = Command::new(MySql::client_path());
        client.args(["--no-defaults", "--default-character-set=utf8mb4", "--execute=DO 0"]);
        client.args([format!("--user={user}"), format!("--password={PASSWORD}")]);
        client.arg(format!("--socket={}", server.run("", "SELECT @@socket")));
        assert!(client.output().unwrap().status.success());
        server.url_as(&user, &self.database).replace('@', ":p%40ss%2Fw%3Ard%20%C3%A9@")
    }

    /// From here on the test asks as a user who may follow, and has these grants too.
    async fn follow_with(&mut self, grants: &[&str]) {
        let to_follow = [
            "REPLICATION SLAVE, REPLICATION CLIENT ON *.*",
            "SELECT, INSERT, UPDATE ON seawall_marker",
        ];
        let url = self.user_with(&[&to_follow, grants].concat());
        self.db = unhurried(pool(&url)).follow().await.unwrap();
    }

    /// Whether or not the query is followed, its next call sees `write`.
    async fn assert_sees(&self, sql: &str, write: &str, after: &str) {
        assert_ne!(self.ask(sql, 1).await.0, after);
        self.write(write).await;
        assert_eq!(self.ask(sql, 1).await.0, after, "{sql} after {write}");
    }
}

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, shop int, name text,
      FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE);
    INSERT INTO items VALUES (1, 1, 'Green')";
const ITEM: &str = "SELECT name FROM items WHERE id = ?";

async fn each_missing_grant_is_named_with_its_statement(mut world: World) {
    let url = world.user_with(&["SELECT ON shops", "SELECT ON owners"]);
    let mut given = Vec::new();
    world.db = loop {
        let error = match unhurried(pool(&url)).follow().await {
            Ok(db) => break db,
            Err(error @ Error::MissingGrant(_)) => error.to_string(),
            Err(error) => panic!("after {given:?}: {error}"),
        };
        let grant = error[error.find("GRANT ").unwrap()..].to_owned();
        assert!(!given.contains(&grant), "{grant} has mended nothing");
        MySql::shared().run("", &grant);
        given.push(grant);
    };
    let given = given.join("; ");
    assert!(given.contains("REPLICATION SLAVE") && given.contains("seawall_marker"), "{given}");
    world.assert_stays(EMAIL, "UPDATE owners SET email = 'bo' WHERE id = 2").await;
    world.assert_ends(EMAIL, "UPDATE owners SET email = 'ann' WHERE id = 1", "ann").await;

    let error = Db::follow(pool(&url.replace("p%40ss", "guess"))).await.unwrap_err();
    assert!(
        matches!(error, Error::Database(_)) && !format!("{error:?}").contains("guess"),
        "{error}"
    );
}

/// MariaDB hides foreign keys in `information_schema` from such a user.
async fn a_user_who_only_reads_follows_cascades(mut world: World) {
    world.write(ITEMS).await;
    world.follow_with(&[&format!("SELECT ON {}.*", world.database)]).await;
    world.assert_stays(NAME, "UPDATE shops SET name = 'other' WHERE id = 2").await;
    world.store(NAME).await;
    world.assert_ends(ITEM, "DELETE FROM owners WHERE id = 1", "").await;
    assert_eq!(ask(&world.db, &world.loads, NAME, 1).await.unwrap(), "");
}

async fn a_table_is_not_followed_while_the_user_cant_see_what_cascades_to_it(mut world: World) {
    world.write(ITEMS).await;
    world.follow_with(&["SELECT ON items"]).await;
    world.assert_unfollowed("SELECT name FROM items WHERE shop = ?", "GRANT SELECT").await;
    let user = world.user();
    world.write(&format!("GRANT SELECT ON shops TO {user}")).await;
    assert!(!world.db.explain(ITEM).await.unwrap().is_followed());
    world.write(&format!("GRANT SELECT ON owners TO {user}")).await;
    world.assert_ends(ITEM, "DELETE FROM owners WHERE id = 1", "").await;
}

async fn a_user_with_some_columns_or_only_a_view_gets_no_old_value(mut world: World) {
    world
        .write(
            "CREATE TABLE pairs (secret int DEFAULT 7, id int PRIMARY KEY, name text);
             INSERT INTO pairs (id, name) VALUES (1, 'old'); CREATE VIEW names AS SELECT id, name FROM shops",
        )
        .await;
    world.follow_with(&["SELECT (id, name) ON pairs", "SELECT ON names"]).await;
    world
        .assert_sees("SELECT name FROM pairs WHERE id = ?", "UPDATE pairs SET name = 'new'", "new")
        .await;
    world
        .assert_sees("SELECT name FROM names WHERE id = ?", "UPDATE shops SET name = 'new'", "new")
        .await;
}

async fn a_user_who_sees_fewer_tables_rejects_no_record_of_another(world: World) {
    let url = world.user_with(&[
        "REPLICATION SLAVE, REPLICATION CLIENT ON *.*",
        "SELECT, INSERT, UPDATE ON seawall_marker",
    ]);
    // Of two followers, the one whose entries would lapse last is asked first.
    let patient = unhurried(pool(&url)).max_lag(300_000 * database_tests::HOUR);
    let _other = patient.follow().await.unwrap();
    world.store(NAME).await;
}
