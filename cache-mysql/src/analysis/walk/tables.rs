//! What a FROM clause names: tables, views, CTEs and derived tables.

use std::sync::Arc;

use cache_core::database::Depth;
use cache_sql::Doubt;
use sqlparser::ast::{Ident, TableAlias, TableFactor};

use super::walker::{Around, Walker};
use crate::analysis::result::Scan;
use crate::analysis::scope::{Origin, Output, Source};
use crate::catalog::{Body, Column, Relation};
use crate::doubts::{hidden_view, unknown_table};

/// Gives columns the names in a list, as in `t (a, b)`.
fn rename<'a>(columns: Vec<Output>, names: impl ExactSizeIterator<Item = &'a str>) -> Vec<Output> {
    if names.len() == 0 {
        return columns;
    }
    // One with no name may stand for several.
    let are_in_place = columns.len() == names.len() && columns.iter().all(|it| it.name.is_some());
    let mut origins = columns.into_iter().filter(|_| are_in_place).map(|column| column.origin);
    names.map(|name| Output::new(Some(name), origins.next().flatten())).collect()
}

fn names_in(alias: &TableAlias) -> impl ExactSizeIterator<Item = &str> {
    alias.columns.iter().map(|column| column.name.value.as_str())
}

fn aliased(mut source: Source, alias: Option<&TableAlias>) -> Vec<Source> {
    if let Some(alias) = alias {
        source.alias.clone_from(&alias.name.value);
        source.columns = rename(source.columns, names_in(alias));
    }
    vec![source]
}

fn derived(columns: Vec<Output>) -> Source {
    Source { database: None, alias: String::new(), columns }
}

impl Walker<'_> {
    pub(super) fn factor(&mut self, factor: &TableFactor, around: Around<'_>) -> Vec<Source> {
        self.text.note(factor);
        match factor {
            TableFactor::Table { name, alias, args: None, version: None, sample: None, .. } => {
                let name: Option<Vec<_>> = name.0.iter().map(|part| part.as_ident()).collect();
                aliased(self.named(&name.unwrap_or_default(), around), alias.as_ref())
            }
            // Its names can't mean its neighbours unless it is LATERAL, and then bound no rows.
            TableFactor::Derived { subquery, alias, sample: None, .. } => aliased(
                derived(self.query(subquery, Around { scope: None, ..around })),
                alias.as_ref(),
            ),
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.joined(table_with_joins, around)
            }
            TableFactor::JsonTable { json_expr, alias, .. } => {
                self.subqueries_in(json_expr, Around { scope: None, ..around });
                aliased(derived(vec![Output::unknown()]), alias.as_ref())
            }
            _ => vec![derived(self.refuse("something in FROM that is no table, view or query"))],
        }
    }

    fn named(&mut self, name: &[&Ident], around: Around<'_>) -> Source {
        let (database, table) = match name {
            [table] if table.quote_style.is_none() && table.value.eq_ignore_ascii_case("dual") => {
                return derived(Vec::new());
            }
            [table] => match self.named_cte(&table.value, around) {
                Some(columns) => return Source { alias: table.value.clone(), ..derived(columns) },
                None => (self.text.database.clone(), &table.value),
            },
            [database, table] => (database.value.clone(), &table.value),
            _ => return derived(self.refuse("a table's name of three parts")),
        };
        let columns = match self.catalog.relation(&database, table) {
            Some(relation) => self.step(|walker| walker.relation(relation)),
            None => {
                let is_own = name.len() == 1;
                let shown = if is_own { table.clone() } else { format!("{database}.{table}") };
                self.analysis.add_doubt(unknown_table(&shown));
                if self.catalog.lacks(&database) {
                    self.analysis.missing_databases.insert(database.clone());
                }
                vec![Output::unknown()]
            }
        };
        Source { database: Some(self.catalog.fold(&database)), alias: table.clone(), columns }
    }

    /// `None` if no CTE has the name.
    fn named_cte(&mut self, name: &str, around: Around<'_>) -> Option<Vec<Output>> {
        let (ctes, place) =
            std::iter::successors(around.ctes, |ctes| ctes.outer).find_map(|ctes| {
                let mut names =
                    ctes.definitions.iter().map(|cte| cte.alias.name.value.to_lowercase());
                Some((ctes, names.position(|it| it == name.to_lowercase())?))
            })?;
        let alias = &ctes.definitions[place].alias;
        // Servers differ on which of the two is meant.
        if self.catalog.fold(&alias.name.value) != self.catalog.fold(name) {
            return Some(self.refuse("a CTE whose name differs from a table's only in case"));
        } else if ctes.are_recursive && self.catalog.relation(&self.text.database, name).is_some() {
            return Some(self.refuse("a recursive CTE with the name of a table"));
        }
        // A recursive one is walked once, where it is defined.
        let columns =
            if ctes.are_recursive { vec![Output::unknown()] } else { self.cte(ctes, place) };
        Some(rename(columns, names_in(alias)))
    }

    fn relation(&mut self, relation: &Arc<Relation>) -> Vec<Output> {
        let names = || relation.columns.iter().map(|column| &*column.name);
        let unknown = match &relation.body {
            Body::Table => return self.scan(relation),
            Body::View(query) if !query.is_empty() => {
                self.analysis.views.push(Arc::clone(relation));
                let known = self.analysis.doubts.len();
                let columns = self.text(query, &relation.database);
                for doubt in &mut self.analysis.doubts[known..] {
                    if let Doubt::Unanalysed(cause) = doubt {
                        *cause = format!("in the view {:?}, {cause}", relation.shown);
                    }
                }
                return rename(columns, names());
            }
            Body::View(_) => {
                self.analysis.changes.writes = Some(Depth::Rows);
                hidden_view(&relation.shown)
            }
            Body::Unreported(cause) => Doubt::Unreported(cause.clone()),
        };
        self.analysis.add_doubt(unknown);
        vec![Output::unknown()]
    }

    fn scan(&mut self, relation: &Arc<Relation>) -> Vec<Output> {
        let scan = self.analysis.scans.len();
        self.analysis.scans.push(Scan { relation: Arc::clone(relation), bounds: Vec::new() });
        let output = |column: &Column| {
            let origin = Origin { scan, column: column.clone(), is_filterable: true };
            Output {
                is_invisible: column.is_invisible,
                ..Output::new(Some(&column.name), Some(origin))
            }
        };
        relation.columns.iter().map(output).collect()
    }
}
