//! Seawall's own connections, beside the user's pool.

use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

/// The pool's options for a single connection. They are copied, so that the user's `after_connect` runs.
pub(crate) fn options_for_one(pool: &PgPool) -> PgPoolOptions {
    pool.options().clone().max_connections(1).min_connections(0)
}
