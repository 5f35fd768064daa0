//! Starts the shop, and talks to it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

/// A blank variable is an unset one.
pub const DEFAULT_AUDIT: (&str, &str) = ("SEAWALL_AUDIT", "");
pub const MEMORY: &[(&str, &str)] = &[("SEAWALL_BACKEND", "memory")];

/// The audit is off unless `variables` set it, since its queries come at random.
pub fn command(folder: &Path, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shop"));
    command
        .current_dir(folder)
        .env_clear()
        .env("SEAWALL_AUDIT", "off")
        .envs(variables.iter().copied());
    command
}

pub fn agent() -> Agent {
    Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent()
}

pub struct Shop {
    child: Child,
    pub url: String,
    pub token: String,
}

impl Shop {
    pub fn start(folder: &Path, variables: &[(&str, &str)]) -> Self {
        Self::run(&mut command(folder, variables))
    }

    pub fn run(command: &mut Command) -> Self {
        Self::spawn(command, 0).greeted()
    }

    /// It has no token until it is [`greeted`](Self::greeted).
    pub fn spawn(command: &mut Command, port: u16) -> Self {
        command.args(["--port", &port.to_string()]).stdout(Stdio::piped()).stderr(Stdio::null());
        let (child, url) = (command.spawn().unwrap(), format!("http://127.0.0.1:{port}"));
        Self { child, url, token: String::new() }
    }

    /// Waits for the end of the warm-up.
    pub fn greeted(mut self) -> Self {
        let mut lines =
            BufReader::new(self.child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut after = |words| lines.find_map(|line| Some(line.strip_prefix(words)?.to_owned()));
        self.url = after("Listening on ").expect("the shop did not start");
        self.token = after("Admin token: ").unwrap();
        self
    }

    /// `STOP` freezes it, and `CONT` lets it go on.
    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// `line` is a method and a path.
    pub fn send_as(&self, token: &str, line: &str, body: &str) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("Authorization", format!("Bearer {token}"));
        let mut response = agent().run(request.body(body).unwrap()).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn send(&self, line: &str, body: &str) -> (u16, Value) {
        let (status, text) = self.send_as(&self.token, line, body);
        (status, if status == 204 { Value::Null } else { serde_json::from_str(&text).unwrap() })
    }

    pub fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), "").1
    }

    /// `X-Cache` and `Cache-Control`.
    pub fn cache_headers(&self, path: &str) -> [String; 2] {
        let response = agent().get(format!("{}{path}", self.url)).call().unwrap();
        let text = |name| Some(response.headers().get(name)?.to_str().unwrap().to_owned());
        ["x-cache", "cache-control"].map(|name| text(name).unwrap_or_default())
    }

    pub fn queries(&self) -> u64 {
        self.get("/status")["queries"].as_u64().unwrap()
    }
}

/// `kill -9`.
impl Drop for Shop {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Runs SQL on the shop's database, behind its back.
#[tokio::main(flavor = "current_thread")]
pub async fn execute(folder: &Path, sql: &'static str) {
    use sqlx::{ConnectOptions, Connection};
    let options = sqlx::sqlite::SqliteConnectOptions::new().filename(folder.join("shop.db"));
    let mut db = options.create_if_missing(true).connect().await.unwrap();
    sqlx::raw_sql(sql).execute(&mut db).await.unwrap();
    db.close().await.unwrap();
}
