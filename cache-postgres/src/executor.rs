//! sqlx's `Executor`, for a `Db` and its transactions. Its `Acquire` is left out, since that gives a
//! bare connection, whose statements nothing would follow.

use async_stream::try_stream;
use cache_core::database::{self, Reader};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgQueryResult, PgRow, PgStatement, PgTypeInfo};
use sqlx::{Describe, Either, Execute, Executor, Postgres, SqlStr};

use crate::db::Db;
use crate::reading::{Reading, Server};
use crate::shared::Shared;
use crate::statement::{Kind, Statement};
use crate::transaction::{Connection, Transaction};

type Steps<'e> = BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>;

impl Db {
    fn run<'e>(&self, statement: sqlx::Result<Statement>) -> Steps<'e> {
        let Self(shared) = self.clone();
        Box::pin(try_stream! {
            let statement = statement?;
            let reader = Reader::of_caller(&shared.feed);
            let kind = Kind::of(statement.sql.as_str());
            let (changes, reading) = shared.foresee(&statement, kind, &shared.surroundings, reader).await;
            let mut connection = match reading {
                Some(reading) => shared.acquire_for(reading, &statement).await?,
                None => shared.pool.acquire().await?,
            };
            let mut steps = connection.fetch_many(statement);
            let ending = loop {
                match steps.next().await {
                    Some(Ok(step)) => yield step,
                    Some(Err(error)) => break Err(error),
                    None => break Ok(()),
                }
            };
            drop(steps);
            drop(connection);
            // An error may have come after a commit.
            if let Some(depth) = changes.writes {
                database::sync_after_write(&shared.feed, depth).await;
            }
            ending?;
        })
    }

    fn bare(&self) -> &sqlx::PgPool {
        &self.0.pool
    }
}

impl Shared {
    /// A connection on which the statement has been probed.
    async fn acquire_for(
        &self,
        reading: Reading<'_>,
        statement: &Statement,
    ) -> sqlx::Result<PoolConnection<Postgres>> {
        let (mut connection, server) = match self.acquire_replica(&reading).await {
            Some(connection) => (connection, Server::Replica),
            None => (self.pool.acquire().await?, Server::Primary),
        };
        if !reading.follow(&mut connection, statement, server).await? {
            // After a failover, either this one or the follower's is still to the old primary.
            connection.close_on_drop();
        }
        Ok(connection)
    }

    async fn acquire_replica(&self, reading: &Reading<'_>) -> Option<PoolConnection<Postgres>> {
        // While polls fail, it is unknown how far a standby must be to have this process's own writes.
        let replica = self
            .replica
            .as_ref()
            .filter(|_| reading.can_use_replica() && self.feed.is_current())?;
        let wal = self.latest.wal.lock().clone();
        replica.acquire(&reading.definitions.epoch, &wal).await
    }
}

impl Connection {
    fn run(&mut self, statement: sqlx::Result<Statement>) -> Steps<'_> {
        Box::pin(try_stream! {
            let statement = statement?;
            self.before(&statement).await?;
            let mut steps = self.inner.fetch_many(statement);
            while let Some(step) = steps.try_next().await? {
                yield step;
            }
        })
    }

    fn bare(&mut self) -> &mut sqlx::PgConnection {
        &mut self.inner
    }
}

/// It reads to the end, so that a write has been committed and heard.
async fn first_row(steps: Steps<'_>) -> sqlx::Result<Option<PgRow>> {
    steps.try_fold(None, |first, step| async { Ok(first.or(step.right())) }).await
}

/// Implements it for types that have `run`, and `bare` for what runs no statement.
macro_rules! executors {
    ($($executor:ty),*) => {$(
        impl<'c> Executor<'c> for $executor {
            type Database = Postgres;

            fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Steps<'e>
            where
                'c: 'e,
                E: 'q + Execute<'q, Postgres>,
            {
                self.run(Statement::take(query))
            }

            fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, Postgres>,
            {
                Box::pin(first_row(self.fetch_many(query)))
            }

            fn prepare_with<'e>(
                self,
                sql: SqlStr,
                parameters: &'e [PgTypeInfo],
            ) -> BoxFuture<'e, sqlx::Result<PgStatement>>
            where
                'c: 'e,
            {
                self.bare().prepare_with(sql, parameters)
            }

            fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Postgres>>>
            where
                'c: 'e,
            {
                self.bare().describe(sql)
            }
        }
    )*};
}

executors!(&'_ Db, &'c mut Connection, &'c mut Transaction);
