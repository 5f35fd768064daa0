//! A key is found in a row's image, whatever comes before it, and is hashed as a query's value is.

use seawall::cached;
use test_servers::MySql;

use super::world::World;

suite! { [memory Memory]:
    a_key_is_found_behind_a_column_of_every_type,
    a_key_is_found_among_columns_that_hold_no_given_value,
    a_compressed_column_hides_no_write,
    every_key_type_is_hashed_as_its_event_is,
    bound_values_are_hashed_so_too,
}

/// Each type, with a value.
const TYPES: [(&str, &str); 37] = [
    ("tinyint", "-1"),
    ("smallint unsigned", "65535"),
    ("mediumint", "-5"),
    ("int", "7"),
    ("bigint", "-7"),
    ("decimal(5, 0)", "-12345"),
    ("decimal(18, 9)", "1.5"),
    ("decimal(65, 30)", "-1.5"),
    ("float", "1.5"),
    ("double", "-1.5"),
    ("bit(1)", "1"),
    ("bit(13)", "4097"),
    ("bit(64)", "7"),
    ("year", "2024"),
    ("date", "'2024-02-29'"),
    ("time", "'-838:59:59'"),
    ("time(1)", "'-00:00:00.1'"),
    ("time(4)", "'-01:02:03.0004'"),
    ("time(6)", "'01:02:03.000004'"),
    ("datetime", "'9999-12-31 23:59:59'"),
    ("datetime(3)", "'2024-02-29 01:02:03.004'"),
    ("timestamp NULL", "'2024-02-29 01:02:03'"),
    ("timestamp(5) NULL", "'2024-02-29 01:02:03.00004'"),
    ("char(3)", "'é'"),
    ("char(255)", "repeat('é', 255)"),
    ("binary(4)", "'a'"),
    ("varchar(63)", "repeat('é', 63)"),
    ("varchar(64)", "'a'"),
    ("varbinary(300)", "repeat('a', 300)"),
    ("tinyblob", "''"),
    ("text", "repeat('a', 300)"),
    ("mediumblob", "repeat('a', 70000)"),
    ("longtext", "'a'"),
    ("enum('a', 'b')", "'b'"),
    ("set('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i')", "'a,i'"),
    ("json", "'{\"a\": [1, 2.5, null]}'"),
    ("geometry", "point(1, 2)"),
];
const MARIADB_TYPES: [(&str, &str); 2] =
    [("uuid", "'00000000-0000-0000-0000-00000000000a'"), ("inet6", "'1::'")];

async fn a_key_is_found_behind_a_column_of_every_type(world: World) {
    let server = MySql::shared();
    let members = |count| (0..count).map(|it| format!("'m{it}'")).collect::<Vec<_>>().join(", ");
    let (wide_enum, wide_set) =
        (format!("enum({})", members(300)), format!("set({})", members(40)));
    let mut types = Vec::from(TYPES);
    types.extend([(wide_enum.as_str(), "'m299'"), (&wide_set, "'m0,m39'")]);
    if server.is_mariadb() {
        types.extend(MARIADB_TYPES);
    } else if server.version() >= (9, 0) {
        types.push(("vector(2)", "string_to_vector('[1, 2]')"));
    }
    let columns = types.iter().enumerate().map(|(place, (kind, _))| format!("c{place} {kind}, "));
    let columns: String = columns.collect();
    world.write(&format!("CREATE TABLE wide ({columns} id int PRIMARY KEY, name text)")).await;

    // A NULL takes no room, so each round adds one column to the image.
    let sql = "SELECT name FROM wide WHERE id = ?";
    world.write("INSERT INTO wide (id) VALUES (1), (2), (3)").await;
    for (place, (_, value)) in types.iter().enumerate() {
        let set = format!("UPDATE wide SET c{place} = {value}, name = '{place}'");
        world.assert_stays(sql, &format!("{set} WHERE id > 1")).await;
        world.assert_ends(sql, &format!("{set} WHERE id = 1"), &place.to_string()).await;
    }
}

async fn a_key_is_found_among_columns_that_hold_no_given_value(world: World) {
    let hidden = match MySql::shared().is_mariadb() {
        true => ["(a text UNIQUE, {})", "(a blob DEFAULT 'a', b text, UNIQUE (a, b), {})"],
        false => {
            ["(a int, INDEX ((a + 1)), {})", "(a json, INDEX ((CAST(a AS signed ARRAY))), {})"]
        }
    };
    let common = [
        "(a int DEFAULT 2, b int AS (a + 1) VIRTUAL, c int AS (a + 2) STORED, {})",
        "(a int INVISIBLE DEFAULT 2, {})",
    ];
    for (place, shape) in common.into_iter().chain(hidden).enumerate() {
        let (table, shape) =
            (format!("t{place}"), shape.replace("{}", "id int PRIMARY KEY, name text"));
        world.write(&format!("CREATE TABLE {table} {shape}")).await;
        let sql = format!("SELECT name FROM {table} WHERE id = ?");
        let insert = |id| format!("INSERT INTO {table} (id, name) VALUES ({id}, 'a')");
        world.assert_stays(&sql, &insert(2)).await;
        world.assert_ends(&sql, &insert(1), "a").await;
        world.assert_ends(&sql, &format!("DELETE FROM {table} WHERE id = 1"), "").await;
    }
}

async fn a_compressed_column_hides_no_write(world: World) {
    let columns = "(a text /*M! COMPRESSED */, b varchar(255) /*M! COMPRESSED */, id int PRIMARY KEY, name text)";
    world.write(&format!("CREATE TABLE packed {columns} ROW_FORMAT = COMPRESSED")).await;
    let insert = "INSERT INTO packed VALUES (repeat('a', 999), repeat('b', 255), 1, 'a')";
    world.assert_ends("SELECT name FROM packed WHERE id = ?", insert, "a").await;
}

async fn every_key_type_is_hashed_as_its_event_is(world: World) {
    // The type, the key as it is read and as it is written, and another.
    let keys = [
        ("tinyint", "-128", "-128", "127"),
        ("tinyint unsigned", "255", "255", "1"),
        ("mediumint", "-5", "-5", "5"),
        ("int unsigned", "4294967295", "4294967295", "1"),
        ("bigint", "-9223372036854775808", "-9223372036854775808", "0"),
        ("bigint unsigned", "18446744073709551615", "18446744073709551615", "1"),
        ("char(9)", "'Ann'", "'aNN  '", "'Bo'"),
        ("varchar(9) COLLATE utf8mb4_general_ci", "'Ann '", "'aNN   '", "'Bo'"),
        ("varchar(9) COLLATE latin1_swedish_ci", "'a''_'", "'A''_'", "'Bo'"),
        ("varchar(99) COLLATE utf8mb4_bin", "'e'", "'e '", "'É'"),
        ("binary(3)", "'abc'", "x'616263'", "'ABC'"),
        ("varbinary(3)", "'a '", "x'6120'", "'b'"),
    ];
    for (place, (kind, read, written, other)) in keys.into_iter().enumerate() {
        let table = format!("keyed{place}");
        world.write(&format!("CREATE TABLE {table} (`A b` {kind} PRIMARY KEY, name text)")).await;
        let sql = format!("SELECT name FROM {table} WHERE `a B` = {read} AND ? > 0");
        world.assert_stays(&sql, &format!("INSERT INTO {table} VALUES ({other}, 'other')")).await;
        world.assert_ends(&sql, &format!("INSERT INTO {table} VALUES ({written}, 'a')"), "a").await;
    }
}

#[cached(ttl = "1h", skip(world))]
async fn count_any(world: &World, text: &str, bytes: &[u8], number: u64) -> sqlx::Result<i64> {
    world.loads.add();
    let sql = "SELECT count(*) FROM keyed WHERE a = ? OR b = ? OR c = ?";
    sqlx::query_scalar(sql).bind(text).bind(bytes).bind(number).fetch_one(&world.db).await
}

async fn bound_values_are_hashed_so_too(world: World) {
    let columns =
        "a varchar(9) COLLATE utf8mb4_bin UNIQUE, b binary(3) UNIQUE, c bigint unsigned UNIQUE";
    world.write(&format!("CREATE TABLE keyed ({columns})")).await;
    let count = async || {
        (count_any(&world, "é", &[0, 255, 0], u64::MAX).await.unwrap(), world.loads.take())
    };
    assert_eq!(count().await, (0, 1));
    for (row, expected) in [
        ("'É', x'ff', 1", (0, 0)),
        ("'é ', NULL, NULL", (1, 1)),
        ("NULL, x'00ff', NULL", (2, 1)),
        ("NULL, NULL, 18446744073709551615", (3, 1)),
    ] {
        world.write(&format!("INSERT INTO keyed VALUES ({row})")).await;
        assert_eq!(count().await, expected, "{row}");
    }
}
