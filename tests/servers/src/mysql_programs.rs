//! Finds the programs of MySQL or MariaDB, and makes a data folder with them.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use crate::account::Account;
use crate::keeper::Keeper;
use crate::programs::{named, on_path, output, tools};

const ADVICE: &str = "run `scripts/install-tools mysql`, or set MYSQLD";

/// These make a server small, and spare it every wait for the disk.
const LIGHT: [&str; 6] = [
    "performance_schema=OFF",
    "innodb_buffer_pool_size=64M",
    "innodb_doublewrite=0",
    "innodb_flush_method=nosync",
    // A commit still reaches the file, and so survives a crash of the server.
    "innodb_flush_log_at_trx_commit=2",
    // The kernel has only so many contexts for all servers.
    "innodb_use_native_aio=OFF",
];
const LIGHT_MARIADB: [&str; 2] = ["innodb_log_file_size=16M", "debug_no_sync=ON"];
const LIGHT_MYSQL: [&str; 2] = [
    "innodb_redo_log_capacity=32M",
    // Those threads spin.
    "innodb_log_writer_threads=OFF",
];

pub(crate) static INSTALLATION: LazyLock<Installation> = LazyLock::new(Installation::find);

pub(crate) struct Installation {
    pub server: PathBuf,
    pub is_mariadb: bool,
    pub version: (u32, u32),
}

impl Installation {
    fn find() -> Self {
        let found = || {
            let unpacked = tools().join("mariadb/bin/mariadbd");
            on_path("mariadbd").chain(on_path("mysqld")).chain([unpacked]).find(|p| p.is_file())
        };
        let server = named("MYSQLD").or_else(found);
        let server = server.unwrap_or_else(|| panic!("there is no MySQL or MariaDB; {ADVICE}"));
        assert!(server.is_file(), "MYSQLD is {}, which is no program", server.display());
        let server = server.canonicalize().unwrap();
        // Such as "mysqld  Ver 8.4.2 for Linux".
        let banner = output(Account::Own.command(&server).args(["--no-defaults", "--version"]), "");
        let (_, version) = banner.split_once(" Ver ").expect("the server gives no version");
        let mut numbers = version.split('.').map(|number| number.parse().unwrap());
        let version = (numbers.next().unwrap(), numbers.next().unwrap());
        Self { server, is_mariadb: banner.contains("MariaDB"), version }
    }

    /// The folder that holds `bin` and `share`.
    pub fn base(&self) -> &Path {
        self.server.ancestors().nth(2).unwrap()
    }

    /// The first if this is MySQL, and the second if it is MariaDB.
    pub fn either<T>(&self, mysql: T, mariadb: T) -> T {
        if self.is_mariadb { mariadb } else { mysql }
    }

    /// A program that came with the server, which may itself be in `sbin`.
    pub fn program(&self, name: &str) -> PathBuf {
        let places = ["bin", "scripts"].map(|folder| self.base().join(folder).join(name));
        let found = places.into_iter().find(|path| path.is_file());
        found.unwrap_or_else(|| panic!("{} came with no {name}; {ADVICE}", self.server.display()))
    }

    pub fn light_settings(&self) -> Vec<&'static str> {
        [&LIGHT[..], &self.either(LIGHT_MYSQL, LIGHT_MARIADB)].concat()
    }

    /// A new data folder, to be copied, since making one takes most of a start's time.
    pub fn template(&self) -> PathBuf {
        static TEMPLATE: OnceLock<Keeper> = OnceLock::new();
        let keeper = TEMPLATE.get_or_init(|| {
            let keeper = Keeper::of_folder(Account::Own);
            self.initialize(keeper.folder());
            keeper
        });
        keeper.folder().join("data")
    }

    fn initialize(&self, folder: &Path) {
        let data = folder.join("data");
        let mut command;
        if self.is_mariadb {
            command = Account::Own.command(self.program("mariadb-install-db"));
            command.args(["--no-defaults", "--force", "--skip-test-db"]);
            command.arg("--auth-root-authentication-method=normal");
        } else {
            command = Account::Own.command(&self.server);
            command.args(["--no-defaults", "--initialize-insecure", "--skip-log-bin"]);
            // A server that finds certificates in its folder offers TLS.
            command.arg("--auto-generate-certs=OFF");
        }
        for (name, path) in [("basedir", self.base()), ("datadir", &data), ("tmpdir", folder)] {
            command.arg(format!("--{name}={}", path.display()));
        }
        output(
            command.args(self.light_settings().iter().map(|setting| format!("--{setting}"))),
            "",
        );
        if !self.is_mariadb {
            // It holds the server's UUID, which each copy must make for itself.
            std::fs::remove_file(data.join("auto.cnf")).unwrap();
        }
    }
}
