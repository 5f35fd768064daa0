//! Reads WHERE and ON. It knows only `=` and `IN` between columns and values, joined by AND and OR. Each
//! of those rejects NULL, so a row that fails one can't matter to any join.

use cache_sql::bounds::{self, Bound, Term, Values};
use sqlparser::ast::{self, BinaryOperator, Expr, InTarget};

use super::given::Given;
use super::parse::depths_of_loose_operators;
use super::scope::Origin;
use crate::catalog::Column;
use crate::lexer::tokens;

pub(super) type Condition = bounds::Condition<(Operand, Operand)>;

#[derive(Clone)]
pub(super) enum Operand {
    Column(Origin),
    /// Any one of them.
    Values(Vec<Given>),
}

/// Says what the names and subqueries in a condition stand for.
pub(super) trait Resolver {
    fn column(&mut self, expression: &Expr) -> Option<Origin>;
    /// Where the values of its one column come from.
    fn subquery(&mut self, query: &ast::Query) -> Option<Origin>;
    /// Is given each expression that bounds no rows.
    fn other(&mut self, expression: &Expr);
    /// Whether a string in this text has the bytes that the parser says.
    fn trusts_strings(&self) -> bool;
}

/// The operands of a chain of one operator. It is a loop, since such a chain may be long.
fn operands_of<'a>(expression: &'a Expr, operator: &BinaryOperator) -> Vec<&'a Expr> {
    let (mut operands, mut open) = (Vec::new(), vec![expression]);
    while let Some(next) = open.pop() {
        match next {
            Expr::BinaryOp { left, op, right } if op == operator => open.extend([&**right, left]),
            _ => operands.push(next),
        }
    }
    operands
}

/// Whether it has, outside all parentheses, an operator that may bind more loosely than AND. The parser
/// ranks those otherwise than the server: it takes `id = 1 AND a XOR b` for an AND.
fn may_be_misread(operand: &Expr) -> bool {
    !matches!(operand, Expr::Nested(_))
        && tokens(&operand.to_string()).is_none_or(|it| depths_of_loose_operators(&it).contains(&0))
}

pub(super) fn read(expression: &Expr, resolver: &mut impl Resolver) -> Condition {
    let branches = operands_of(expression, &BinaryOperator::Or).into_iter();
    let branches = Vec::from_iter(branches.map(|it| operands_of(it, &BinaryOperator::And)));
    if branches.iter().flatten().any(|operand| may_be_misread(operand)) {
        resolver.other(expression);
        return Condition::Other;
    }
    let mut any = Vec::new();
    for branch in branches {
        any.push(Condition::And(branch.into_iter().map(|it| read_one(it, resolver)).collect()));
    }
    if any.len() == 1 { Condition::And(any) } else { Condition::Or(any) }
}

fn read_one(expression: &Expr, resolver: &mut impl Resolver) -> Condition {
    match expression {
        Expr::Nested(inner) => read(inner, resolver),
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
            is_among(left, std::slice::from_ref(right), resolver)
        }
        Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
            is_among(expr, list, resolver)
        }
        Expr::In { expr, target: InTarget::Subquery(subquery), negated: false, .. } => {
            equal(operand(expr, resolver), resolver.subquery(subquery).map(Operand::Column))
        }
        _ => {
            resolver.other(expression);
            Condition::Other
        }
    }
}

fn equal(left: Option<Operand>, right: Option<Operand>) -> Condition {
    left.zip(right).map_or(Condition::Other, Condition::Equal)
}

fn parts_of(row: &Expr) -> &[Expr] {
    if let Expr::Tuple(parts) = row { parts } else { std::slice::from_ref(row) }
}

/// `(a, b) IN ((1, 2), (3, 4))` needs `a IN (1, 3) AND b IN (2, 4)`. One value counts as a row too.
fn is_among(row: &Expr, list: &[Expr], resolver: &mut impl Resolver) -> Condition {
    let parts = parts_of(row);
    if list.iter().any(|it| parts_of(it).len() != parts.len()) {
        list.iter().chain([row]).for_each(|it| resolver.other(it));
        return Condition::Other;
    }
    let mut all = Vec::new();
    for (place, part) in parts.iter().enumerate() {
        let operands =
            Vec::from_iter(list.iter().map(|it| operand(&parts_of(it)[place], resolver)));
        let any = operands.into_iter().reduce(|all, next| match (all?, next?) {
            (Operand::Values(mut all), Operand::Values(next)) => {
                all.extend(next);
                Some(Operand::Values(all))
            }
            _ => None,
        });
        all.push(equal(operand(part, resolver), any.flatten()));
    }
    Condition::And(all)
}

fn operand(expression: &Expr, resolver: &mut impl Resolver) -> Option<Operand> {
    if let Expr::Subquery(query) = expression {
        // Any second row makes it fail, so all of its rows matter.
        let origin = resolver.subquery(query)?;
        return Some(Operand::Column(Origin { is_filterable: false, ..origin }));
    }
    let value =
        Given::of(expression, resolver.trusts_strings()).map(|it| Operand::Values(vec![it]));
    let operand = value.or_else(|| resolver.column(expression).map(Operand::Column));
    if operand.is_none() {
        resolver.other(expression);
    }
    operand
}

/// The bounds that a condition sets to one scan.
pub(super) fn bounds_for(condition: &Condition, scan: usize) -> Vec<Bound<Column, Vec<Given>>> {
    condition.bounds(&|(left, right)| {
        let terms = [term(scan, left, right), term(scan, right, left)];
        terms.into_iter().flatten().map(|term| vec![term]).collect()
    })
}

fn term(scan: usize, own: &Operand, other: &Operand) -> Option<Term<Column, Vec<Given>>> {
    let Operand::Column(Origin { scan: found, column, is_filterable: true }) = own else {
        return None;
    };
    let place = column.key_place.filter(|_| *found == scan)?;
    let values = match other {
        Operand::Values(all) => {
            let accept = |given: &Given| match given {
                Given::Literal(value) => column.class?.accept(value).map(Given::Literal),
                Given::Parameter(..) => Some(given.clone()),
            };
            Values::Given(all.iter().map(accept).collect::<Option<_>>()?)
        }
        Operand::Column(source)
            if source.column.is_readable && source.column.compares_as(column) =>
        {
            Values::Chained(source.scan, source.column.clone())
        }
        Operand::Column(_) => return None,
    };
    Some(Term { column: column.clone(), place, values })
}
