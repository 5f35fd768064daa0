//! The state of a connection that decides what a statement means, and what it sees.

use sqlx::MySqlConnection;
use sqlx::mysql::MySqlRow;

use crate::error::Error;
use crate::server::Flavor;
use crate::text::{ask, identifier, texts};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Session {
    pub database: String,
    /// As `name@host`.
    user: String,
    sql_mode: String,
    pub isolation: String,
    autocommit: String,
    /// The character sets in which the server reads and keeps a statement's text.
    character_sets: String,
    others: String,
}

impl Session {
    /// A query for [`Self::read`].
    pub fn sql(flavor: Flavor) -> String {
        format!(
            "SELECT {}, DATABASE(), CURRENT_USER(), @@sql_mode, {}, @@autocommit + 0, \
             CONCAT(@@character_set_client, '/', @@character_set_connection), \
             CONCAT_WS('/', CURRENT_ROLE(), @@time_zone, @@collation_connection, \
             @@character_set_results, @@lc_time_names, @@group_concat_max_len, @@sql_select_limit, \
             @@div_precision_increment, @@default_week_format, @@sql_auto_is_null, {}) LIMIT 1",
            flavor.server_sql(),
            flavor.isolation_variable(),
            flavor.own_variables()
        )
    }

    pub async fn of(connection: &mut MySqlConnection, flavor: Flavor) -> sqlx::Result<Self> {
        let (_, session) = Self::read(&ask(connection, Self::sql(flavor)).await?.row()?)?;
        Ok(session)
    }

    /// The server, and the session on it.
    pub fn read(row: &MySqlRow) -> sqlx::Result<(String, Self)> {
        let [server, database, user, sql_mode, isolation, autocommit, character_sets, others] =
            texts(row)?;
        Ok((
            server,
            Self { database, user, sql_mode, isolation, autocommit, character_sets, others },
        ))
    }

    /// Fails unless a query in it sees the latest commits, and nothing else.
    pub fn check(&self) -> Result<(), Error> {
        if self.database.is_empty() {
            Err(Error::NoDatabase)
        } else if self.autocommit != "1" {
            Err(Error::Settings("turn autocommit on, at least in the pool's sessions".into()))
        } else if self.isolation == "READ-UNCOMMITTED" {
            Err(Error::InvalidOption(
                "the pool's sessions read rows that may be rolled back; give them READ COMMITTED \
                 or a stricter isolation",
            ))
        } else {
            Ok(())
        }
    }

    /// The same in every process and release, since it is part of keys.
    pub fn digest(&self) -> u64 {
        let parts =
            [&self.database, &self.user, &self.sql_mode, &self.character_sets, &self.others];
        xxhash_rust::xxh3::xxh3_64(parts.map(String::as_str).join("\0").as_bytes())
    }

    /// Whether the server takes text as the UTF-8 that the driver sends.
    pub fn has_utf8(&self) -> bool {
        self.character_sets == "utf8mb4/utf8mb4"
    }

    /// Whether a backslash escapes a quote of either kind.
    pub fn has_escapes(&self) -> bool {
        !self.sql_mode.contains("NO_BACKSLASH_ESCAPES") && !self.sql_mode.contains("ANSI_QUOTES")
    }

    pub fn missing_replication(&self) -> Error {
        self.missing_grant("REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
    }

    /// The error for a user who lacks `privileges ON object`.
    pub fn missing_grant(&self, grant: &str) -> Error {
        let (name, host) = self.user.rsplit_once('@').unwrap_or((&self.user, "%"));
        Error::MissingGrant(format!("GRANT {grant} TO {}@{}", identifier(name), identifier(host)))
    }
}
