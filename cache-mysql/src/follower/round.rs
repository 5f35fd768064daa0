//! The steps of one poll: to find its place in the binlog, and to catch up from there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cache_sql::polling::{Subscription, in_time, limited_to};
use sqlx::{MySql, MySqlConnection};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::cursor::Cursor;
use super::decoder::Decoder;
use super::marker::{Checkpoint, MarkerTable};
use crate::binlog::{Binlog, Files, Position, Source};
use crate::catalog;
use crate::definitions::{Definitions, Latest};
use crate::error::Error;

/// How much of the binlog a new process reads, so that it can use the records in Redis.
const MOST_REPLAYED_BYTES: u64 = 64 << 20;
/// One that has lost its connection, and is further behind than this, gives up its entries.
const MOST_BYTES_BEHIND: u64 = 1 << 30;
const LONGEST_CATALOG_READ: Duration = Duration::from_secs(60);

pub(super) struct Round<'a> {
    pub subscription: &'a Subscription<MySql>,
    pub latest: &'a Latest,
    pub connection: &'a mut MySqlConnection,
    pub source: Source<'a>,
    /// The binlog's, when the poll began.
    pub end: Position,
}

impl Round<'_> {
    fn marker_table(&mut self) -> MarkerTable<'_> {
        MarkerTable { connection: self.connection, session: self.source.session }
    }

    /// A connection that goes on where `cursor` is, if the binlog still does.
    pub async fn resume(&mut self, cursor: &Cursor) -> Result<Option<Binlog>, Error> {
        let files = in_time(Files::read(self.connection)).await?;
        match cursor.bookmark.filter(|it| files.has_within(it.start, MOST_BYTES_BEHIND)) {
            Some(bookmark) => Binlog::resume(&self.source, bookmark).await,
            None => Ok(None),
        }
    }

    /// Ends every entry, and reads the binlog from the oldest checkpoint that is near enough. With
    /// those changes in its history, this process can use the records that others have stored.
    pub async fn start_over(&mut self, is_after_gap: bool) -> Result<(Cursor, Binlog), Error> {
        let files = in_time(Files::read(self.connection)).await?;
        let mut checkpoints = in_time(self.marker_table().checkpoints()).await?;
        checkpoints.retain(|it| files.has_within(it.bookmark.start, MOST_REPLAYED_BYTES));
        let visible = in_time(self.marker_table().raise(is_after_gap)).await?;
        let definitions = self.read_definitions().await?;
        while let Some(Checkpoint { marker, bookmark }) = checkpoints.first().copied() {
            if marker < visible
                && let Some(mut binlog) = Binlog::resume(&self.source, bookmark).await?
            {
                let mut cursor = self.restart(marker, &definitions, visible);
                if self.read_to_marker(&mut cursor, &mut binlog, visible).await.is_ok() {
                    return Ok((cursor, binlog));
                }
            }
            // It is from before a reset, or before an event that can't be read. So may the next be.
            checkpoints.drain(..checkpoints.len().div_ceil(2));
        }
        let mut binlog = Binlog::open(&self.source, self.end).await?;
        let mut cursor = self.restart(visible.saturating_sub(1), &definitions, visible);
        self.read_to_marker(&mut cursor, &mut binlog, visible).await?;
        Ok((cursor, binlog))
    }

    /// Has the feed know the changes after `marker`, and no others.
    fn restart(&self, marker: u64, definitions: &Arc<Definitions>, defined_at: u64) -> Cursor {
        let Source { run, session, .. } = &self.source;
        // Each database of a server has its own markers, but a write to one may be read from another.
        let server = xxh3_64(format!("{}\0{}", run.server, run.began).as_bytes());
        let epoch = xxh3_64_with_seed(session.database.as_bytes(), server);
        self.publish(definitions);
        self.subscription.origin.store(server, Relaxed);
        self.subscription.feed.restart(server, epoch, marker);
        self.subscription.feed.set_tables(&definitions.catalog.tables());
        let decoder = Decoder::new(&session.database);
        Cursor::new((*run).clone(), decoder, marker, Arc::clone(definitions), defined_at)
    }

    /// Applies every change from before the poll, which has found the marker `stored` in its table.
    pub async fn catch_up(
        &mut self,
        cursor: &mut Cursor,
        binlog: &mut Binlog,
        stored: u64,
    ) -> Result<(), Error> {
        let feed = &self.subscription.feed;
        while !binlog.has_reached(self.end) {
            cursor.advance(binlog, feed).await?;
        }
        if self.latest.wanted.lock().iter().any(|it| cursor.definitions.catalog.lacks(it)) {
            cursor.ask_for_definitions();
        }
        match cursor.needed_marker(stored) {
            Some(needed) => {
                let visible = in_time(self.marker_table().raise_to(needed)).await?;
                self.read_to_marker(cursor, binlog, visible).await?;
            }
            None => {
                cursor.visible = stored;
                cursor.apply_closed(feed);
            }
        }
        if cursor.needs_definitions() {
            let definitions = self.read_definitions().await?;
            self.publish(&definitions);
            cursor.redefine(definitions, feed);
        }
        Ok(())
    }

    async fn read_to_marker(
        &self,
        cursor: &mut Cursor,
        binlog: &mut Binlog,
        visible: u64,
    ) -> Result<(), Error> {
        while cursor.marker < visible {
            cursor.advance(binlog, &self.subscription.feed).await?;
        }
        // A later marker is not known to be visible.
        if cursor.marker > visible {
            return Err(Error::Binlog("a marker is missing from the binlog".into()));
        }
        cursor.visible = visible;
        cursor.apply_closed(&self.subscription.feed);
        Ok(())
    }

    pub async fn save(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        in_time(self.marker_table().save(checkpoint)).await
    }

    async fn read_definitions(&mut self) -> Result<Arc<Definitions>, Error> {
        let wanted = self.latest.wanted.lock().clone();
        let read = catalog::read(self.connection, &self.source.session.database, wanted);
        let catalog = limited_to(LONGEST_CATALOG_READ, read).await?;
        let server = self.source.run.server.clone();
        Ok(Arc::new(Definitions { server, catalog, ..Definitions::default() }))
    }

    /// Call it before the feed is told. A load that has the old analyses has then begun before that.
    fn publish(&self, definitions: &Arc<Definitions>) {
        *self.latest.definitions.write() = Arc::clone(definitions);
    }
}
