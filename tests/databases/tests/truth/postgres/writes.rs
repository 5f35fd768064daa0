//! Random writes, most of which touch one row or two, and migrations.

use super::schema::{COLUMNS, MEMBERS, NAMES, Schema, TABLES, policy};
use super::values::Kind;
use crate::dice::{Dice, VALUES};

fn value(dice: &Dice, (column, kind): (&str, Kind)) -> String {
    match column {
        "n" => dice.below(100).to_string(),
        "id" => dice.literal(kind),
        _ if dice.percent(10) => "NULL".into(),
        _ => dice.literal(kind),
    }
}

pub fn row(dice: &Dice, id: &str) -> String {
    let values: Vec<_> = COLUMNS[1..].iter().map(|column| value(dice, *column)).collect();
    format!("({id}, {})", values.join(", "))
}

fn any_table(dice: &Dice) -> &'static str {
    if dice.percent(20) { dice.pick(&MEMBERS) } else { dice.pick(&TABLES) }
}

pub fn statement(dice: &Dice, schema: &Schema) -> String {
    let table = any_table(dice);
    let id = || dice.literal(Kind::Integer);
    let insert = |rows: String| format!("INSERT INTO {table} ({NAMES}) VALUES {rows}");
    let set = || {
        let column = dice.pick(&[0, 1, 1, 2, 2, 3, 3, 4, 5, 6].map(|it| COLUMNS[it]));
        format!("UPDATE {table} SET {} = {}", column.0, value(dice, column))
    };
    match dice.below(100) {
        0..15 if schema.keyed.contains(&table) => format!(
            "{} ON CONFLICT (id) DO UPDATE SET b = excluded.b, s = excluded.s, n = excluded.n",
            insert(row(dice, &id()))
        ),
        0..22 => insert(row(dice, &id())),
        22..27 => {
            insert(format!("{}, {} ON CONFLICT DO NOTHING", row(dice, &id()), row(dice, &id())))
        }
        27..57 => format!("{} WHERE id = {}", set(), id()),
        57..80 => format!("UPDATE {table} SET n = {} WHERE id = {}", dice.below(100), id()),
        80..84 => format!("UPDATE {table} SET a = b, b = a WHERE id IN ({}, {})", id(), id()),
        84..87 => format!("{} WHERE a = {}", set(), id()),
        87..97 => format!("DELETE FROM {table} WHERE id = {}", id()),
        _ => format!(
            "WITH gone AS (DELETE FROM {table} WHERE id = {} RETURNING *) \
             INSERT INTO {} ({NAMES}) SELECT {NAMES} FROM gone",
            id(),
            any_table(dice)
        ),
    }
}

pub fn sweep(step: usize) -> String {
    let update = |(place, table)| {
        format!("UPDATE {table} SET n = 99 - n WHERE id = {}", (step + 3 * place) % VALUES + 1)
    };
    TABLES.into_iter().enumerate().map(update).collect::<Vec<_>>().join("; ")
}

pub fn migration(dice: &Dice, schema: &Schema, turn: usize) -> String {
    let table = dice.pick(&TABLES);
    let swap_names = |table| {
        format!(
            "ALTER TABLE {table} RENAME a TO c; ALTER TABLE {table} RENAME b TO a; \
             ALTER TABLE {table} RENAME c TO b; SELECT seawall.watch('{table}');"
        )
    };
    match turn % 8 {
        0 => format!("TRUNCATE {table} CASCADE"),
        // Not a table whose rows a function returns: a prepared call would keep their old names.
        1 => ["t2", "parted", "parent"].map(swap_names).concat(),
        2 => format!("TRUNCATE {}", dice.pick(&MEMBERS)),
        3 => format!("ALTER POLICY own ON t1 USING ({})", policy(dice, "t1")),
        4 => format!(
            "ALTER TABLE parted DETACH PARTITION part0; UPDATE part0 SET n = n + 1; \
             ALTER TABLE parted ATTACH PARTITION part0 {}; SELECT seawall.watch('parted')",
            schema.bounds
        ),
        5 => format!("CREATE OR REPLACE VIEW shown AS SELECT {NAMES} FROM secret WHERE n > 40"),
        6 => format!(
            "ALTER TABLE {table} ADD added int DEFAULT 1; CREATE INDEX ON {table} (id, a, b, s); \
             ANALYZE {table}; SELECT seawall.watch('{table}')"
        ),
        _ => "CREATE OR REPLACE FUNCTION same(int8) RETURNS int8 IMMUTABLE LANGUAGE sql AS 'SELECT 9 - $1'".into(),
    }
}
