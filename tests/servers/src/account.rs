use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::programs::output;

/// Whom a program runs as.
#[derive(Clone, Copy)]
pub(crate) enum Account {
    Own,
    Nobody { user: u32, group: u32 },
}

impl Account {
    /// For the servers that refuse to run as root.
    pub fn unprivileged() -> Self {
        static ACCOUNT: LazyLock<Account> = LazyLock::new(|| {
            let id = |words: &[&str]| -> u32 {
                output(Command::new("id").args(words), "").trim().parse().unwrap()
            };
            match id(&["-u"]) {
                0 => Account::Nobody { user: id(&["-u", "nobody"]), group: id(&["-g", "nobody"]) },
                _ => Account::Own,
            }
        });
        *ACCOUNT
    }

    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        if let Self::Nobody { user, group } = self {
            // Root's working folder may be closed to others.
            command.uid(user).gid(group).current_dir("/");
        }
        // Such as PGOPTIONS and MYSQL_PWD, which are meant for the developer's own databases.
        for (name, _) in std::env::vars_os() {
            if ["PG", "MYSQL_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command
    }

    pub fn folder(self) -> TempDir {
        let folder = TempDir::new().unwrap();
        self.give(folder.path());
        folder
    }

    pub fn give(self, path: &Path) {
        if let Self::Nobody { user, group } = self {
            std::os::unix::fs::chown(path, Some(user), Some(group)).unwrap();
        }
    }
}
