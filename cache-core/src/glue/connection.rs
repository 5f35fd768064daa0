//! Whether an argument is a database connection or a transaction, as far as its type's name tells.
//!
//! A wrong yes costs some loads, and a wrong no may cache a row that is rolled back. So it leans to yes.

use super::handed::count_sessions;
use crate::rows::paths_in;

/// A name that ends in one of these words is a connection.
const CONNECTIONS: [&str; 7] =
    ["Conn", "Connection", "Transaction", "Trx", "Tx", "Txn", "UnitOfWork"];

/// So is one in which they are followed by one of these.
const WRAPPERS: [&str; 7] = ["Context", "Guard", "Handle", "Mut", "OrPool", "Ref", "Wrapper"];

/// If it is borrowed mutably, which a pool never needs to be, any of these in it will do too.
const IF_MUTABLE: [&str; 7] = ["Client", "Database", "Db", "Exec", "Executor", "Pool", "Session"];

/// The types of well-known crates whose names mislead, and what they are.
const KNOWN: [(&str, bool); 4] = [
    ("sea_orm::database::db_connection::DatabaseConnection", false),
    ("redis::", false),
    ("tokio_postgres::client::Client", true),
    ("deadpool::managed::Object", true),
];

pub fn has_connection(type_names: &[&str]) -> bool {
    type_names.iter().any(|name| is_connection(name)) || count_sessions(type_names) > 0
}

fn is_connection(type_name: &str) -> bool {
    let is_mutable = type_name.contains("&mut ");
    // The outermost type that says anything decides, so `Arc<Mutex<Tx>>` is one and `Pool<Conn>` not.
    let verdict = paths_in(type_name).find_map(|path| {
        if let Some((_, is_one)) = KNOWN.iter().find(|(start, _)| path.starts_with(start)) {
            return Some(*is_one);
        }
        let name = path.rsplit("::").next()?;
        let wrapped = WRAPPERS.iter().find_map(|word| name.strip_suffix(word)).unwrap_or(name);
        let is_one = CONNECTIONS.iter().any(|word| wrapped.ends_with(word))
            || (is_mutable
                && CONNECTIONS.iter().chain(&IF_MUTABLE).any(|word| has_word(name, word)));
        (is_one || name.ends_with("Pool")).then_some(is_one)
    });
    // A type that is borrowed mutably, and borrows too, is most likely a wrapper around one.
    verdict.unwrap_or_else(|| {
        is_mutable && type_name.contains("<'_") && !type_name.contains("&mut core::")
    })
}

/// Whether a name in camel case has `word` whole.
fn has_word(name: &str, word: &str) -> bool {
    name.match_indices(word).any(|(at, _)| !name[at + word.len()..].starts_with(char::is_lowercase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_transactions_and_their_wrappers_are_recognised() {
        for name in [
            "&mut sqlx_sqlite::connection::SqliteConnection",
            "&mut sqlx_core::transaction::Transaction<'_, sqlx_postgres::database::Postgres>",
            "&mut sqlx_core::pool::connection::PoolConnection<sqlx_mysql::database::MySql>",
            "&mut diesel_async::pg::AsyncPgConnection",
            "&sea_orm::database::transaction::DatabaseTransaction",
            "&tokio_postgres::client::Client",
            "&mut mysql_async::conn::Conn",
            "alloc::sync::Arc<tokio::sync::mutex::Mutex<app::Tx>>",
            "core::option::Option<&mut app::DbConn>",
            "&mut app::DbPool<'_>",
            "app::ConnOrPool<'_>",
            "&app::UnitOfWork",
            "&app::TxHandle",
            "&mut dyn app::Executor",
            "&mut app::Repo<'_>",
        ] {
            assert!(is_connection(name), "{name}");
        }
    }

    #[test]
    fn pools_and_data_are_not() {
        for name in [
            "&sqlx_core::pool::Pool<sqlx_sqlite::database::Sqlite>",
            "&r2d2::Pool<diesel::r2d2::ConnectionManager<diesel::pg::connection::PgConnection>>",
            "&sea_orm::database::db_connection::DatabaseConnection",
            "&app::ConnectionPool",
            "app::TransactionId",
            "&app::TransactionService",
            "&app::transaction::Receipt",
            "&app::Connector",
            "&app::Db",
            "&mut alloc::vec::Vec<u64>",
            "&str",
        ] {
            assert!(!is_connection(name), "{name}");
        }
    }
}
