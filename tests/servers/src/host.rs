use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;

use crate::certificates::Certificates;
use crate::rules::{Command, Rules, UNDECLARED};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
struct State {
    rules: Rules,
    /// Each token and its end. Until the first is issued, no login is needed.
    tokens: HashMap<Vec<u8>, Instant>,
    /// An error for each command's name, or for all under `*`.
    refusals: HashMap<String, String>,
    violations: Vec<String>,
    connections: u64,
    renewed_logins: u64,
    expired_logins: u64,
}

/// A stand-in for hosted Redis: a proxy that reads the commands, and holds them to the hosts' rules.
pub struct Host {
    pub port: u16,
    scheme: &'static str,
    state: Arc<Mutex<State>>,
    _stop: oneshot::Sender<()>,
}

impl Host {
    pub fn before(server_port: u16) -> Self {
        Self::start(server_port, None)
    }

    /// It asks for a client's certificate.
    pub fn with_tls(server_port: u16, certificates: &Certificates) -> Self {
        Self::start(server_port, Some(Arc::new(certificates.server_config()).into()))
    }

    fn start(server_port: u16, tls: Option<TlsAcceptor>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let (scheme, shared) = (if tls.is_some() { "rediss" } else { "redis" }, Arc::clone(&state));
        let (stop, stopped) = oneshot::channel();
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                let (state, tls) = (Arc::clone(&shared), tls.clone());
                tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    match tls {
                        Some(tls) => serve(tls.accept(client).await?, server_port, &state).await,
                        None => serve(client, server_port, &state).await,
                    }
                });
            }
        };
        std::thread::spawn(|| {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(accept);
            let _ = runtime.block_on(stopped);
        });
        Self { port, scheme, state, _stop: stop }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", self.scheme, self.port)
    }

    /// A connection that has logged in with it is closed when it expires, unless it has another by then.
    pub fn issue_token(&self, lifetime: Duration) -> String {
        let mut state = self.state();
        let token = format!("hunter2-{}", state.tokens.len());
        state.tokens.insert(token.clone().into(), Instant::now() + lifetime);
        token
    }

    pub fn refuse_mget_across_slots(&self) {
        self.state().rules.refuses_mget_across_slots = true;
    }

    /// Runs `PUBLISH` as sharded pub/sub, as ElastiCache Serverless does.
    pub fn shard_publish(&self) {
        self.state().rules.shards_publish = true;
    }

    /// Refuses scripts as Tair's proxy does, unless that check is turned off.
    pub fn check_scripts(&self) {
        self.state().rules.checks_scripts = true;
    }

    /// Answers the command of this name, or with `*` every one, with `error`. `{}` there stands for its
    /// arguments.
    pub fn refuse(&self, name: &str, error: &str) {
        self.state().refusals.insert(name.into(), error.into());
    }

    pub fn stop_refusing(&self) {
        self.state().refusals.clear();
    }

    /// The commands that broke a rule.
    pub fn violations(&self) -> Vec<String> {
        self.state().violations.clone()
    }

    pub fn connections(&self) -> u64 {
        self.state().connections
    }

    /// How often a connection logged in again, and how many were closed for not doing so.
    pub fn renewed_and_expired_logins(&self) -> (u64, u64) {
        let state = self.state();
        (state.renewed_logins, state.expired_logins)
    }
}

impl State {
    /// The host's own reply, if the command is not to reach the server.
    fn screen(
        &mut self,
        command: &mut Command,
        login_ends: &mut Option<Instant>,
    ) -> Option<String> {
        let name = String::from_utf8_lossy(&command[0]).to_uppercase();
        if let Some(error) = self.refusals.get(&name).or(self.refusals.get("*")) {
            let arguments =
                command[1..].iter().map(|it| format!("{:?}", String::from_utf8_lossy(it)));
            return Some(format!(
                "-{}",
                error.replace("{}", &arguments.collect::<Vec<_>>().join(" "))
            ));
        }
        if name == "AUTH" {
            let end = self.tokens.get(command.last()?).filter(|end| **end > Instant::now());
            let Some(end) = end else { return Some("-WRONGPASS invalid or expired token".into()) };
            self.renewed_logins += u64::from(login_ends.replace(*end).is_some());
            return Some("+OK".into());
        } else if login_ends.is_none() && !self.tokens.is_empty() {
            return Some("-NOAUTH Authentication required.".into());
        }
        let error = self.rules.apply(&name, command).err()?;
        self.violations.push(format!("{name}: {error}"));
        Some(format!("-{error}"))
    }
}

async fn serve(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    server_port: u16,
    state: &Mutex<State>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    server.set_nodelay(true)?;
    state.lock().unwrap().connections += 1;
    let (mut requests, mut replies, mut login_ends) = (Vec::new(), Vec::new(), None);
    // For each command that has no reply yet, the host's own if it has one.
    let mut owed = VecDeque::<Option<String>>::new();
    loop {
        requests.reserve(1 << 16);
        replies.reserve(1 << 16);
        let read = tokio::select! {
            read = client.read_buf(&mut requests) => read?,
            read = server.read_buf(&mut replies) => read?,
            () = sleep_until(login_ends.unwrap_or(Instant::now() + DAY)) => {
                state.lock().unwrap().expired_logins += 1;
                0
            }
        };
        if read == 0 {
            return Ok(());
        }
        let (mut to_server, mut to_client) = (Vec::new(), Vec::new());
        for frame in take_frames(&mut requests) {
            let mut command =
                redis::from_redis_value(redis::parse_redis_value(&frame).unwrap()).unwrap();
            owed.push_back(state.lock().unwrap().screen(&mut command, &mut login_ends));
            if owed.back() == Some(&None) {
                to_server.extend(redis::pack_command(&command));
            }
        }
        let mut frames = take_frames(&mut replies).into_iter();
        loop {
            while let Some(Some(own)) = owed.pop_front_if(|own| own.is_some()) {
                to_client.extend(format!("{own}\r\n").into_bytes());
            }
            let Some(frame) = frames.next() else { break };
            if frame.starts_with(b"-") && String::from_utf8_lossy(&frame).contains(UNDECLARED) {
                state.lock().unwrap().violations.push(UNDECLARED.into());
            }
            if !frame.starts_with(b"*3\r\n$7\r\nmessage\r\n") {
                owed.pop_front();
            }
            to_client.extend(frame);
        }
        server.write_all(&to_server).await?;
        client.write_all(&to_client).await?;
        client.flush().await?;
    }
}

fn take_frames(buffer: &mut Vec<u8>) -> Vec<Vec<u8>> {
    let (mut frames, mut start) = (Vec::new(), 0);
    while let Some(end) = end_of_frame(buffer, start) {
        frames.push(buffer[start..end].to_vec());
        start = end;
    }
    buffer.drain(..start);
    frames
}

fn end_of_frame(buffer: &[u8], start: usize) -> Option<usize> {
    let line_end = start + buffer.get(start..)?.iter().position(|byte| *byte == b'\n')? + 1;
    let length = String::from_utf8_lossy(&buffer[start + 1..line_end]).trim().parse::<usize>();
    match (buffer[start], length) {
        (b'$', Ok(length)) => Some(line_end + length + 2).filter(|end| *end <= buffer.len()),
        (b'*', Ok(count)) => (0..count).try_fold(line_end, |start, _| end_of_frame(buffer, start)),
        _ => Some(line_end),
    }
}
