//! What a poll does with what it finds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cache_core::database::{Change, Depth, Poll};
use cache_sql::polling::{OwnConnection, Poller, Subscription, in_time};
use sqlx::{PgConnection, Postgres};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::latest::Latest;
use super::log::{self, Entry, Page, Schema};
use super::snapshot::Snapshot;
use super::upkeep::Upkeep;
use crate::definitions::Definitions;
use crate::error::Error;

/// Reading the definitions costs more than a poll, so a busy database is asked for them this often.
const DEFINITIONS_EVERY: Duration = Duration::from_millis(200);
/// One raise of the fuse is enough, unless the epoch changes meanwhile.
const MOST_RAISES: u32 = 3;

pub struct Follower {
    reader: LogReader,
    state: State,
    /// The role's name in SQL.
    role: String,
}

struct LogReader {
    subscription: Arc<Subscription<Postgres>>,
    latest: Arc<Latest>,
}

/// What lasts from one poll to the next.
struct State {
    connection: Option<OwnConnection<Postgres>>,
    cursor: Option<Cursor>,
    upkeep: Upkeep,
}

/// How far the log has been applied.
struct Cursor {
    epoch: String,
    snapshot: Snapshot,
    schema: Schema,
    /// The last poll that found the definitions unchanged, or read them.
    checked: Option<Checked>,
}

#[derive(Clone, Copy)]
struct Checked {
    poll: Poll,
    position: u64,
    at: Instant,
}

impl Follower {
    pub(crate) fn new(
        subscription: Arc<Subscription<Postgres>>,
        latest: Arc<Latest>,
        role: String,
    ) -> Self {
        let state = State { connection: None, cursor: None, upkeep: Upkeep::new() };
        Self { reader: LogReader { subscription, latest }, state, role }
    }
}

impl Poller for Follower {
    type Error = Error;

    async fn poll(&mut self, poll: Poll) -> Result<(), Error> {
        let Err(error) = self.reader.poll(poll, &mut self.state).await else { return Ok(()) };
        self.state.connection = None;
        if let Some(cursor) = &mut self.state.cursor {
            cursor.checked = None;
        }
        Err(match error {
            Error::Database(error) => Error::of_own_schema(error, &self.role),
            other => other,
        })
    }
}

impl LogReader {
    async fn poll(&self, poll: Poll, state: &mut State) -> Result<(), Error> {
        let State { connection, cursor, upkeep } = state;
        let connection = &mut OwnConnection::keep(connection, &self.subscription).await?.inner;
        loop {
            let mut page = next_page(connection, cursor.as_ref()).await?;
            let Some(cursor) = cursor.as_mut().filter(|cursor| cursor.goes_on_in(&page)) else {
                *cursor = Some(self.start_over(connection, page, cursor.is_some()).await?);
                continue;
            };
            let is_last = page.until == page.present;
            upkeep.note(&page);
            let checked = self.check_definitions(poll, connection, cursor, &mut page).await?;
            self.apply(cursor, page);
            if is_last {
                self.subscription.feed.succeed(poll, checked);
                return upkeep.run_if_due(connection).await;
            }
        }
    }

    /// Ends every entry, and goes back to the oldest change that the log still has. With those in its
    /// history, this process can use the records that others have stored.
    async fn start_over(
        &self,
        connection: &mut PgConnection,
        mut page: Page,
        has_run: bool,
    ) -> Result<Cursor, Error> {
        if has_run {
            tracing::warn!(
                database = self.subscription.feed.name(),
                "every entry is ended, since the database was restarted or replaced, or this process \
                 has fallen behind its log"
            );
        }
        let schema = in_time(log::schema(connection)).await?;
        self.publish(connection, &mut page, &schema).await?;
        self.restart(&page, &schema, page.floor.position());
        Ok(Cursor { epoch: page.epoch, snapshot: page.floor, schema, checked: None })
    }

    /// Call it before the feed is told. A load that has the old analyses has then begun before that.
    async fn publish(
        &self,
        connection: &mut PgConnection,
        page: &mut Page,
        schema: &Schema,
    ) -> Result<(), Error> {
        // The schema was read after the page, and a standby must have that too.
        page.wal = in_time(log::wal(connection)).await?;
        self.latest.wal.lock().clone_from(&page.wal);
        *self.latest.definitions.write() = Arc::new(Definitions {
            server: page.server.clone(),
            epoch: page.epoch.clone(),
            tables: schema.by_relation.clone(),
            ..Definitions::default()
        });
        self.subscription.origin.store(xxh3_64_with_seed(page.epoch.as_bytes(), 0), Relaxed);
        Ok(())
    }

    fn restart(&self, page: &Page, schema: &Schema, position: u64) {
        let digest = |seed| xxh3_64_with_seed(page.epoch.as_bytes(), seed);
        self.subscription.feed.restart(digest(0), digest(schema.digest), position);
        self.subscription.feed.set_tables(&schema.tables);
    }

    /// Applies any change of schema, if it is time to look. Returns the last poll that has looked.
    async fn check_definitions(
        &self,
        poll: Poll,
        connection: &mut PgConnection,
        cursor: &mut Cursor,
        page: &mut Page,
    ) -> Result<Poll, Error> {
        let position = page.present.position();
        let is_unknown =
            |it: &Entry| it.relation != 0 && !cursor.schema.by_relation.contains_key(&it.relation);
        let is_due = |last: &Checked| {
            poll.asked == Some(Depth::Definitions)
                || last.at.elapsed() >= DEFINITIONS_EVERY.min(self.subscription.max_lag / 4)
                || page.entries.iter().any(is_unknown)
        };
        match &mut cursor.checked {
            // Nothing has been committed since.
            Some(last) if last.position == position => last.poll = poll,
            Some(last) if !is_due(last) => return Ok(last.poll),
            _ => {
                let schema = in_time(log::schema(connection)).await?;
                if schema != cursor.schema {
                    self.publish(connection, page, &schema).await?;
                    match schema.digest == cursor.schema.digest {
                        true => self.subscription.feed.set_tables(&schema.tables),
                        false => self.restart(page, &schema, cursor.snapshot.position()),
                    }
                    tracing::info!(
                        database = self.subscription.feed.name(),
                        "the schema has changed"
                    );
                    cursor.schema = schema;
                }
                cursor.checked = Some(Checked { poll, position, at: Instant::now() });
            }
        }
        Ok(poll)
    }

    fn apply(&self, cursor: &mut Cursor, page: Page) {
        // On an idle server the log's end may stay ahead of any standby, so it moves only with a commit.
        if page.until != cursor.snapshot {
            *self.latest.wal.lock() = page.wal;
        }
        let change = |Entry { relation, transactions, rows }| {
            let table = cursor.schema.by_relation.get(&relation).copied();
            (relation == 0 || table.is_some()).then_some(Change { table, rows, transactions })
        };
        let changes: Vec<_> = page.entries.into_iter().filter_map(change).collect();
        self.subscription.feed.apply(&changes, page.until.stamp());
        cursor.snapshot = page.until;
    }
}

/// The changes since `cursor`. If the fuse has been passed, it is raised first.
async fn next_page(connection: &mut PgConnection, cursor: Option<&Cursor>) -> Result<Page, Error> {
    let since = cursor.map(|it| (&it.snapshot, it.epoch.as_str()));
    for _ in 0..MOST_RAISES {
        if let Some(page) = in_time(log::poll(connection, since)).await? {
            return Ok(page);
        }
        in_time(log::raise_fuse(connection)).await?;
    }
    Err(Error::unreadable("a log of changes whose upkeep has no effect"))
}

impl Cursor {
    /// Whether the page has every change since this.
    fn goes_on_in(&self, page: &Page) -> bool {
        let own = self.snapshot.position();
        self.epoch == page.epoch && (page.floor.position()..=page.present.position()).contains(&own)
    }
}
