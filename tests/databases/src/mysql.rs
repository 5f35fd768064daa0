//! Pools and statements on MySQL.

crate::pools::helpers!(sqlx::MySql, mysql);
