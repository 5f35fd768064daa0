//! What the parts of one random query share: its names, and its parameters.
//!
//! The text need not mean what its writer meant, or be valid. The server says what it means, and a
//! query that it refuses is replaced. Only the rows must not depend on the plan.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::schema::{Schema, Shape, kind_of};
use super::values::Kind;
use crate::dice::Dice;

/// Until the text is whole, a parameter is this and its kind's number.
const PARAMETER: char = '§';

/// A relation in a `FROM`, under the name that its columns take.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub shape: Shape,
}

impl Source {
    /// The column that is never a key, and that most writes change.
    pub fn payload(&self) -> String {
        format!("{}.{}", self.name, self.shape[self.shape.len() - 1])
    }
}

/// In its methods, `outer` is the sources that the text may refer to, and `depth` is how many levels
/// of subqueries it may have.
pub struct Writer<'a> {
    pub dice: &'a Dice,
    pub schema: &'a Schema,
    /// The common table expressions that are in scope.
    pub expressions: RefCell<Vec<Source>>,
    /// MySQL never finishes preparing a statement with a parameter in an expression that nothing reads.
    pub unread_expressions: RefCell<Vec<Source>>,
    /// Whether it leaves tables out of names, and gives one name to several things.
    pub is_careless: bool,
    /// Whether it leaves out what is sure to give a whole table. Faults hide among the rest.
    is_tame: bool,
    has_parameters: bool,
    names: Cell<usize>,
}

impl<'a> Writer<'a> {
    pub fn for_query(dice: &'a Dice, schema: &'a Schema) -> Self {
        let (is_careless, is_tame) = (dice.percent(45), dice.percent(55));
        Self { is_careless, is_tame, has_parameters: true, ..Self::for_view(dice, schema) }
    }

    pub fn for_view(dice: &'a Dice, schema: &'a Schema) -> Self {
        Self {
            dice,
            schema,
            expressions: RefCell::default(),
            unread_expressions: RefCell::default(),
            is_careless: false,
            is_tame: true,
            has_parameters: false,
            names: Cell::new(0),
        }
    }

    pub fn roll(&self, tame: Range<usize>) -> usize {
        self.dice.roll(self.is_tame, tame)
    }

    pub fn new_name(&self) -> String {
        match self.is_careless && self.dice.percent(25) {
            true => self.dice.pick(&["x0", "X0", "x1", "t0", "t1", "pairs", "a"]).into(),
            false => format!("x{}", self.names.replace(self.names.get() + 1)),
        }
    }

    /// A parameter, or a constant of its kind.
    pub fn value(&self, kind: Kind) -> String {
        match self.has_parameters && self.dice.percent(88) {
            true => format!("{PARAMETER}{}", kind as usize),
            false => kind.literal(self.dice),
        }
    }

    pub fn integer(&self) -> String {
        use Kind::*;
        self.value(self.dice.pick(&[Integer, Integer, Integer, Tiny, Int, Unsigned]))
    }

    /// The name of one of its keys of this kind. If it has none, an integer will do.
    pub fn key_name(&self, source: &Source, kind: Kind) -> &'static str {
        let keys = source.shape[..source.shape.len() - 1].iter().copied();
        let fitting: Vec<_> = keys.filter(|it| kind_of(it) == kind).collect();
        if fitting.is_empty() { source.shape[0] } else { self.dice.pick(&fitting) }
    }

    pub fn key(&self, source: &Source, kind: Kind) -> String {
        let (table, column) = (&source.name, self.key_name(source, kind));
        match self.dice.below(100) {
            0..35 if self.is_careless => column.into(),
            35..39 => format!("`{table}`.`{column}`"),
            39..42 => format!("{table}.{}", column.to_uppercase()),
            42..44 => format!("({table}.{column})"),
            _ => format!("{table}.{column}"),
        }
    }

    pub fn integer_key(&self, source: &Source) -> String {
        self.key(source, Kind::Integer)
    }

    /// A space, or a comment that would change the statement if it were not one.
    pub fn gap(&self) -> &'static str {
        match self.dice.percent(6) {
            true => {
                self.dice.pick(&[" /* ? ' */ ", " -- AND id = ?\n", " # AND a = 1 '\n", "/**/"])
            }
            false => " ",
        }
    }
}

/// The text with `?` for each parameter, and their kinds in its order.
pub fn place_parameters(text: &str) -> (String, Vec<Kind>) {
    let mut parts = text.split(PARAMETER);
    let (mut sql, mut kinds) = (parts.next().unwrap().to_owned(), Vec::new());
    for part in parts {
        let (number, rest) = part.split_at(1);
        kinds.push(Kind::ALL[number.parse::<usize>().unwrap()]);
        sql = sql + "?" + rest;
    }
    (sql, kinds)
}
