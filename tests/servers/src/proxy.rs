use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Default)]
struct State {
    /// Connections from an earlier era stay silent for good.
    era: AtomicU64,
    cut: AtomicBool,
    stopped: AtomicBool,
    delay_micros: AtomicU64,
    round_trips: AtomicU64,
}

/// A TCP proxy that can go silent, delay replies and count round trips.
pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        Self::to_host("127.0.0.1".into(), server_port)
    }

    pub fn to_host(host: String, server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<State>::default());
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.stopped.load(SeqCst))
            {
                if let Ok(server) = TcpStream::connect((&*host, server_port)) {
                    connect(client, server, &shared);
                }
            }
        });
        Self { port, state }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Drops all traffic, and closes nothing.
    pub fn cut(&self) {
        self.state.cut.store(true, SeqCst);
    }

    /// Lets new connections work again.
    pub fn mend(&self) {
        self.state.era.fetch_add(1, SeqCst);
        self.state.cut.store(false, SeqCst);
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.state.delay_micros.store(delay.as_micros() as u64, SeqCst);
    }

    /// How often a client sent something with no reply outstanding, heartbeats aside. Delay the
    /// replies, so that a pipeline is sent whole before its first reply arrives.
    pub fn round_trips(&self) -> u64 {
        self.state.round_trips.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn connect(client: TcpStream, server: TcpStream, state: &Arc<State>) {
    let era = state.era.load(SeqCst);
    let answered = Arc::new(AtomicBool::new(true));
    for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        to.set_nodelay(true).unwrap();
        let (sender, chunks) = mpsc::channel::<(Instant, Vec<u8>)>();
        let (state, told, answered) = (Arc::clone(state), answered.clone(), answered.clone());
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let chunk = &buffer[..length];
                if state.cut.load(SeqCst) || state.era.load(SeqCst) != era {
                    continue;
                }
                if !is_reply && !chunk.ends_with(b"PING\r\n") && answered.swap(false, SeqCst) {
                    state.round_trips.fetch_add(1, SeqCst);
                }
                let delay = state.delay_micros.load(SeqCst) * u64::from(is_reply);
                let _ =
                    sender.send((Instant::now() + Duration::from_micros(delay), chunk.to_vec()));
            }
        });
        thread::spawn(move || {
            for (due, chunk) in chunks {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if is_reply && !chunk.starts_with(b"+PONG") {
                    told.store(true, SeqCst);
                }
                let _ = to.write_all(&chunk);
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}
