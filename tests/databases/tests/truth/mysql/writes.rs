//! Random writes, most of which touch one row or two, and migrations.

use super::schema::{Schema, Shape, TABLES, WIDE, integer_type, kind_of};
use super::values::Kind;
use crate::dice::{Dice, VALUES};

const MIGRATIONS: usize = 11;

fn value(dice: &Dice, column: &str) -> String {
    match column {
        "n" | "v" => dice.below(100).to_string(),
        "id" | "k" => Kind::Integer.literal(dice),
        _ if dice.percent(10) => "NULL".into(),
        _ => kind_of(column).literal(dice),
    }
}

pub fn row(dice: &Dice, shape: Shape, id: &str) -> String {
    let values: Vec<_> = shape[1..].iter().map(|column| value(dice, column)).collect();
    format!("({id}, {})", values.join(", "))
}

pub fn statement(dice: &Dice, schema: &Schema) -> String {
    let ((table, shape), (other, other_shape)) = (dice.pick(&TABLES), dice.pick(&TABLES));
    let (id, last, names) = (shape[0], shape[shape.len() - 1], shape.join(", "));
    let (other_id, other_last) = (other_shape[0], other_shape[other_shape.len() - 1]);
    let integer = || Kind::Integer.literal(dice);
    let into = format!("INTO {table} ({names}) VALUES {}", row(dice, shape, &integer()));
    let set = || {
        let column = dice.pick(&shape[..shape.len() - 1]);
        format!("{column} = {}", value(dice, column))
    };
    let joined = format!("{table} x JOIN {other} z ON z.{other_id} = x.a");
    let number = dice.below(100);
    match dice.below(200) {
        0..20 => format!("INSERT {into}"),
        20..30 => format!("INSERT IGNORE {into}, {}", row(dice, shape, &integer())),
        30..48 => format!("INSERT {into} ON DUPLICATE KEY UPDATE a = VALUES(a), {last} = {number}"),
        48..66 => format!("REPLACE {into}"),
        66..116 => format!("UPDATE {table} SET {} WHERE {id} = {}", set(), integer()),
        116..152 => format!("UPDATE {table} SET {last} = {number} WHERE {id} = {}", integer()),
        152..160 => format!("UPDATE {table} SET {} WHERE a = {}", set(), integer()),
        // Values that were cut to fit their column.
        160..166 => format!("UPDATE {table} SET {last} = {number} WHERE {id} NOT BETWEEN -2 AND 8"),
        166..174 => format!(
            "UPDATE {joined} SET x.{last} = {number}, z.{other_last} = {number} WHERE x.{id} = {}",
            integer()
        ),
        174..178 => format!("DELETE x, z FROM {joined} WHERE x.{id} = {}", integer()),
        178..192 => format!("DELETE FROM {table} WHERE {id} = {}", integer()),
        192..197 => format!(
            "REPLACE INTO {table} ({id}, a, {last}) \
             SELECT {other_id}, a, {other_last} FROM {other} WHERE {other_id} = {}",
            integer()
        ),
        _ => migration(dice, schema, dice.below(MIGRATIONS)),
    }
}

pub fn sweep(step: usize) -> String {
    let update = |(place, (table, shape)): (usize, (&str, Shape))| {
        let (id, last) = (shape[0], shape[shape.len() - 1]);
        let value = Kind::Integer.value((step + 3 * place) % VALUES).literal();
        format!("UPDATE {table} SET {last} = 99 - {last} WHERE {id} = {value}")
    };
    TABLES.into_iter().enumerate().map(update).collect::<Vec<_>>().join("; ")
}

/// Every query still has its tables and columns afterwards.
pub fn migration(dice: &Dice, schema: &Schema, turn: usize) -> String {
    let (table, _) = dice.pick(&TABLES[..5]);
    let names = WIDE.join(", ");
    match turn % MIGRATIONS {
        0 => format!("ALTER TABLE {table} RENAME COLUMN a TO b, RENAME COLUMN b TO a"),
        1 => format!("ALTER TABLE {table} ADD added{} INT DEFAULT 1 FIRST", dice.below(1 << 30)),
        2 => format!("CREATE OR REPLACE VIEW plain AS SELECT {names} FROM {table} WHERE n > 20"),
        3 => format!("ALTER TABLE {table} MODIFY s {}", schema.text_type(dice)),
        4 => format!("ALTER TABLE {table} MODIFY b {} FIRST", integer_type(dice)),
        5 => "RENAME TABLE pairs TO spare, links TO pairs, spare TO links".into(),
        6 => format!("TRUNCATE {table}"),
        7 => format!("ALTER TABLE parted TRUNCATE PARTITION p{}", dice.below(3)),
        8 => format!("CREATE INDEX added{} ON {table} (a, b, s, y)", dice.below(1 << 30)),
        9 => format!("ALTER TABLE {table} MODIFY y {}", dice.pick(&["BINARY(3)", "VARBINARY(3)"])),
        _ => format!(
            "CREATE TABLE copy LIKE parted; INSERT INTO copy ({names}) SELECT {names} FROM parted \
             WHERE n > 20; DROP TABLE parted; ALTER TABLE copy RENAME parted"
        ),
    }
}
