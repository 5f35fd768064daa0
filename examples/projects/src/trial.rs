//! A PostgreSQL for trying the example. A real service has no need of this file.

use std::panic;

use test_servers::Postgres;

/// The server and its data go when the value is dropped, or the process ends.
pub fn start_postgres() -> Result<Postgres, String> {
    // It is made for tests, so it panics where PostgreSQL is not installed.
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let started = panic::catch_unwind(Postgres::start);
    panic::set_hook(hook);
    let server = started.map_err(|cause| {
        let cause = cause.downcast_ref::<String>().map_or("PostgreSQL did not start", |it| it);
        format!("DATABASE_URL is not set, and {cause}")
    })?;
    let psql = Postgres::psql_path().display().to_string().replace('\'', r"'\''");
    println!("DATABASE_URL is not set, so it has a PostgreSQL of its own until it ends:\n");
    println!("  '{psql}' {}\n", server.url("postgres"));
    Ok(server)
}
