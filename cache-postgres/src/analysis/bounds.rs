//! Which of a plan's equalities bound the rows of a scan.

use cache_sql::bounds::{self, BoundColumn, Values};

use super::condition::{Operand, Value};
use super::plan::Scan;
use super::relation::{Class, Column, Relation};
use crate::lexer::tokens;

pub(super) type Term<'a> = bounds::Term<Key<'a>, &'a Value>;
pub(super) type Bounded<'a> = bounds::Bounded<Key<'a>, &'a Value>;

/// A column whose values can be hashed.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    column: &'a Column,
    pub class: Class,
}

impl BoundColumn for Key<'_> {
    fn name(&self) -> &str {
        &self.column.name
    }

    fn rank(&self) -> u8 {
        self.column.rank
    }

    fn is_readable(&self) -> bool {
        self.column.is_readable
    }
}

/// A scan, with its table.
pub(super) struct Located<'a> {
    pub scan: &'a Scan,
    pub relation: &'a Relation,
}

pub(super) struct Bounds<'a> {
    pub scans: &'a [Located<'a>],
    /// False where a collation may make unequal texts equal, which a plan doesn't always show.
    pub trusts_text: bool,
    pub has_views: bool,
    /// False where a view names a table that has partitions or heirs. A plan calls their columns as
    /// they were called when the view was made.
    pub trusts_family_names: bool,
}

impl<'a> Bounds<'a> {
    /// The scans that have a bound, each after those that it is chained to.
    pub fn choose(&self) -> Vec<Bounded<'a>> {
        let of_scan = |(place, it): (usize, &Located<'a>)| {
            let of_equality = |(left, right): &'a (Operand, Operand)| {
                let terms = [self.term(place, left, right), self.term(place, right, left)];
                terms.into_iter().flatten().map(|term| vec![term]).collect()
            };
            it.scan.conditions.iter().flat_map(|it| it.bounds(&of_equality)).collect()
        };
        let candidates = self.scans.iter().enumerate().map(of_scan).collect();
        bounds::choose(candidates, |scan| self.can_probe(self.scans[scan].relation))
    }

    /// Whether a probe sees at least the rows that the scan does. A view reads with its owner's
    /// rights, and a partition is read under its parent's policies. A policy's subquery is run for
    /// the rows that it hides too, and so must be followed for those.
    fn can_probe(&self, relation: &Relation) -> bool {
        let has_subquery =
            || relation.texts.iter().flat_map(|it| tokens(it)).any(|it| it.is("select"));
        !(relation.has_row_security && (self.has_views || relation.is_in_family || has_subquery()))
    }

    fn term(&self, scan: usize, own: &'a Operand, other: &'a Operand) -> Option<Term<'a>> {
        let (_, key) = self.column(own).filter(|(found, _)| *found == scan)?;
        let place = self.scans[scan].relation.key_place(key.column)?;
        let values = match other {
            Operand::Value(value) => (value.class == key.class).then_some(Values::Given(value))?,
            Operand::Column { .. } => {
                let (source, other) = self.column(other)?;
                let branches = |scan: usize| &self.scans[scan].scan.branches;
                let is_sound =
                    other.class == key.class && branches(scan).starts_with(branches(source));
                (is_sound && other.is_readable()).then_some(Values::Chained(source, other))?
            }
        };
        Some(Term { column: key, place, values })
    }

    fn column(&self, operand: &Operand) -> Option<(usize, Key<'a>)> {
        let Operand::Column { alias, name, cast } = operand else { return None };
        let scan = self.scans.iter().position(|it| it.scan.alias == *alias)?;
        let relation = self.scans[scan].relation;
        let column =
            relation.column(name).filter(|_| self.trusts_family_names || !relation.is_in_family)?;
        let class = column.class().filter(|class| cast.is_none_or(|cast| cast == *class))?;
        (class != Class::Text || self.trusts_text).then_some((scan, Key { column, class }))
    }
}
