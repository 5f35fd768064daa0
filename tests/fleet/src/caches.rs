//! One cache for each strategy, and one each with a Bloom filter, late tags, `idle`, `soft_timeout`,
//! wide jitter, `ttl_from`, a connection, and a `version` that differs among the processes. Each has
//! its own rows.

use std::collections::HashMap;
use std::time::Duration;

use seawall::{Cache, cached, cached_batch, invalidates};

use crate::client::{Client, Failed};
use crate::history::{ROWS_PER_CACHE, Value, late_tag};

pub const CACHES: usize = 12;
pub const ROWS: usize = CACHES * ROWS_PER_CACHE;

pub const VERSIONED_TTL: Duration = Duration::from_secs(120);
pub const VERSIONED_LOCAL_TTL: Duration = Duration::from_secs(1);

type Answer = Result<Option<Value>, Failed>;
type Answers = Result<HashMap<usize, Value>, Failed>;

/// Only a notice, or the drop after a gap, ends this cache's copies.
#[cached(name = "mutex", ttl = "1h", local_ttl = "1h", tags = [row % 2], skip(client), handle = mutex)]
async fn get_mutex(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "pass",
    strategy = "pass_through",
    ttl = "3s",
    max_stale = "1s",
    local_ttl = "300ms",
    capacity = 2,
    skip(client),
    handle = pass,
)]
async fn get_pass(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "logical",
    strategy = "logical_expire",
    ttl = "1s",
    max_stale = "3s",
    local_ttl = "2s",
    tags = [row % 2, "logical"],
    skip(client),
    handle = logical,
)]
async fn get_logical(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "ahead",
    strategy = "refresh_ahead",
    ttl = "2s",
    max_stale = "2s",
    keep_warm = "3s",
    local_ttl = "500ms",
    skip(client),
    handle = ahead,
)]
async fn get_ahead(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "filtered",
    ttl = "1h",
    local_ttl = "200ms",
    bloom(capacity = 100, error_rate = 0.01),
    max_loads = 2,
    skip(client),
    handle = filtered,
)]
async fn get_filtered(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(name = "late", ttl = "1h", local_ttl = "700ms", skip(client), handle = late)]
async fn get_late(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "idle",
    ttl = "forever",
    idle = "600ms",
    local_ttl = "400ms",
    hash_key,
    tags = [row % 2],
    skip(client),
    handle = idle,
)]
async fn get_idle(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

/// Its slowest loads are cancelled.
#[cached(
    name = "soft",
    ttl = "1500ms",
    max_stale = "3s",
    local_ttl = "500ms",
    soft_timeout = "30ms",
    load_timeout = "280ms",
    max_loads = 3,
    skip(client),
    handle = soft,
)]
async fn get_soft(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

/// It has no stale values, so each answer shows how long an entry is fresh.
#[cached(name = "brief", ttl = "600ms", jitter = "300ms", local_ttl = "250ms", skip(client), handle = brief)]
async fn get_brief(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "token",
    ttl = "800ms",
    ttl_from = |value| value.map_or(Duration::MAX, |value| value.lasts()),
    local_ttl = "300ms",
    skip(client),
    handle = token,
)]
async fn get_token(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

/// Seawall takes it for a connection by its name.
pub struct DbConn;

#[cached(name = "connected", ttl = "1h", local_ttl = "100ms", skip(client, _conn), handle = connected)]
async fn get_connected(client: &Client, _conn: &mut DbConn, row: usize) -> Answer {
    client.load_one(row).await
}

/// Call it in the process that is to use it.
pub fn versioned(version: Option<u32>) -> Cache<usize, Option<Value>> {
    let builder = Cache::builder("versioned").ttl(VERSIONED_TTL).local_ttl(VERSIONED_LOCAL_TTL);
    let builder = builder.jitter(Duration::ZERO);
    version.into_iter().fold(builder, |builder, number| builder.version(number)).build().unwrap()
}

#[cached_batch(mutex, keys = rows, skip(client))]
async fn get_many_mutex(client: &Client, rows: &[usize]) -> Answers {
    client.load(rows).await
}

#[cached_batch(soft, keys = rows, skip(client), soft_timeout = "30ms")]
async fn get_many_soft(client: &Client, rows: &[usize]) -> Answers {
    client.load(rows).await
}

#[invalidates(mutex, key = row)]
pub async fn commit(client: &Client, row: usize) -> Result<(), Failed> {
    client.work().await
}

/// As [`commit`], for a row's own cache, but inside a transaction that is still open afterwards.
pub async fn update(client: &Client, conn: &mut DbConn, row: usize) -> Result<(), Failed> {
    #[invalidates(mutex, key = row)]
    async fn in_mutex(client: &Client, _conn: &mut DbConn, row: usize) -> Result<(), Failed> {
        client.work().await
    }
    #[invalidates(logical, key = row)]
    async fn in_logical(client: &Client, _conn: &mut DbConn, row: usize) -> Result<(), Failed> {
        client.work().await
    }
    #[invalidates(ahead, key = row)]
    async fn in_ahead(client: &Client, _conn: &mut DbConn, row: usize) -> Result<(), Failed> {
        client.work().await
    }
    #[invalidates(connected, key = row)]
    async fn in_connected(client: &Client, _conn: &mut DbConn, row: usize) -> Result<(), Failed> {
        client.work().await
    }
    match cache_of(client, row).name() {
        "mutex" => in_mutex(client, conn, row).await,
        "logical" => in_logical(client, conn, row).await,
        "ahead" => in_ahead(client, conn, row).await,
        _ => in_connected(client, conn, row).await,
    }
}

/// Only its result tells which row it has written.
#[invalidates(filtered, key_from = |row| *row)]
pub async fn insert(body: impl Future<Output = usize>) -> usize {
    body.await
}

/// `None` for the versioned one.
pub fn annotated(row: usize) -> Option<&'static Cache<usize, Option<Value>>> {
    [mutex, pass, logical, ahead, filtered, late, idle, soft, brief, token, connected]
        .get(row / ROWS_PER_CACHE)
        .map(|handle| handle())
}

pub fn cache_of(client: &Client, row: usize) -> &Cache<usize, Option<Value>> {
    annotated(row).unwrap_or(&client.versioned)
}

/// All the rows of `row`'s cache.
pub fn siblings(row: usize) -> std::ops::Range<usize> {
    let first = row - row % ROWS_PER_CACHE;
    first..first + ROWS_PER_CACHE
}

/// A tag that the row's entry has, from its attribute or from its body.
pub fn tag_of(row: usize) -> Option<String> {
    let is_tagged =
        annotated(row).is_some_and(|it| matches!(it.name(), "mutex" | "logical" | "idle"));
    is_tagged.then(|| (row % 2).to_string()).or_else(|| late_tag(row))
}

pub async fn get(client: &Client, row: usize) -> Answer {
    let call = client.note_call(vec![row]);
    let answer = match row / ROWS_PER_CACHE {
        0 => get_mutex(client, row).await,
        1 => get_pass(client, row).await,
        2 => get_logical(client, row).await,
        3 => get_ahead(client, row).await,
        4 => get_filtered(client, row).await,
        5 => get_late(client, row).await,
        6 => get_idle(client, row).await,
        7 => get_soft(client, row).await,
        8 => get_brief(client, row).await,
        9 => get_token(client, row).await,
        10 => get_connected(client, &mut DbConn, row).await,
        _ => client.versioned.get_or_load_scoped(&row, || client.load_one(row)).await,
    };
    call.end(answer.is_ok());
    answer
}

pub async fn get_many(client: &Client, rows: &[usize]) -> Answers {
    let (call, cache) = (client.note_call(rows.to_vec()), cache_of(client, rows[0]));
    let answers = match cache.name() {
        "mutex" => get_many_mutex(client, rows).await,
        "soft" => get_many_soft(client, rows).await,
        _ => cache.get_many_or_load(rows, |rows| async move { client.load(&rows).await }).await,
    };
    call.end(answers.is_ok());
    answers
}

pub fn pending_invalidations() -> u64 {
    seawall::caches().iter().map(|cache| cache.stats().pending_invalidations).sum()
}
