//! Random tables. They have one of two shapes, in varying types, so that any can stand in for another.

use super::values::Kind;
use super::writes;
use crate::dice::{Dice, VALUES};

/// The columns that a relation is sure to have. The first is its `id`, and the last is never a key.
pub type Shape = &'static [&'static str];
pub const WIDE: Shape = &["id", "a", "b", "s", "m", "y", "n"];
/// It shares one name with the other, for natural joins and for names without a table.
pub const NARROW: Shape = &["k", "a", "v"];

/// The pool's database is `near`.
pub const TABLES: [(&str, Shape); 7] = [
    ("t0", WIDE),
    ("t1", WIDE),
    ("t2", WIDE),
    ("parted", WIDE),
    ("far.t0", WIDE),
    ("pairs", NARROW),
    ("links", NARROW),
];

/// Each changes how some statement is parsed, or what it compares.
const SQL_MODES: [&str; 6] = [
    "PIPES_AS_CONCAT",
    "",
    "HIGH_NOT_PRECEDENCE",
    "PIPES_AS_CONCAT,ANSI_QUOTES,IGNORE_SPACE",
    "NO_BACKSLASH_ESCAPES",
    "PAD_CHAR_TO_FULL_LENGTH",
];

/// Columns beside the keys, each with a value. A row in the binlog can be read only by their lengths.
const OTHER_COLUMNS: [(&str, &str); 27] = [
    ("POINT", "POINT(1, 2)"),
    ("DECIMAL(30, 11)", "-1234567890123.456"),
    ("DECIMAL(3)", "7"),
    ("FLOAT", "1.5"),
    ("DOUBLE", "-2.5e100"),
    ("BIT(1)", "1"),
    ("BIT(17)", "70000"),
    ("YEAR", "2024"),
    ("DATE", "'0000-00-00'"),
    ("TIME", "'-838:59:59'"),
    ("TIME(1)", "'-00:00:00.5'"),
    ("TIME(6)", "'-01:02:03.000004'"),
    ("DATETIME", "'9999-12-31 23:59:59'"),
    ("DATETIME(3)", "'2024-02-29 01:02:03.456'"),
    ("TIMESTAMP(5) NULL", "'2024-02-29 01:02:03.45678'"),
    ("ENUM('p', 'q')", "'q'"),
    ("SET('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i')", "'a,i'"),
    ("CHAR(0)", "''"),
    ("CHAR(200)", "REPEAT('é', 150)"),
    ("VARCHAR(300)", "REPEAT('x', 260)"),
    ("BINARY(16)", "x'0100'"),
    ("TINYBLOB", "x'00ff'"),
    ("TEXT", "REPEAT('y', 300)"),
    ("MEDIUMTEXT", "'z'"),
    ("LONGBLOB", "''"),
    ("JSON", r#"'{"a": [1, 2.5, null], "b": "c"}'"#),
    ("INT INVISIBLE", "3"),
];

pub fn kind_of(column: &str) -> Kind {
    match column {
        "s" => Kind::Text,
        "m" => Kind::Numeral,
        "y" => Kind::Bytes,
        _ => Kind::Integer,
    }
}

pub fn integer_type(dice: &Dice) -> String {
    let width =
        dice.pick(&["TINYINT", "SMALLINT", "MEDIUMINT", "MEDIUMINT", "INT", "BIGINT", "BIGINT"]);
    format!("{width}{}", dice.pick(&["", "", " UNSIGNED"]))
}

pub struct Schema {
    /// Everything that has made it, with its first rows.
    pub sql: String,
    pub is_mariadb: bool,
    pub sql_mode: &'static str,
    /// The server can compare any two of them. The first is a loose one of `utf8mb4`.
    pub collations: [&'static str; 4],
    pub views: Vec<(&'static str, Shape)>,
    /// The tables whose `id` is unique, with its type.
    parents: Vec<(&'static str, String)>,
}

impl Schema {
    pub fn random(dice: &Dice, is_mariadb: bool, turn: usize) -> Self {
        let [newest, other, unpadded] = match is_mariadb {
            true => ["utf8mb4_uca1400_ai_ci", "utf8mb4_general_nopad_ci", "utf8mb4_nopad_bin"],
            false => ["utf8mb4_0900_ai_ci", "utf8mb4_0900_as_cs", "utf8mb4_0900_bin"],
        };
        let (general, unicode) = ("utf8mb4_general_ci", "utf8mb4_unicode_ci");
        let collations = [
            dice.pick(&[
                general,
                general,
                unicode,
                "utf8mb4_unicode_520_ci",
                newest,
                newest,
                other,
            ]),
            dice.pick(&["utf8mb4_bin", "utf8mb4_bin", unpadded]),
            dice.pick(&[
                "latin1_swedish_ci",
                "latin1_general_ci",
                "latin1_german2_ci",
                "latin1_bin",
            ]),
            dice.pick(&["utf8mb3_general_ci", "utf8mb3_unicode_ci", "utf8mb3_bin"]),
        ];
        let sql_mode = SQL_MODES[turn % SQL_MODES.len()];
        let sql = format!("SET sql_mode = '{sql_mode}';\n");
        let mut it = Self { sql, is_mariadb, sql_mode, collations, views: vec![], parents: vec![] };
        TABLES.into_iter().for_each(|(table, shape)| it.add_table(dice, table, shape));
        it.add_crowd();
        it.add(
            "CREATE TRIGGER spread AFTER UPDATE ON t2 FOR EACH ROW \
             UPDATE links SET v = NEW.n WHERE k = OLD.b",
        );
        it
    }

    pub fn add(&mut self, statement: impl AsRef<str>) {
        self.sql += statement.as_ref();
        self.sql += ";\n";
    }

    pub fn text_type(&self, dice: &Dice) -> String {
        // Past 255 bytes, the binlog gives a length in two.
        let name =
            dice.pick(&["VARCHAR(20)", "VARCHAR(20)", "VARCHAR(90)", "CHAR(20)", "CHAR(90)"]);
        format!("{name} COLLATE {}", self.collations[dice.pick(&[0, 0, 0, 1, 1, 2, 2, 3])])
    }

    fn column_type(&self, dice: &Dice, column: &str) -> String {
        match column {
            "b" if dice.percent(12) => dice.pick(&["DECIMAL(22, 1)", "INT(4) ZEROFILL"]).into(),
            "s" | "m" => self.text_type(dice),
            "y" => dice.pick(&["BINARY(3)", "VARBINARY(3)", "VARBINARY(300)"]).into(),
            "n" | "v" => "INT".into(),
            _ => integer_type(dice),
        }
    }

    fn add_table(&mut self, dice: &Dice, table: &'static str, shape: Shape) {
        let (id, prefix) = (shape[0], table.replace('.', "_"));
        let mut types: Vec<_> = shape.iter().map(|it| self.column_type(dice, it)).collect();
        let is_child = table != "parted" && !self.parents.is_empty() && dice.percent(35);
        let parent = is_child.then(|| dice.pick(&self.parents));
        if let Some((_, id_type)) = &parent {
            types[1].clone_from(id_type);
        }
        let mut parts: Vec<_> = shape.iter().zip(&types).map(|(a, b)| format!("{a} {b}")).collect();
        let mut others = Vec::new();
        for number in 0..dice.below(6) {
            // The first can't be in a table with partitions.
            let (other, value) = dice.pick(&OTHER_COLUMNS[usize::from(table == "parted")..]);
            parts.insert(dice.below(parts.len()), format!("{prefix}_{number} {other}"));
            others.push(format!("{prefix}_{number} = IF({id} % 4 = {number}, NULL, {value})"));
        }
        if dice.percent(30) {
            let how = dice.pick(&["VIRTUAL", "STORED"]);
            let column = format!("{prefix}_made INT AS ({} % 7) {how}", shape[shape.len() - 1]);
            parts.insert(dice.below(parts.len()), column);
        }
        let is_keyed = dice.percent(75);
        parts.push(format!("{} ({id})", if is_keyed { "PRIMARY KEY" } else { "KEY" }));
        let indexes: &[_] = match shape == WIDE {
            true => &["a", "b, a", "s", "m(2)", "y"],
            false => &["a"],
        };
        parts.extend(indexes.iter().filter(|_| dice.percent(90)).map(|it| format!("KEY ({it})")));
        let partitions = if table == "parted" { " PARTITION BY KEY (id) PARTITIONS 3" } else { "" };
        self.add(format!("CREATE TABLE {table} ({}){partitions}", parts.join(", ")));

        let places = (0..VALUES).filter(|place| *place == 0 || dice.percent(80));
        let row = |place| writes::row(dice, shape, &Kind::Integer.value(place).literal());
        let rows = places.map(row).collect::<Vec<_>>().join(", ");
        self.add(format!("INSERT IGNORE INTO {table} ({}) VALUES {rows}", shape.join(", ")));
        if !others.is_empty() {
            self.add(format!("UPDATE {table} SET {}", others.join(", ")));
        }
        if let Some((parent, _)) = parent {
            self.add_foreign_key(dice, table, parent);
        }
        if is_keyed && ["t0", "t1", "t2"].contains(&table) {
            self.parents.push((table, types.swap_remove(0)));
        }
    }

    fn add_foreign_key(&mut self, dice: &Dice, table: &str, parent: &str) {
        let action = || dice.pick(&["CASCADE", "CASCADE", "SET NULL"]);
        self.add(format!("UPDATE {table} SET a = NULL WHERE a NOT IN (SELECT id FROM {parent})"));
        self.add(format!(
            "ALTER TABLE {table} ADD FOREIGN KEY (a) REFERENCES near.{parent} (id) \
             ON DELETE {} ON UPDATE {}",
            action(),
            action()
        ));
    }

    /// A chain from its first team has too many rows, and only the last of them lead anywhere.
    fn add_crowd(&mut self) {
        let strangers = (1000..1260).map(|member| format!("(1, {member})"));
        let members = (1..=8).map(|member| format!("(1, {member}), (2, {member})"));
        let rows: Vec<_> = strangers.chain(members).collect();
        self.add("CREATE TABLE crowd (team INT, member INT, KEY (team))");
        self.add(format!("INSERT INTO crowd VALUES {}", rows.join(", ")));
    }
}
