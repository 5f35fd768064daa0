//! What lasts from one poll to the next: the two connections, the server's checks, and the cursor.

use std::sync::Arc;
use std::time::Duration;

use cache_core::database::Poll;
use cache_sql::polling::{OwnConnection, Poller, Subscription, in_time};
use sqlx::{MySql, MySqlConnection};
use tokio::time::Instant;

use super::cursor::Cursor;
use super::marker::{MarkerTable, period_of};
use super::round::Round;
use crate::binlog::{Binlog, Source, Status};
use crate::definitions::Latest;
use crate::error::{Error, code};
use crate::server::{Flavor, Run, count_resets};
use crate::session::Session;
use crate::text::{ask, text, texts};

/// Checking the server's settings costs more than a poll.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// After this many failures to read on from one commit, it starts over, and so gets past what is there.
const MOST_FAILED_READS: u32 = 4;

/// Whatever the pool's `after_connect` has set, the marker must commit at once and never wait for long.
const OWN_SETTINGS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE; \
    SET NAMES utf8mb4, autocommit = 1, sql_select_limit = 18446744073709551615, time_zone = '+00:00', \
    lock_wait_timeout = 5, innodb_lock_wait_timeout = 5";

pub struct Follower {
    subscription: Arc<Subscription<MySql>>,
    latest: Arc<Latest>,
    /// That of the pool's connections.
    session: Session,
    reader_id: u32,
    connection: Option<OwnConnection<MySql>>,
    server: Option<Server>,
    binlog: Option<Binlog>,
    cursor: Option<Cursor>,
    /// As `count_resets` last gave it.
    resets: String,
    failed_reads: u32,
    has_started: bool,
    /// Whether the server has been in a state in which its binlog may miss changes.
    has_seen_gap: bool,
    /// That of the last checkpoint which it has saved.
    saved_period: u64,
}

/// Where the poller's connection leads.
struct Server {
    flavor: Flavor,
    run: Run,
    has_tls: bool,
    /// The last poll that has checked its settings.
    checked: Option<(Poll, Instant)>,
    /// As `count_resets` gave it then.
    resets: String,
}

impl Server {
    async fn read(connection: &mut MySqlConnection) -> Result<Self, Error> {
        let flavor = Flavor::read(connection).await?;
        let sql =
            format!("{OWN_SETTINGS}; {}; SHOW SESSION STATUS LIKE 'Ssl_cipher'", flavor.run_sql());
        let mut answers = ask(connection, sql).await?;
        answers.skip()?;
        answers.skip()?;
        let [server, began] = texts(&answers.row()?)?;
        let has_tls = answers.rows()?.iter().any(|row| text(row, 1).is_ok_and(|it| !it.is_empty()));
        Ok(Self {
            flavor,
            run: Run { server, began },
            has_tls,
            checked: None,
            resets: String::new(),
        })
    }

    /// Checks its settings, if it is time. Returns the last poll that has.
    async fn check(
        &mut self,
        connection: &mut MySqlConnection,
        poll: Poll,
        every: Duration,
    ) -> Result<Poll, Error> {
        if let Some((last, _)) = self.checked.filter(|(_, at)| at.elapsed() < every) {
            return Ok(last);
        }
        self.flavor.check_settings(connection).await?;
        self.flavor.check_is_primary(connection).await?;
        self.resets = count_resets(connection).await?;
        self.checked = Some((poll, Instant::now()));
        Ok(poll)
    }
}

impl Follower {
    pub(crate) fn new(
        subscription: Arc<Subscription<MySql>>,
        latest: Arc<Latest>,
        session: Session,
    ) -> Self {
        Self {
            subscription,
            latest,
            session,
            // Servers' own ids are mostly small.
            reader_id: fastrand::u32(1 << 31..u32::MAX),
            connection: None,
            server: None,
            binlog: None,
            cursor: None,
            resets: String::new(),
            failed_reads: 0,
            has_started: false,
            has_seen_gap: false,
            saved_period: 0,
        }
    }

    async fn try_poll(&mut self, poll: Poll) -> Result<(), Error> {
        let subscription = &*self.subscription;
        let OwnConnection { inner: connection, is_new, .. } =
            OwnConnection::keep(&mut self.connection, subscription).await?;
        let is_new = std::mem::take(is_new);
        let server = match self.server.take().filter(|_| !is_new) {
            Some(known) => known,
            None => in_time(Server::read(connection)).await?,
        };
        let server = self.server.insert(server);
        let check_every = CHECK_EVERY.min(subscription.max_lag / 4);
        let checked = in_time(server.check(connection, poll, check_every)).await?;
        let mut marker_table = MarkerTable { connection, session: &self.session };
        let (stored, Status { stem, end }) =
            in_time(marker_table.read_with_status(server.flavor)).await?;
        let source = Source {
            options: subscription.pool.connect_options(),
            flavor: server.flavor,
            session: &self.session,
            run: &server.run,
            has_tls: server.has_tls,
            reader_id: self.reader_id,
            stem: &stem,
        };
        let mut round = Round { subscription, latest: &self.latest, connection, source, end };

        self.cursor.take_if(|cursor| cursor.run != server.run);
        // After a reset, the bookmark tells whether this is still the same binlog.
        self.binlog.take_if(|binlog| binlog.position > end || self.resets != server.resets);
        self.resets.clone_from(&server.resets);
        if let (Some(cursor), None) = (&self.cursor, &self.binlog) {
            self.binlog = round.resume(cursor).await?;
        }
        let cursor = match (&mut self.cursor, &mut self.binlog) {
            (Some(cursor), Some(binlog)) => {
                round.catch_up(cursor, binlog, stored).await?;
                cursor
            }
            (cursor, binlog) => {
                (*cursor, *binlog) = (None, None);
                let (new_cursor, new_binlog) = round.start_over(self.has_seen_gap).await?;
                self.has_seen_gap = false;
                if std::mem::replace(&mut self.has_started, true) {
                    tracing::warn!(
                        database = subscription.feed.name(),
                        "every entry is ended, since the server was restarted or replaced, or its \
                         binlog no longer goes on where this process has left it"
                    );
                }
                *binlog = Some(new_binlog);
                cursor.insert(new_cursor)
            }
        };
        self.failed_reads = 0;
        subscription.feed.succeed(poll, checked);

        match cursor.checkpoint.filter(|it| period_of(it.marker) != self.saved_period) {
            Some(checkpoint) => {
                self.saved_period = period_of(checkpoint.marker);
                round.save(checkpoint).await
            }
            None => Ok(()),
        }
    }

    /// Gives up both connections, and the cursor too if it can't be gone on with.
    fn note_failure(&mut self, error: Error) -> Error {
        self.connection = None;
        let was_reading = self.binlog.take().is_some();
        self.failed_reads += u32::from(was_reading && matches!(error, Error::Binlog(_)));
        self.has_seen_gap |= matches!(error, Error::Settings(_) | Error::Replica);
        if self.has_seen_gap || self.failed_reads >= MOST_FAILED_READS {
            self.cursor = None;
            self.failed_reads = 0;
        }
        match error {
            Error::Database(error) if code::of(&error) == Some(code::PRIVILEGE_NEEDED) => {
                self.session.missing_replication()
            }
            other => other,
        }
    }
}

impl Poller for Follower {
    type Error = Error;

    async fn poll(&mut self, poll: Poll) -> Result<(), Error> {
        let was_connected = self.binlog.is_some();
        match self.try_poll(poll).await.map_err(|error| self.note_failure(error)) {
            // A connection that has broken since the last poll shows only now.
            Err(_) if was_connected => {
                self.try_poll(poll).await.map_err(|error| self.note_failure(error))
            }
            outcome => outcome,
        }
    }
}
