//! Aggregates, groups and windows, which keep a filter on a query's result from bounding its rows.

use std::ops::ControlFlow::{Break, Continue};

use sqlparser::ast::{Expr, Function, GroupByExpr, Select, Visit, visit_expressions};

use super::walker::{Walker, address};
use crate::analysis::builtins::is_aggregate;
use crate::analysis::scope::{Origin, Output, Scope, column_name};

/// Over which rows a result is computed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Combining {
    Nothing,
    Group,
    Window,
}

fn combining_of(function: &Function) -> Combining {
    let name = function.name.0.last().and_then(|part| part.as_ident());
    match name {
        _ if function.over.is_some() => Combining::Window,
        Some(name) if is_aggregate(&name.value) => Combining::Group,
        _ => Combining::Nothing,
    }
}

/// Leaves only the columns that come from one of `keys` filterable.
pub(super) fn keep_filterable(columns: &mut [Output], keys: &[Origin]) {
    for origin in columns.iter_mut().filter_map(|column| column.origin.as_mut()) {
        let is_same =
            |key: &Origin| key.scan == origin.scan && key.column.name == origin.column.name;
        origin.is_filterable &= keys.iter().any(is_same);
    }
}

impl Walker<'_> {
    /// At any depth, since an aggregate in a subquery belongs to the outer query if its columns do.
    pub(super) fn combining_in(&self, node: &impl Visit, step: usize) -> Combining {
        let mut most = Combining::Nothing;
        let _ = visit_expressions(node, |expression| {
            if let Expr::Function(function) = expression
                && self.text.homes.get(&address(function)).is_none_or(|home| *home <= step)
            {
                most = most.max(combining_of(function));
            }
            Continue::<()>(())
        });
        most
    }

    /// `own` has the tables of `select`, whose walk began at `step`, and `columns` are its results.
    pub(super) fn apply_groups(
        &mut self,
        select: &Select,
        step: usize,
        own: &Scope<'_>,
        columns: &mut [Output],
    ) {
        let combining = self.combining_in(&select.projection, step);
        let by = match &select.group_by {
            GroupByExpr::Expressions(by, rollup) if rollup.is_empty() => Some(by),
            _ => None,
        };
        match by.filter(|_| combining != Combining::Window) {
            Some(by)
                if by.is_empty() && combining == Combining::Nothing && select.having.is_none() => {}
            // A group has one value of each key, so a filter on that keeps or drops it whole.
            by => {
                let is_alias = |key: &&Expr| matches!(column_name(key), Some([name]) if own.aliases.contains(&name.value.to_lowercase()));
                let keys = by.into_iter().flatten().filter(|key| !is_alias(key));
                keep_filterable(
                    columns,
                    &Vec::from_iter(keys.filter_map(|key| own.resolve(key, self.catalog))),
                );
            }
        }
        let _ = visit_expressions(&select.projection, |expression| {
            if let Expr::Function(function) = expression
                && combining_of(function) != Combining::Nothing
                && self.names_only(function, own)
            {
                self.text.homes.insert(address(function), step);
            }
            Continue::<()>(())
        });
    }

    /// Whether each column in a call is one of these tables'.
    fn names_only(&self, function: &Function, own: &Scope<'_>) -> bool {
        let foreign = visit_expressions(function, |expression| match expression {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_)
                if own.resolve(expression, self.catalog).is_none() =>
            {
                Break(())
            }
            // Under ANSI_QUOTES that is a name too.
            Expr::Value(value) if value.to_string().starts_with('"') => Break(()),
            _ => Continue(()),
        });
        foreign.is_continue()
    }
}
