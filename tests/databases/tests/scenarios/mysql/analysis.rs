//! Which statements get rows, and which must not. `tests/truth` tries random ones.

use database_tests::mysql::{pool, run, unhurried};
use seawall::cached;
use seawall::mysql::Db;
use sqlx::mysql::{MySqlConnectOptions, MySqlPoolOptions};
use test_servers::MySql;

use super::dialect::{TABLES, watch_and_follow};
use super::world::{EMAIL, Loads, NAME, SHOPS_OF, World, ask, hit, insert_shops, loaded, query};

once! {
    common_statements_depend_on_rows,
    a_condition_that_could_mislead_gives_the_table,
    text_that_a_collation_may_take_for_other_text_is_not_missed,
    a_chain_from_many_rows_gives_the_table,
    a_parameters_type_does_not_stick_to_its_statement,
    two_dbs_of_one_server_each_follow_a_table_that_both_read,
    a_database_that_no_server_could_have_stops_no_poll,
}

async fn common_statements_depend_on_rows(world: World) {
    world.write("CREATE VIEW cards AS SELECT s.id, o.email FROM shops s JOIN owners o ON o.id = s.owner").await;
    for sql in [
        NAME,
        EMAIL,
        SHOPS_OF,
        "SELECT email FROM cards WHERE id = ?",
        "SELECT name FROM shops WHERE id IN (?, ?) OR owner IN (7, ?)",
        "SELECT count(*) FROM shops WHERE owner = ? AND name LIKE 'a%'",
        "SELECT s.name FROM owners o LEFT JOIN shops s ON s.owner = o.id WHERE o.email = ?",
        "SELECT name FROM owners JOIN shops USING (id) WHERE email = ?",
        "SELECT email FROM owners WHERE id IN (SELECT owner FROM shops WHERE id = ?)",
        "SELECT email FROM owners o WHERE id = ? AND NOT EXISTS (SELECT 1 FROM shops WHERE owner = o.id)",
        "SELECT (SELECT count(*) FROM shops WHERE owner = o.id) FROM owners o WHERE email = 'a'",
        "WITH named AS (SELECT id, name FROM shops) SELECT name FROM named WHERE id = ?",
        "SELECT name FROM shops WHERE id = ? UNION SELECT email FROM owners WHERE id = ?",
        "SELECT name, now(), rand() FROM shops WHERE owner = ? ORDER BY id LIMIT 20 OFFSET ?",
    ] {
        let explained = world.db.explain(sql).await.unwrap();
        assert!(
            explained.is_followed() && explained.whole_tables().count() == 0,
            "{sql}\n{explained}"
        );
    }
    let explained = world.db.explain(EMAIL).await.unwrap().to_string();
    let mut lines: Vec<_> = explained.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["owners: rows where id = shops.owner", "shops: rows where id = ?"]);
    let explained = world.db.explain("SELECT id FROM shops WHERE name = ?").await.unwrap();
    assert!(explained.to_string().starts_with("shops: the whole table, since"), "{explained}");
}

async fn a_condition_that_could_mislead_gives_the_table(mut world: World) {
    // By sqlx's default, `||` joins text.
    let options = world.url.parse::<MySqlConnectOptions>().unwrap().pipes_as_concat(false);
    world.db =
        unhurried(MySqlPoolOptions::new().connect_lazy_with(options)).follow().await.unwrap();
    for (sql, write, after) in [
        (
            "SELECT name FROM shops WHERE id = ? AND false XOR id = 2",
            "UPDATE shops SET name = 'xor' WHERE id = 2",
            "xor",
        ),
        (
            "SELECT name FROM shops WHERE id = ? AND false || id = 2",
            "UPDATE shops SET name = 'or' WHERE id = 2",
            "or",
        ),
        (
            "SELECT name FROM shops WHERE id = ? + 2",
            "UPDATE shops SET name = 'sum' WHERE id = 3",
            "sum",
        ),
        (
            "SELECT name FROM shops WHERE id = '3.0' AND ? > 0",
            "UPDATE shops SET name = 'cast' WHERE id = 3",
            "cast",
        ),
        // The column is compared as a number.
        (
            "SELECT email FROM owners WHERE email = ?",
            "UPDATE owners SET email = '01x' WHERE id = 2",
            "01x",
        ),
        (
            "SELECT name FROM (SELECT * FROM shops ORDER BY id LIMIT 1) s WHERE id = ?",
            "INSERT INTO shops VALUES (0, 2, 'Zero')",
            "",
        ),
    ] {
        world.assert_ends(sql, write, after).await;
    }
    let relevance = "SELECT MATCH (name) AGAINST ('tea') FROM shops WHERE id = ?";
    assert!(world.db.explain(relevance).await.unwrap().whole_tables().eq(["shops"]));
}

async fn text_that_a_collation_may_take_for_other_text_is_not_missed(world: World) {
    for (read, written) in [("jose", "José"), ("zoë", "ZOE"), (r"\q", "Q")] {
        let sql = format!("SELECT email FROM owners WHERE email = '{read}' AND ? > 0");
        let write = format!("UPDATE owners SET email = '{written}' WHERE id = 2");
        world.assert_ends(&sql, &write, written).await;
    }
}

async fn a_chain_from_many_rows_gives_the_table(world: World) {
    world.write(&insert_shops(10..=400)).await;
    world
        .write(
            "CREATE TABLE visits (shop int PRIMARY KEY, day int, INDEX (day));
             INSERT INTO visits SELECT id, 1 FROM shops WHERE id >= 10;
             UPDATE shops SET owner = 2 WHERE id = 400",
        )
        .await;
    let sql = "SELECT max(o.email) FROM visits v JOIN shops s ON s.id = v.shop
               JOIN owners o ON o.id = s.owner WHERE v.day = ?";
    world.assert_ends(sql, "UPDATE owners SET email = 'z' WHERE id = 2", "z").await;
    assert_eq!(world.db.stats().statements_by_table, 2);
}

const BY_EMAIL: &str = "SELECT email FROM owners WHERE email = ? ORDER BY id";

#[cached(ttl = "1h", skip(loads))]
async fn by_email(db: &Db, loads: &Loads, email: &str) -> sqlx::Result<Vec<String>> {
    loads.add();
    sqlx::query_scalar(BY_EMAIL).bind(email).fetch_all(db).await
}

/// After a number, MySQL takes this parameter's text for a number too, and then any text is 0.
async fn a_parameters_type_does_not_stick_to_its_statement(world: World) {
    let ((one, db), loads) = (world.on_one_connection().await, Loads::default());
    let all = "ann@example.com,bo@example.com";
    assert_eq!(query(&one, BY_EMAIL, 0).await.unwrap(), all);
    assert_eq!(ask(&db, &world.loads, BY_EMAIL, 0).await.unwrap(), all);
    assert!(by_email(&db, &loads, "cy").await.unwrap().is_empty());
    for (email, found) in [("di", 0), ("cy", 1)] {
        run(&world.outside, &format!("UPDATE owners SET email = '{email}' WHERE id = 2")).await;
        db.sync().await.unwrap();
        assert_eq!(by_email(&db, &loads, "cy").await.unwrap().len(), found);
    }
    assert_eq!(loads.take(), 2);
}

async fn two_dbs_of_one_server_each_follow_a_table_that_both_read(world: World) {
    let server = MySql::shared();
    let url = server.url(&server.create_database());
    run(&pool(&url), TABLES).await;
    let other = watch_and_follow(&url).await;
    assert_ne!(other, world.db);
    let ask_other =
        async |sql| (ask(&other, &world.loads, sql, 1).await.unwrap(), world.loads.take() > 0);
    let across = format!("SELECT name FROM {}.shops WHERE id = ?", world.database);
    // Another database is followed from the poll after its first use.
    ask_other(&across).await;
    other.sync().await.unwrap();
    assert_eq!([ask_other(&across).await, ask_other(NAME).await], [loaded("Tea"), loaded("Tea")]);
    assert_eq!(ask_other(&across).await, hit("Tea"));
    world.assert_ends(NAME, "UPDATE shops SET name = 'new'", "new").await;
    other.sync().await.unwrap();
    assert_eq!([ask_other(&across).await, ask_other(NAME).await], [loaded("new"), hit("Tea")]);
    sqlx::raw_sql("UPDATE shops SET name = 'own'").execute(&world.db).await.unwrap();
    assert_eq!(ask_other(&across).await, loaded("own"));
}

async fn a_database_that_no_server_could_have_stops_no_poll(world: World) {
    for name in ["😀", "it's", &"long".repeat(99)] {
        let explained = world.db.explain(&format!("SELECT 1 FROM `{name}`.t")).await;
        assert!(!explained.is_ok_and(|it| it.is_followed()), "{name}");
        world.db.sync().await.unwrap();
    }
    world.assert_ends(NAME, "UPDATE shops SET name = 'new'", "new").await;
    assert_eq!(world.db.stats().failed_polls, 0);
}
