//! Which statements get rows, and which must not. `tests/truth` tries random ones.

use super::world::{EMAIL, NAME, SHOPS_OF, World, hit, loaded};

once! {
    common_statements_depend_on_rows,
    a_plan_that_could_mislead_gives_the_table,
    a_chain_from_many_rows_gives_the_table,
    names_and_casts_that_a_plan_prints_wrongly_are_not_believed,
    partitions_and_heirs_are_followed_however_they_are_written,
    every_key_type_is_hashed_as_its_trigger_does,
}

async fn common_statements_depend_on_rows(world: World) {
    world.write("CREATE VIEW cards AS SELECT s.id, o.email FROM shops s JOIN owners o ON o.id = s.owner").await;
    world
        .write("CREATE EXTENSION pg_trgm; CREATE EXTENSION unaccent; CREATE EXTENSION citext")
        .await;
    // The planner does otherwise once it knows that the tables are small.
    for prelude in ["SELECT", "ANALYZE"] {
        world.write(prelude).await;
        for sql in [
            NAME,
            EMAIL,
            SHOPS_OF,
            "SELECT email FROM cards WHERE id = $1",
            "SELECT name FROM shops WHERE id = ANY($1) OR owner IN (7, $2)",
            "SELECT max(unaccent(name)::citext), max(id % 2) FROM shops WHERE owner = $1 AND name % $2",
            "SELECT count(*) FROM shops WHERE owner = $1 AND name LIKE 'a%'",
            "SELECT s.name FROM owners o LEFT JOIN shops s ON s.owner = o.id WHERE o.email = $1",
            "SELECT email FROM owners o WHERE id = $1 AND NOT EXISTS (SELECT FROM shops WHERE owner = o.id)",
            "SELECT (SELECT count(*) FROM shops WHERE owner = o.id) FROM owners o WHERE email = 'a'",
            "SELECT (SELECT count(*) FROM shops WHERE owner = $1), (SELECT email FROM owners WHERE id = $1)",
            "SELECT name FROM shops WHERE id = $1 UNION SELECT email FROM owners WHERE id = $2",
            "SELECT name, now(), random() FROM shops WHERE owner = $1 ORDER BY id LIMIT 20 OFFSET $2",
        ] {
            let explained = world.db.explain(sql).await.unwrap();
            assert!(
                explained.is_followed() && explained.whole_tables().count() == 0,
                "{sql}\n{explained}"
            );
        }
    }
    let explained = world.db.explain(EMAIL).await.unwrap().to_string();
    let mut lines: Vec<_> = explained.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["owners: rows where id = shops.owner", "shops: rows where id = $1"]);
    let explained = world.db.explain("SELECT id FROM shops WHERE name = $1").await.unwrap();
    assert!(
        explained
            .to_string()
            .starts_with("shops: the whole table, since none of its key columns (id, owner)")
    );
}

async fn a_plan_that_could_mislead_gives_the_table(world: World) {
    world
        .write(
            "CREATE FUNCTION second_name() RETURNS text IMMUTABLE LANGUAGE plpgsql AS
               $$ BEGIN RETURN (SELECT name FROM shops WHERE id = 2); END $$",
        )
        .await;
    for (sql, write, after) in [
        (
            "SELECT name FROM shops s (owner, id) WHERE s.id = $1 ORDER BY 1",
            "INSERT INTO shops VALUES (5, 1, 'Hats')",
            "Hats,Tea",
        ),
        (
            "SELECT name FROM shops WHERE id = (SELECT max(id) FROM owners WHERE id > $1)
               AND (SELECT true FROM owners LIMIT 1) AND owner = (SELECT min(id) + 1 FROM owners)",
            "UPDATE shops SET name = 'Atlases' WHERE id = 2",
            "Atlases",
        ),
        (
            "SELECT o.email FROM (SELECT owner FROM shops WHERE id = $1 UNION SELECT owner FROM shops WHERE id = 2) s
               JOIN owners o ON o.id = s.owner ORDER BY 1",
            "UPDATE owners SET email = 'bo' WHERE id = 2",
            "ann@example.com,bo",
        ),
        (
            "SELECT o.email FROM (SELECT $1 AS x UNION ALL SELECT owner FROM shops WHERE id = 2) s,
               LATERAL (SELECT email FROM owners WHERE id = s.x OFFSET 0) o ORDER BY 1",
            "UPDATE owners SET email = 'bob' WHERE id = 2",
            "ann@example.com,bob",
        ),
        (
            "SELECT x.owner::text FROM shops o JOIN (SELECT DISTINCT ON (owner) owner, id FROM shops ORDER BY owner, id) x
               ON x.id = o.owner WHERE o.id = $1",
            "INSERT INTO shops VALUES (-1, 1, 'First')",
            "",
        ),
        (
            "SELECT name FROM (SELECT * FROM shops WHERE id >= 0 ORDER BY id LIMIT 1) s WHERE id = $1",
            "INSERT INTO shops VALUES (0, 2, 'Zero')",
            "",
        ),
        ("SELECT name FROM shops WHERE id = $1 + 2", "UPDATE shops SET name = 'Sum' WHERE id = 3", "Sum"),
    ] {
        assert_ne!(world.ask(sql, 1).await.0, after);
        world.write(write).await;
        assert_eq!(world.ask(sql, 1).await, loaded(after), "{sql}");
    }
    let folded = "SELECT name || second_name() FROM shops WHERE id = $1";
    assert_eq!(Vec::from_iter(world.db.explain(folded).await.unwrap().whole_tables()), ["shops"]);
}

async fn a_chain_from_many_rows_gives_the_table(world: World) {
    world
        .write(
            "CREATE TABLE visits (id serial PRIMARY KEY, day int, shop int); CREATE INDEX ON visits (day);
             INSERT INTO shops SELECT id, 1, 'x' FROM generate_series(10, 400) id;
             INSERT INTO visits (day, shop) SELECT 1, id FROM generate_series(10, 400) id;
             UPDATE shops SET owner = 2 WHERE id = 400",
        )
        .await;
    world.watch(&["visits"]).await;
    let sql = "SELECT max(o.email) FROM visits v JOIN shops s ON s.id = v.shop
               JOIN owners o ON o.id = s.owner WHERE v.day = $1";
    assert_eq!(world.ask(sql, 1).await, loaded("bo@example.com"));
    world.write("UPDATE owners SET email = 'z' WHERE id = 2").await;
    assert_eq!(world.ask(sql, 1).await, loaded("z"));
    assert_eq!(world.db.stats().statements_by_table, 2);
}

async fn partitions_and_heirs_are_followed_however_they_are_written(world: World) {
    world
        .write(
            "CREATE TABLE parts (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
             CREATE TABLE parent (id int PRIMARY KEY, name text);
             CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (parent)",
        )
        .await;
    world.watch(&["parts", "parent"]).await;
    world.write("CREATE TABLE high PARTITION OF parts FOR VALUES FROM (10) TO (9000)").await;
    for (read, written) in [("parts", "high"), ("high", "parts"), ("parent", "heir")] {
        let sql = format!("SELECT name FROM {read} WHERE id = $1");
        world.write(&format!("TRUNCATE {written}")).await;
        assert_eq!(world.ask(&sql, 15).await.0, "");
        world.write(&format!("INSERT INTO {written} VALUES (15, 'a')")).await;
        assert_eq!(world.ask(&sql, 15).await, loaded("a"));
        world.write(&format!("INSERT INTO {written} VALUES (16, 'b')")).await;
        assert_eq!(world.ask(&sql, 15).await, hit("a"));
        world.ask(&sql, 3_000).await;
        world.write(&format!("INSERT INTO {written} SELECT generate_series(20, 3000), 'c'")).await;
        assert_eq!(world.ask(&sql, 3_000).await, loaded("c"));
    }
    let logged = "SELECT count(*) FROM seawall.changes WHERE relation = 'heir'::regclass";
    assert_eq!(
        sqlx::query_scalar::<_, i64>(logged).fetch_one(&world.outside).await.unwrap(),
        1_004
    );
}

async fn every_key_type_is_hashed_as_its_trigger_does(world: World) {
    let id = "'00000000-0000-0000-0000-00000000000A'";
    let keys = [("int2", "-7"), ("uuid", id), ("varchar(9)", "'é''\\'"), ("bytea", "'\\x00ff'")];
    for (place, (kind, key)) in keys.into_iter().enumerate() {
        let table = format!("keyed{place}");
        world.write(&format!("CREATE TABLE {table} (\"A b\" {kind} PRIMARY KEY, name text)")).await;
        world.watch(&[&table]).await;
        let sql = format!("SELECT name FROM {table} WHERE \"A b\" = {key} AND $1 > 0");
        assert_eq!(world.db.explain(&sql).await.unwrap().whole_tables().count(), 0, "{kind}");
        world.ask(&sql, 1).await;
        world
            .write(&format!(
                "SET LOCAL bytea_output = escape; INSERT INTO {table} VALUES ({key}, 'a')"
            ))
            .await;
        assert_eq!(world.ask(&sql, 1).await, loaded("a"), "{kind}");
    }
}

async fn names_and_casts_that_a_plan_prints_wrongly_are_not_believed(world: World) {
    world
        .write(
            "CREATE TABLE parts (a int, b int, name text) PARTITION BY LIST (name);
             CREATE INDEX ON parts (a); CREATE INDEX ON parts (b); CREATE TABLE rest PARTITION OF parts DEFAULT;
             CREATE VIEW old_names AS SELECT a AS x, name FROM parts;
             ALTER TABLE parts RENAME a TO c; ALTER TABLE parts RENAME b TO a; ALTER TABLE parts RENAME c TO b;
             CREATE FUNCTION unpad(bpchar) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1::text';
             CREATE TABLE loose (code varchar PRIMARY KEY); CREATE TABLE padded (code char(3))",
        )
        .await;
    world.watch(&["parts", "loose", "padded"]).await;
    for (sql, write, after) in [
        ("SELECT name FROM old_names WHERE x = $1", "INSERT INTO parts (b, a, name) VALUES (1, 2, 'a')", "a"),
        ("SELECT email FROM owners WHERE unpad(email) = 'x' AND $1 > 0", "UPDATE owners SET email = 'x ' WHERE id = 1", "x "),
        (
            "SELECT 'found' FROM loose LEFT JOIN padded USING (code) WHERE code::text = 'y' AND $1 > 0
             UNION SELECT 'found' FROM padded RIGHT JOIN loose USING (code) WHERE code::text = 'y'",
            "INSERT INTO loose VALUES ('y ')",
            "found",
        ),
    ] {
        assert_eq!(world.ask(sql, 1).await, loaded(""));
        world.write(write).await;
        assert_eq!(world.ask(sql, 1).await, loaded(after), "{sql}");
    }
}
