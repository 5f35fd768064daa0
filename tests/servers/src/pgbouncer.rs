use std::path::Path;
use std::process::Command;

use crate::account::Account;
use crate::keeper::Keeper;
use crate::programs::{self, output};
use crate::{Postgres, free_port, wait_for};

/// A pooler in transaction mode, with four server connections for each database.
pub struct PgBouncer {
    pub port: u16,
    keeps_prepared_statements: bool,
    keeper: Keeper,
}

impl PgBouncer {
    pub fn start(server: &Postgres) -> Self {
        let program = programs::pgbouncer();
        let keeps_prepared_statements = version(&program) >= (1, 21);
        let account = Account::unprivileged();
        // Another test may take the port between its choice and its use.
        for _ in 0..10 {
            let (port, folder) = (free_port(), account.folder());
            let (path, users) = (folder.path().join("pgbouncer.ini"), folder.path().join("users"));
            let mut config = config(server.port, port, &users);
            if keeps_prepared_statements {
                config += "max_prepared_statements = 200\n";
            }
            // It gives up root by itself, so the program may be where only root can read.
            if let Account::Nobody { .. } = account {
                config += "user = nobody\n";
            }
            for (path, text) in [(&path, config.as_str()), (&users, "\"postgres\" \"\"\n")] {
                std::fs::write(path, text).unwrap();
                account.give(path);
            }
            let words = [program.to_str().unwrap(), path.to_str().unwrap()];
            let keeper = Keeper::new(folder, Account::Own, &words, "");
            let pooler = Self { port, keeps_prepared_statements, keeper };
            if pooler.launch() {
                return pooler;
            }
        }
        panic!("PgBouncer found no free port");
    }

    /// False if the port is taken.
    fn launch(&self) -> bool {
        self.keeper.start();
        let has = |words| self.keeper.log().contains(words);
        wait_for("PgBouncer to start", || has("process up") || !self.keeper.is_running());
        let (ready, busy) = (has("process up"), has("already in use"));
        assert!(ready || busy, "PgBouncer did not start:\n{}", self.keeper.log());
        !busy
    }

    pub fn url(&self, database: &str) -> String {
        crate::database_url("postgres", self.port, "postgres", database)
    }

    /// Whether a named statement outlasts its transaction, as sqlx needs. It does from version 1.21.
    pub fn keeps_prepared_statements(&self) -> bool {
        self.keeps_prepared_statements
    }
}

fn config(server: u16, port: u16, users: &Path) -> String {
    let users = users.display();
    // sqlx sends `extra_float_digits`, and PgBouncer refuses parameters that it doesn't know.
    format!(
        "[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {users}
admin_users = postgres
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
server_login_retry = 1
ignore_startup_parameters = extra_float_digits
"
    )
}

/// From a line such as `PgBouncer 1.24.1`.
fn version(program: &Path) -> (u32, u32) {
    let text = output(Command::new(program).arg("--version"), "");
    let mut numbers =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok());
    numbers.next().zip(numbers.next()).unwrap_or_else(|| panic!("no version in {text:?}"))
}
