//! sqlx's `Executor`, for a `Db` and its transactions. Its `Acquire` is left out, since that gives a
//! bare connection, whose statements nothing would follow.

use async_stream::try_stream;
use cache_core::database::{self, Reader};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::pool::PoolConnection;
use sqlx::{Database, Describe, Either, Execute, Executor, Pool, SqlStr};

use crate::db::Db;
use crate::dialect::{BareConnection, Dialect, Place};
use crate::reading::Reading;
use crate::shared::Shared;
use crate::statement::Statement;
use crate::transaction::{Connection, Transaction};

type Steps<'e, DB> =
    BoxStream<'e, sqlx::Result<Either<<DB as Database>::QueryResult, <DB as Database>::Row>>>;

impl<D: Dialect> Db<D>
where
    for<'a> &'a mut BareConnection<D>: Executor<'a, Database = D::Driver>,
{
    fn run<'e>(&self, statement: sqlx::Result<Statement<D::Driver>>) -> Steps<'e, D::Driver> {
        let Self(shared) = self.clone();
        Box::pin(try_stream! {
            let mut statement = statement?;
            let reader = Reader::of_caller(shared.feed());
            let kind = D::kind_of(statement.sql.as_str());
            let session = shared.dialect.session();
            let (changes, reading) = shared.foresee(&statement, kind, session, reader).await;
            let mut connection = match reading {
                Some(reading) => shared.acquire_for(reading, &mut statement).await?,
                None => shared.subscription.pool.acquire().await?,
            };
            let mut steps = (&mut *connection).fetch_many(statement);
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
                database::sync_after_write(shared.feed(), depth).await;
            }
            ending?;
        })
    }

    fn bare(&self) -> &Pool<D::Driver> {
        &self.0.subscription.pool
    }
}

impl<D: Dialect> Shared<D> {
    /// A connection on which the statement has been probed.
    async fn acquire_for(
        &self,
        reading: Reading<'_, D>,
        statement: &mut Statement<D::Driver>,
    ) -> sqlx::Result<PoolConnection<D::Driver>> {
        let (mut connection, place) = match self.dialect.acquire_replica(&reading.plan).await {
            Some(connection) => (connection, Place::Replica),
            None => (self.subscription.pool.acquire().await?, Place::Pool),
        };
        if !reading.follow(&mut connection, statement, place).await? {
            // After a failover, either this one or the poller's is still to the old primary.
            connection.close_on_drop();
        }
        Ok(connection)
    }
}

impl<D: Dialect> Connection<D>
where
    for<'a> &'a mut BareConnection<D>: Executor<'a, Database = D::Driver>,
{
    fn run(&mut self, statement: sqlx::Result<Statement<D::Driver>>) -> Steps<'_, D::Driver> {
        Box::pin(try_stream! {
            let mut statement = statement?;
            let commits = self.before(&mut statement).await?;
            let mut steps = (&mut *self.inner).fetch_many(statement);
            let ending = loop {
                match steps.next().await {
                    Some(Ok(step)) => yield step,
                    Some(Err(error)) => break Err(error),
                    None => break Ok(()),
                }
            };
            drop(steps);
            if ending.is_err() {
                self.note_failure();
            }
            if let Some(depth) = commits {
                database::sync_after_write(self.shared.feed(), depth).await;
            }
            ending?;
        })
    }

    fn bare(&mut self) -> &mut BareConnection<D> {
        &mut self.inner
    }
}

/// It reads to the end, so that a write has been committed and heard.
async fn first_row<DB: Database>(steps: Steps<'_, DB>) -> sqlx::Result<Option<DB::Row>> {
    steps.try_fold(None, |first, step| async { Ok(first.or(step.right())) }).await
}

/// Implements it for types that have `run`, and `bare` for what runs no statement.
macro_rules! executors {
    ($($executor:ty),*) => {$(
        impl<'c, DB: Database, D: Dialect<Driver = DB>> Executor<'c> for $executor
        where
            for<'a> &'a mut DB::Connection: Executor<'a, Database = DB>,
        {
            type Database = DB;

            fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Steps<'e, DB>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                self.run(Statement::take(query))
            }

            fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                Box::pin(first_row::<DB>(self.fetch_many(query)))
            }

            fn prepare_with<'e>(
                self,
                sql: SqlStr,
                parameters: &'e [DB::TypeInfo],
            ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
            where
                'c: 'e,
            {
                self.bare().prepare_with(sql, parameters)
            }

            fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
            where
                'c: 'e,
            {
                self.bare().describe(sql)
            }
        }
    )*};
}

executors!(&'_ Db<D>, &'c mut Connection<D>, &'c mut Transaction<D>);
