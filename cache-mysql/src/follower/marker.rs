//! The statements on the marker table.
//!
//! Slot 0 holds the marker, and counts the times that a process has seen cause for a gap in the binlog.
//! The others hold **checkpoints**, each a marker with its place in the binlog,
//! from which a new process can read what it has missed.

use sqlx::MySqlConnection;

use crate::binlog::{Bookmark, Image, Position, Status};
use crate::bytes::unsigned;
use crate::catalog::MARKER_TABLE;
use crate::error::Error;
use crate::install::of_marker_table;
use crate::server::Flavor;
use crate::session::Session;
use crate::text::{Answers, ask, number, qualified, text, texts};

/// A marker is at least the server's time in microseconds. So it goes on rising after a restore has
/// brought an old one back.
const NOW: &str = "CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS UNSIGNED)";
/// There is one checkpoint for each ten seconds in which the marker has moved.
const MARKERS_IN_PERIOD: u64 = 10_000_000;
const CHECKPOINTS: u64 = 360;

#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    pub marker: u64,
    /// The marker's commit.
    pub bookmark: Bookmark,
}

pub(super) fn period_of(marker: u64) -> u64 {
    marker / MARKERS_IN_PERIOD
}

/// A write to the marker, as the binlog has it.
#[derive(Clone, Copy)]
pub(super) struct MarkerWrite {
    /// `None` if its row is new, or it reports a gap.
    pub before: Option<u64>,
    pub after: u64,
}

impl MarkerWrite {
    /// For the image of an insert, or both of an update. `None` for another row.
    pub fn of(first: &Image<'_>, second: Option<&Image<'_>>) -> Option<Self> {
        let read = |image: &Image<'_>| {
            let [Some(Some(slot)), Some(Some(marker)), Some(Some(gaps)), ..] = image else {
                return None;
            };
            (unsigned(slot) == 0).then(|| (unsigned(marker), unsigned(gaps)))
        };
        let (after, gaps) = read(second.unwrap_or(first))?;
        let before = second.and_then(|_| read(first)).filter(|(_, earlier)| *earlier == gaps);
        Some(Self { before: before.map(|(marker, _)| marker), after })
    }
}

pub(super) struct MarkerTable<'a> {
    pub connection: &'a mut MySqlConnection,
    pub session: &'a Session,
}

impl MarkerTable<'_> {
    fn name(&self) -> String {
        qualified(&self.session.database, MARKER_TABLE)
    }

    async fn ask(&mut self, sql: String) -> Result<Answers, Error> {
        let answers = ask(self.connection, sql).await;
        answers.map_err(|error| of_marker_table(error, self.session, "SELECT, INSERT, UPDATE"))
    }

    /// The visible marker, or 0 if its row is gone, and then the binlog's status.
    pub async fn read_with_status(&mut self, flavor: Flavor) -> Result<(u64, Status), Error> {
        let table = self.name();
        let sql =
            format!("SELECT marker FROM {table} WHERE slot = 0; {}", flavor.binlog_status_sql());
        let mut answers = self.ask(sql).await?;
        let marker = answers.rows()?.first().map_or(Ok(0), |row| number(&text(row, 0)?))?;
        Ok((marker, Status::of(&answers.row()?)?))
    }

    /// A visible marker that is `least` or later. It writes none if another process has: the row's
    /// lock makes it wait for that one's commit.
    pub async fn raise_to(&mut self, least: u64) -> Result<u64, Error> {
        let new = format!("GREATEST({least}, {NOW})");
        self.write(&new, &format!("IF(marker < {least}, {new}, marker)")).await
    }

    /// A visible marker that was written after this call began. The number before it is no earlier
    /// marker. After a gap, it makes every process end every entry, also one that starts later.
    pub async fn raise(&mut self, is_after_gap: bool) -> Result<u64, Error> {
        let gaps = u8::from(is_after_gap);
        self.write(NOW, &format!("GREATEST(marker + 2, {NOW}), gaps = gaps + {gaps}")).await
    }

    async fn write(&mut self, first: &str, next: &str) -> Result<u64, Error> {
        let table = self.name();
        let sql = format!(
            "INSERT INTO {table} (slot, marker) VALUES (0, {first}) ON DUPLICATE KEY UPDATE \
             marker = {next}; SELECT marker FROM {table} WHERE slot = 0"
        );
        let mut answers = self.ask(sql).await?;
        answers.skip()?;
        Ok(number(&text(&answers.row()?, 0)?)?)
    }

    /// It writes nothing if another process has saved one for this period.
    pub async fn save(&mut self, Checkpoint { marker, bookmark }: Checkpoint) -> Result<(), Error> {
        let Bookmark { start: Position { file, offset }, digest } = bookmark;
        let period = period_of(marker);
        let is_old = format!("marker < {}", period * MARKERS_IN_PERIOD);
        // The marker comes last, since each assignment sees those before it.
        let columns = [
            ("binlog_file", file.into()),
            ("binlog_offset", offset),
            ("event_digest", digest),
            ("marker", marker),
        ];
        let sql = format!(
            "INSERT INTO {} SET slot = {}, {} ON DUPLICATE KEY UPDATE {}",
            self.name(),
            1 + period % CHECKPOINTS,
            columns.map(|(name, value)| format!("{name} = {value}")).join(", "),
            columns
                .map(|(name, value)| format!("{name} = IF({is_old}, {value}, {name})"))
                .join(", ")
        );
        self.ask(sql).await.map(drop)
    }

    /// The oldest first.
    pub async fn checkpoints(&mut self) -> Result<Vec<Checkpoint>, Error> {
        let sql = format!(
            "SELECT marker, binlog_file, binlog_offset, event_digest FROM {} WHERE slot > 0 \
             ORDER BY marker",
            self.name()
        );
        let mut checkpoints = Vec::new();
        for row in self.ask(sql).await?.rows()? {
            let [marker, file, offset, digest] = texts(&row)?;
            let start = Position { file: number(&file)?, offset: number(&offset)? };
            let bookmark = Bookmark { start, digest: number(&digest)? };
            checkpoints.push(Checkpoint { marker: number(&marker)?, bookmark });
        }
        Ok(checkpoints)
    }
}
