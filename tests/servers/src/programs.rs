//! Finds and runs programs, and knows where those of PostgreSQL and PgBouncer are.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::account::Account;
use crate::keeper::Keeper;

const POSTGRES: [&str; 5] = ["initdb", "postgres", "psql", "pg_basebackup", "pg_dump"];
const ADVICE: &str = "run `scripts/install-tools postgres`, or set POSTGRES_BIN";

/// What `command` prints when it is given `input`. Panics with its errors if it fails.
pub(crate) fn output(command: &mut Command, input: &str) -> String {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // It may fill its output before it has read all, or fail and read no more.
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    let (program, errors) = (command.get_program(), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{} failed: {errors}", program.display());
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// One of PostgreSQL's programs. All come from one folder, so that their versions agree.
pub(crate) fn postgres(program: &str) -> PathBuf {
    static FOUND: OnceLock<(PathBuf, Option<Keeper>)> = OnceLock::new();
    let (bin, _) = FOUND.get_or_init(|| {
        let bin = find_postgres();
        if can_run(&bin) {
            return (bin, None);
        }
        assert!(
            tools().join("postgres/bin").canonicalize().is_ok_and(|unpacked| unpacked == bin),
            "{} does not run, or not for the user nobody, who stands in for root; {ADVICE}",
            bin.join("postgres").display(),
        );
        // A checkout in root's home is closed to other users.
        let copy = Keeper::of_folder(Account::Own);
        output(Command::new("cp").arg("-RP").arg(bin.parent().unwrap()).arg(copy.folder()), "");
        output(Command::new("chmod").args(["-R", "a+rX"]).arg(copy.folder()), "");
        (copy.folder().join("postgres/bin"), Some(copy))
    });
    bin.join(program)
}

pub(crate) fn pgbouncer() -> PathBuf {
    let found =
        || on_path("pgbouncer").chain([tools().join("bin/pgbouncer")]).find(|p| p.is_file());
    named("PGBOUNCER")
        .or_else(found)
        .expect("there is no PgBouncer; run `scripts/install-tools pgbouncer`, or set PGBOUNCER")
}

fn find_postgres() -> PathBuf {
    let complete = |bin: &PathBuf| POSTGRES.iter().all(|program| bin.join(program).is_file());
    if let Some(bin) = named("POSTGRES_BIN") {
        assert!(
            complete(&bin),
            "POSTGRES_BIN is {}, which lacks one of {POSTGRES:?}",
            bin.display()
        );
        return bin.canonicalize().unwrap();
    }
    // The PATH may have links to only some of the programs.
    let linked =
        on_path("initdb").filter_map(|path| Some(path.canonicalize().ok()?.parent()?.into()));
    let installed = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut versions: Vec<u32> =
        installed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    versions.sort();
    let installed =
        versions.iter().rev().map(|major| format!("/usr/lib/postgresql/{major}/bin").into());
    let bin = linked.chain(installed).chain([tools().join("postgres/bin")]).find(complete);
    bin.unwrap_or_else(|| panic!("there is no PostgreSQL; {ADVICE}")).canonicalize().unwrap()
}

fn can_run(bin: &Path) -> bool {
    let tried = Account::unprivileged().command(bin.join("postgres")).arg("--version").output();
    tried.is_ok_and(|output| output.status.success())
}

pub(crate) fn named(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(crate) fn on_path(program: &str) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    folders.into_iter().map(move |folder| folder.join(program))
}

/// Where `scripts/install-tools` unpacks.
pub(crate) fn tools() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools")
}
