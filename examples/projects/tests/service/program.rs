//! The real program, and requests to it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use test_servers::{Server, wait_for};

pub const DASHBOARD: &str = "/tenants/1/dashboard";

pub fn command(database_url: &str) -> Command {
    static REDIS: LazyLock<Server> = LazyLock::new(Server::start);
    let mut command = Command::new(env!("CARGO_BIN_EXE_projects"));
    command.args(["--port", "0"]).env("DATABASE_URL", database_url);
    if cfg!(feature = "redis") {
        command.env("REDIS_URL", REDIS.url()).env("SEAWALL_NAMESPACE", "projects");
        command.env("SEAWALL_TIMEOUT", "10s");
    }
    command
}

pub struct Program {
    child: Child,
    origin: String,
    /// The command that it has printed, if it has a server of its own.
    pub client: Option<String>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub is_hit: bool,
    pub body: String,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut program = Self { child, origin: String::new(), client: None };
        for line in BufReader::new(program.child.stdout.as_mut().unwrap()).lines() {
            let line = line.unwrap();
            if line.starts_with("  '") {
                program.client = Some(line);
            } else if let Some(start) = line.strip_suffix(DASHBOARD) {
                program.origin = start.rsplit(' ').next().unwrap().into();
                break;
            }
        }
        assert!(program.origin.starts_with("http://127.0.0.1:"), "it did not start");
        program
    }

    pub fn get(&self, user: &str, path: &str) -> Answer {
        self.send("GET", user, path, "")
    }

    pub fn post(&self, user: &str, path: &str, body: &str) -> Answer {
        self.send("POST", user, path, body)
    }

    fn send(&self, method: &str, user: &str, path: &str, body: &str) -> Answer {
        let request = ureq::http::Request::builder().method(method);
        let request = request.uri(format!("{}{path}", self.origin)).header("X-User", user);
        let request = request.header("Content-Type", "application/json").body(body).unwrap();
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let mut response = config.build().new_agent().run(request).unwrap();
        Answer {
            status: response.status().as_u16(),
            is_hit: response.headers().get("x-cache").is_some_and(|it| it == "hit"),
            body: response.body_mut().read_to_string().unwrap().trim().into(),
        }
    }

    /// Another's write takes a poll to arrive.
    pub fn await_status(&self, user: &str, path: &str, status: u16) {
        wait_for("the answer to change", || self.get(user, path).status == status);
    }

    /// Runs it with the printed command.
    pub fn run_in_client(&self, sql: &str) {
        let flags = if cfg!(feature = "mysql") { "-e" } else { "-Xq -c" };
        let script = format!("{} {flags} \"$0\"", self.client.as_ref().unwrap());
        assert!(Command::new("sh").args(["-c", &script, sql]).status().unwrap().success());
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
