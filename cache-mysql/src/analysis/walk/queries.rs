//! Queries, their select lists and their subqueries.

use std::ops::ControlFlow::{self, Continue};

use sqlparser::ast::{
    Expr, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Visit, Visitor,
};

use super::groups::{Combining, keep_filterable};
use super::walker::{Around, Ctes, Walker};
use crate::analysis::condition::{self, Condition, Resolver};
use crate::analysis::scope::{Origin, Output, Scope, column_key, column_name};

/// Walks the outermost subqueries of an expression.
struct Subqueries<'w, 'c, 'a> {
    walker: &'w mut Walker<'c>,
    around: Around<'a>,
    depth: usize,
}

impl Visitor for Subqueries<'_, '_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if self.depth == 0 {
            self.walker.query(query, self.around);
        }
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        Continue(())
    }
}

impl Resolver for Subqueries<'_, '_, '_> {
    fn column(&mut self, expression: &Expr) -> Option<Origin> {
        self.around.scope?.resolve(expression, self.walker.catalog)
    }

    fn subquery(&mut self, query: &Query) -> Option<Origin> {
        let [column] = &self.walker.query(query, self.around)[..] else { return None };
        column.origin.clone()
    }

    fn other(&mut self, expression: &Expr) {
        let _ = expression.visit(self);
    }

    fn trusts_strings(&self) -> bool {
        !self.walker.text.has_backslash
    }
}

impl Walker<'_> {
    /// Walks a statement or a view's query, and returns its columns.
    pub fn text(&mut self, sql: &str, database: &str) -> Vec<Output> {
        self.enter(sql, database, |walker, query| walker.query(query, Around::default()))
    }

    pub(super) fn subqueries_in(&mut self, node: &impl Visit, around: Around<'_>) {
        let _ = node.visit(&mut Subqueries { walker: self, around, depth: 0 });
    }

    pub(super) fn condition(&mut self, expression: &Expr, around: Around<'_>) -> Condition {
        condition::read(expression, &mut Subqueries { walker: self, around, depth: 0 })
    }

    /// Has a condition bound these scans.
    pub(super) fn restrict(&mut self, condition: &Condition, scans: impl Iterator<Item = usize>) {
        for scan in scans {
            self.analysis.scans[scan].bounds.extend(condition::bounds_for(condition, scan));
        }
    }

    pub(super) fn query(&mut self, query: &Query, around: Around<'_>) -> Vec<Output> {
        self.text.note(query);
        self.step(|walker| {
            let step = walker.steps;
            let definitions = query.with.as_ref().map_or(&[][..], |with| &with.cte_tables);
            let are_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
            let ctes = Ctes { definitions, are_recursive, outer: around.ctes };
            let mut columns = walker.body(&query.body, Around { ctes: Some(&ctes), ..around });
            // These clauses can mean the select list by a name, so no name in them is resolved.
            let unscoped = Around { ctes: Some(&ctes), scope: None };
            walker.subqueries_in(&query.order_by, unscoped);
            walker.subqueries_in(&query.limit_clause, unscoped);
            // Later ones first, since they walk the earlier ones that they name.
            for (place, cte) in definitions.iter().enumerate().rev() {
                if are_recursive || !walker.text.has_met(&*cte.query) {
                    walker.cte(&ctes, place);
                }
            }
            let is_cut = query.limit_clause.is_some() || query.fetch.is_some();
            if is_cut || walker.combining_in(&query.order_by, step) != Combining::Nothing {
                keep_filterable(&mut columns, &[]);
            }
            columns
        })
    }

    pub(super) fn cte(&mut self, ctes: &Ctes<'_>, place: usize) -> Vec<Output> {
        let earlier = Ctes { definitions: &ctes.definitions[..place], ..*ctes };
        let visible = if ctes.are_recursive { ctes } else { &earlier };
        self.query(&ctes.definitions[place].query, Around { ctes: Some(visible), scope: None })
    }

    fn body(&mut self, body: &SetExpr, around: Around<'_>) -> Vec<Output> {
        let (mut open, mut branches) = (vec![body], Vec::new());
        while let Some(next) = open.pop() {
            branches.push(match next {
                SetExpr::SetOperation { left, right, .. } => {
                    open.extend([&**right, left]);
                    continue;
                }
                SetExpr::Select(select) => self.select(select, around),
                SetExpr::Query(query) => self.query(query, around),
                SetExpr::Values(values) => {
                    self.subqueries_in(values, around);
                    vec![Output::unknown()]
                }
                _ => self.refuse("TABLE or a write in place of a query"),
            });
        }
        // A UNION has its first branch's names, and the values of all.
        let is_union = branches.len() > 1;
        let mut columns = branches.into_iter().next().unwrap_or_default();
        columns.iter_mut().filter(|_| is_union).for_each(|column| column.origin = None);
        columns
    }

    fn select(&mut self, select: &Select, around: Around<'_>) -> Vec<Output> {
        let step = self.steps;
        let first_scan = self.analysis.scans.len();
        let aliases = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(column_key(&alias.value)),
            _ => None,
        });
        let aliases = Vec::from_iter(aliases);
        let mut sources = Vec::new();
        for joined in &select.from {
            sources.extend(self.joined(joined, around));
        }
        let scope = Scope { sources: &sources, aliases: &aliases, outer: around.scope };
        let inside = Around { scope: Some(&scope), ..around };
        if let Some(selection) = &select.selection {
            let condition = self.condition(selection, inside);
            self.restrict(&condition, first_scan..self.analysis.scans.len());
        }
        self.subqueries_in(&select.projection, inside);
        let unscoped = Around { scope: None, ..around };
        self.subqueries_in(&select.group_by, unscoped);
        self.subqueries_in(&select.having, unscoped);
        self.subqueries_in(&select.named_window, unscoped);

        // A column of an outer query is no column of this one's tables.
        let own = Scope { outer: None, ..scope };
        let mut columns =
            Vec::from_iter(select.projection.iter().flat_map(|it| self.outputs(it, &own)));
        self.apply_groups(select, step, &own, &mut columns);
        columns
    }

    fn outputs(&self, item: &SelectItem, scope: &Scope<'_>) -> Vec<Output> {
        let listed = |column: &&Output| !column.is_invisible;
        let copy = |column: &Output| Output::new(column.name.as_deref(), column.origin.clone());
        match item {
            SelectItem::UnnamedExpr(expression) => {
                let name =
                    column_name(expression).and_then(<[_]>::last).map(|it| it.value.as_str());
                vec![Output::new(name, scope.resolve(expression, self.catalog))]
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                vec![Output::new(Some(&alias.value), scope.resolve(expr, self.catalog))]
            }
            SelectItem::Wildcard(_) => {
                let all = || scope.sources.iter().flat_map(|source| &source.columns);
                // USING changes the columns' order, so the unknown one keeps names from going by place.
                let reordered = all().any(|it| it.is_merged).then(Output::unknown);
                all().filter(listed).filter(|it| !it.is_merged).map(copy).chain(reordered).collect()
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                let name: Option<Vec<_>> = name.0.iter().map(|it| it.as_ident().cloned()).collect();
                match name.and_then(|name| scope.source(&name, self.catalog)) {
                    Some(source) => source.columns.iter().filter(listed).map(copy).collect(),
                    None => vec![Output::unknown()],
                }
            }
            _ => vec![Output::unknown()],
        }
    }
}
