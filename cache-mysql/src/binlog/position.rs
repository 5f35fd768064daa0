//! Places in the binlog.

use sqlx::MySqlConnection;
use sqlx::mysql::MySqlRow;

use crate::error::{Error, unreadable};
use crate::text::{ask, number, texts};

/// A reset of the binlog begins these anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    /// The number at the end of the file's name.
    pub file: u32,
    pub offset: u64,
}

/// A commit that has been read. If the same event is still in its place, so is all that follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bookmark {
    pub start: Position,
    pub digest: u64,
}

/// A file's name, as what all files share and its own number.
pub(super) fn split_file_name(name: &str) -> Option<(&str, u32)> {
    let (stem, number) = name.rsplit_once('.')?;
    Some((stem, number.parse().ok()?))
}

pub(crate) struct Status {
    /// The start of each file's name.
    pub stem: String,
    /// Every commit that has returned is before this. So may be some that are not visible yet.
    pub end: Position,
}

impl Status {
    /// From the answer to `Flavor::binlog_status_sql`.
    pub fn of(row: &MySqlRow) -> Result<Self, Error> {
        let [name, offset, only, ignored] = texts(row)?;
        // They go by a statement's default database, so any filter can hide a TRUNCATE.
        if !only.is_empty() || !ignored.is_empty() {
            let fix = "take binlog-do-db and binlog-ignore-db out of the server's configuration, \
                       and restart it";
            return Err(Error::Settings(fix.into()));
        }
        let (stem, file) = split_file_name(&name).ok_or_else(|| unreadable("a binlog's name"))?;
        Ok(Self { stem: stem.to_owned(), end: Position { file, offset: number(&offset)? } })
    }
}

/// The end of each file that the server still has.
pub(crate) struct Files(Vec<Position>);

impl Files {
    pub async fn read(connection: &mut MySqlConnection) -> sqlx::Result<Self> {
        let mut ends = Vec::new();
        for row in ask(connection, "SHOW BINARY LOGS".into()).await?.rows()? {
            let [name, size] = texts(&row)?;
            let (_, file) = split_file_name(&name).ok_or_else(|| unreadable("a binlog's name"))?;
            ends.push(Position { file, offset: number(&size)? });
        }
        Ok(Self(ends))
    }

    /// Whether the binlog has this position, and at most `bytes` after it.
    pub fn has_within(&self, position: Position, bytes: u64) -> bool {
        let sizes = self.0.iter().filter(|end| end.file >= position.file).map(|end| end.offset);
        self.0.iter().any(|end| end.file == position.file && *end > position)
            && sizes.sum::<u64>() - position.offset <= bytes
    }
}
