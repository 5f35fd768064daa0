//! The state of a walk, and what it checks of each text as a whole.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Break, Continue};

use cache_core::database::Depth;
use sqlparser::ast::{Cte, Query, TableFactor, Visit, Visitor};

use crate::analysis::calls::Calls;
use crate::analysis::parse::{Parsed, parse};
use crate::analysis::result::Analysis;
use crate::analysis::scope::{Output, Scope};
use crate::catalog::Catalog;
use crate::doubts::unknown_syntax;
use crate::lexer::tokens;

/// Views and CTEs are walked at each mention, which can multiply.
const MOST_STEPS: usize = 512;
const DEEPEST: usize = 24;

pub(in crate::analysis) struct Walker<'a> {
    pub(super) catalog: &'a Catalog,
    pub analysis: Analysis,
    /// Whether a backslash escapes a quote of either kind.
    has_escapes: bool,
    /// How many there have been, so a query has a lower one than those inside it.
    pub(super) steps: usize,
    depth: usize,
    pub(super) text: Text,
}

/// The statement or view that is being walked.
#[derive(Default)]
pub(super) struct Text {
    /// The one that a name without a dot is in.
    pub database: String,
    pub has_backslash: bool,
    /// The addresses of the queries and tables that have been met.
    walked: HashSet<usize>,
    /// For the address of an aggregate or window, the step of a SELECT that it can't reach out of.
    pub homes: HashMap<usize, usize>,
}

/// What the names in a query can mean, besides its own tables.
#[derive(Clone, Copy, Default)]
pub(super) struct Around<'a> {
    pub ctes: Option<&'a Ctes<'a>>,
    pub scope: Option<&'a Scope<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Ctes<'a> {
    pub definitions: &'a [Cte],
    pub are_recursive: bool,
    pub outer: Option<&'a Ctes<'a>>,
}

pub(super) fn address<T>(node: &T) -> usize {
    std::ptr::from_ref(node).addr()
}

impl Text {
    pub fn note<T>(&mut self, node: &T) {
        self.walked.insert(address(node));
    }

    pub fn has_met<T>(&self, node: &T) -> bool {
        self.walked.contains(&address(node))
    }
}

/// Stops at a query or table that the walk has passed by.
impl Visitor for Text {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if self.has_met(query) { Continue(()) } else { Break(()) }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        if self.has_met(table) { Continue(()) } else { Break(()) }
    }
}

impl<'a> Walker<'a> {
    pub fn new(catalog: &'a Catalog, has_escapes: bool) -> Self {
        let (analysis, text) = Default::default();
        Self { catalog, analysis, has_escapes, steps: 0, depth: 0, text }
    }

    pub(super) fn refuse(&mut self, what: &str) -> Vec<Output> {
        self.analysis.add_doubt(unknown_syntax(what));
        vec![Output::unknown()]
    }

    /// Runs one step that may lead to others, unless there have been too many.
    pub(super) fn step(&mut self, walk: impl FnOnce(&mut Self) -> Vec<Output>) -> Vec<Output> {
        self.steps += 1;
        if self.steps > MOST_STEPS || self.depth >= DEEPEST {
            return self.refuse("over 512 tables and queries, or nests them 24 deep");
        }
        self.depth += 1;
        let columns = walk(self);
        self.depth -= 1;
        columns
    }

    /// Walks a statement or a view's query with `walk`, which returns its columns.
    pub(super) fn enter(
        &mut self,
        sql: &str,
        database: &str,
        walk: impl FnOnce(&mut Self, &Query) -> Vec<Output>,
    ) -> Vec<Output> {
        let has_backslash = sql.contains('\\');
        let Some(tokens) = tokens(sql).filter(|_| self.has_escapes || !has_backslash) else {
            self.analysis.changes.writes = Some(Depth::Rows);
            return self
                .refuse("a comment that the server runs, or a backslash under this sql_mode");
        };
        let calls = Calls { catalog: self.catalog, database };
        calls.add_tokens(&tokens, &mut self.analysis);
        let Parsed { query, parameters, is_faithful } = match parse(&tokens) {
            Ok(parsed) => parsed,
            Err(doubt) => {
                let writes = &mut self.analysis.changes.writes;
                *writes = (*writes).max(calls.may_hide_writes(&tokens).then_some(Depth::Rows));
                self.analysis.add_doubt(doubt);
                return vec![Output::unknown()];
            }
        };
        self.analysis.parameters += parameters;
        if !is_faithful {
            self.analysis.obstacle =
                Some("the parser may have ranked an OR wrongly; add parentheses");
        }
        calls.add_tree(&query, &mut self.analysis);

        let text = Text { database: database.to_owned(), has_backslash, ..Text::default() };
        let outer = std::mem::replace(&mut self.text, text);
        let columns = walk(self, &query);
        let mut text = std::mem::replace(&mut self.text, outer);
        if query.visit(&mut text).is_break() {
            self.refuse("a query in a place where Seawall expects none");
        }
        columns
    }
}
