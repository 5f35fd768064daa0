//! The cached functions. None has the database in its key, so only the feed tells epochs apart.

use std::collections::HashMap;
use std::time::Duration;

use seawall::{Stats, cached, cached_batch};

use super::client::Client;
use super::database::{Seen, TABLES, rows_of, table_of};
use super::line::Failed;

type Row = Result<Option<u64>, Failed>;
type Rows = Result<HashMap<usize, u64>, Failed>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Mutex,
    Brief,
    Pass,
    Logical,
    Ahead,
    Soft,
    Batch,
    SoftBatch,
    Table,
    Nested,
}

/// Only a change ends its copies.
#[cached(name = "follow.mutex", ttl = "1h", local_ttl = "1h", skip(client), handle = mutex)]
async fn get_mutex(client: &Client, row: usize) -> Row {
    client.select_one(row).await
}

/// Most of its hits are on old records.
#[cached(name = "follow.brief", ttl = "1h", local_ttl = "20ms", tags = [row % 2], skip(client), handle = brief)]
async fn get_brief(client: &Client, row: usize) -> Row {
    client.select_one(row).await
}

#[cached(
    name = "follow.pass",
    strategy = "pass_through",
    ttl = "1h",
    max_stale = "150ms",
    local_ttl = "1s",
    skip(client),
    handle = pass,
)]
async fn get_pass(client: &Client, row: usize) -> Row {
    client.select_one(row).await
}

#[cached(
    name = "follow.logical",
    strategy = "logical_expire",
    ttl = "200ms",
    max_stale = "1s",
    skip(client),
    handle = logical,
)]
async fn get_logical(client: &Client, row: usize) -> Row {
    client.select_one(row).await
}

#[cached(
    name = "follow.ahead",
    strategy = "refresh_ahead",
    ttl = "400ms",
    max_stale = "400ms",
    keep_warm = "1s",
    skip(client),
    handle = ahead,
)]
async fn get_ahead(client: &Client, row: usize) -> Row {
    client.select_one(row).await
}

#[cached(name = "follow.soft", ttl = "300ms", max_stale = "1s", soft_timeout = "10ms", skip(client), handle = soft)]
async fn get_soft(client: &Client, row: usize) -> Row {
    client.select_one(row).await
}

#[cached_batch(mutex, keys = rows, skip(client))]
async fn get_many(client: &Client, rows: &[usize]) -> Rows {
    client.select(rows).await.map(present_rows)
}

#[cached_batch(soft, keys = rows, skip(client), soft_timeout = "10ms")]
async fn get_many_soft(client: &Client, rows: &[usize]) -> Rows {
    client.select(rows).await.map(present_rows)
}

#[cached(name = "follow.table", ttl = "1h", local_ttl = "200ms", skip(client), handle = tables)]
async fn get_table(client: &Client, table: usize) -> Result<Seen, Failed> {
    client.scan(table).await
}

/// It inherits rows of both tables, and reads one itself.
#[cached(name = "follow.nested", ttl = "1h", local_ttl = "500ms", skip(client), handle = nested)]
async fn get_nested(client: &Client, row: usize) -> Result<Seen, Failed> {
    let (next, far) = (neighbour(row, 1), (row + rows_of(0).len()) % rows_of(TABLES - 1).end);
    Ok(Seen(vec![
        (row, get_mutex(client, row).await?),
        (far, get_logical(client, far).await?),
        (next, client.select_one(next).await?),
    ]))
}

fn present_rows(seen: Seen) -> HashMap<usize, u64> {
    seen.0.into_iter().filter_map(|(row, value)| Some((row, value?))).collect()
}

/// A later row of the same table.
fn neighbour(row: usize, distance: usize) -> usize {
    let rows = rows_of(table_of(row));
    rows.start + (row + distance) % rows.len()
}

impl Function {
    pub const ALL: [Self; 10] = [
        Self::Mutex,
        Self::Brief,
        Self::Pass,
        Self::Logical,
        Self::Ahead,
        Self::Soft,
        Self::Batch,
        Self::SoftBatch,
        Self::Table,
        Self::Nested,
    ];

    pub async fn call(self, client: &Client, row: usize) -> Result<Seen, Failed> {
        let batch = [0, 1, 2].map(|distance| neighbour(row, distance));
        let of_batch = |found: HashMap<usize, u64>| {
            Seen(batch.iter().map(|row| (*row, found.get(row).copied())).collect())
        };
        let value = match self {
            Self::Mutex => get_mutex(client, row).await,
            Self::Brief => get_brief(client, row).await,
            Self::Pass => get_pass(client, row).await,
            Self::Logical => get_logical(client, row).await,
            Self::Ahead => get_ahead(client, row).await,
            Self::Soft => get_soft(client, row).await,
            Self::Batch => return get_many(client, &batch).await.map(of_batch),
            Self::SoftBatch => return get_many_soft(client, &batch).await.map(of_batch),
            Self::Table => return get_table(client, table_of(row)).await,
            Self::Nested => return get_nested(client, row).await,
        };
        Ok(Seen(vec![(row, value?)]))
    }

    /// Its own, or that of a function that it calls.
    pub fn max_stale(self) -> Duration {
        Duration::from_millis(match self {
            Self::Mutex | Self::Brief | Self::Batch | Self::Table => 0,
            Self::Pass => 150,
            Self::Ahead => 400,
            Self::Logical | Self::Soft | Self::SoftBatch | Self::Nested => 1_000,
        })
    }
}

/// Those of the caller's process.
pub fn all_stats() -> Vec<Stats> {
    let of_rows = [mutex, brief, pass, logical, ahead, soft].map(|cache| cache().stats());
    of_rows.into_iter().chain([tables().stats(), nested().stats()]).collect()
}
