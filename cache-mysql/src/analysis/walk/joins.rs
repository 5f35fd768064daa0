//! Joins, and which of their sides a condition bounds.

use sqlparser::ast::{JoinConstraint, JoinOperator, TableWithJoins};

use super::walker::{Around, Walker};
use crate::analysis::condition::{Condition, Operand};
use crate::analysis::scope::{Output, Scope, Source};

/// The side whose rows are in the result whether or not they meet the condition.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Neither,
    Left,
    Right,
}

fn sides_of(operator: &JoinOperator) -> Option<(Kept, &JoinConstraint)> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => Some((Kept::Neither, on)),
        Left(on) | LeftOuter(on) => Some((Kept::Left, on)),
        Right(on) | RightOuter(on) => Some((Kept::Right, on)),
        _ => None,
    }
}

fn columns_of(sources: &mut [Source]) -> impl Iterator<Item = &mut Output> {
    sources.iter_mut().flat_map(|source| &mut source.columns).filter(|column| !column.is_merged)
}

/// For USING. From now on each name means the column of `first`.
fn merge(first: &mut [Source], second: &mut [Source], names: &[String]) -> Condition {
    let operand = |sources: &mut [Source], name| {
        let found = Vec::from_iter(columns_of(sources).filter(|it| it.is_named(name)));
        if let [one] = &found[..] { one.origin.clone().map(Operand::Column) } else { None }
    };
    let mut equalities = Vec::new();
    for name in names {
        equalities.extend(operand(first, name).zip(operand(second, name)).map(Condition::Equal));
        columns_of(second).filter(|it| it.is_named(name)).for_each(|it| it.is_merged = true);
    }
    Condition::And(equalities)
}

/// For NATURAL, which goes by every name that both sides show.
fn merge_all(first: &mut [Source], second: &mut [Source]) -> Condition {
    let names = |sources: &mut [Source]| -> Option<Vec<String>> {
        let is_plain = |column: &Output| !column.is_invisible;
        columns_of(sources).map(|it| it.name.clone().filter(|_| is_plain(it))).collect()
    };
    let Some((mut common, of_second)) = names(first).zip(names(second)) else {
        columns_of(second).for_each(|column| column.is_merged = true);
        return Condition::Other;
    };
    common.retain(|name| of_second.contains(name));
    merge(first, second, &common)
}

impl Walker<'_> {
    pub(super) fn joined(&mut self, joined: &TableWithJoins, around: Around<'_>) -> Vec<Source> {
        let first_scan = self.analysis.scans.len();
        let mut sources = self.factor(&joined.relation, around);
        for join in &joined.joins {
            let (left_sources, left_end) = (sources.len(), self.analysis.scans.len());
            sources.extend(self.factor(&join.relation, around));
            let right_end = self.analysis.scans.len();
            // The server takes such a word for an alias.
            let Some((kept, constraint)) = sides_of(&join.join_operator).filter(|_| !join.global)
            else {
                self.refuse("a kind of join that MySQL lacks");
                continue;
            };
            let (left, right) = sources.split_at_mut(left_sources);
            let (first, second) = if kept == Kept::Right { (right, left) } else { (left, right) };
            let condition = match constraint {
                JoinConstraint::On(expression) => {
                    let scope = Scope { sources: &sources, aliases: &[], outer: around.scope };
                    self.condition(expression, Around { scope: Some(&scope), ..around })
                }
                JoinConstraint::Using(names) => {
                    let names = names.iter().filter_map(|name| name.0.last()?.as_ident());
                    merge(first, second, &Vec::from_iter(names.map(|it| it.value.to_lowercase())))
                }
                JoinConstraint::Natural => merge_all(first, second),
                _ => Condition::Other,
            };
            let unbounded = match kept {
                Kept::Neither => 0..0,
                Kept::Left => first_scan..left_end,
                Kept::Right => left_end..right_end,
            };
            let scans = first_scan..self.analysis.scans.len();
            self.restrict(&condition, scans.filter(|scan| !unbounded.contains(scan)));
        }
        sources
    }
}
