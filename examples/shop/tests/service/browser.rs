//! Headless Chromium, driven over its DevTools socket. `CHROMIUM` names the program.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use test_servers::wait_for;
use tungstenite::WebSocket;
use tungstenite::stream::MaybeTlsStream;

use crate::process::agent;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --remote-debugging-port=0";

struct Program(Child, TempDir);

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Browser {
    socket: WebSocket<MaybeTlsStream<TcpStream>>,
    _program: Program,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()));
        command.args(FLAGS.split_whitespace());
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // Chromium refuses to run as root with its sandbox.
        command.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let child = command.arg("about:blank").stderr(Stdio::null()).spawn();
        let program =
            Program(child.expect("install chromium, or set CHROMIUM to its path"), profile);

        let page_socket = || {
            let ports =
                std::fs::read_to_string(program.1.path().join("DevToolsActivePort")).ok()?;
            let url = format!("http://127.0.0.1:{}/json", ports.lines().next()?);
            let list = agent().get(url).call().ok()?.body_mut().read_to_string().ok()?;
            let targets: Vec<Value> = serde_json::from_str(&list).ok()?;
            let page = targets.into_iter().find(|target| target["type"] == "page")?;
            Some(page["webSocketDebuggerUrl"].as_str()?.to_owned())
        };
        wait_for("Chromium", || page_socket().is_some());
        Self { socket: tungstenite::connect(page_socket().unwrap()).unwrap().0, _program: program }
    }

    pub fn send(&mut self, method: &str, params: Value) -> Value {
        let request = json!({ "id": 1, "method": method, "params": params });
        self.socket.send(request.to_string().into()).unwrap();
        loop {
            let message = self.socket.read().unwrap().into_data();
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.send("Runtime.evaluate", json!({ "expression": expression }))["result"]["value"].take()
    }

    pub fn click(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()"));
    }

    /// The element's text, once it holds `words`.
    pub fn text_with(&mut self, selector: &str, words: &str) -> String {
        let (query, mut text) =
            (format!("document.querySelector({selector:?})?.textContent"), String::new());
        wait_for(words, || {
            text = self.evaluate(&query).as_str().unwrap_or_default().to_owned();
            text.contains(words)
        });
        text
    }
}
