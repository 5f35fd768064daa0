//! Random tables, views, functions and policies. All relations have the same columns, in varying
//! types, so that any can stand in for any other in a query.

use super::queries::Writer;
use super::values::Kind;
use super::writes;
use crate::dice::{Dice, VALUES};

/// `n` is never a key.
pub const COLUMNS: [(&str, Kind); 8] = [
    ("id", Kind::Integer),
    ("a", Kind::Integer),
    ("b", Kind::Integer),
    ("s", Kind::Text),
    ("m", Kind::Numeral),
    ("u", Kind::Uuid),
    ("y", Kind::Bytes),
    ("n", Kind::Integer),
];
pub const NAMES: &str = "id, a, b, s, m, u, y, n";

/// The role `tenant` reads the last only through its view.
pub const TABLES: [&str; 6] = ["t0", "t1", "parted", "t2", "parent", "secret"];
pub const MEMBERS: [&str; 3] = ["part0", "part1", "heir"];
pub const WITH_FUNCTIONS: [&str; 2] = ["t0", "t1"];
const TENANT: &str = "current_setting('app.tenant')::int";

#[derive(Default)]
pub struct Schema {
    /// Everything that has made it, with its first rows.
    pub sql: String,
    pub has_loose_collation: bool,
    /// Whether two values of `s` can be equal and look different.
    pub has_blurred_text: bool,
    pub views: Vec<String>,
    /// The tables whose `id` is unique.
    pub keyed: Vec<&'static str>,
    pub partition_key: &'static str,
    /// Those of `part0`.
    pub bounds: &'static str,
}

impl Schema {
    pub fn random(dice: &Dice, has_icu: bool) -> Self {
        let has_loose_collation = dice.percent(70) && has_icu;
        let mut it = Self { has_loose_collation, ..Self::default() };
        if has_loose_collation {
            it.has_blurred_text = true;
            it.add("CREATE COLLATION loose (provider = icu, locale = '@colStrength=secondary', deterministic = false)");
            it.add("CREATE DOMAIN loose_text AS text COLLATE loose");
        }
        TABLES.into_iter().for_each(|table| it.add_table(dice, table));
        it.add_crowd();
        it.add_functions();
        it.add_views(dice);
        it.add_policies(dice);
        it
    }

    fn add(&mut self, statement: impl AsRef<str>) {
        self.sql += statement.as_ref();
        self.sql += ";\n";
    }

    fn add_table(&mut self, dice: &Dice, table: &'static str) {
        let integer = || dice.pick(&["int2", "int4", "int8"]);
        let text = match dice.below(12) {
            0 if self.has_loose_collation => "text COLLATE loose",
            1 if self.has_loose_collation => "loose_text",
            2 => "char(3)",
            3..7 => "varchar(5)",
            _ => "text",
        };
        self.has_blurred_text |= text == "char(3)";
        let (id, a) = (integer(), integer());
        let b = if dice.percent(6) { "numeric" } else { integer() };
        let m = dice.pick(&["text", "varchar"]);
        let rest = format!("s {text}, m {m}, u uuid, y bytea, n int");
        let columns = format!("id {id} NOT NULL, a {a}, b {b}, {rest}");
        let mut is_keyed = dice.percent(75);
        if table == "parted" {
            let (key, method, bounds) = dice.pick(&[
                ("id", "RANGE", "FOR VALUES FROM (0) TO (9)"),
                ("a", "LIST", "FOR VALUES IN (1, 3, 5, 7, 9, 11, NULL)"),
            ]);
            (self.partition_key, self.bounds) = (key, bounds);
            is_keyed &= key == "id";
            self.add(format!("CREATE TABLE parted ({columns}) PARTITION BY {method} ({key})"));
            self.add(format!("CREATE TABLE part0 PARTITION OF parted {bounds}"));
            self.add(format!("CREATE TABLE part1 (b {b}, {rest}, a {a}, id {id} NOT NULL)"));
            self.add("ALTER TABLE parted ATTACH PARTITION part1 DEFAULT");
        } else {
            self.add(format!("CREATE TABLE {table} ({columns})"));
        }
        if is_keyed {
            self.add(format!("ALTER TABLE {table} ADD PRIMARY KEY (id)"));
        }
        self.add_indexes(dice, table, is_keyed);
        self.add_rows(dice, table);
        if table == "parent" {
            self.add("CREATE TABLE heir (extra int) INHERITS (parent)");
            self.add_indexes(dice, "heir", false);
            self.add_rows(dice, "heir");
        } else if table != "parted" && !self.keyed.is_empty() && dice.percent(40) {
            let target = dice.pick(&self.keyed);
            let action = || dice.pick(&["CASCADE", "CASCADE", "SET NULL"]);
            self.add(format!(
                "UPDATE {table} SET a = NULL WHERE a NOT IN (SELECT id FROM ONLY {target})"
            ));
            self.add(format!(
                "ALTER TABLE {table} ADD FOREIGN KEY (a) REFERENCES {target} ON DELETE {} ON UPDATE {}",
                action(),
                action()
            ));
        }
        self.keyed.extend(is_keyed.then_some(table));
        if dice.percent(50) {
            self.add(format!("ANALYZE {table}"));
        }
    }

    fn add_indexes(&mut self, dice: &Dice, table: &str, is_keyed: bool) {
        let id = if is_keyed { 0 } else { 95 };
        for (columns, chance) in
            [("id", id), ("a", 90), ("b", 50), ("b, a", 85), ("s", 95), ("m, u", 85), ("y, u", 85)]
        {
            if dice.percent(chance) {
                self.add(format!("CREATE INDEX ON {table} ({columns})"));
            }
        }
    }

    fn add_rows(&mut self, dice: &Dice, table: &str) {
        let ids = (1..=VALUES).filter(|id| *id == 1 || dice.percent(70));
        let rows: Vec<_> = ids.map(|id| writes::row(dice, &id.to_string())).collect();
        self.add(format!("INSERT INTO {table} ({NAMES}) VALUES {}", rows.join(", ")));
    }

    /// A chain from its first team has too many rows, and only the last of them lead anywhere.
    fn add_crowd(&mut self) {
        self.add("CREATE TABLE crowd (team int, member int); CREATE INDEX ON crowd (team)");
        self.add("INSERT INTO crowd SELECT 1, NULL FROM generate_series(1, 260)");
        self.add(format!(
            "INSERT INTO crowd SELECT team, member FROM generate_series(1, 2) team, generate_series(1, {VALUES}) member"
        ));
    }

    fn add_functions(&mut self) {
        for (signature, body) in [
            ("same(int8) RETURNS int8", "$1"),
            ("next_of(int8) RETURNS int8", "$1 + 1"),
            ("unpadded(bpchar) RETURNS text", "$1::text"),
        ] {
            self.add(format!(
                "CREATE FUNCTION {signature} IMMUTABLE LANGUAGE sql AS 'SELECT {body}'"
            ));
        }
        for table in WITH_FUNCTIONS {
            self.add(format!(
                "CREATE FUNCTION {table}_with(int8) RETURNS SETOF {table} STABLE LANGUAGE sql AS \
                 'SELECT * FROM {table} WHERE a = $1'"
            ));
            // It is not immutable at all, and the planner leaves only its result in a plan.
            self.add(format!(
                "CREATE FUNCTION {table}_total() RETURNS int8 IMMUTABLE LANGUAGE plpgsql AS \
                 'BEGIN RETURN (SELECT sum(n) FROM {table}); END'"
            ));
        }
    }

    fn add_views(&mut self, dice: &Dice) {
        self.add(format!("CREATE VIEW shown AS SELECT {NAMES} FROM secret"));
        for (view, table) in [("plain0", "t1"), ("plain1", dice.pick(&["parted", "parent"]))] {
            let options = if dice.percent(25) { "WITH (security_barrier)" } else { "" };
            self.add(format!("CREATE VIEW {view} {options} AS SELECT {NAMES} FROM {table}"));
            self.views.push(view.into());
        }
        let query = Writer::without_parameters(dice, self).relation(&[], 1);
        self.add(format!("CREATE VIEW derived AS {query}"));
        self.views.push("derived".into());
    }

    fn add_policies(&mut self, dice: &Dice) {
        self.add("GRANT SELECT ON ALL TABLES IN SCHEMA public TO tenant");
        self.add("REVOKE SELECT ON secret FROM tenant");
        for table in ["t0", "t1", "parted", "t2", "parent", "part0", "heir"] {
            if ["t1", "t2", "part0"].contains(&table) || dice.percent(35) {
                self.add(format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY"));
                self.add(format!("CREATE POLICY own ON {table} USING ({})", policy(dice, table)));
            }
        }
    }
}

/// Only `t0` is read by others' policies, so that none is recursive.
pub fn policy(dice: &Dice, table: &str) -> String {
    let kind = match table {
        "t0" | "t1" | "part0" => dice.below(3),
        "t2" => 4,
        _ => dice.below(5),
    };
    match kind {
        0 => format!("id % 2 = {TENANT} % 2"),
        1 => format!("b = {TENANT} OR n > 50"),
        2 => "n % 2 = 0".into(),
        3 => format!("a IN (SELECT id FROM t0 WHERE b = {TENANT} OR n > 30)"),
        _ => format!("EXISTS (SELECT FROM t0 WHERE t0.a = {table}.id AND t0.n % 2 = {TENANT} % 2)"),
    }
}
