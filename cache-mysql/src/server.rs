//! What differs among servers, and whether one's binlog has all of its changes.

use sqlx::{Column, MySqlConnection, Row};

use crate::error::Error;
use crate::text::{ask, text, texts};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Flavor {
    is_mariadb: bool,
    version: (u32, u32),
}

/// A server between one start and the next.
#[derive(Clone, PartialEq)]
pub(crate) struct Run {
    /// As [`Flavor::server_sql`] gives it.
    pub server: String,
    /// In seconds since 1970.
    pub began: String,
}

impl Flavor {
    pub async fn read(connection: &mut MySqlConnection) -> Result<Self, Error> {
        let shown = text(&ask(connection, "SELECT VERSION()".into()).await?.row()?, 0)?;
        Self::of_version(&shown).ok_or(Error::UnsupportedVersion(shown))
    }

    fn of_version(shown: &str) -> Option<Self> {
        let mut numbers = shown.split('.').map(|number| number.parse().ok());
        let version = (numbers.next()??, numbers.next()??);
        let is_mariadb = shown.contains("MariaDB");
        let oldest = if is_mariadb { (10, 11) } else { (8, 0) };
        (version >= oldest).then_some(Self { is_mariadb, version })
    }

    fn has_old_names(self) -> bool {
        self.is_mariadb || self.version < (8, 2)
    }

    /// Tells a server from any other, cheaply.
    pub fn server_sql(self) -> String {
        let uuid = if self.is_mariadb { "" } else { ", @@server_uuid" };
        format!("CONCAT_WS('/', @@hostname, @@port, @@server_id, @@datadir{uuid})")
    }

    /// A query for the fields of a [`Run`].
    pub fn run_sql(self) -> String {
        let schema = if self.is_mariadb { "information_schema" } else { "performance_schema" };
        format!(
            "SELECT {}, CAST(UNIX_TIMESTAMP() - variable_value AS SIGNED) \
             FROM {schema}.global_status WHERE variable_name = 'Uptime'",
            self.server_sql()
        )
    }

    pub fn isolation_variable(self) -> &'static str {
        if self.is_mariadb { "@@tx_isolation" } else { "@@transaction_isolation" }
    }

    /// Variables besides the usual ones that change what a query gives.
    pub fn own_variables(self) -> &'static str {
        if self.is_mariadb { "@@system_versioning_asof" } else { "@@block_encryption_mode" }
    }

    pub fn binlog_status_sql(self) -> &'static str {
        if self.has_old_names() { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" }
    }

    /// Fails unless each commit on the server is in its binlog, as rows, and in the order in which
    /// commits become visible.
    pub async fn check_settings(self, connection: &mut MySqlConnection) -> Result<(), Error> {
        let sql = format!(
            "SELECT @@read_only + 0, @@log_bin + 0, @@global.binlog_format, @@binlog_format, \
             @@global.binlog_row_image, @@binlog_row_image, @@sql_log_bin + 0, {}",
            if self.is_mariadb { "1" } else { "@@binlog_order_commits + 0" }
        );
        let [is_read_only, has_binlog, format, own_format, image, own_image, is_logged, is_ordered] =
            texts(&ask(connection, sql).await?.row()?)?;
        if is_read_only != "0" {
            return Err(Error::Replica);
        }
        let set = |assignment| match self.is_mariadb {
            true => {
                format!("run SET GLOBAL {assignment}, and put that in the server's configuration")
            }
            false => format!("run SET PERSIST {assignment}"),
        };
        let leave =
            |name| format!("leave {name} alone in the pool's sessions, or open the pool anew");
        let fixes = [
            (has_binlog != "1")
                .then(|| "put log_bin in the server's configuration, and restart it".into()),
            (format != "ROW").then(|| set("binlog_format = 'ROW'")),
            (image != "FULL").then(|| set("binlog_row_image = 'FULL'")),
            (is_ordered != "1").then(|| set("binlog_order_commits = ON")),
            (own_format != format).then(|| leave("binlog_format")),
            (own_image != image).then(|| leave("binlog_row_image")),
            (has_binlog == "1" && is_logged != "1").then(|| leave("sql_log_bin")),
        ];
        let fixes: Vec<String> = fixes.into_iter().flatten().collect();
        if fixes.is_empty() { Ok(()) } else { Err(Error::Settings(fixes.join("; "))) }
    }

    /// A replica's binlog may lack what it replicates, and a marker written there would clash with
    /// its source's.
    pub async fn check_is_primary(self, connection: &mut MySqlConnection) -> Result<(), Error> {
        let sql = match self {
            // Its SHOW SLAVE STATUS needs one more privilege.
            Self { is_mariadb: true, .. } => {
                "SHOW GLOBAL STATUS WHERE variable_name IN ('Slaves_running', 'wsrep_connected') \
                 AND value NOT IN ('0', 'OFF')"
            }
            _ if self.has_old_names() => "SHOW SLAVE STATUS",
            _ => "SHOW REPLICA STATUS",
        };
        for row in ask(connection, sql.into()).await?.rows()? {
            let running = row.columns().iter().find(|it| it.name().ends_with("_SQL_Running"));
            let running = running.map(|column| text(&row, column.ordinal())).transpose()?;
            if running.is_none_or(|it| it == "Yes") {
                return Err(Error::Replica);
            }
        }
        Ok(())
    }
}

/// How many RESET statements the server has run. Nothing else shows a binlog that was reset and has
/// grown to just its old length.
pub(crate) async fn count_resets(connection: &mut MySqlConnection) -> sqlx::Result<String> {
    text(&ask(connection, "SHOW GLOBAL STATUS LIKE 'Com_reset'".into()).await?.row()?, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_servers_are_refused() {
        for (shown, is_supported) in [
            ("8.0.36-28", true),
            ("9.6.0", true),
            ("11.4.2-MariaDB-log", true),
            ("5.7.44-log", false),
            ("10.6.1-MariaDB", false),
            ("", false),
        ] {
            assert_eq!(Flavor::of_version(shown).is_some(), is_supported, "{shown}");
        }
    }
}
