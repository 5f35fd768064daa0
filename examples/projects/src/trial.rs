//! A database server for trying the example. A real service has no need of this file.

use std::panic;
use std::path::PathBuf;

#[cfg(feature = "mysql")]
pub use test_servers::MySql as Server;
#[cfg(not(feature = "mysql"))]
pub use test_servers::Postgres as Server;

/// The server and its data go when this is dropped, or the process ends.
pub struct Trial {
    pub url: String,
    _server: Server,
}

pub fn start() -> Result<Trial, String> {
    // It is made for tests, so it panics where the server is not installed.
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let started = panic::catch_unwind(|| {
        let server = Server::start();
        (server.create_database(), server)
    });
    panic::set_hook(hook);
    let (database, server) = started.map_err(|cause| {
        let cause = cause.downcast_ref::<String>().map_or("the server did not start", |it| it);
        format!("DATABASE_URL is not set, and {cause}")
    })?;
    let (program, arguments) = client(&server, &database);
    println!("DATABASE_URL is not set, so it has a database server of its own until it ends:\n");
    println!("  '{}' {arguments}\n", program.display().to_string().replace('\'', r"'\''"));
    Ok(Trial { url: server.url(&database), _server: server })
}

#[cfg(feature = "mysql")]
fn client(server: &Server, database: &str) -> (PathBuf, String) {
    let arguments = format!("--no-defaults -h 127.0.0.1 -P {} -u root {database}", server.port);
    (Server::client_path(), arguments)
}

#[cfg(not(feature = "mysql"))]
fn client(server: &Server, database: &str) -> (PathBuf, String) {
    (Server::psql_path(), server.url(database))
}
