//! What a statement's text alone tells.

use cache_core::database::Depth;
use cache_sql::{Kind, SessionChange};

use crate::lexer::{Token, tokens};

pub(crate) fn kind_of(sql: &str) -> Kind {
    // A long INSERT need not be read to its end.
    let first = tokens(sql).find(|token| !token.is("("));
    if first.is_some_and(|it| it.is_any("insert update delete merge")) && !sql.contains(';') {
        return Kind::Write(Depth::Rows);
    }
    let all: Vec<_> = tokens(sql).collect();
    let statements = all.split(|token| token.is(";")).filter(|it| !it.is_empty());
    statements.map(kind_of_one).reduce(Kind::followed_by).unwrap_or(Kind::Opaque)
}

fn kind_of_one(statement: &[Token]) -> Kind {
    let Some(first) = statement.iter().find(|token| !token.is("(")) else {
        return Kind::Opaque;
    };
    let has = |word| statement.iter().any(|token| token.is(word));
    match first {
        _ if first.is_any("select with values table") => match () {
            // `SELECT … INTO` makes a table.
            () if has("into") && !has("insert") => Kind::Write(Depth::Definitions),
            () if has("into") || writes_or_locks(statement) => Kind::Write(Depth::Rows),
            () => Kind::Query,
        },
        _ if first.is_any("insert update delete merge") => Kind::Write(Depth::Rows),
        _ if first.is("set") => Kind::Session(change_of_set(&statement[1..])),
        _ if first.is_any("savepoint release") => Kind::Session(SessionChange::default()),
        _ if first.is("reset") || (first.is("rollback") && has("to")) => {
            Kind::Session(SessionChange { resets: true, sets: Vec::new() })
        }
        _ if first.is_any("show fetch execute explain") => Kind::Opaque,
        _ => Kind::Write(Depth::Definitions),
    }
}

/// `update` and `delete` may be names too. Where it is not plain that one is, it counts as a write.
fn writes_or_locks(statement: &[Token]) -> bool {
    let has_with = statement.iter().any(|token| token.is("with"));
    statement.array_windows().any(|[before, word]| {
        let is_name = before.is_any(". , select as where and or not by");
        (before.is("for") && word.is_any("update share no key"))
            || (has_with && word.is_any("update delete") && !is_name)
    })
}

fn change_of_set(words: &[Token]) -> SessionChange {
    // These take the value that the session had at its start, which is none of the load's.
    let resets = words.last().is_some_and(|last| last.is_any("default current"));
    let words = &words[usize::from(words.first().is_some_and(|it| it.is_any("local session")))..];
    // `SET ROLE` and its like have no `=`, and set no name that a statement could read.
    let name = words.iter().position(|word| word.is_any("= to")).filter(|_| !resets);
    let name = name.map(|end| words[..end].iter().filter_map(Token::name).collect::<Vec<_>>());
    SessionChange {
        resets,
        sets: name.map(|name| name.join(".").to_lowercase()).into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_found_wherever_they_stand() {
        for sql in [
            " /* hi */ UPDATE t SET a = ';';",
            "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone",
            "WITH x AS MATERIALIZED (update t set a = 1 returning a) TABLE x",
            "(WITH x AS (SELECT 1) INSERT INTO t TABLE x)",
            "WITH x AS (SELECT 1) UPDATE t SET a = 1",
            "SELECT * FROM t FOR NO KEY UPDATE",
        ] {
            assert_eq!(kind_of(sql), Kind::Write(Depth::Rows), "{sql}");
        }
        for sql in ["CALL p()", "TRUNCATE t", "DO $$ BEGIN END $$", "SELECT 1 INTO t"] {
            assert_eq!(kind_of(sql), Kind::Write(Depth::Definitions), "{sql}");
        }
        for sql in ["SELECT 1; DELETE FROM t", "EXPLAIN ANALYZE DELETE FROM t", "SHOW role", ""] {
            assert_eq!(kind_of(sql), Kind::Opaque, "{sql}");
        }
    }

    #[test]
    fn names_and_strings_are_no_writes() {
        for sql in [
            "SELECT 'delete from t; insert into t' -- ; update\r\n;",
            "WITH p AS (SELECT p.update, delete FROM rights p) SELECT \"into\" FROM p",
            "(SELECT substring(a FOR 2) FROM t) UNION (VALUES ('a'))",
        ] {
            assert_eq!(kind_of(sql), Kind::Query, "{sql}");
        }
    }

    #[test]
    fn set_tells_its_names() {
        let sets = vec!["app.tenant".to_owned(), "work_mem".to_owned()];
        let both = "SET LOCAL \"App\".tenant = '7'; SET ROLE \"a-1\"; SET work_mem TO 1024";
        assert_eq!(kind_of(both), Kind::Session(SessionChange { resets: false, sets }));
        let undone = Kind::Session(SessionChange { resets: true, sets: Vec::new() });
        assert_eq!(kind_of("SET app.a = 1; SET app.a TO DEFAULT"), undone);
        assert_eq!(kind_of("ROLLBACK TO SAVEPOINT a"), undone);
    }
}
