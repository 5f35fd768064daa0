//! Headless Chromium, driven over its DevTools socket. `CHROMIUM` names the program.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_servers::wait_for;
use tungstenite::WebSocket;
use tungstenite::stream::MaybeTlsStream;

use crate::process::agent;

const FLAGS: &str = "--headless --disable-gpu --hide-scrollbars --disable-quic --no-first-run --disable-sync \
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
        self.send("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }))["result"]["value"].take()
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.send("Emulation.setDeviceMetricsOverride", size);
    }

    pub fn go_to(&mut self, url: &str) {
        self.send("Page.navigate", json!({ "url": url }));
    }

    pub fn reload(&mut self) {
        self.evaluate("document.body.replaceChildren(); location.reload()");
    }

    /// Evaluates `expression` with the element as `it`.
    pub fn ask(&mut self, selector: &str, expression: &str) -> Value {
        self.evaluate(&format!(
            "(it => it && ({expression}))(document.querySelector({selector:?}))"
        ))
    }

    /// Its left, top, right and bottom.
    pub fn bounds(&mut self, selector: &str) -> [f64; 4] {
        let bounds = self.ask(selector, "it.getBoundingClientRect().toJSON()");
        ["left", "top", "right", "bottom"].map(|side| bounds[side].as_f64().expect(selector))
    }

    pub fn is_in_window(&mut self, selector: &str) -> bool {
        let [_, top, _, bottom] = self.bounds(selector);
        top >= 0.0 && bottom.floor() <= self.evaluate("innerHeight").as_f64().unwrap()
    }

    /// How many reach beyond the window's right edge.
    pub fn overflowing_elements(&mut self) -> Value {
        let is_beyond = "it.getBoundingClientRect().right > document.documentElement.clientWidth";
        self.ask("body", &format!("[...it.querySelectorAll('*')].filter(it => {is_beyond}).length"))
    }

    /// With the mouse, so it misses an element that is hidden or covered.
    pub fn click_times(&mut self, selector: &str, times: u32) {
        self.ask(selector, "it.scrollIntoView({ block: 'center' })");
        self.click_in_place(selector, times);
    }

    /// As a thumb does, when the element has only just come into the window.
    pub fn click_at_the_bottom(&mut self, selector: &str) {
        self.ask(selector, "it.scrollIntoView({ block: 'end' })");
        self.click_in_place(selector, 1);
    }

    fn click_in_place(&mut self, selector: &str, times: u32) {
        let [left, top, right, bottom] = self.bounds(selector);
        let (x, y) = (left.midpoint(right), top.midpoint(bottom));
        for count in 1..=times {
            for kind in ["mousePressed", "mouseReleased"] {
                let event =
                    json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": count });
                self.send("Input.dispatchMouseEvent", event);
            }
        }
    }

    pub fn click(&mut self, selector: &str) {
        self.click_times(selector, 1);
    }

    /// `Tab` or `Enter`.
    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code });
            self.send("Input.dispatchKeyEvent", event);
        }
    }

    /// Types over what the field holds, and presses Enter.
    pub fn enter(&mut self, selector: &str, text: &str) {
        self.ask(selector, "it.focus(), it.select()");
        self.send("Input.insertText", json!({ "text": text }));
        self.press("Enter");
    }

    /// What a person can read in the element.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.ask(selector, "it.checkVisibility() ? it.innerText : ''");
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The element's text, once it is as expected.
    #[track_caller]
    pub fn text_when(&mut self, selector: &str, is_expected: impl Fn(&str) -> bool) -> String {
        let began = Instant::now();
        loop {
            let text = self.text(selector);
            if is_expected(&text) {
                return text;
            }
            assert!(began.elapsed().as_secs() < 90, "{selector} still reads {text:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn text_with(&mut self, selector: &str, words: &str) -> String {
        self.text_when(selector, |text| text.contains(words))
    }

    /// Saves what the window shows, if `SCREENSHOTS` names a folder.
    pub fn photograph(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        let picture = self.send("Page.captureScreenshot", json!({}));
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }
}
