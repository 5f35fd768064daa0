use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::account::Account;
use crate::keeper::Keeper;
use crate::programs::{self, output};
use crate::{database_url, free_port, new_database_name, wait_for};

const DEFAULTS: [&str; 6] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=200",
    "max_prepared_transactions=10",
    "fsync=off",
    // These segments are then files in the data folder, and go with it.
    "dynamic_shared_memory_type=mmap",
];

/// A killed server leaves a System V segment, whose id is on the seventh line of its lock file.
const FREE_MEMORY: &str = r#"lock=$dir/data/postmaster.pid
[ "$(sed -n 1p "$lock")" = $server ] && ipcrm -m $(sed -n '7s/.* //p' "$lock")"#;

/// A PostgreSQL server that trusts every user. Its superuser is `postgres`.
pub struct Postgres {
    pub port: u16,
    keeper: Keeper,
}

impl Postgres {
    pub fn start() -> Self {
        Self::with_settings(&[])
    }

    /// Each setting is `name=value`, with no quotes. `ALTER SYSTEM` can override it.
    pub fn with_settings(settings: &[&str]) -> Self {
        Self::with_data(|data| {
            output(Account::unprivileged().command("cp").arg("-Rp").arg(template()).arg(data), "");
            let path = data.join("postgresql.conf");
            let mut file = std::fs::File::options().append(true).open(path).unwrap();
            for setting in DEFAULTS.iter().chain(settings) {
                let (name, value) = setting.split_once('=').expect("a setting is name=value");
                let value = value.trim().replace('\\', r"\\").replace('\'', "''");
                writeln!(file, "{name} = '{value}'").unwrap();
            }
        })
    }

    /// One server for the whole process. A test takes its own [`Postgres::create_database`].
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Postgres> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    fn with_data(fill: impl Fn(&Path)) -> Self {
        let (account, program) = (Account::unprivileged(), programs::postgres("postgres"));
        // Another test may take the port between its choice and its use.
        for _ in 0..10 {
            let (port, folder) = (free_port(), account.folder());
            let data = folder.path().join("data");
            let (program, path) = (program.to_str().unwrap(), data.to_str().unwrap());
            let words = [program, "-D", path, "-p", &port.to_string()];
            let server = Self { port, keeper: Keeper::new(folder, account, &words, FREE_MEMORY) };
            fill(&data);
            if server.launch() {
                return server;
            }
        }
        panic!("PostgreSQL found no free port");
    }

    /// False if a later try may work.
    fn launch(&self) -> bool {
        let pid = self.keeper.start().to_string();
        // As `pg_ctl` does it. After a crash, the file is at first that of the last server.
        let ready = || {
            let lock = std::fs::read_to_string(self.data().join("postmaster.pid"));
            let lock = lock.unwrap_or_default();
            let line = |number| lock.lines().nth(number).map(str::trim);
            line(0) == Some(&pid) && line(7) == Some("ready")
        };
        wait_for("PostgreSQL to start", || ready() || !self.keeper.is_running());
        let (ready, log) = (ready(), self.keeper.log());
        // The port, or the memory of processes that are still dying.
        let busy = log.contains("already in use") || log.contains("still in use");
        assert!(ready || busy, "PostgreSQL did not start:\n{log}");
        ready
    }

    fn data(&self) -> PathBuf {
        self.keeper.folder().join("data")
    }

    pub fn url(&self, database: &str) -> String {
        self.url_as("postgres", database)
    }

    pub fn url_as(&self, user: &str, database: &str) -> String {
        database_url("postgres", self.port, user, database)
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        std::fs::read_to_string(self.data().join("PG_VERSION")).unwrap().trim().parse().unwrap()
    }

    pub fn psql_path() -> PathBuf {
        programs::postgres("psql")
    }

    /// Runs a script, and gives its rows, one a line, with `|` between columns. Panics on an error.
    pub fn run(&self, database: &str, sql: &str) -> String {
        let mut psql = self.client("psql", database);
        output(psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1"]), sql).trim().into()
    }

    /// Makes an empty database, and gives its name.
    pub fn create_database(&self) -> String {
        let name = new_database_name();
        // A template must have no connections, and this one takes none.
        self.run("postgres", &format!("CREATE DATABASE {name} TEMPLATE template0"));
        name
    }

    /// A script that [`Postgres::run`] can restore.
    pub fn dump(&self, database: &str) -> String {
        output(&mut self.client("pg_dump", database), "")
    }

    fn client(&self, program: &str, database: &str) -> Command {
        let mut client = Account::Own.command(programs::postgres(program));
        client.env("PGCLIENTENCODING", "UTF8").arg("--dbname").arg(self.url(database));
        client
    }

    /// A hot standby with the same settings, which is streaming by the time it is returned.
    pub fn standby(&self) -> Self {
        let standby = Self::with_data(|data| {
            let mut backup = Account::unprivileged().command(programs::postgres("pg_basebackup"));
            backup.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
            output(backup.arg("--dbname").arg(self.url("postgres")).arg("--pgdata").arg(data), "");
        });
        wait_for("the standby to stream", || {
            standby.run("postgres", "SELECT status FROM pg_stat_wal_receiver") == "streaming"
        });
        standby
    }

    /// Makes a standby a primary, and waits until it takes writes.
    pub fn promote(&self) {
        assert_eq!(self.run("postgres", "SELECT pg_promote()"), "t", "the promotion timed out");
    }

    /// Kills all of its processes, with no shutdown.
    pub fn crash(&mut self) {
        self.keeper.kill();
    }

    /// Starts it again with the same port and data. If it is running, it crashes first.
    pub fn restart(&mut self) {
        wait_for("PostgreSQL to get its port back", || self.launch());
    }

    pub fn freeze(&self) {
        self.keeper.freeze();
    }

    pub fn thaw(&self) {
        self.keeper.thaw();
    }
}

/// A new data folder, to be copied, since `initdb` takes most of a start's time.
fn template() -> PathBuf {
    static TEMPLATE: OnceLock<Keeper> = OnceLock::new();
    let keeper = TEMPLATE.get_or_init(|| {
        let mut initdb = Account::unprivileged().command(programs::postgres("initdb"));
        let keeper = Keeper::of_folder(Account::unprivileged());
        initdb.args(["--no-sync", "--auth=trust", "--username=postgres"]);
        initdb.args(["--encoding=UTF8", "--locale=C"]);
        output(initdb.arg(keeper.folder().join("data")), "");
        keeper
    });
    keeper.folder().join("data")
}
