use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::account::Account;
use crate::keeper::Keeper;
use crate::mysql_programs::INSTALLATION;
use crate::programs::output;
use crate::{database_url, free_port, new_database_name, wait_for};

const DEFAULTS: [&str; 10] = [
    // Root has to say so. For any other user it is ignored.
    "user=root",
    "bind_address=127.0.0.1",
    "max_connections=400",
    "character_set_server=utf8mb4",
    "log_bin=binlog",
    "relay_log=relay",
    "binlog_format=ROW",
    "sync_binlog=0",
    // MariaDB has neither, and `loose` lets it pass over them.
    "loose_auto_generate_certs=OFF",
    "loose_mysqlx=OFF",
];

/// A MySQL or MariaDB server with a binlog of rows. Its superuser is `root`, with no password.
pub struct MySql {
    pub port: u16,
    settings: Vec<String>,
    keeper: Keeper,
}

impl MySql {
    pub fn start() -> Self {
        Self::with_settings(&[])
    }

    /// Each setting is `name=value`, with no quotes. `log_bin=OFF` turns the binlog off.
    pub fn with_settings(settings: &[&str]) -> Self {
        Self::with_only(&[&INSTALLATION.light_settings(), settings].concat())
    }

    /// For benchmarks. It has its own default sizes, and each commit waits for the disk.
    pub fn durable() -> Self {
        Self::with_only(&["sync_binlog=1", "innodb_flush_log_at_trx_commit=1"])
    }

    fn with_only(settings: &[&str]) -> Self {
        // Another test may take the port between its choice and its use.
        for _ in 0..10 {
            let server = Self::prepare(settings);
            if server.launch() {
                return server;
            }
        }
        panic!("MySQL found no free port");
    }

    /// It offers TLS, and checks a client's certificate if it is given one.
    #[cfg(feature = "hosts")]
    pub fn with_tls(certificates: &crate::Certificates) -> Self {
        let files = [("ssl_ca", "ca.pem"), ("ssl_cert", "server.pem"), ("ssl_key", "server.key")];
        let settings = files.map(|(name, file)| format!("{name}={}", certificates.path(file)));
        Self::with_settings(&settings.each_ref().map(String::as_str))
    }

    /// One server for the whole process. A test takes its own [`MySql::create_database`].
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<MySql> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    fn prepare(settings: &[&str]) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let (port, folder) = (free_port(), Account::Own.folder());
        let path = folder.path().to_str().unwrap().to_owned();
        // The server then reads no other file of options.
        let options = format!("--defaults-file={path}/my.cnf");
        let words = [INSTALLATION.server.to_str().unwrap(), &options];
        let server = Self {
            port,
            settings: settings.iter().map(ToString::to_string).collect(),
            keeper: Keeper::new(folder, Account::Own, &words, ""),
        };
        output(Command::new("cp").arg("-Rp").arg(INSTALLATION.template()).arg(&path), "");
        let own = [
            format!("basedir={}", INSTALLATION.base().display()),
            format!("datadir={path}/data"),
            format!("tmpdir={path}"),
            format!("secure_file_priv={path}"),
            format!("pid_file={path}/pid"),
            format!("socket={}", server.socket().display()),
            format!("port={port}"),
            format!("server_id={}", NEXT_ID.fetch_add(1, Ordering::Relaxed)),
        ];
        server.configure(own.iter().map(String::as_str));
        server.configure(DEFAULTS);
        server.configure(settings.iter().copied());
        server
    }

    /// For the next start. The last value of a name wins.
    fn configure<'a>(&self, settings: impl IntoIterator<Item = &'a str>) {
        let path = self.keeper.folder().join("my.cnf");
        let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
        writeln!(file, "[mysqld]").unwrap();
        for setting in settings {
            match setting.split_once('=').expect("a setting is name=value") {
                // It would be taken for the name of the files.
                ("log_bin", "OFF" | "off" | "0") => writeln!(file, "skip_log_bin"),
                (name, value) => writeln!(file, "{name}=\"{}\"", value.replace('\\', r"\\")),
            }
            .unwrap();
        }
    }

    /// False if a later try may work.
    fn launch(&self) -> bool {
        self.keeper.start();
        let ready = || self.keeper.log().contains("ready for connections");
        wait_for("MySQL to start", || ready() || !self.keeper.is_running());
        let (ready, log) = (ready(), self.keeper.log());
        assert!(ready || log.contains("already in use"), "MySQL did not start:\n{log}");
        ready
    }

    fn socket(&self) -> PathBuf {
        self.keeper.folder().join("socket")
    }

    pub fn url(&self, database: &str) -> String {
        self.url_as("root", database)
    }

    pub fn url_as(&self, user: &str, database: &str) -> String {
        database_url("mysql", self.port, user, database)
    }

    pub fn is_mariadb(&self) -> bool {
        INSTALLATION.is_mariadb
    }

    /// The major and the minor version.
    pub fn version(&self) -> (u32, u32) {
        INSTALLATION.version
    }

    pub fn pid(&self) -> u32 {
        std::fs::read_to_string(self.keeper.folder().join("pid")).unwrap().trim().parse().unwrap()
    }

    pub fn client_path() -> PathBuf {
        INSTALLATION.program(INSTALLATION.either("mysql", "mariadb"))
    }

    /// Runs a script, and gives its rows, one a line, with `|` between columns. Panics on an error.
    /// `database` may be empty.
    pub fn run(&self, database: &str, sql: &str) -> String {
        let mut client = self.client(Self::client_path());
        client.args(["--batch", "--raw", "--skip-column-names", "--comments"]);
        client.args((!database.is_empty()).then_some(database));
        output(&mut client, sql).replace('\t', "|").trim().into()
    }

    /// Makes an empty database, and gives its name.
    pub fn create_database(&self) -> String {
        let name = new_database_name();
        self.run("", &format!("CREATE DATABASE {name}"));
        name
    }

    /// A script that [`MySql::run`] can restore, in this database or another.
    pub fn dump(&self, database: &str) -> String {
        let mut dump =
            self.client(INSTALLATION.program(INSTALLATION.either("mysqldump", "mariadb-dump")));
        dump.args(["--single-transaction", "--routines", "--hex-blob"]);
        // Otherwise the script may turn `sql_log_bin` off.
        dump.args(INSTALLATION.either(Some("--set-gtid-purged=OFF"), None));
        output(dump.arg(database), "")
    }

    /// It uses the socket, which works whatever the server asks of TLS.
    fn client(&self, program: PathBuf) -> Command {
        let mut client = Account::Own.command(program);
        client.args(["--no-defaults", "--user=root", "--default-character-set=utf8mb4"]);
        client.arg(format!("--socket={}", self.socket().display()));
        client
    }

    /// A read-only replica with the same settings, which has caught up by the time it is returned.
    /// It replays the whole binlog, so that must never have been purged or reset.
    pub fn replica(&self) -> Self {
        let inherited = self.settings.iter().map(String::as_str);
        let mut settings: Vec<_> = inherited.filter(|it| !it.starts_with("server_id=")).collect();
        let relay = INSTALLATION.either("log_replica_updates=ON", "log_slave_updates=ON");
        settings.extend(["read_only=ON", relay]);
        let replica = Self::with_only(&settings);
        let (change, source) =
            INSTALLATION.either(("REPLICATION SOURCE", "SOURCE"), ("MASTER", "MASTER"));
        let (port, first) = (self.port, self.binlogs().swap_remove(0).0);
        let sql = format!(
            "CHANGE {change} TO {source}_HOST = '127.0.0.1', {source}_PORT = {port},
                {source}_USER = 'root', {source}_SSL = 0, {source}_CONNECT_RETRY = 1,
                {source}_LOG_FILE = '{first}', {source}_LOG_POS = 4;
            START REPLICA"
        );
        replica.run("", &sql);
        replica.wait_until_caught_up(self);
        replica
    }

    /// Waits until this replica has applied all that `primary` has logged so far.
    pub fn wait_until_caught_up(&self, primary: &Self) {
        let (file, end) = primary.binlogs().pop().unwrap();
        let wait = INSTALLATION.either("SOURCE_POS_WAIT", "MASTER_POS_WAIT");
        let waited = self.run("", &format!("SELECT {wait}('{file}', {end}, 60) >= 0"));
        assert!(waited == "1", "the replica did not catch up:\n{}", self.keeper.log());
    }

    /// Makes a replica a primary, which it stays after a restart.
    pub fn promote(&self) {
        self.run("", "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF");
        self.configure(["read_only=OFF"]);
    }

    /// Deletes the binlog, which starts again at its first file.
    pub fn reset_binlog(&self) {
        let is_renamed = !self.is_mariadb() && self.version() >= (8, 2);
        self.run("", if is_renamed { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" });
    }

    /// Starts a new file of the binlog, and deletes all older ones.
    pub fn purge_binlog(&self) {
        self.run("", "FLUSH BINARY LOGS");
        let (newest, _) = self.binlogs().pop().unwrap();
        // The server keeps a file that a reader is in, or that its own recovery still needs.
        wait_for("the old files of the binlog to go", || {
            self.run("", &format!("FLUSH ENGINE LOGS; PURGE BINARY LOGS TO '{newest}'"));
            self.binlogs()[0].0 == newest
        });
    }

    /// The name and the size of each file, oldest first.
    fn binlogs(&self) -> Vec<(String, u64)> {
        let file = |row: &str| {
            let mut columns = row.split('|');
            (columns.next().unwrap().into(), columns.next().unwrap().parse().unwrap())
        };
        self.run("", "SHOW BINARY LOGS").lines().map(file).collect()
    }

    /// Kills it, with no shutdown.
    pub fn crash(&mut self) {
        self.keeper.kill();
    }

    /// Starts it again with the same port and data. If it is running, it crashes first.
    pub fn restart(&mut self) {
        wait_for("MySQL to get its port back", || self.launch());
    }

    pub fn freeze(&self) {
        self.keeper.freeze();
    }

    pub fn thaw(&self) {
        self.keeper.thaw();
    }
}
