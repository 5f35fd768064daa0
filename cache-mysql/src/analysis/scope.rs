//! Finds which table's column a name stands for. Where there is any doubt, it finds none, and the name
//! then bounds no rows.

use sqlparser::ast::{Expr, Ident};

use crate::catalog::{Catalog, Column};

/// The column of a scan that all of some values come from, apart from NULL.
#[derive(Clone)]
pub(super) struct Origin {
    pub scan: usize,
    pub column: Column,
    /// Whether the scan's rows with other values have no part in those that have the given one. They
    /// have beneath a LIMIT or an aggregate.
    pub is_filterable: bool,
}

/// One column of a table, a view or a query.
#[derive(Clone)]
pub(super) struct Output {
    /// As [`column_key`] gives it. `None` where the server makes one up.
    pub name: Option<String>,
    pub origin: Option<Origin>,
    /// `*` leaves it out.
    pub is_invisible: bool,
    /// Without its table, its name means the column that USING has joined it to.
    pub is_merged: bool,
}

/// A name as the server compares it. It drops blanks and control characters from the start of an alias.
pub(super) fn column_key(name: &str) -> String {
    name.trim_start_matches(|c: char| c.is_ascii() && !c.is_ascii_graphic()).to_lowercase()
}

impl Output {
    pub fn new(name: Option<&str>, origin: Option<Origin>) -> Self {
        Self { name: name.map(column_key), origin, is_invisible: false, is_merged: false }
    }

    /// Stands for any number of columns, of which nothing is known.
    pub fn unknown() -> Self {
        Self::new(None, None)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }
}

/// An item of a FROM clause.
pub(super) struct Source {
    /// That of a table or view.
    pub database: Option<String>,
    pub alias: String,
    pub columns: Vec<Output>,
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub sources: &'a [Source],
    /// Those of the select list. A subquery can mean them.
    pub aliases: &'a [String],
    pub outer: Option<&'a Scope<'a>>,
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The parts of a column's name, if that is all the expression is.
pub(super) fn column_name(mut expression: &Expr) -> Option<&[Ident]> {
    while let Expr::Nested(inner) = expression {
        expression = inner;
    }
    let parts = match expression {
        Expr::Identifier(name) => std::slice::from_ref(name),
        Expr::CompoundIdentifier(parts) => parts,
        _ => return None,
    };
    // Double quotes make a string, and the others are functions that need no parentheses.
    let is_name = |part: &Ident| match part.quote_style {
        Some(quote) => quote == '`',
        None => {
            let name = part.value.to_lowercase();
            !name.contains('@')
                && !name.starts_with("utc_")
                && name != "current_role"
                && name != "current_user"
        }
    };
    parts.iter().all(is_name).then_some(parts)
}

impl<'a> Scope<'a> {
    pub fn resolve(&self, expression: &Expr, catalog: &Catalog) -> Option<Origin> {
        let (column, table) = column_name(expression)?.split_last()?;
        let name = column.value.to_lowercase();
        let output = match table {
            [] => self.unqualified(&name)?,
            _ => only(self.source(table, catalog)?.columns.iter().filter(|it| it.is_named(&name)))?,
        };
        output.origin.clone()
    }

    fn unqualified(&self, name: &str) -> Option<&'a Output> {
        let columns = || self.sources.iter().flat_map(|source| &source.columns);
        if columns().any(|it| it.is_named(name)) {
            return only(columns().filter(|it| it.is_named(name) && !it.is_merged));
        }
        // The server may fold the case of other letters in its own way.
        let may_be_here = !name.is_ascii()
            || columns().any(|it| it.name.is_none())
            || self.aliases.iter().any(|alias| alias == name);
        let outer = self.outer.filter(|_| !may_be_here)?;
        outer.unqualified(name).filter(|_| outer.aliases.iter().all(|alias| alias != name))
    }

    /// `name` is an alias or a table, with or without its database.
    pub fn source(&self, name: &[Ident], catalog: &Catalog) -> Option<&'a Source> {
        let (database, alias) = match name {
            [alias] => (None, &alias.value),
            [database, alias] => (Some(catalog.fold(&database.value)), &alias.value),
            _ => return None,
        };
        let mut alike = self
            .sources
            .iter()
            .filter(|it| it.alias.to_lowercase() == alias.to_lowercase())
            .peekable();
        if alike.peek().is_none() {
            return self.outer?.source(name, catalog);
        }
        let source = only(alike.filter(|it| database.is_none() || it.database == database))?;
        (catalog.fold(&source.alias) == catalog.fold(alias)).then_some(source)
    }
}
