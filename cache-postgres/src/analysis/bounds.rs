//! Chooses for each scan the key values that all rows have which can matter to it.
//!
//! They come from the statement's own values, or from a column of a scan that is bounded already.
//! That is a **chain**, as from a shop to its owner.

use super::condition::{Condition, Operand, Value};
use super::plan::Scan;
use super::relation::{Class, Column, Relation};
use crate::lexer::tokens;

/// A row meets it if it meets any of its terms.
pub(super) type Bound<'a> = Vec<Term<'a>>;

#[derive(Clone)]
pub(super) struct Term<'a> {
    pub column: &'a Column,
    pub class: Class,
    /// The column's place among the table's key columns.
    pub place: usize,
    pub values: Values<'a>,
}

#[derive(Clone)]
pub(super) enum Values<'a> {
    Given(&'a Value),
    /// Those of a column of another scan.
    Chained(usize, &'a Column),
}

/// A scan, with its table.
pub(super) struct Located<'a> {
    pub scan: &'a Scan,
    pub relation: &'a Relation,
}

pub(super) struct Bounded<'a> {
    /// The scan's place.
    pub scan: usize,
    pub chosen: Bound<'a>,
    /// Every bound that needs no chain. They narrow a probe, and let it use an index.
    pub direct: Vec<Bound<'a>>,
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

impl Term<'_> {
    pub fn source(&self) -> Option<usize> {
        if let Values::Chained(scan, _) = self.values { Some(scan) } else { None }
    }
}

/// Lower for a bound that is likely to have fewer rows.
fn cost(bound: &Bound<'_>) -> (u8, bool, usize) {
    let rank = bound.iter().map(|term| term.column.rank).max().unwrap_or_default();
    (rank, bound.iter().any(|term| term.source().is_some()), bound.len())
}

impl<'a> Bounds<'a> {
    /// The scans that have a bound, each after those that it is chained to.
    pub fn choose(&self) -> Vec<Bounded<'a>> {
        let of_scan = |(place, it): (usize, &Located<'a>)| -> Vec<Bound<'a>> {
            it.scan.conditions.iter().flat_map(|it| self.bounds_in(it, place)).collect()
        };
        let mut open: Vec<_> = self.scans.iter().enumerate().map(of_scan).collect();
        let mut bounded: Vec<Bounded<'a>> = Vec::new();
        loop {
            let is_ready = |bound: &&Bound<'a>| {
                let mut sources = bound.iter().filter_map(Term::source);
                sources
                    .all(|source| bounded.iter().any(|it| it.scan == source && self.can_probe(it)))
            };
            let ready = open.iter().enumerate().flat_map(|(scan, bounds)| {
                bounds.iter().filter(is_ready).map(move |bound| (scan, bound))
            });
            let Some((scan, chosen)) = ready.min_by_key(|(_, bound)| cost(bound)) else {
                return bounded;
            };
            let chosen = chosen.clone();
            let mut direct = std::mem::take(&mut open[scan]);
            direct.retain(|bound| {
                bound.iter().all(|it| it.source().is_none() && it.column.is_readable)
            });
            bounded.push(Bounded { scan, chosen, direct });
        }
    }

    /// Whether a probe sees at least the rows that the scan does. A view reads with its owner's
    /// rights, and a partition is read under its parent's policies. A policy's subquery is run for
    /// the rows that it hides too, and so must be followed for those.
    fn can_probe(&self, Bounded { scan, chosen, .. }: &Bounded<'_>) -> bool {
        let relation = self.scans[*scan].relation;
        let has_subquery =
            || relation.texts.iter().flat_map(|it| tokens(it)).any(|it| it.is("select"));
        chosen.iter().all(|term| term.column.is_readable)
            && !(relation.has_row_security
                && (self.has_views || relation.is_in_family || has_subquery()))
    }

    fn bounds_in(&self, condition: &'a Condition, scan: usize) -> Vec<Bound<'a>> {
        match condition {
            Condition::And(all) => all.iter().flat_map(|it| self.bounds_in(it, scan)).collect(),
            Condition::Or(any) => {
                let best =
                    any.iter().map(|it| self.bounds_in(it, scan).into_iter().min_by_key(cost));
                best.collect::<Option<Vec<_>>>().map(|bounds| bounds.concat()).into_iter().collect()
            }
            Condition::Equal(left, right) => {
                let terms = [self.term(scan, left, right), self.term(scan, right, left)];
                terms.into_iter().flatten().map(|term| vec![term]).collect()
            }
            Condition::Other => Vec::new(),
        }
    }

    fn term(&self, scan: usize, own: &'a Operand, other: &'a Operand) -> Option<Term<'a>> {
        let (_, column, class) = self.column(own).filter(|(found, ..)| *found == scan)?;
        let place = self.scans[scan].relation.key_place(column)?;
        let values = match other {
            Operand::Value(value) => (value.class == class).then_some(Values::Given(value))?,
            Operand::Column { .. } => {
                let (source, column, other_class) = self.column(other)?;
                let branches = |scan: usize| &self.scans[scan].scan.branches;
                let is_sound = other_class == class && branches(scan).starts_with(branches(source));
                (is_sound && column.is_readable).then_some(Values::Chained(source, column))?
            }
        };
        Some(Term { column, class, place, values })
    }

    fn column(&self, operand: &Operand) -> Option<(usize, &'a Column, Class)> {
        let Operand::Column { alias, name, cast } = operand else { return None };
        let scan = self.scans.iter().position(|it| it.scan.alias == *alias)?;
        let relation = self.scans[scan].relation;
        let column =
            relation.column(name).filter(|_| self.trusts_family_names || !relation.is_in_family)?;
        let class = column.class().filter(|class| cast.is_none_or(|cast| cast == *class))?;
        (class != Class::Text || self.trusts_text).then_some((scan, column, class))
    }
}
