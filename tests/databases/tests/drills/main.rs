//! Three real processes read through both tiers and eight writers write, while something is struck.
//! No read gets a value that was overwritten `max_lag` before it, and no write fails while the database
//! is up. Each drill prints its counts as a table's row, which `--nocapture` shows.

mod database;
mod drill;
mod faults;
mod mysql;
mod postgres;
mod process;
#[path = "../../src/bin/drill_process/report.rs"]
mod report;
mod truth;
mod verdict;
