//! Makes random schemas, queries and writes, and after each `sync` compares every cached answer with
//! the database's own.
//!
//! `TRUTH_SEEDS` chooses the seeds, as in `7` or `0..125,300`. `TRUTH_WRITES` is how many writes
//! each makes, with about 130 comparisons after each. `POSTGRES_BIN` and `MYSQLD` choose the servers.

mod counts;
mod dice;
mod mysql;
mod postgres;
mod seeds;
mod subject;
mod trial;
