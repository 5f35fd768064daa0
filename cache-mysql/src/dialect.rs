//! MySQL's part in each step that a `Db` takes.

use std::collections::BTreeSet;
use std::sync::Arc;

use cache_core::database::Followed;
use cache_sql::dialect::{
    Analysed, Connected, Dialect, Goal, Isolation, KeyValue, LONGEST_STATEMENT, Place, Probed,
    TableRows,
};
use cache_sql::polling::{FeedLimits, Subscription};
use cache_sql::{Changes, Doubt, Kind, Statement, StatementExplanation};
use sqlx::{AssertSqlSafe, MySqlConnection, MySqlPool, SqlSafeStr};

use crate::analysis::{Analysis, Probe, analyse};
use crate::arguments::BoundValues;
use crate::catalog::Body;
use crate::definitions::{Definitions, Latest};
use crate::error::Error;
use crate::follower::Follower;
use crate::install::check_installed;
use crate::keys::Value;
use crate::server::Flavor;
use crate::session::Session;
use crate::{doubts, lexer, statement};

/// MySQL's part of a `Db`.
pub struct MySql {
    subscription: Arc<Subscription<sqlx::MySql>>,
    latest: Arc<Latest>,
    flavor: Flavor,
    /// That of the pool's connections.
    session: Session,
}

/// An analysis, with the definitions that it holds under.
pub struct Plan {
    definitions: Arc<Definitions>,
    analysis: Arc<Analysis>,
}

impl MySql {
    fn plan(&self, sql: &str) -> Plan {
        let definitions = self.latest.definitions();
        let key = sql.to_owned();
        // Each item of a list takes much more room in an analysis than in the text.
        let length = sql.len() + 32 * sql.matches(',').count();
        let analysis = definitions.analyses.get(&key, length).unwrap_or_else(|| {
            definitions.analyses.insert(
                key,
                length,
                analyse(sql, &definitions.catalog, &self.session),
            )
        });
        Plan { definitions, analysis }
    }

    /// The same, with the catalog of each database that the statement or its views name.
    async fn plan_in_full(&self, sql: &str) -> Plan {
        let mut plan = self.plan(sql);
        while self.add_databases(&plan.analysis.missing_databases).await {
            plan = self.plan(sql);
        }
        plan
    }

    /// Whether there were any, and their catalogs have now been read.
    async fn add_databases(&self, databases: &BTreeSet<String>) -> bool {
        !databases.is_empty()
            && self.subscription.feed.is_current()
            && self.latest.want(databases)
            && self.subscription.sync().await.is_ok()
            && !databases.iter().any(|it| self.latest.definitions().catalog.lacks(it))
    }

    fn bound_values(&self, arguments: &sqlx::mysql::MySqlArguments) -> BoundValues {
        let mut bound = BoundValues::of(arguments).unwrap_or_default();
        for value in &mut bound.values {
            if matches!(value, Value::Text(_)) && !self.session.has_utf8() {
                *value = Value::Other;
            }
        }
        bound
    }
}

/// `set` has the variables that the load has set itself.
fn doubts_of(analysis: &Analysis, set: &BTreeSet<String>) -> Vec<Doubt> {
    let variables = analysis.variables.difference(set).map(|name| doubts::reads_variable(name));
    analysis.doubts.iter().cloned().chain(variables).collect()
}

impl Dialect for MySql {
    type Driver = sqlx::MySql;
    type Error = Error;
    type Poller = Follower;
    /// The variables that a load has set. A session that differs in anything else is never shared.
    type Session = BTreeSet<String>;
    type Plan = Plan;

    const COMMITS_IMPLICITLY: bool = true;

    async fn connect(
        pool: MySqlPool,
        _replica: Option<MySqlPool>,
        limits: FeedLimits,
    ) -> Result<Connected<Self>, Error> {
        let mut connection = pool.acquire().await?;
        let flavor = Flavor::read(&mut connection).await?;
        let session = Session::of(&mut connection, flavor).await?;
        session.check()?;
        flavor.check_settings(&mut connection).await?;
        check_installed(&mut connection, &session).await?;

        let subscription = Subscription::new(pool, session.database.clone(), limits);
        let latest = Arc::new(Latest::default());
        Ok(Connected {
            identity: session.digest(),
            poller: Follower::new(Arc::clone(&subscription), Arc::clone(&latest), session.clone()),
            dialect: Self { subscription: Arc::clone(&subscription), latest, flavor, session },
            subscription,
        })
    }

    fn kind_of(sql: &str) -> Kind {
        statement::kind_of(sql)
    }

    fn outline(sql: &str) -> String {
        lexer::outline(sql)
    }

    fn isolation_after(&self, begin: &str) -> Isolation {
        statement::isolation_after(begin, &self.session.isolation)
    }

    fn session(&self) -> &BTreeSet<String> {
        static NO_VARIABLES: BTreeSet<String> = BTreeSet::new();
        &NO_VARIABLES
    }

    async fn read_session(
        &self,
        _connection: &mut MySqlConnection,
        settings: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>, Error> {
        Ok(settings.clone())
    }

    async fn analyse(
        &self,
        query: &Statement<sqlx::MySql>,
        variables: &BTreeSet<String>,
        goal: Goal,
    ) -> Analysed<Plan> {
        let sql = query.sql.as_str();
        let plan = match goal {
            _ if sql.len() > LONGEST_STATEMENT => {
                let doubts = vec![doubts::too_long()];
                return Analysed { changes: Changes::unknown(), doubts, plan: None };
            }
            Goal::Effects => self.plan(sql),
            Goal::Reads => self.plan_in_full(sql).await,
        };
        let doubts = doubts_of(&plan.analysis, variables);
        // A probe would change what FOUND_ROWS() and its like give.
        let is_private = doubts.iter().any(|doubt| doubt.outcome() == Followed::Privately);
        Analysed {
            changes: plan.analysis.changes.clone(),
            doubts,
            plan: (!is_private).then_some(plan),
        }
    }

    async fn probe(
        &self,
        Plan { definitions, analysis }: &Plan,
        _variables: &BTreeSet<String>,
        connection: &mut MySqlConnection,
        query: &mut Statement<sqlx::MySql>,
        place: Place,
    ) -> sqlx::Result<Probed> {
        let bound = query.arguments.as_ref().map(|it| self.bound_values(it)).unwrap_or_default();
        // A prepared statement keeps the session that has prepared it, and the types that its
        // parameters once had: after one integer, `name = ?` compares numbers for ever. The driver
        // keeps it by its text, so a probed one gets a text of its own, with its types.
        if query.arguments.is_some() {
            let typed = format!("/* seawall{} */ {}", bound.types, query.sql.as_str());
            query.sql = AssertSqlSafe(typed).into_sql_str();
        }
        let probe = Probe::new(analysis, &bound.values);
        let probed =
            probe.run(connection, place, self.flavor, &definitions.server, &self.session).await?;
        query.is_persistent &= probed.doubts.is_empty();
        Ok(probed)
    }

    async fn explain_query(&self, sql: &str) -> Result<StatementExplanation, Error> {
        if sql.len() > LONGEST_STATEMENT {
            return Ok(StatementExplanation::new(vec![doubts::too_long()]));
        }
        let Plan { analysis, .. } = self.plan_in_full(sql).await;
        Ok(analysis.explain(doubts_of(&analysis, self.session())))
    }

    async fn rows_named(
        &self,
        table: &str,
        key: Option<KeyValue<'_, sqlx::MySql>>,
    ) -> Result<Vec<TableRows>, Error> {
        let home = self.session.database.as_str();
        let names = [Some((home, table)), Some((home, table.trim())), table.trim().split_once('.')];
        let find = |definitions: &Definitions| {
            let mut names = names.iter().flatten();
            names.find_map(|(database, name)| definitions.catalog.relation(database, name).cloned())
        };
        let mut relation = find(&self.latest.definitions());
        if let (None, Some((database, _))) = (&relation, names[2])
            && self.latest.definitions().catalog.lacks(database)
            && self.add_databases(&[database.to_owned()].into()).await
        {
            relation = find(&self.latest.definitions());
        }
        let relation = relation.filter(|it| !matches!(it.body, Body::View(_)));
        let relation = relation.ok_or_else(|| Error::NoSuchTable(table.to_owned()))?;
        if let Body::Unreported(cause) = &relation.body {
            return Err(Error::NotFollowed(cause.clone()));
        }
        let Some(KeyValue { column: name, arguments, .. }) = key else {
            return Ok(vec![TableRows { table: relation.id, rows: None }]);
        };
        let column =
            relation.column(name).or_else(|| relation.column(name.trim())).ok_or_else(|| {
                Error::NoSuchColumn { table: relation.shown.clone(), column: name.to_owned() }
            })?;
        let values = Some(self.bound_values(&arguments).values).filter(|it| !it.is_empty());
        let hashes = || column.class?.hashes_equal_to(&values?, column.key_place?);
        Ok(vec![TableRows { table: relation.id, rows: hashes() }])
    }
}
