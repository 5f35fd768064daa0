//! Random queries. Each gives one column of text, and the same rows under any plan.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::arguments::Parameter;
use super::schema::{COLUMNS, MEMBERS, NAMES, Schema, TABLES, WITH_FUNCTIONS};
use super::traps::needs_tenant;
use crate::dice::{Dice, VALUES};

pub struct Query {
    pub sql: String,
    pub parameters: Vec<Parameter>,
    /// If there is one, the query runs as the role `tenant`, with this in `app.tenant`.
    pub tenant: Option<usize>,
    /// False if the server would keep a function's old result in a prepared plan.
    pub is_persistent: bool,
}

impl Query {
    /// With a `turn`, it is that one of the traps.
    pub fn random(dice: &Dice, schema: &Schema, turn: Option<usize>) -> Self {
        let is_tenant = turn.map_or_else(|| dice.percent(30), needs_tenant);
        let tenant = is_tenant.then(|| 1 + dice.below(2));
        let writer = Writer {
            parameters: Some(RefCell::default()),
            is_tenant,
            is_tame: dice.percent(75),
            ..Writer::without_parameters(dice, schema)
        };
        let sql = turn.map_or_else(|| writer.query(), |turn| writer.trap(turn));
        let parameters = writer.parameters.unwrap_or_default().into_inner();
        Self { is_persistent: !sql.contains("_total()"), sql, parameters, tenant }
    }
}

/// `FROM … WHERE …`, and the aliases in it.
pub struct Block {
    pub sql: String,
    pub aliases: Vec<String>,
}

/// In its methods, `outer` is the aliases that the text may refer to, and `depth` is how many levels
/// of subqueries it may have.
pub struct Writer<'a> {
    pub dice: &'a Dice,
    pub schema: &'a Schema,
    parameters: Option<RefCell<Vec<Parameter>>>,
    is_tenant: bool,
    /// Whether it leaves out what is sure to give a whole table. Faults hide among the rest.
    is_tame: bool,
    aliases: Cell<usize>,
}

impl<'a> Writer<'a> {
    pub fn without_parameters(dice: &'a Dice, schema: &'a Schema) -> Self {
        Self {
            dice,
            schema,
            parameters: None,
            is_tenant: false,
            is_tame: true,
            aliases: Cell::new(0),
        }
    }

    pub fn roll(&self, tame: Range<usize>) -> usize {
        self.dice.roll(self.is_tame, tame)
    }

    pub fn has_loose_collation(&self) -> bool {
        self.schema.has_loose_collation
    }

    /// The parameter, or a constant of its type.
    pub fn value(&self, parameter: Parameter) -> String {
        match self.parameters.is_some() && self.dice.percent(92) {
            true => self.parameter(parameter),
            false => parameter.literal(self.dice.below(VALUES)),
        }
    }

    pub fn parameter(&self, parameter: Parameter) -> String {
        let mut parameters = self.parameters.as_ref().expect("a view has none").borrow_mut();
        let place = parameters.iter().position(|it| *it == parameter).unwrap_or_else(|| {
            parameters.push(parameter);
            parameters.len() - 1
        });
        format!("${}::{}", place + 1, parameter.type_name())
    }

    fn alias(&self) -> String {
        format!("x{}", self.aliases.replace(self.aliases.get() + 1))
    }

    fn query(&self) -> String {
        let Block { sql, aliases } = match self.dice.below(100) {
            0..2 => self.block_on_crowd(),
            2..50 => self.block(&[], 0),
            50..93 => self.block(&[], 1),
            _ => self.block(&[], 2),
        };
        if self.dice.percent(8) {
            return format!(
                "SELECT ROW(count(*), sum({}.n))::text {sql}",
                self.dice.pick(&aliases)
            );
        }
        let column =
            |alias| format!("{alias}.id, {alias}.n, {alias}.{}", self.dice.pick(&COLUMNS).0);
        let mut columns: Vec<_> = aliases.iter().map(column).collect();
        match self.roll(0..96) {
            0..10 => columns.push(self.scalar(&aliases, 0)),
            10..14 => columns.push(self.scalar(&[], 0)),
            96.. => columns.push(format!("{}_total()", self.dice.pick(&WITH_FUNCTIONS))),
            14..18 => columns.push(format!("sum({}.n) OVER ()", self.dice.pick(&aliases))),
            _ => {}
        }
        let row = format!("ROW({})::text", columns.join(", "));
        match self.dice.below(12) {
            0 => format!("SELECT {row} {sql} ORDER BY 1 LIMIT 2"),
            1 => format!("SELECT DISTINCT {row} {sql}"),
            _ => format!("SELECT {row} {sql}"),
        }
    }

    fn block_on_crowd(&self) -> Block {
        let aliases = vec![self.alias(), self.alias()];
        let [first, second] = [&aliases[0], &aliases[1]];
        let sql = format!(
            "FROM crowd JOIN {} {first} ON {first}.id = crowd.member LEFT JOIN {} {second} ON {} \
             WHERE crowd.team = {}",
            self.table(),
            self.table(),
            self.link(second, &aliases[..1]),
            self.integer()
        );
        Block { sql, aliases }
    }

    pub fn block(&self, outer: &[String], depth: usize) -> Block {
        let first = self.alias();
        let mut sql = format!("FROM {}", self.source(&first, outer, depth));
        let mut aliases = vec![first];
        let is_top = aliases[0] == "x0";
        let joins = self.dice.pick(if is_top { &[0, 0, 1, 1, 1, 2] } else { &[0, 0, 0, 0, 0, 1] });
        let mut conditions = Vec::new();
        for _ in 0..joins {
            sql += &self.join(&mut aliases, &mut conditions, depth);
        }
        let anchor =
            if self.roll(0..1) < 50 { aliases[0].clone() } else { self.dice.pick(&aliases) };
        match self.roll(10..100) {
            0..10 => conditions.push(self.residue(&anchor)),
            _ if outer.is_empty() => conditions.push(self.filter(&anchor)),
            _ => conditions.push(self.link(&anchor, outer)),
        }
        if depth > 0 && self.dice.percent(40) {
            conditions.push(self.sublink(&aliases, depth - 1));
        }
        Block { sql: format!("{sql} WHERE {}", conditions.join(" AND ")), aliases }
    }

    fn join(
        &self,
        aliases: &mut Vec<String>,
        conditions: &mut Vec<String>,
        depth: usize,
    ) -> String {
        let (alias, earlier) = (self.alias(), aliases.clone());
        aliases.push(alias.clone());
        let source = || self.source(&alias, &[], depth);
        let link = || self.link(&alias, &earlier);
        let inner_or_left = self.dice.pick(&["JOIN", "LEFT JOIN"]);
        match self.roll(25..100) {
            0..15 => format!(" RIGHT JOIN {} ON {}", source(), link()),
            15..25 => {
                let other = self.integer_column(&self.dice.pick(&earlier));
                format!(" FULL JOIN {} ON {} = {other}", source(), self.integer_column(&alias))
            }
            25..75 => format!(" {inner_or_left} {} ON {}", source(), link()),
            75..80 => {
                conditions.push(self.filter(&alias));
                format!(" CROSS JOIN {}", source())
            }
            80..91 => {
                let relation = self.relation(&earlier, depth.saturating_sub(1));
                format!(" {inner_or_left} LATERAL ({relation}) {alias} ON true")
            }
            _ => {
                let nested = self.alias();
                aliases.push(nested.clone());
                format!(
                    " {inner_or_left} ({} {} {} {nested} ON {}) ON {}",
                    source(),
                    self.dice.pick(&["JOIN", "LEFT JOIN"]),
                    self.table(),
                    self.link(&nested, std::slice::from_ref(&alias)),
                    link()
                )
            }
        }
    }

    fn table(&self) -> String {
        match self.roll(12..100) {
            0..16 if !self.schema.views.is_empty() => self.dice.pick(&self.schema.views),
            16..21 => self.dice.pick(&MEMBERS).into(),
            21..23 => "ONLY parent".into(),
            _ => match self.dice.pick(&TABLES) {
                "secret" if self.is_tenant || self.dice.percent(30) => "shown".into(),
                table => table.into(),
            },
        }
    }

    fn source(&self, alias: &str, outer: &[String], depth: usize) -> String {
        match self.roll(4..100) {
            0..4 => format!(
                "{} {}{alias} (a, b, id)",
                self.dice.pick(&["t0", "t2", "parted"]),
                self.dice.pick(&["", "AS "])
            ),
            4..8 => format!("{}_with({}) {alias}", self.dice.pick(&WITH_FUNCTIONS), self.integer()),
            8..52 if depth > 0 => {
                let outer = if self.dice.percent(30) { outer } else { &[] };
                format!("({}) {alias}", self.relation(outer, depth - 1))
            }
            _ => format!("{} {alias}", self.table()),
        }
    }

    /// The usual columns, from any of `aliases`. Where equal rows are merged, they must look the same.
    fn columns(&self, aliases: &[String], is_merged: bool) -> String {
        let column = |(name, _): (&str, _)| {
            let column = format!("{}.{name}", self.dice.pick(aliases));
            match name {
                "s" if is_merged && self.schema.has_blurred_text => format!("lower({column}) AS s"),
                "s" if self.has_loose_collation() && self.dice.percent(10) => {
                    format!("{column} COLLATE loose AS s")
                }
                "b" if self.dice.percent(8) => format!("coalesce({column}, 2) AS b"),
                _ => column,
            }
        };
        COLUMNS.map(column).join(", ")
    }

    /// Often with no filter of its own, so that one from outside stops above its top node.
    fn body(&self, outer: &[String], depth: usize) -> Block {
        if !outer.is_empty() || self.roll(0..1) < 30 {
            return self.block(outer, depth);
        }
        let alias = self.alias();
        Block { sql: format!("FROM {} {alias}", self.table()), aliases: vec![alias] }
    }

    /// A query with the usual columns.
    pub fn relation(&self, outer: &[String], depth: usize) -> String {
        let select = |is_merged, Block { sql, aliases }| {
            format!("{} {sql}", self.columns(&aliases, is_merged))
        };
        let body = || self.body(outer, depth);
        match self.dice.below(100) {
            0..8 => format!("SELECT {}", select(false, body())),
            8..12 => format!("SELECT {} OFFSET 0", select(false, body())),
            12..32 => format!(
                "SELECT {} ORDER BY 8, 1, 2, 3, 4, 5, 6, 7 LIMIT 3 OFFSET {}",
                select(true, body()),
                self.dice.below(2)
            ),
            32..37 => format!("SELECT DISTINCT {}", select(true, body())),
            37..42 => format!(
                "SELECT DISTINCT ON (2) {} ORDER BY 2, 8, 1, 3, 4, 5, 6, 7",
                select(true, body())
            ),
            42..70 => format!(
                "(SELECT {}) {} (SELECT {})",
                select(true, self.block(outer, depth)),
                self.dice.pick(&[
                    "UNION",
                    "UNION",
                    "UNION",
                    "UNION ALL",
                    "UNION ALL",
                    "INTERSECT",
                    "EXCEPT",
                    "EXCEPT ALL"
                ]),
                select(true, self.block(outer, depth))
            ),
            70..77 => {
                let Block { sql, aliases } = body();
                let x = &aliases[0];
                format!(
                    "SELECT max({x}.id) id, {x}.a, count(*) b, min(lower({x}.s)) s, min({x}.m) m, \
                     {x}.u, NULL::bytea y, sum({x}.n) n {sql} GROUP BY {}",
                    if self.dice.percent(25) {
                        format!("ROLLUP ({x}.a, {x}.u)")
                    } else {
                        format!("{x}.a, {x}.u")
                    }
                )
            }
            77..85 => {
                let Block { sql, aliases } = body();
                let x = &aliases[0];
                format!(
                    "SELECT {x}.id, {x}.a, rank() OVER (ORDER BY {x}.n) b, {x}.s, {x}.m, {x}.u, {x}.y, \
                     sum({x}.n) OVER (PARTITION BY {x}.a) n {sql}"
                )
            }
            85..92 => {
                let (name, how) =
                    (self.alias(), self.dice.pick(&["", "MATERIALIZED", "NOT MATERIALIZED"]));
                format!(
                    "WITH {name} AS {how} (SELECT {}) SELECT {NAMES} FROM {name}",
                    select(false, body())
                )
            }
            _ => self.recursion(outer),
        }
    }

    fn recursion(&self, outer: &[String]) -> String {
        let (name, alias, table) = (self.alias(), self.alias(), self.table());
        let columns = self.columns(std::slice::from_ref(&alias), true);
        let start = if outer.is_empty() { self.filter(&alias) } else { self.link(&alias, outer) };
        format!(
            "WITH RECURSIVE {name} AS (SELECT {columns} FROM {table} {alias} WHERE {start} UNION \
             SELECT {columns} FROM {name} JOIN {table} {alias} ON {}) SELECT {NAMES} FROM {name}",
            self.link(&alias, std::slice::from_ref(&name))
        )
    }
}
