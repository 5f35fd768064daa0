//! Random conditions. Most are equalities that bound rows, and many only look like one.

use super::schema::WIDE;
use super::values::Kind;
use super::writer::{Source, Writer};

impl Writer<'_> {
    /// Compares a column of `source` with the statement's values.
    pub fn filter(&self, source: &Source) -> String {
        let column = self.integer_key(source);
        let equal = |kind, value| format!("{} = {}", self.key(source, kind), self.value(value));
        let is_wide = source.shape == WIDE;
        match self.roll(0..66) {
            0..12 if is_wide => equal(Kind::Text, Kind::Text),
            12..14 if is_wide => {
                let text = self.key(source, Kind::Text);
                format!("{text} IN ({}, {})", self.value(Kind::Text), Kind::Text.literal(self.dice))
            }
            14..16 if is_wide => equal(Kind::Numeral, Kind::Numeral),
            16..21 if is_wide => equal(Kind::Bytes, Kind::Bytes),
            0..42 => format!("{column} ={}{}", self.gap(), self.integer()),
            42..46 => format!("{} = {column}", self.integer()),
            46..51 => format!("{column} IN ({}, {})", self.integer(), self.integer()),
            51..54 => equal(Kind::Integer, Kind::Numeral),
            54..57 => equal(self.any_kind(), Kind::Any),
            57..63 => format!("({} OR {})", self.filter(source), self.filter(source)),
            63..66 => format!("({} AND {})", self.filter(source), self.residue(source)),
            66..68 => format!("({} OR {})", self.filter(source), self.residue(source)),
            68..73 => equal(self.any_kind(), self.dice.pick(&Kind::ALL)),
            73..78 => self.odd_integer_filter(&column),
            78..83 => self.odd_text_filter(&self.key(source, Kind::Text)),
            83..93 => self.unbracketed(source),
            _ => self.near_miss(source, &column),
        }
    }

    fn any_kind(&self) -> Kind {
        self.dice.pick(&[Kind::Integer, Kind::Integer, Kind::Text, Kind::Numeral, Kind::Bytes])
    }

    fn odd_integer_filter(&self, column: &str) -> String {
        let (value, digit) = (self.integer(), 1 + self.dice.below(8));
        let forms = [
            format!("{digit}.0"),
            format!("{digit}e0"),
            format!("0x0{digit}"),
            format!("b'{digit:b}'"),
            format!("'0{digit}'"),
            format!("'{digit}' ' '"),
            format!("- -{digit}"),
            format!("{digit}--1"),
            "TRUE".into(),
            format!("-{value}"),
            format!("~{value}"),
            format!("!{value}"),
            format!("CAST({value} AS {})", self.dice.pick(&["SIGNED", "UNSIGNED", "DECIMAL(3)"])),
        ];
        match self.dice.below(6) {
            0 => format!("{column} IN ({value}, {})", self.value(self.dice.pick(&Kind::ALL))),
            1 => format!("CAST({column} AS {}) = {value}", self.dice.pick(&["SIGNED", "UNSIGNED"])),
            _ => format!("{column} = {}", self.dice.pick(&forms)),
        }
    }

    fn odd_text_filter(&self, column: &str) -> String {
        let (value, literal) = (self.value(Kind::Text), Kind::Text.literal(self.dice));
        let collation = self.dice.pick(&self.schema.collations[..2]);
        self.dice.pick(&[
            format!("{column} = {literal} COLLATE {collation}"),
            format!("{column} COLLATE {collation} = {value}"),
            format!("CONVERT({column} USING utf8mb4) COLLATE {collation} = {value}"),
            format!("{column} = BINARY {value}"),
            format!("{column} = _latin1{literal}"),
            format!("{column} = _binary{literal}"),
            format!("{column} = N{literal}"),
            format!("{column} = 's' 's'"),
            format!("{column} = \"s\""),
            format!("{column} = '\\s'"),
            format!("{column} IN ({value}, 0)"),
            format!("{column} LIKE {value}"),
        ])
    }

    /// Equalities among operators whose precedence a parser may have wrong.
    fn unbracketed(&self, source: &Source) -> String {
        let term = || {
            let before = match self.dice.below(12) {
                0 => "NOT ".into(),
                1 => "!".into(),
                2 => format!("{} BETWEEN 0 AND ", source.payload()),
                3 => {
                    self.dice.pick(&["0 = ", "BINARY ", "0 <=> ", "1 > ", "3 & ", "8 DIV "]).into()
                }
                _ => String::new(),
            };
            let after = match self.dice.percent(25) {
                true => self.dice.pick(&[
                    " IS NOT TRUE",
                    " IS FALSE",
                    " IS NULL",
                    " IS UNKNOWN",
                    " = 0",
                    " < 1",
                    " <=> NULL",
                    " IN (0)",
                    " NOT IN (1)",
                    " BETWEEN 0 AND 3",
                    " LIKE 1",
                    " REGEXP 1",
                    " DIV 2",
                    " MOD 3",
                    " | 1",
                    " ^ 1",
                    " >> 1",
                ]),
                false => "",
            };
            match self.dice.percent(75) {
                true => format!("{before}{} = {}{after}", self.integer_key(source), self.integer()),
                false => self.residue(source),
            }
        };
        let operator = || self.dice.pick(&["AND", "AND", "AND", "OR", "XOR", "||", "&&"]);
        (0..self.dice.below(3)).fold(term(), |text, _| format!("{text} {} {}", operator(), term()))
    }

    fn near_miss(&self, source: &Source, column: &str) -> String {
        let (value, other) = (self.integer(), self.integer_key(source));
        self.dice.pick(&[
            format!("{column} <=> {}", self.value(Kind::Tiny)),
            format!("({column} = {value}) IS NOT TRUE"),
            format!("NOT ({column} = {value} AND {other} = 2)"),
            format!("IFNULL({column}, 1) = {value}"),
            format!("IF({column} = {value}, 1, {other} = 2)"),
            format!("CASE WHEN {column} = {value} THEN 0 ELSE 1 END"),
            format!("{column} NOT IN ({value}, 2)"),
            format!("{column} IN ({value}, {other})"),
            format!("{value} IN ({column}, {other})"),
            format!("({column}, {other}) IN (({value}, 1), (2, {value}))"),
            format!("{column} = {other}"),
            format!("{column} >= {value}"),
        ])
    }

    /// It bounds nothing.
    pub fn residue(&self, source: &Source) -> String {
        match self.dice.below(5) {
            0 => format!("{} IS NULL", self.integer_key(source)),
            1 => format!("{}.a IS NOT NULL", source.name),
            _ => format!("{} > {}", source.payload(), self.dice.below(70)),
        }
    }

    /// Joins `source` to one of `others`.
    pub fn link(&self, source: &Source, others: &[Source]) -> String {
        let other = self.dice.pick(others);
        let equal =
            |own, theirs| format!("{} = {}", self.key(source, own), self.key(&other, theirs));
        let (own, theirs) = (self.integer_key(source), self.integer_key(&other));
        let are_wide = source.shape == WIDE && other.shape == WIDE;
        match self.roll(0..88) {
            0..16 if are_wide => equal(Kind::Text, Kind::Text),
            16..22 if are_wide => equal(Kind::Bytes, Kind::Bytes),
            0..50 => format!("{own} = {theirs}"),
            50..64 => format!("{theirs} = {own}"),
            64..69 => format!("({} OR {})", self.link(source, others), self.link(source, others)),
            69..73 => format!("({own} = {theirs} OR {})", self.filter(source)),
            73..78 => format!("{own} = {theirs} AND {}", self.filter(source)),
            78..85 => format!("{own} = {theirs} AND {}", self.filter(&other)),
            85..88 => format!("{own} = {theirs} AND {}", self.residue(source)),
            88..94 => equal(self.any_kind(), self.any_kind()),
            94..97 => format!("{own} <=> {theirs}"),
            97..99 => format!("{own} = COALESCE({theirs}, 1)"),
            _ => format!("{own} < {theirs}"),
        }
    }

    /// A condition with a subquery, on one of `sources`.
    pub fn sublink(&self, sources: &[Source], depth: usize) -> String {
        let source = self.dice.pick(sources);
        let condition = match self.roll(0..85) {
            0..45 => {
                let not = self.dice.pick(&["", "NOT "]);
                format!("{not}EXISTS (SELECT 1 {})", self.block(sources, depth).sql)
            }
            45..85 => {
                let operator = self.dice.pick(&["IN", "IN", "NOT IN", "NOT IN", "= ANY", "<> ALL"]);
                let outer = if self.dice.percent(30) { sources } else { &[] };
                self.membership(&source, operator, outer, depth)
            }
            _ => format!("{} = {}", self.integer_key(&source), self.scalar(sources, depth)),
        };
        match self.dice.below(20) {
            0..3 => format!("({condition} OR {})", self.residue(&source)),
            3 => format!("({condition}) IS NOT FALSE"),
            _ => condition,
        }
    }

    pub fn membership(
        &self,
        source: &Source,
        operator: &str,
        outer: &[Source],
        depth: usize,
    ) -> String {
        let block = self.body(outer, depth);
        let inner = self.dice.pick(&block.sources);
        let are_wide = source.shape == WIDE && inner.shape == WIDE;
        let kind = if are_wide { self.any_kind() } else { Kind::Integer };
        let (column, selected) = (self.key(source, kind), self.key(&inner, kind));
        let more = match self.roll(0..85) {
            85.. => format!(" UNION SELECT {}", self.value(kind)),
            _ => String::new(),
        };
        format!("{column} {operator} (SELECT {selected} {}{more})", block.sql)
    }

    /// A subquery for one integer.
    pub fn scalar(&self, outer: &[Source], depth: usize) -> String {
        let block = self.block(outer, depth);
        let source = self.dice.pick(&block.sources);
        let column = self.integer_key(&source);
        match self.dice.below(5) {
            0 => format!("(SELECT COUNT(*) {})", block.sql),
            1 => format!("(SELECT SUM({}) {})", source.payload(), block.sql),
            2 => format!("(SELECT {column} {} ORDER BY 1 LIMIT 1)", block.sql),
            _ => format!("(SELECT {}({column}) {})", self.dice.pick(&["MIN", "MAX"]), block.sql),
        }
    }
}
