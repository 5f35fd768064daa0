use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const CATCH_UP: Duration = Duration::from_millis(1);

#[derive(Default)]
struct State {
    server_port: AtomicU16,
    /// Connections from an earlier era stay silent for good.
    era: AtomicU64,
    cut: AtomicBool,
    stopped: AtomicBool,
    delay_micros: AtomicU64,
    /// 0 for no limit.
    bytes_a_second: AtomicU64,
    /// When the link is free again, for requests and for replies. All connections share it.
    free_at: [Mutex<Option<Instant>>; 2],
    round_trips: AtomicU64,
    round_trip_began: Mutex<Option<Instant>>,
    request_bytes: AtomicU64,
    connections: AtomicU64,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
}

/// A TCP proxy that can go silent, delay replies, limit the bandwidth and count round trips and bytes.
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
        state.server_port.store(server_port, SeqCst);
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.stopped.load(SeqCst))
            {
                if let Ok(server) = TcpStream::connect((&*host, shared.server_port.load(SeqCst))) {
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

    /// Leads new connections to another server, as a name does after a failover.
    pub fn redirect(&self, server_port: u16) {
        self.state.server_port.store(server_port, SeqCst);
    }

    /// Closes every connection, as a balancer does when it switches.
    pub fn reset(&self) {
        for socket in self.state.sockets.lock().unwrap().drain(..).filter_map(|it| it.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn delay_replies(&self, delay: Duration) {
        *self.state.round_trip_began.lock().unwrap() = None;
        self.state.delay_micros.store(delay.as_micros() as u64, SeqCst);
    }

    pub fn limit_bandwidth(&self, bytes_a_second: u64) {
        self.state.bytes_a_second.store(bytes_a_second, SeqCst);
    }

    /// How many were ever opened.
    pub fn connections(&self) -> u64 {
        self.state.connections.load(SeqCst)
    }

    /// Requests count as one, on any connections, until the first of them can have had its reply. So
    /// delay the replies. Heartbeats, probes and marks are left out.
    pub fn round_trips(&self) -> u64 {
        self.state.round_trips.load(SeqCst)
    }

    /// How many bytes clients have sent to the server.
    pub fn request_bytes(&self) -> u64 {
        self.state.request_bytes.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl State {
    fn count_round_trip(&self, request: &[u8]) {
        // A request about a mark ends with the question who the server is.
        let endings = ["PING\r\n", "#probe:{0}\r\n", "replication\r\n"];
        let is_upkeep = endings.iter().any(|ending| request.ends_with(ending.as_bytes()));
        let delay = Duration::from_micros(self.delay_micros.load(SeqCst));
        let mut began = self.round_trip_began.lock().unwrap();
        if !is_upkeep && began.is_none_or(|began| began.elapsed() >= delay) {
            *began = Some(Instant::now());
            self.round_trips.fetch_add(1, SeqCst);
        }
    }

    /// Writes `chunk` a few milliseconds' worth at a time, so that connections take turns.
    fn carry(&self, chunk: &[u8], to: &mut TcpStream, is_reply: bool) {
        let rate = self.bytes_a_second.load(SeqCst);
        for piece in chunk.chunks(if rate == 0 { usize::MAX } else { (rate as usize / 200).max(1) })
        {
            if rate > 0 {
                let mut free_at = self.free_at[usize::from(is_reply)].lock().unwrap();
                // It may catch up a little, since each sleep takes longer than it should.
                let start = free_at.unwrap_or_else(Instant::now).max(Instant::now() - CATCH_UP);
                let due =
                    *free_at.insert(start + Duration::from_secs(piece.len() as u64) / rate as u32);
                drop(free_at);
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            let _ = to.write_all(piece);
        }
    }
}

fn connect(client: TcpStream, server: TcpStream, state: &Arc<State>) {
    let era = state.era.load(SeqCst);
    state.connections.fetch_add(1, SeqCst);
    for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
        let (from, mut to) = (Arc::new(from.try_clone().unwrap()), to.try_clone().unwrap());
        state.sockets.lock().unwrap().push(Arc::downgrade(&from));
        to.set_nodelay(true).unwrap();
        let (sender, chunks) = mpsc::channel::<(Instant, Vec<u8>)>();
        let link = Arc::clone(state);
        let state = Arc::clone(state);
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
                let chunk = &buffer[..length];
                if state.cut.load(SeqCst) || state.era.load(SeqCst) != era {
                    continue;
                }
                if !is_reply {
                    state.count_round_trip(chunk);
                    state.request_bytes.fetch_add(length as u64, SeqCst);
                }
                let delay = state.delay_micros.load(SeqCst) * u64::from(is_reply);
                let _ =
                    sender.send((Instant::now() + Duration::from_micros(delay), chunk.to_vec()));
            }
        });
        thread::spawn(move || {
            for (due, chunk) in chunks {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                link.carry(&chunk, &mut to, is_reply);
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}
