//! What a statement's text alone tells.

use cache_core::database::Depth;
use cache_sql::dialect::Isolation;
use cache_sql::{Kind, SessionChange};
use sqlparser::tokenizer::Token;

use crate::lexer::{is_among, is_any, tokens, variable};

const WRITES: &str = "insert replace update delete";

pub(crate) fn kind_of(sql: &str) -> Kind {
    // A long INSERT need not be read to its end.
    let first = sql.split_ascii_whitespace().next();
    if first.is_some_and(|word| is_among(word, WRITES)) && !sql.contains(';') {
        return Kind::Write(Depth::Rows);
    }
    let all = tokens(sql).unwrap_or_default();
    let statements = all.split(|token| *token == Token::SemiColon).filter(|it| !it.is_empty());
    statements.map(kind_of_one).reduce(Kind::followed_by).unwrap_or(Kind::Opaque)
}

fn kind_of_one(statement: &[Token]) -> Kind {
    let Some(first) = statement.iter().find(|token| **token != Token::LParen) else {
        return Kind::Opaque;
    };
    let has = |words| statement.iter().any(|token| is_any(token, words));
    match first {
        _ if is_any(first, "select with values table") => match writes_or_locks(statement) {
            true => Kind::Write(Depth::Rows),
            false => Kind::Query,
        },
        _ if is_any(first, WRITES) => Kind::Write(Depth::Rows),
        _ if is_any(first, "set") => variables_set(&statement[1..])
            .map_or(Kind::Opaque, |sets| Kind::Session(SessionChange { resets: false, sets })),
        _ if is_any(first, "savepoint release") || (is_any(first, "rollback") && has("to")) => {
            Kind::Session(SessionChange::default())
        }
        _ if is_any(first, "show execute explain describe desc handler use") => Kind::Opaque,
        _ => Kind::Write(Depth::Definitions),
    }
}

/// A reserved word is a name only after a dot.
fn writes_or_locks(statement: &[Token]) -> bool {
    statement.array_windows().any(|[before, word]| {
        (*before != Token::Period && is_any(word, "into update delete lock"))
            || (is_any(before, "for") && is_any(word, "share"))
    })
}

/// The user variables in `@a = ?, @b = 1`. `None` for anything else, which may read a table or change
/// what later statements mean.
fn variables_set(assignments: &[Token]) -> Option<Vec<String>> {
    let name = |assignment: &[Token]| match assignment {
        [
            name,
            Token::Eq | Token::Assignment,
            Token::Placeholder(_) | Token::Number(..) | Token::SingleQuotedString(_),
        ] => variable(name).filter(|name| name != "@" && !name.starts_with("@@")),
        _ => None,
    };
    assignments.split(|token| *token == Token::Comma).map(name).collect()
}

/// That of a transaction which this statement begins, in a session whose level is `level`.
pub(crate) fn isolation_after(begin: &str, level: &str) -> Isolation {
    let Some(begin) = tokens(begin) else { return Isolation::Unshareable };
    let has = |words| begin.iter().any(|token| is_any(token, words));
    match level {
        _ if has("uncommitted serializable") || begin.contains(&Token::Eq) => {
            Isolation::Unshareable
        }
        _ if has("repeatable consistent select") => Isolation::Snapshot,
        _ if has("committed") => Isolation::LatestCommits,
        "READ-COMMITTED" => Isolation::LatestCommits,
        "REPEATABLE-READ" => Isolation::SnapshotAtFirstRead,
        _ => Isolation::Unshareable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_and_locks_are_found_wherever_they_stand() {
        for sql in [
            " /* hi */ UPDATE t SET a = ';';",
            "replace\r\ninto t values (1)",
            "WITH x AS (SELECT 1) DELETE FROM t",
            "(SELECT * FROM t FOR UPDATE)",
            "SELECT * FROM t FOR SHARE",
            "SELECT * FROM t LOCK IN SHARE MODE",
            "SELECT 1 INTO @a",
        ] {
            assert_eq!(kind_of(sql), Kind::Write(Depth::Rows), "{sql}");
        }
        for sql in ["CALL p()", "TRUNCATE t", "COMMIT"] {
            assert_eq!(kind_of(sql), Kind::Write(Depth::Definitions), "{sql}");
        }
        for sql in ["SELECT 1; DELETE FROM t", "SELECT 1 /*! FOR UPDATE */", "SHOW TABLES", "", "'"]
        {
            assert_eq!(kind_of(sql), Kind::Opaque, "{sql}");
        }
        assert_eq!(kind_of("SELECT t.update, `into`, ';' FROM t -- ; lock\r\n;"), Kind::Query);
    }

    #[test]
    fn set_tells_only_plain_variables() {
        let sets = vec!["@tenant".to_owned(), "@b".to_owned()];
        let both = Kind::Session(SessionChange { resets: false, sets });
        assert_eq!(kind_of("SET @Tenant = ?, @b := 'x'"), both);
        for sql in
            ["SET @a = @b", "SET @a = (SELECT 1)", "SET @@sql_mode = ''", "SET autocommit = 0"]
        {
            assert_eq!(kind_of(sql), Kind::Opaque, "{sql}");
        }
    }
}
