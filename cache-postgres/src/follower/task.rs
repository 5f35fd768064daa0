//! The loop of polls, and what each does with what it finds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use cache_core::database::{Change, Depth, Feed, Poll};
use parking_lot::{Mutex, RwLock};
use sqlx::{PgConnection, PgPool};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::log::{self, Entry, Page, Schema};
use super::snapshot::Snapshot;
use crate::definitions::Definitions;
use crate::error::Error;

/// Reading the definitions costs more than a poll, so a busy database is asked for them this often.
const DEFINITIONS_EVERY: Duration = Duration::from_millis(200);
/// A connection that is silent for this long is replaced.
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(5);
/// After a failure, writers can't make it poll faster than this.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// Each lapse of the fuse takes one upkeep, and a new epoch one more poll.
const MOST_UPKEEPS: u32 = 3;

/// What the follower has last found, for the statements.
#[derive(Default)]
pub(crate) struct Latest {
    pub definitions: RwLock<Arc<Definitions>>,
    /// A digest of the database's own epoch.
    pub epoch: AtomicU64,
    /// How far a standby must have replayed to see every change that has been applied.
    pub wal: Mutex<String>,
    pub failure: Mutex<Option<String>>,
}

pub(crate) struct Follower {
    pub feed: Arc<Feed>,
    pub latest: Arc<Latest>,
    /// The user's, which is never taken from.
    pub pool: PgPool,
    /// The role's name in SQL.
    pub role: String,
    pub poll_every: Duration,
    pub max_lag: Duration,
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

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let timed_out = |_| sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
    timeout(LONGEST_ROUND_TRIP, call).await.map_err(timed_out)?
}

impl Follower {
    /// Polls until the pool is closed. If the first poll fails, it only tells `started`.
    pub async fn run(self, started: oneshot::Sender<Result<(), Error>>) {
        let (mut connection, mut cursor, mut started) = (None, None, Some(started));
        while !self.pool.is_closed() {
            let poll = self.feed.begin_poll();
            let result =
                self.poll(poll, &mut connection, &mut cursor).await.map_err(|it| match it {
                    Error::Database(error) => Error::of_own_schema(error, &self.role),
                    other => other,
                });
            if let Err(error) = &result {
                self.note_failure(error, started.is_some());
                self.feed.fail(poll);
                connection = None;
                cursor.iter_mut().for_each(|cursor: &mut Cursor| cursor.checked = None);
            } else if self.latest.failure.lock().take().is_some() {
                tracing::info!(database = self.feed.name(), "the database is heard again");
            }
            let has_failed = result.is_err();
            if started.take().is_some_and(|it| it.send(result).is_err() || has_failed) {
                return;
            }
            if has_failed {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            let _ = timeout(self.until_next_poll(), self.feed.until_asked()).await;
        }
        *self.latest.failure.lock() = Some("the pool is closed".into());
    }

    /// All processes poll at once, so that they share the load which a change causes.
    fn until_next_poll(&self) -> Duration {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.poll_every - Duration::from_nanos((now.as_nanos() % self.poll_every.as_nanos()) as u64)
    }

    fn note_failure(&self, error: &Error, is_starting: bool) {
        if self.latest.failure.lock().replace(error.to_string()).is_none() && !is_starting {
            tracing::warn!(
                database = self.feed.name(),
                %error,
                "the database's changes can't be read; after `max_lag`, its entries are misses"
            );
        }
    }

    /// Through a copy of the pool's options, so that the user's `after_connect` runs.
    async fn connect(&self) -> Result<PgConnection, Error> {
        let options = self.pool.options().clone().max_connections(1).min_connections(0);
        let pool = options.connect_lazy_with((*self.pool.connect_options()).clone());
        Ok(pool.acquire().await?.detach())
    }

    async fn poll(
        &self,
        poll: Poll,
        connection: &mut Option<PgConnection>,
        cursor: &mut Option<Cursor>,
    ) -> Result<(), Error> {
        let connection = match connection {
            Some(connection) => connection,
            None => connection.insert(in_time(self.connect()).await?),
        };
        let mut upkeeps = 0;
        loop {
            let since = cursor.as_ref().map(|it| (&it.snapshot, it.epoch.as_str()));
            let Some(page) = in_time(log::poll(connection, since)).await? else {
                upkeeps += 1;
                if upkeeps > MOST_UPKEEPS {
                    return Err(Error::unreadable("a log of changes whose upkeep has no effect"));
                }
                in_time(log::raise_fuse(connection)).await?;
                continue;
            };
            let Some(cursor) = cursor.as_mut().filter(|cursor| cursor.goes_on_in(&page)) else {
                let schema = in_time(log::schema(connection)).await?;
                *cursor = Some(self.start_over(&page, schema, cursor.is_some()));
                continue;
            };
            let is_last = page.until == page.present;
            let needs_upkeep = page.needs_upkeep;
            let checked = self.check_definitions(poll, connection, cursor, &page).await?;
            self.apply(cursor, page);
            if is_last {
                self.feed.succeed(poll, checked);
                return if needs_upkeep { self.keep_up(connection).await } else { Ok(()) };
            }
        }
    }

    /// Another process may be at it, and then a lock times out. The next poll tries again.
    async fn keep_up(&self, connection: &mut PgConnection) -> Result<(), Error> {
        in_time(log::raise_fuse(connection)).await?;
        in_time(log::prune(connection)).await
    }

    /// Ends every entry, and goes back to the oldest change that the log still has. With those in its
    /// history, this process can use the records that others have stored.
    fn start_over(&self, page: &Page, schema: Schema, has_run: bool) -> Cursor {
        if has_run {
            tracing::warn!(
                database = self.feed.name(),
                "every entry is ended, since the database was restarted or replaced, or this process \
                 has fallen behind its log"
            );
        }
        self.publish(page, &schema);
        self.restart(page, &schema, page.floor.position());
        Cursor { epoch: page.epoch.clone(), snapshot: page.floor.clone(), schema, checked: None }
    }

    /// Call it before the feed is told. A load that has the old analyses has then begun before that.
    fn publish(&self, page: &Page, schema: &Schema) {
        *self.latest.definitions.write() = Arc::new(Definitions {
            server: page.server.clone(),
            epoch: page.epoch.clone(),
            tables: schema.by_relation.clone(),
            ..Definitions::default()
        });
        self.latest.epoch.store(xxh3_64_with_seed(page.epoch.as_bytes(), 0), Relaxed);
    }

    fn restart(&self, page: &Page, schema: &Schema, position: u64) {
        self.feed.restart(xxh3_64_with_seed(page.epoch.as_bytes(), schema.digest), position);
        self.feed.set_tables(&schema.tables);
    }

    /// Applies any change of schema, if it is time to look. Returns the last poll that has looked.
    async fn check_definitions(
        &self,
        poll: Poll,
        connection: &mut PgConnection,
        cursor: &mut Cursor,
        page: &Page,
    ) -> Result<Poll, Error> {
        let position = page.present.position();
        let is_unknown =
            |it: &Entry| it.relation != 0 && !cursor.schema.by_relation.contains_key(&it.relation);
        let is_due = |last: &Checked| {
            poll.asked == Some(Depth::Definitions)
                || last.at.elapsed() >= DEFINITIONS_EVERY.min(self.max_lag / 4)
                || page.entries.iter().any(is_unknown)
        };
        match &mut cursor.checked {
            // Nothing has been committed since.
            Some(last) if last.position == position => last.poll = poll,
            Some(last) if !is_due(last) => return Ok(last.poll),
            _ => {
                let schema = in_time(log::schema(connection)).await?;
                if schema != cursor.schema {
                    self.publish(page, &schema);
                    match schema.digest == cursor.schema.digest {
                        true => self.feed.set_tables(&schema.tables),
                        false => self.restart(page, &schema, cursor.snapshot.position()),
                    }
                    tracing::info!(database = self.feed.name(), "the schema has changed");
                    cursor.schema = schema;
                }
                cursor.checked = Some(Checked { poll, position, at: Instant::now() });
            }
        }
        Ok(poll)
    }

    fn apply(&self, cursor: &mut Cursor, page: Page) {
        // On an idle server the log's end may stay ahead of any standby, so it moves only with a commit.
        if page.until != cursor.snapshot || self.latest.wal.lock().is_empty() {
            *self.latest.wal.lock() = page.wal;
        }
        let change = |Entry { relation, transactions, rows }| {
            let table = cursor.schema.by_relation.get(&relation).copied();
            (relation == 0 || table.is_some()).then_some(Change { table, rows, transactions })
        };
        let changes: Vec<_> = page.entries.into_iter().filter_map(change).collect();
        self.feed.apply(&changes, page.until.stamp());
        cursor.snapshot = page.until;
    }
}

impl Cursor {
    /// Whether the page has every change since this.
    fn goes_on_in(&self, page: &Page) -> bool {
        let own = self.snapshot.position();
        self.epoch == page.epoch && (page.floor.position()..=page.present.position()).contains(&own)
    }
}
