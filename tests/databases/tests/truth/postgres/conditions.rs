//! Random conditions. Most are equalities that bound rows, and many only look like one.

use super::arguments::Parameter;
use super::queries::Writer;
use super::values::Kind;

impl Writer<'_> {
    pub fn integer_column(&self, alias: &str) -> String {
        format!("{alias}.{}", self.dice.pick(&["id", "id", "a", "a", "b"]))
    }

    pub fn integer(&self) -> String {
        self.value(self.dice.pick(&[
            Parameter::Int8,
            Parameter::Int8,
            Parameter::Int4,
            Parameter::Int2,
        ]))
    }

    /// Compares a column of `alias` with the statement's values.
    pub fn filter(&self, alias: &str) -> String {
        let column = self.integer_column(alias);
        let text = || self.value(Parameter::Text);
        match self.roll(0..77) {
            0..42 => format!("{column} = {}", self.integer()),
            42..46 => format!("{} = {column}", self.dice.literal(Kind::Integer)),
            46..50 => format!("{column} = ANY ({})", self.value(Parameter::Integers)),
            50..53 => format!("{column} IN ({}, {})", self.integer(), self.integer()),
            53..61 => self.equal_texts(&format!("{alias}.s"), &text()),
            61..63 => format!("{alias}.s = ANY ({})", self.value(Parameter::Texts)),
            63..65 => format!("{alias}.m = {}", self.value(Parameter::Numeral)),
            65..68 => format!("{alias}.u = {}", self.value(Parameter::Uuid)),
            68..71 => format!("{alias}.y = {}", self.value(Parameter::Bytes)),
            71..77 => format!("({} OR {})", self.filter(alias), self.filter(alias)),
            77..80 => format!("({} OR {})", self.filter(alias), self.residue(alias)),
            80..82 => format!("({} AND {})", self.filter(alias), self.residue(alias)),
            82..85 => {
                format!("{column} = {}({})", self.dice.pick(&["same", "next_of"]), self.integer())
            }
            85..89 if self.has_loose_collation() => {
                self.loosely_equal(&format!("{alias}.s"), &text())
            }
            85..96 => self.cast_filter(alias, &column),
            _ => self.near_miss(&column),
        }
    }

    fn cast_filter(&self, alias: &str, column: &str) -> String {
        let numeral = || self.value(Parameter::Numeral);
        match self.dice.below(8) {
            0 => format!(
                "{column}::{} = {}",
                self.dice.pick(&["int2", "int8", "numeric"]),
                self.integer()
            ),
            1 => format!(
                "{column} = {}::{}",
                self.integer(),
                self.dice.pick(&["int2", "numeric", "float8"])
            ),
            2 => format!("{column} = ({} + 0.4)::int", self.integer()),
            3 => format!("{column}::text = {}", numeral()),
            4 | 5 => format!("{column} = {}::int", numeral()),
            6 => format!("{alias}.m::int = {}", self.integer()),
            _ => format!("{alias}.m::int::text = {}", numeral()),
        }
    }

    fn near_miss(&self, column: &str) -> String {
        let value = self.integer();
        match self.dice.below(6) {
            0 => format!("{column} IS NOT DISTINCT FROM {value}"),
            1 => format!("({column} = {value}) IS NOT TRUE"),
            2 => format!("coalesce({column}, 1) = {value}"),
            3 => format!("CASE WHEN {column} = {value} THEN true ELSE {column} = 2 END"),
            4 => format!("{column} <> ALL (ARRAY[{value}, 2])"),
            _ => format!("{column} >= {value}"),
        }
    }

    fn equal_texts(&self, left: &str, right: &str) -> String {
        match self.roll(45..100) {
            0..9 => format!("{left}::char(3) = {right}::char(3)"),
            9..18 => format!("{left} = {right}::varchar(1)"),
            18..27 => format!("{left} = {right}::char(3)"),
            27..36 => format!("{left} = unpadded({right})"),
            36..45 => format!("{left} = {right} COLLATE \"C\""),
            45..55 => format!("{left}::varchar = {right}::varchar"),
            _ => format!("{left} = {right}"),
        }
    }

    fn loosely_equal(&self, left: &str, right: &str) -> String {
        match self.dice.below(3) {
            0 => format!("{left} COLLATE loose = {right}"),
            1 => format!("{left} = {right} COLLATE loose"),
            _ => format!("{left} = {right}::loose_text"),
        }
    }

    /// It bounds nothing.
    pub fn residue(&self, alias: &str) -> String {
        match self.dice.below(4) {
            0 => format!("{alias}.{} IS NULL", self.dice.pick(&["a", "b", "s"])),
            1 => format!("{alias}.a IS NOT NULL"),
            _ => format!("{alias}.n > {}", self.dice.below(70)),
        }
    }

    /// Joins `alias` to one of `others`.
    pub fn link(&self, alias: &str, others: &[String]) -> String {
        let other = self.dice.pick(others);
        let (own, theirs) = (self.integer_column(alias), self.integer_column(&other));
        let texts = (format!("{alias}.s"), format!("{other}.s"));
        match self.roll(0..94) {
            0..58 => format!("{own} = {theirs}"),
            58..68 => self.equal_texts(&texts.0, &texts.1),
            68..74 => format!("{alias}.{0} = {other}.{0}", self.dice.pick(&["u", "y", "m"])),
            74..78 => format!("({} OR {})", self.link(alias, others), self.link(alias, others)),
            78..81 => format!("({own} = {theirs} OR {})", self.filter(alias)),
            81..85 => format!("{own} = {theirs} AND {}", self.filter(alias)),
            85..91 => format!("{own} = {theirs} AND {}", self.filter(&other)),
            91..94 => format!("{own} = {theirs} AND {}", self.residue(alias)),
            94..96 => format!("{own} = {other}.m::int"),
            96..98 if self.has_loose_collation() => self.loosely_equal(&texts.0, &texts.1),
            96..99 => format!("{own} = coalesce({theirs}, 1)"),
            _ => format!("{own} < {theirs}"),
        }
    }

    /// A condition with a subquery, on one of `aliases`.
    pub fn sublink(&self, aliases: &[String], depth: usize) -> String {
        let alias = self.dice.pick(aliases);
        let column = self.integer_column(&alias);
        let not = self.dice.pick(&["", "NOT "]);
        let condition = match self.roll(0..80) {
            0..50 => format!("{not}EXISTS (SELECT {})", self.block(aliases, depth).sql),
            50..80 => {
                let block = self.block(if self.dice.percent(30) { aliases } else { &[] }, depth);
                let inner = self.integer_column(&self.dice.pick(&block.aliases));
                format!("{column} {not}IN (SELECT {inner} {})", block.sql)
            }
            _ => format!("{column} = {}", self.scalar(aliases, depth)),
        };
        match self.dice.percent(15) {
            true => format!("({condition} OR {})", self.residue(&alias)),
            false => condition,
        }
    }

    /// A subquery for one integer. With no `outer`, it is planned to run once.
    pub fn scalar(&self, outer: &[String], depth: usize) -> String {
        let block = self.block(outer, depth);
        let column = self.integer_column(&self.dice.pick(&block.aliases));
        match self.dice.below(4) {
            0 => format!("(SELECT count(*) {})", block.sql),
            1 => format!("(SELECT {column} {} ORDER BY 1 LIMIT 1)", block.sql),
            _ => format!("(SELECT {}({column}) {})", self.dice.pick(&["min", "max"]), block.sql),
        }
    }
}
