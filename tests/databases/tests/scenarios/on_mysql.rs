//! Each guarantee of a followed database, on a real MySQL or MariaDB. `MYSQLD` chooses which.

#[macro_use]
mod suite;

#[path = "../../../support/logs.rs"]
#[allow(dead_code)]
mod logs;
mod mysql;
