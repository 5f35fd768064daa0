//! The calls to the functions in `sql/log.sql`.
//!
//! Each is one simple query, which needs no prepared statement and so passes any pooler. It sets its own
//! isolation, since a SERIALIZABLE reader of the log could make a user's write fail.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use cache_core::database::{RowHash, Table, TableId};
use cache_sql::dialect::schema_as_table;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::snapshot::Snapshot;
use crate::error::Error;
use crate::lexer::literal;
use crate::session::SERVER;

/// How many transactions the log goes on for after its last reader has left.
const HEADROOM: u64 = 200_000;

const TO_READ: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ ONLY";
/// A crash begins a new epoch, so upkeep need not wait for a disk or a standby.
const TO_WRITE: &str =
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL synchronous_commit = off";

/// One answer of `seawall.poll`.
pub(super) struct Page {
    pub server: String,
    pub epoch: String,
    /// What this sees has been deleted.
    pub floor: Snapshot,
    pub present: Snapshot,
    /// The page's own end.
    pub until: Snapshot,
    /// A standby that has replayed this far sees all that `present` does.
    pub wal: String,
    pub fuse_is_near: bool,
    /// How long ago any process last did the upkeep.
    pub mark_age: Duration,
    pub entries: Vec<Entry>,
}

pub(super) struct Entry {
    /// 0 if anything may have changed.
    pub relation: u32,
    pub transactions: RangeInclusive<u64>,
    pub rows: Option<Vec<RowHash>>,
}

/// What `seawall.definitions` has found.
#[derive(Default, PartialEq)]
pub(super) struct Schema {
    /// Of the views, functions and enums.
    pub digest: u64,
    pub tables: Vec<Table>,
    pub by_relation: HashMap<u32, TableId>,
}

async fn call(connection: &mut PgConnection, mode: &str, query: &str) -> sqlx::Result<Vec<PgRow>> {
    let sql = format!("{mode}; SET LOCAL statement_timeout = '5s'; {query}");
    connection.fetch_all(AssertSqlSafe(sql)).await
}

fn text(row: &PgRow, column: &str) -> sqlx::Result<Option<String>> {
    row.try_get_unchecked(column)
}

/// `None` if the log may lack changes, until it has had its upkeep.
pub(super) async fn poll(
    connection: &mut PgConnection,
    since: Option<(&Snapshot, &str)>,
) -> Result<Option<Page>, Error> {
    let since = since.map(|(snapshot, epoch)| format!("'{}', {}", snapshot.text, literal(epoch)));
    let since = since.as_deref().unwrap_or("NULL, NULL");
    let query = format!("SELECT {SERVER} AS server, * FROM seawall.poll({since})");
    let unreadable = || Error::unreadable("the log of changes");
    let row = call(connection, TO_READ, &query).await?.pop().ok_or_else(unreadable)?;
    let Some(epoch) = text(&row, "epoch")? else { return Ok(None) };
    let snapshot =
        |column| Snapshot::parse(&text(&row, column)?.unwrap_or_default()).ok_or_else(unreadable);
    let present = snapshot("present")?;
    let logged_up_to = row.try_get::<i64, _>("logged_up_to")?.cast_unsigned();
    let Some(headroom) = logged_up_to.checked_sub(present.horizon) else { return Ok(None) };
    let mark_age: Option<f64> = row.try_get("mark_age")?;
    let changes = text(&row, "changes")?.unwrap_or_default();
    let entries = changes.split_terminator(';').map(Entry::parse).collect::<Option<_>>();
    Ok(Some(Page {
        server: row.try_get("server")?,
        epoch,
        floor: snapshot("floor")?,
        until: snapshot("until")?,
        present,
        wal: text(&row, "wal")?.unwrap_or_default(),
        fuse_is_near: headroom < HEADROOM / 2,
        mark_age: mark_age
            .and_then(|it| Duration::try_from_secs_f64(it).ok())
            .unwrap_or(Duration::MAX),
        entries: entries.ok_or_else(unreadable)?,
    }))
}

impl Entry {
    /// `<relation> <first xid> <last xid>[ {<hash>,…}]`
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let relation = words.next()?.parse().ok()?;
        let transactions = words.next()?.parse().ok()?..=words.next()?.parse().ok()?;
        let Some(keys) = words.next() else {
            return Some(Self { relation, transactions, rows: None });
        };
        let hashes = keys.trim_matches(['{', '}']).split_terminator(',');
        let hashes = hashes.map(|hash| hash.parse().ok().map(i64::cast_unsigned));
        let mut rows: Vec<_> = hashes.collect::<Option<_>>()?;
        rows.sort_unstable();
        rows.dedup();
        Some(Self { relation, transactions, rows: Some(rows) })
    }
}

/// Keeps the triggers logging. The two steps must be two transactions.
pub(super) async fn raise_fuse(connection: &mut PgConnection) -> Result<(), Error> {
    let raise = format!("SELECT * FROM seawall.raise_fuse({HEADROOM})");
    for row in call(connection, TO_WRITE, &raise).await? {
        let epoch = literal(&text(&row, "epoch")?.unwrap_or_default());
        let fuse: i64 = row.try_get("fuse")?;
        call(connection, TO_WRITE, &format!("SELECT seawall.confirm_fuse({epoch}, {fuse})"))
            .await?;
    }
    Ok(())
}

/// True if there is more to delete.
pub(super) async fn prune(connection: &mut PgConnection) -> Result<bool, Error> {
    let rows = call(connection, TO_WRITE, "SELECT seawall.prune()").await?;
    Ok(rows.iter().any(|row| row.try_get(0).unwrap_or(false)))
}

/// The end of the write-ahead log.
pub(super) async fn wal(connection: &mut PgConnection) -> Result<String, Error> {
    let row = connection.fetch_one("SELECT pg_current_wal_insert_lsn()::text").await?;
    Ok(row.try_get(0)?)
}

pub(super) async fn schema(connection: &mut PgConnection) -> Result<Schema, Error> {
    let query = "SELECT * FROM seawall.definitions() ORDER BY relation";
    let mut tables = BTreeMap::<u32, Table>::new();
    let mut roots = Vec::new();
    for row in call(connection, TO_READ, query).await? {
        let oid = |column| row.try_get::<i64, _>(column).map(|oid| oid as u32);
        let (relation, root) = (oid("relation")?, oid("root")?);
        let table =
            tables.entry(root).or_insert_with(|| Table { id: root.into(), ..Table::default() });
        table.id = xxh3_64_with_seed(row.try_get::<&str, _>("digest")?.as_bytes(), table.id);
        if relation == root || table.name.is_empty() {
            let name: &str = row.try_get("name")?;
            table.name = name.strip_prefix("public.").unwrap_or(name).to_owned();
            let listed = serde_json::from_str::<Vec<String>>(row.try_get("key_columns")?);
            let names = listed.unwrap_or_default().into_iter();
            table.key_columns = names.map(|key| key.chars().skip(2).collect()).collect();
        }
        roots.push((relation, root));
    }
    let digest = tables.remove(&0).map_or(0, |shared| shared.id);
    let id_of = |(relation, root)| Some((relation, tables.get(&root)?.id));
    let by_relation = roots.into_iter().filter_map(id_of).collect();
    Ok(Schema {
        digest,
        by_relation,
        tables: tables.into_values().chain([schema_as_table()]).collect(),
    })
}
