//! PostgreSQL's part in each step that a `Db` takes.

use std::collections::BTreeSet;
use std::sync::Arc;

use cache_sql::dialect::{
    Analysed, Connected, Dialect, Goal, Isolation, KeyValue, Place, Probed, ReadsReplicas,
    TableRows,
};
use cache_sql::polling::{FeedLimits, Subscription};
use cache_sql::{Changes, Doubt, Kind, Statement, StatementExplanation};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, PgConnection, PgPool};

use crate::analysis::{Analysis, Rows, Subject};
use crate::database::{Postgres, SidePool};
use crate::definitions::Definitions;
use crate::error::Error;
use crate::follower::{Follower, Latest};
use crate::install::{FORMAT, check_server};
use crate::lexer::{identifier, outline, tokens};
use crate::replica::Replica;
use crate::session::{Session, Surroundings, state_sql};
use crate::{doubts, statement};

/// An analysis that has found what a query reads, with the definitions that it holds under.
pub struct Plan {
    definitions: Arc<Definitions>,
    analysis: Arc<Analysis>,
}

impl ReadsReplicas for Postgres {}

impl Dialect for Postgres {
    type Driver = sqlx::Postgres;
    type Error = Error;
    type Poller = Follower;
    type Session = Surroundings;
    type Plan = Plan;

    const COMMITS_IMPLICITLY: bool = false;

    async fn connect(
        pool: PgPool,
        replica: Option<PgPool>,
        limits: FeedLimits,
    ) -> Result<Connected<Self>, Error> {
        check_server(&pool).await?;
        let sql = format!(
            "SELECT {}, current_database()::text, current_setting('transaction_isolation')",
            state_sql()
        );
        let (state, name, isolation): (_, String, String) =
            sqlx::query_as(AssertSqlSafe(sql)).fetch_one(&pool).await?;
        let (_, session) = Session::read(state)?;
        let role = identifier(&session.role);
        let format = sqlx::query_scalar("SELECT seawall.version()").fetch_one(&pool).await;
        match format.map_err(|error| Error::of_own_schema(error, &role))? {
            FORMAT => {}
            other => return Err(Error::NewerFormat(other)),
        }

        let replica = replica.map(Replica::new);
        if let Some(replica) = &replica {
            replica.check(&session).await?;
        }

        let subscription = Subscription::new(pool, name, limits);
        let latest = Arc::new(Latest::default());
        Ok(Connected {
            identity: session.digest(),
            poller: Follower::new(Arc::clone(&subscription), Arc::clone(&latest), role),
            dialect: Self {
                side: SidePool::beside(&subscription.pool),
                subscription: Arc::clone(&subscription),
                replica,
                latest,
                surroundings: Surroundings { session, settings: Vec::new() },
                fixes_snapshots: !isolation.starts_with("read "),
            },
            subscription,
        })
    }

    fn kind_of(sql: &str) -> Kind {
        statement::kind_of(sql)
    }

    fn outline(sql: &str) -> String {
        outline(sql)
    }

    fn isolation_after(&self, begin: &str) -> Isolation {
        let has = |words| tokens(begin).any(|token| token.is_any(words));
        let is_plain = !has("repeatable serializable set select")
            && (has("committed") || !self.fixes_snapshots);
        if is_plain { Isolation::LatestCommits } else { Isolation::Snapshot }
    }

    fn session(&self) -> &Surroundings {
        &self.surroundings
    }

    async fn read_session(
        &self,
        connection: &mut PgConnection,
        settings: &BTreeSet<String>,
    ) -> Result<Surroundings, Error> {
        let values =
            "ARRAY(SELECT coalesce(current_setting(name, true), '') FROM unnest($1::text[]) name)";
        let names: Vec<_> = settings.iter().cloned().collect();
        let query = sqlx::query_as(AssertSqlSafe(format!("SELECT {}, {values}", state_sql())));
        let (state, values): (_, Vec<String>) = query.bind(&names).fetch_one(connection).await?;
        let (_, session) = Session::read(state)?;
        Ok(Surroundings { session, settings: names.into_iter().zip(values).collect() })
    }

    async fn analyse(
        &self,
        query: &Statement<sqlx::Postgres>,
        surroundings: &Surroundings,
        goal: Goal,
    ) -> Analysed<Plan> {
        let arguments = query.arguments.as_ref();
        let subject = Subject { sql: query.sql.as_str(), arguments, surroundings, goal };
        let definitions = self.definitions();
        match self.analysis(&definitions, subject).await {
            Ok(analysis) => Analysed {
                changes: analysis.changes.clone(),
                doubts: analysis.doubts.clone(),
                plan: analysis.reads.is_some().then_some(Plan { definitions, analysis }),
            },
            Err(error) => Analysed {
                changes: Changes::unknown(),
                doubts: vec![Doubt::Unanalysed(cause_of(&error))],
                plan: None,
            },
        }
    }

    async fn acquire_replica(&self, plan: &Plan) -> Option<PoolConnection<sqlx::Postgres>> {
        // While polls fail, it is unknown how far a standby must be to have this process's own writes.
        let is_usable = || plan.analysis.can_use_replica() && self.subscription.feed.is_current();
        let replica = self.replica.as_ref().filter(|_| is_usable())?;
        let wal = self.latest.wal.lock().clone();
        replica.acquire(&plan.definitions.epoch, &wal).await
    }

    async fn probe(
        &self,
        Plan { definitions, analysis }: &Plan,
        surroundings: &Surroundings,
        connection: &mut PgConnection,
        query: &mut Statement<sqlx::Postgres>,
        place: Place,
    ) -> sqlx::Result<Probed> {
        let mut probed = Probed::default();
        let Some(reads) = &analysis.reads else { return Ok(probed) };
        let arguments = query.arguments.clone().unwrap_or_default();
        let answer = reads.probe.run(connection, arguments, query.is_persistent).await?;
        if place != Place::Replica && answer.server != definitions.server {
            probed.doubts.push(Doubt::OtherServer);
        }
        if answer.session != surroundings.session || answer.session.has_temporary_tables {
            probed.doubts.push(doubts::other_session());
        }
        for read in &reads.tables {
            let rows = match read.rows {
                Rows::Probed { place, .. } => answer.rows.get(place).cloned().flatten(),
                Rows::All(_) => None,
            };
            match definitions.tables.get(&read.root) {
                Some(table) => probed.tables.push(TableRows { table: *table, rows }),
                // It was watched after the last poll.
                None => probed.doubts.push(doubts::unwatched(&read.name)),
            }
        }
        Ok(probed)
    }

    async fn explain_query(&self, sql: &str) -> Result<StatementExplanation, Error> {
        let surroundings = &self.surroundings;
        let subject = Subject { sql, arguments: None, surroundings, goal: Goal::Reads };
        let mut connection = self.side_connection().await?;
        let analysis = self.analyse_on(&mut connection, &self.definitions(), subject).await?;
        let mut explanation = StatementExplanation::new(analysis.doubts);
        for table in analysis.reads.into_iter().flat_map(|reads| reads.tables) {
            match table.rows {
                Rows::Probed { described, .. } => explanation.add_rows(table.name, described),
                Rows::All(why) => explanation.add_whole(table.name, why),
            }
        }
        Ok(explanation)
    }

    async fn rows_named(
        &self,
        table: &str,
        key: Option<KeyValue<'_, sqlx::Postgres>>,
    ) -> Result<Vec<TableRows>, Error> {
        self.declared_rows(table, key).await
    }
}

/// A server's message may quote a value, so a log gets only its code.
fn cause_of(error: &Error) -> String {
    match error {
        Error::Database(sqlx::Error::Database(error)) => format!(
            "the server gave the error {}; `Db::explain` shows its message",
            error.code().unwrap_or_default()
        ),
        other => other.to_string(),
    }
}
