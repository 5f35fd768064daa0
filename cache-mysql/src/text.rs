//! Seawall's own statements, which it sends as text, several in one round trip.

use std::fmt::Write;
use std::str::FromStr;

use futures_util::TryStreamExt;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Either, Executor, MySqlConnection, Row};

use crate::error::unreadable;

/// The rows of each statement in turn.
pub(crate) struct Answers(std::vec::IntoIter<Vec<MySqlRow>>);

pub(crate) async fn ask(connection: &mut MySqlConnection, sql: String) -> sqlx::Result<Answers> {
    let (mut answers, mut rows) = (Vec::new(), Vec::new());
    let mut steps = connection.fetch_many(AssertSqlSafe(sql));
    while let Some(step) = steps.try_next().await? {
        match step {
            Either::Left(_) => answers.push(std::mem::take(&mut rows)),
            Either::Right(row) => rows.push(row),
        }
    }
    Ok(Answers(answers.into_iter()))
}

impl Answers {
    pub fn rows(&mut self) -> sqlx::Result<Vec<MySqlRow>> {
        self.0.next().ok_or_else(|| unreadable("an answer that ends early"))
    }

    /// For a statement that gives one row.
    pub fn row(&mut self) -> sqlx::Result<MySqlRow> {
        self.rows()?.pop().ok_or_else(|| unreadable("an answer with no row"))
    }

    /// For a statement that gives none.
    pub fn skip(&mut self) -> sqlx::Result<()> {
        self.rows().map(drop)
    }
}

pub(crate) fn bytes(row: &MySqlRow, column: usize) -> sqlx::Result<Option<&[u8]>> {
    row.try_get_unchecked(column)
}

/// Empty for a NULL.
pub(crate) fn text(row: &MySqlRow, column: usize) -> sqlx::Result<String> {
    Ok(String::from_utf8_lossy(bytes(row, column)?.unwrap_or_default()).into_owned())
}

/// The first `N` columns.
pub(crate) fn texts<const N: usize>(row: &MySqlRow) -> sqlx::Result<[String; N]> {
    let texts = (0..N).map(|column| text(row, column)).collect::<sqlx::Result<Vec<_>>>()?;
    texts.try_into().map_err(|_| unreadable("a row"))
}

pub(crate) fn number<T: FromStr>(text: &str) -> sqlx::Result<T> {
    text.parse().map_err(|_| unreadable("a number"))
}

/// Bytes, as they mean the same under any `sql_mode`.
pub(crate) fn bytes_literal(bytes: &[u8]) -> String {
    let mut literal = String::from("X'");
    for byte in bytes {
        let _ = write!(literal, "{byte:02x}");
    }
    literal + "'"
}

/// The same for a string.
pub(crate) fn literal(text: impl AsRef<[u8]>) -> String {
    format!("_utf8mb4 {}", bytes_literal(text.as_ref()))
}

pub(crate) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn qualified(database: &str, table: &str) -> String {
    format!("{}.{}", identifier(database), identifier(table))
}
