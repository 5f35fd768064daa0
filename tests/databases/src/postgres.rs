//! Pools and statements on PostgreSQL.

crate::pools::helpers!(sqlx::Postgres, postgres);
