//! Drives a feed from the model database, in the steps that PostgreSQL's follower takes.

use std::sync::Arc;
use std::time::Duration;

use cache_core::database::{Change, Depth, Poll, Table};
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::coverage::Case;
use super::database::{LogEntry, Page, Schema, Snapshot};
use super::history::{Cause, Moment};
use super::line::{Failed, Line};

pub const MAX_LAG: Duration = Duration::from_millis(120);
const DEFINITIONS_EVERY: Duration = Duration::from_millis(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

pub struct Poller {
    pub client: Client,
    /// Polls have a connection of their own.
    pub line: Arc<Line>,
    pub poll_every: Duration,
}

struct Cursor {
    epoch: u64,
    snapshot: Snapshot,
    schema: Schema,
    /// The last poll that found the definitions unchanged, or read them.
    checked: Option<Checked>,
}

#[derive(Clone, Copy)]
struct Begun {
    poll: Poll,
    at: Moment,
}

struct Checked {
    by: Begun,
    position: u64,
    at: Duration,
}

impl Poller {
    pub async fn run(self) {
        let (feed, history) = (&self.client.feed, &self.client.history);
        let mut cursor = None;
        loop {
            let begun = Begun { poll: feed.begin_poll(), at: history.now() };
            if self.poll(begun, &mut cursor).await.is_err() {
                feed.fail(begun.poll);
                cursor.iter_mut().for_each(|cursor| cursor.checked = None);
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            let _ = timeout(self.poll_every, feed.until_asked()).await;
        }
    }

    async fn poll(&self, begun: Begun, cursor: &mut Option<Cursor>) -> Result<(), Failed> {
        loop {
            let since = cursor.as_ref().map(|it| (it.epoch, &it.snapshot));
            let page = self.line.ask(|database| database.poll(since)).await?;
            let Some(cursor) = cursor.as_mut().filter(|cursor| cursor.goes_on_in(&page)) else {
                if cursor.as_ref().is_some_and(|cursor| cursor.epoch == page.epoch) {
                    self.client.note(Case::BelowFloor);
                }
                let schema = self.line.ask(|database| database.schema()).await?;
                self.restart(page.epoch, schema, page.floor.position());
                *cursor =
                    Some(Cursor { epoch: page.epoch, snapshot: page.floor, schema, checked: None });
                continue;
            };
            let is_last = page.until == page.present;
            let checked = self.check_definitions(begun, cursor, &page).await?;
            self.apply(cursor, page);
            if is_last {
                self.client.feed.succeed(begun.poll, checked.poll);
                self.client.note_caught_up(Cause::Poll, Depth::Rows, begun.at);
                self.client.note_caught_up(Cause::Poll, Depth::Definitions, checked.at);
                return Ok(());
            }
            self.client.note(Case::PartialPage);
        }
    }

    fn restart(&self, epoch: u64, schema: Schema, position: u64) {
        self.client.feed.restart(epoch, epoch << 32 | schema.digest, position);
        self.set_tables(schema);
    }

    fn set_tables(&self, schema: Schema) {
        *self.client.tables.lock() = schema.tables;
        let table = |id| Table { id, name: format!("table_{id}"), key_columns: vec!["id".into()] };
        self.client.feed.set_tables(&schema.tables.map(table));
    }

    /// Applies any change of schema, if it is time to look. Returns the last poll that has looked.
    async fn check_definitions(
        &self,
        begun: Begun,
        cursor: &mut Cursor,
        page: &Page,
    ) -> Result<Begun, Failed> {
        let (position, now) = (page.present.position(), || self.client.history.now().time);
        let is_due = |last: &Checked| {
            begun.poll.asked == Some(Depth::Definitions) || now() - last.at >= DEFINITIONS_EVERY
        };
        match &mut cursor.checked {
            // Nothing has been committed since.
            Some(last) if last.position == position => last.by = begun,
            Some(last) if !is_due(last) => return Ok(last.by),
            _ => {
                let schema = self.line.ask(|database| database.schema()).await?;
                if schema.digest != cursor.schema.digest {
                    self.restart(page.epoch, schema, cursor.snapshot.position());
                } else if schema != cursor.schema {
                    self.set_tables(schema);
                }
                cursor.schema = schema;
                cursor.checked = Some(Checked { by: begun, position, at: now() });
            }
        }
        Ok(begun)
    }

    fn apply(&self, cursor: &mut Cursor, page: Page) {
        let change = |LogEntry { transaction, table, rows }| Change {
            table: table.map(|table| cursor.schema.tables[table]),
            rows,
            transactions: transaction..=transaction,
        };
        let changes: Vec<_> = page.entries.into_iter().map(change).collect();
        self.client.feed.apply(&changes, page.until.stamp());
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
