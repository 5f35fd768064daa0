use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Mutex;

use tempfile::TempDir;

use crate::account::Account;

/// Obeys one order a line, and answers with the server's process id, if it has one. It kills the
/// server and removes the folder when its input closes, which the end of the test process also causes.
const KEEPER: &str = r#"dir=$1 after_kill=$2 server=; shift 2
trap '' HUP PIPE
children() { cat /proc/$server/task/$server/children || pgrep -P $server; }
# The server goes first, so that it starts no more children.
freeze() { kill -STOP $server; kill -STOP $(children); }
end() {
    [ -n "$server" ] || return
    freeze; kill -9 $(children) $server; wait $server
    eval "$after_kill" >/dev/null; server=
}
while read order; do
    case $order in
    start) end; : >"$dir/log"; "$@" >>"$dir/log" 2>&1 </dev/null & server=$! ;;
    check) kill -0 $server || server= ;;
    freeze) freeze ;;
    thaw) kill -CONT $(children) $server ;;
    kill) end ;;
    esac
    echo $server
done
end
# A program that fills the folder may still be at work.
for try in 1 2 3 4 5; do rm -rf "$dir" && break; sleep 1; done"#;

/// A server and its folder, neither of which outlasts this value or the process.
pub(crate) struct Keeper {
    shell: Mutex<Child>,
    folder: TempDir,
}

impl Keeper {
    /// `after_kill` is shell code, which sees `$dir` and the process id in `$server`.
    pub fn new(folder: TempDir, account: Account, server: &[&str], after_kill: &str) -> Self {
        let shell = account
            .command("sh")
            .args(["-c", KEEPER, "keeper"])
            .arg(folder.path())
            .arg(after_kill)
            .args(server)
            // Ctrl-C goes to the tests' whole group, and would end it before it has cleaned up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { shell: Mutex::new(shell), folder }
    }

    /// Keeps a new folder, and no server.
    pub fn of_folder(account: Account) -> Self {
        Self::new(account.folder(), account, &[], "")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What the server has printed since its last start.
    pub fn log(&self) -> String {
        let bytes = std::fs::read(self.folder().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Kills the server if it runs, starts it, and gives its process id.
    pub fn start(&self) -> u32 {
        self.order("start").unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.order("check").is_some()
    }

    pub fn kill(&self) {
        self.order("kill");
    }

    pub fn freeze(&self) {
        self.order("freeze").expect("the server is not running");
    }

    pub fn thaw(&self) {
        self.order("thaw").expect("the server is not running");
    }

    fn order(&self, order: &str) -> Option<u32> {
        let mut shell = self.shell.lock().unwrap();
        writeln!(shell.stdin.as_mut().unwrap(), "{order}").unwrap();
        let answer = BufReader::new(shell.stdout.as_mut().unwrap()).lines().next();
        answer.expect("the keeper has ended").unwrap().parse().ok()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.shell.get_mut().unwrap_or_else(|error| error.into_inner()).wait();
    }
}
