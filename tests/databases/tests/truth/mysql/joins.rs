//! Random `FROM … WHERE …`.

use super::schema::{NARROW, Shape, TABLES, WIDE};
use super::writer::{Source, Writer};

pub struct Block {
    pub sql: String,
    pub sources: Vec<Source>,
}

impl Writer<'_> {
    /// With up to so many joins.
    pub fn joined_block(&self, outer: &[Source], joins: usize, depth: usize) -> Block {
        let (text, first) = self.source(outer, depth);
        let mut block = Block { sql: format!("FROM {text}"), sources: vec![first] };
        let mut conditions = Vec::new();
        for _ in 0..joins {
            self.join(&mut block, &mut conditions, depth);
        }
        let Block { sql, sources } = block;
        let anchor =
            if self.dice.percent(70) { sources[0].clone() } else { self.dice.pick(&sources) };
        conditions.push(match self.roll(8..100) {
            0..8 => self.residue(&anchor),
            8..20 if depth > 0 => self.membership(&anchor, "IN", outer, depth - 1),
            _ if outer.is_empty() => self.filter(&anchor),
            _ => self.link(&anchor, outer),
        });
        if depth > 0 && self.dice.percent(40) {
            let sublink = self.sublink(&[&sources, outer].concat(), depth - 1);
            conditions.insert(self.dice.below(conditions.len() + 1), sublink);
        }
        let and = format!("{}AND ", self.gap());
        Block { sql: format!("{sql}{}WHERE {}", self.gap(), conditions.join(&and)), sources }
    }

    pub fn block(&self, outer: &[Source], depth: usize) -> Block {
        self.joined_block(outer, usize::from(self.dice.percent(22)), depth)
    }

    /// Often with no filter of its own, so that only one from outside could bound it.
    pub fn body(&self, outer: &[Source], depth: usize) -> Block {
        if !outer.is_empty() || self.dice.percent(45) {
            return self.block(outer, depth);
        }
        let (text, first) = self.source(&[], depth);
        let mut block = Block { sql: format!("FROM {text}"), sources: vec![first] };
        if self.dice.percent(25) {
            let (text, second) = self.table();
            let how = self.dice.pick(&["JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN"]);
            block.sql += &format!(" {how} {text} ON {}", self.link(&second, &block.sources));
            block.sources.push(second);
        }
        block
    }

    pub fn block_on_crowd(&self) -> Block {
        let ((first_text, first), (second_text, second)) = (self.table(), self.table());
        let sql = format!(
            "FROM crowd JOIN {first_text} ON {} = crowd.member LEFT JOIN {second_text} ON {} \
             WHERE crowd.team = {}",
            self.integer_key(&first),
            self.link(&second, std::slice::from_ref(&first)),
            self.integer()
        );
        Block { sql, sources: vec![first, second] }
    }

    fn join(&self, block: &mut Block, conditions: &mut Vec<String>, depth: usize) {
        let earlier = block.sources.clone();
        let how = self.dice.pick(&["JOIN", "JOIN", "LEFT JOIN", "LEFT OUTER JOIN", "RIGHT JOIN"]);
        let form = self.dice.below(100);
        if form < 6 && !self.schema.is_mariadb {
            let (name, shape) = (self.new_name(), self.any_shape());
            let relation = self.relation(shape, &earlier, depth.saturating_sub(1));
            let how = self.dice.pick(&["JOIN", "LEFT JOIN"]);
            block.sql += &format!(" {how} LATERAL ({relation}) {name} ON TRUE");
            block.sources.push(Source { name, shape });
            return;
        }
        let (text, source) = self.source(&[], depth);
        block.sources.push(source.clone());
        let link = || self.link(&source, &earlier);
        block.sql += &match form {
            0..46 => format!(" {how} {text} ON {}", link()),
            46..51 => format!(
                " {} {text} ON {}",
                self.dice.pick(&["STRAIGHT_JOIN", "CROSS JOIN"]),
                link()
            ),
            51..63 => {
                let are_wide = source.shape == WIDE && earlier[0].shape == WIDE;
                let columns: &[_] = if are_wide { &["id", "a", "s", "y", "a, b"] } else { &["a"] };
                format!(" {how} {text} USING ({})", self.dice.pick(columns))
            }
            63..71 => format!(" NATURAL {how} {text}"),
            71..81 => {
                conditions.push(if self.dice.percent(75) { link() } else { self.filter(&source) });
                format!("{} {text}", self.dice.pick(&[",", ",", " CROSS JOIN", " JOIN"]))
            }
            _ => {
                let (nested_text, nested) = self.table();
                let inner = format!(
                    "{text} {} {nested_text} ON {}",
                    self.dice.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN"]),
                    self.link(&nested, std::slice::from_ref(&source))
                );
                let on = self.link(self.dice.pick(&[&source, &nested]), &earlier);
                block.sources.push(nested);
                // Without brackets, each `ON` belongs to the nearest join that needs one.
                match self.dice.below(10) {
                    0 => format!(" {how} {inner} ON {on}"),
                    1 => format!(
                        " {how} {text} {} {nested_text} ON {on}",
                        self.dice.pick(&["JOIN", "CROSS JOIN", "STRAIGHT_JOIN", "NATURAL JOIN"])
                    ),
                    _ => format!(" {how} ({inner}) ON {on}"),
                }
            }
        };
    }

    pub fn any_shape(&self) -> Shape {
        if self.dice.percent(if self.is_careless { 50 } else { 25 }) { NARROW } else { WIDE }
    }

    /// A table, a view or a common table expression.
    pub fn table(&self) -> (String, Source) {
        if let Some(Source { name: expression, shape }) = self.unread_expressions.borrow_mut().pop()
        {
            let name = self.new_name();
            return (format!("{expression} {name}"), Source { name, shape });
        }
        let expressions = self.expressions.borrow();
        let owned = |(name, shape): (&str, Shape)| Source { name: name.into(), shape };
        let Source { name: table, shape } = match self.dice.below(100) {
            0..45 if !expressions.is_empty() => self.dice.pick(&expressions),
            45..65 if !self.schema.views.is_empty() => owned(self.dice.pick(&self.schema.views)),
            65..85 if self.is_careless => owned(self.dice.pick(&TABLES[5..])),
            _ => owned(self.dice.pick(&TABLES)),
        };
        let name = self.new_name();
        match self.dice.below(20) {
            0..3 => (table.clone(), Source { name: table.replace("far.", ""), shape }),
            3 if !table.contains('.') => (format!("near.`{table}` {name}"), Source { name, shape }),
            4 => (format!("{table} AS {name}"), Source { name, shape }),
            _ => (format!("{table} {name}"), Source { name, shape }),
        }
    }

    fn source(&self, outer: &[Source], depth: usize) -> (String, Source) {
        if depth == 0 || self.dice.percent(60) {
            return self.table();
        }
        // MariaDB's derived tables see nothing outside, and have no list of columns.
        let is_mysql = !self.schema.is_mariadb;
        let outer = if is_mysql && self.dice.percent(30) { outer } else { &[] };
        let (name, shape) = (self.new_name(), self.any_shape());
        let relation = self.relation(shape, outer, depth - 1);
        let columns = if is_mysql { self.column_list(shape) } else { String::new() };
        (format!("({relation}) {name}{columns}"), Source { name, shape })
    }

    /// Mostly none. Otherwise it swaps the names of two keys.
    pub fn column_list(&self, shape: Shape) -> String {
        match self.dice.percent(25) {
            true => format!(" ({}, {}, {})", shape[1], shape[0], shape[2..].join(", ")),
            false => String::new(),
        }
    }
}
