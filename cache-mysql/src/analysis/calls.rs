//! The functions that a query calls, and the variables that it reads.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Continue;

use cache_core::database::Depth;
use cache_sql::{Doubt, SessionChange};
use sqlparser::ast::{Expr, Query, visit_expressions};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use super::builtins::{is_harmless, reads_session};
use super::result::Analysis;
use crate::catalog::{Body, Catalog};
use crate::doubts::hidden_function;
use crate::lexer::{is_any, tokens, variable};

/// A function that leads to more functions and views than this counts as reading its session.
const MOST_BODIES: usize = 64;

/// A word, with what is around it.
struct Mention<'a> {
    /// What comes before its dot, or else the default database.
    database: &'a str,
    word: &'a Word,
    is_called: bool,
    /// Whether it stands where a table does.
    is_table: bool,
}

fn mentions<'a>(tokens: &'a [Token], default: &'a str) -> impl Iterator<Item = Mention<'a>> {
    let mut is_in_from = false;
    tokens.iter().enumerate().filter_map(move |(place, token)| {
        is_in_from = is_any(token, "from") || (is_in_from && !ends_from(token));
        let Token::Word(word) = token else { return None };
        let (database, before) = match &tokens[..place] {
            [before @ .., Token::Word(database), Token::Period] => {
                (database.value.as_str(), before)
            }
            before => (default, before),
        };
        let next = tokens.get(place + 1);
        let follows_from = before.iter().rfind(|it| **it != Token::LParen).is_some_and(|it| {
            is_any(it, "from join straight_join") || (is_in_from && *it == Token::Comma)
        });
        let is_table =
            follows_from && next != Some(&Token::Period) && !is_any(token, "select dual");
        Some(Mention { database, word, is_called: next == Some(&Token::LParen), is_table })
    })
}

fn ends_from(token: &Token) -> bool {
    *token == Token::SemiColon || is_any(token, "where group order limit into select")
}

pub(super) struct Calls<'a> {
    pub catalog: &'a Catalog,
    /// The one that a name without a dot is in.
    pub database: &'a str,
}

impl Calls<'_> {
    /// What needs no tree. A stored function may have a name that the parser takes for syntax.
    pub fn add_tokens(&self, tokens: &[Token], analysis: &mut Analysis) {
        for (place, token) in tokens.iter().enumerate() {
            // `@a.b` is not the `@a` that a load may have set.
            let goes_on = tokens.get(place + 1).is_some_and(|it| it.to_string().starts_with('.'));
            analysis
                .variables
                .extend(variable(token).map(|name| name + if goes_on { ".…" } else { "" }));
        }
        if tokens.contains(&Token::Assignment) {
            analysis.changes.session = Some(SessionChange { resets: true, sets: Vec::new() });
            analysis.add_doubt(Doubt::Writes);
        }
        for Mention { database, word, .. } in
            mentions(tokens, self.database).filter(|it| it.is_called)
        {
            if let Some(body) = self.catalog.function(database, &word.value) {
                analysis.changes.writes = Some(Depth::Rows);
                analysis.add_doubt(match self.may_read_session(database, body) {
                    true => hidden_function(&word.value),
                    false => Doubt::HidesReads(word.value.clone()),
                });
            }
        }
    }

    pub fn add_tree(&self, query: &Query, analysis: &mut Analysis) {
        let _ = visit_expressions(query, |expression| {
            match expression {
                Expr::Function(function) => {
                    let parts = function.name.0.iter().filter_map(|part| part.as_ident());
                    self.add_call(&Vec::from_iter(parts.map(|it| it.value.as_str())), analysis);
                }
                Expr::MatchAgainst { .. } => {
                    analysis.obstacle = Some("a row's relevance in MATCH depends on all others");
                }
                _ => {}
            }
            Continue::<()>(())
        });
    }

    fn add_call(&self, name: &[&str], analysis: &mut Analysis) {
        match *name {
            [name] if is_harmless(name) || self.catalog.function(self.database, name).is_some() => {
            }
            [database, name] if self.catalog.function(database, name).is_some() => {}
            [name] if reads_session(name) => {
                analysis.add_doubt(Doubt::ReadsSession(name.to_owned()))
            }
            _ => {
                analysis.changes.writes = Some(Depth::Rows);
                analysis.add_doubt(hidden_function(&name.join(".")));
            }
        }
    }

    /// For a text with no tree: whether it names a view, or calls a function of another database.
    pub fn may_hide_writes(&self, tokens: &[Token]) -> bool {
        mentions(tokens, self.database).any(|Mention { database, word, is_called, .. }| {
            let relation = self.catalog.relation(database, &word.value);
            (is_called && database != self.database)
                || relation.is_some_and(|it| matches!(it.body, Body::View(_)))
        })
    }

    /// Whether a stored function could give two connections different results. A view that filters by
    /// a function that reads `@tenant` is how MySQL does row-level security, and that must not be shared.
    fn may_read_session(&self, database: &str, body: &str) -> bool {
        let mut open = vec![(database.to_owned(), body)];
        let mut seen = BTreeSet::new();
        while let Some((default, body)) = open.pop() {
            if !seen.insert((default.clone(), body)) {
                continue;
            }
            let Some(tokens) = tokens(body).filter(|it| !it.is_empty()) else { return true };
            let is_opaque = |token| variable(token).is_some() || is_any(token, "call temporary");
            if seen.len() > MOST_BODIES || tokens.iter().any(is_opaque) {
                return true;
            }
            for Mention { database, word, is_called, is_table } in mentions(&tokens, &default) {
                let name = word.value.as_str();
                let function = self.catalog.function(database, name).filter(|_| is_called);
                match (function, self.catalog.relation(database, name).map(|it| &it.body)) {
                    (Some(body), _) => open.push((database.to_owned(), body)),
                    (_, Some(Body::View(query))) => open.push((database.to_owned(), query)),
                    // It may be temporary, or a view of a database that has not been read.
                    (_, None) if is_table => return true,
                    _ if !is_called => {}
                    _ if reads_session(name) => return true,
                    (_, None) if word.keyword == Keyword::NoKeyword && !is_harmless(name) => {
                        return true;
                    }
                    _ => {}
                }
            }
        }
        false
    }
}
