//! The task that opens a connection, reads and writes it, renews its login and ends it.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use cache_core::backend::BackendError;
use futures_channel::oneshot;
use futures_util::future::select;
use tokio::sync::mpsc;
use tokio::time::Sleep;

use super::queue::{Ended, Shared};
use super::request::{Answer, Commands, Request};
use super::silence::{Liveness, Silence, Verdict};
use super::wire::{LONGEST_GATHERING, MOST_MERGED, Wire, WireConfig};
use crate::address::Endpoint;
use crate::clock::Clock;
use crate::dial::{Dialer, Progress, Requirements, Stream};
use crate::error::{Fault, unavailable};
use crate::traffic::TrafficClasses;

/// How long an unused spare connection stays open.
const SPARE_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The server that a connection goes to, and how it is used.
pub(crate) struct ConnectionConfig {
    pub dialer: Arc<Dialer>,
    pub endpoint: Arc<Endpoint>,
    pub timeout: Duration,
    pub classes: Arc<TrafficClasses>,
    pub liveness: Arc<Liveness>,
    /// Sends the server a `PING` on another connection.
    pub ping: Option<Box<dyn Fn() + Send + Sync>>,
    /// `None` for a sentinel, which has no `TIME`, and for a subscription.
    pub clock: Option<Arc<Clock>>,
    /// The list whose stamp is read ahead of each group of requests.
    pub cutoffs_key: Arc<ArcSwapOption<String>>,
    pub largest_reply: usize,
    /// Whether to refuse a replica. False on a Cluster, where a replica redirects reads and may be
    /// asked for the slots.
    pub needs_master: bool,
    pub messages: Option<mpsc::Sender<Vec<u8>>>,
    pub only_reads: bool,
    pub merges_reads: bool,
    /// It closes when it has not been used for a while.
    pub is_spare: bool,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    config: ConnectionConfig,
    silence: Silence,
    taken: Vec<Request>,
    answers: Vec<Answer>,
    /// True while the timer is set for the next check of silence, and false while it is set for
    /// closing an unused spare connection.
    is_ticking: bool,
    is_gathering: bool,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, config: ConnectionConfig) -> Self {
        let silence = Silence::new(config.timeout, config.only_reads);
        Self {
            shared,
            config,
            silence,
            taken: Vec::new(),
            answers: Vec::new(),
            is_ticking: false,
            is_gathering: false,
        }
    }

    pub async fn run(mut self) {
        let logins = self.config.dialer.renewed_logins();
        let stream = match self.open().await {
            Ok(stream) => stream,
            Err(fault) => {
                return self.shared.end(Ended { fault, failed_to_open_at: Some(Instant::now()) });
            }
        };
        let ConnectionConfig { classes, clock, cutoffs_key, messages, .. } = &mut self.config;
        // A subscribed connection takes no `AUTH`, so the subscriber replaces it instead.
        let logins = logins.filter(|_| messages.is_none());
        let config = WireConfig {
            classes: Arc::clone(classes),
            clock: clock.clone(),
            cutoffs_key: Arc::clone(cutoffs_key),
            messages: messages.take(),
            merges_reads: self.config.merges_reads,
            largest_reply: self.config.largest_reply,
        };
        *self.shared.wire.lock() = Some(Wire::new(stream, config));

        let shared = Arc::clone(&self.shared);
        let stay_logged_in = async {
            let Some(mut logins) = logins else { return pending().await };
            loop {
                let login = logins.next().await;
                let (caller, reply) = oneshot::channel();
                let commands = Box::new(vec![Arc::new(login.command())]);
                let request = Request::Commands(Commands { commands, weight: 0, caller });
                shared.queue.lock().waiting.push_front(request);
                shared.driver.wake();
                if let Some(reply) = reply.await.ok().and_then(|replies| replies.ok()?.pop()) {
                    login.report(reply);
                }
            }
        };
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let serve = poll_fn(|context| self.poll_serve(context, timer.as_mut()));
        let fault = select(pin!(serve), pin!(stay_logged_in)).await.factor_first().0;
        shared.end(Ended { fault, failed_to_open_at: None });
    }

    /// Waiting requests fail after one timeout of silence, but a slow handshake goes on, so that
    /// later requests can use the connection.
    async fn open(&mut self) -> Result<Stream, Fault> {
        let ConnectionConfig { dialer, endpoint, clock, needs_master, .. } = &self.config;
        let dialer = Arc::clone(dialer);
        let endpoint = Arc::clone(endpoint);
        let clock = clock.clone();
        let progress = Arc::new(Progress::default());
        let needs_master = *needs_master;
        let dialer_progress = Arc::clone(&progress);
        let mut opening = tokio::spawn(async move {
            dialer
                .open(
                    &endpoint,
                    Requirements { clock: clock.as_deref(), master: needs_master },
                    &dialer_progress,
                )
                .await
        });
        loop {
            if let Ok(opened) =
                tokio::time::timeout(self.silence.until_next_tick(), &mut opening).await
            {
                let opened = opened.unwrap_or_else(|_| Err(unavailable("connecting panicked")));
                return opened.map_err(|error| self.classify_open_error(error));
            }
            let is_awaited = !self.shared.queue.lock().waiting.is_empty();
            let waiting_since =
                progress.last().filter(|_| is_awaited && self.config.dialer.has_started());
            // Only an unavailable server fails the requests. If it answers on another connection
            // they wait, until the dialer's own limit.
            if let Some(fault) = self.tick(waiting_since.map(|since| (since, 0)))
                && matches!(fault, Fault::Failed(BackendError::Unavailable(_)))
            {
                self.shared.fail_waiting(&fault);
            }
        }
    }

    fn classify_open_error(&self, error: BackendError) -> Fault {
        let ConnectionConfig { liveness, timeout, only_reads, is_spare, .. } = &self.config;
        match error {
            // Its requests can be retried on the common connection.
            error if *is_spare => Fault::Closed(error),
            // The server may be at its limit of clients while it still serves reads, so this must
            // not open the breaker.
            BackendError::Unavailable(why)
                if !only_reads && liveness.has_replied_within(*timeout, Instant::now()) =>
            {
                Fault::Failed(BackendError::Refused(why))
            }
            error => Fault::Failed(error),
        }
    }

    /// Checks the silence. `oldest` is when the oldest request last made progress, and its size.
    fn tick(&mut self, oldest: Option<(Instant, u64)>) -> Option<Fault> {
        let now = Instant::now();
        let Some((progress_at, request_bytes)) = oldest else {
            self.silence.reset(now);
            return None;
        };
        match self.silence.judge(progress_at, request_bytes, &self.config.liveness, now) {
            Verdict::GiveUp(fault) => return Some(fault),
            Verdict::Wait { should_ping: true } => {
                if let Some(ping) = &self.config.ping {
                    ping();
                }
            }
            Verdict::Wait { should_ping: false } => {}
        }
        None
    }

    /// Ready when the connection has ended.
    fn poll_serve(&mut self, context: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<Fault> {
        self.shared.driver.register(context.waker());
        let moved = self.move_bytes(context);
        self.answers.drain(..).for_each(Answer::deliver);
        match moved {
            Ok(is_idle) if !is_idle && !self.is_ticking => self.set_timer(timer.as_mut(), true),
            Ok(_) => {}
            Err(fault) => return Poll::Ready(fault),
        }
        loop {
            // Limits how long gathered reads wait for a reply that turns out to be late.
            let latest = tokio::time::Instant::now() + LONGEST_GATHERING;
            if self.is_gathering && timer.deadline() > latest {
                timer.as_mut().reset(latest);
            }
            ready!(timer.as_mut().poll(context));
            if let Some(fault) = self.on_timer(timer.as_mut()) {
                return Poll::Ready(fault);
            }
        }
    }

    /// Reads once and writes once, and yields to other connections if there is more to do. Returns
    /// true if no request is pending.
    fn move_bytes(&mut self, context: &mut Context<'_>) -> Result<bool, Fault> {
        let mut wire = self.shared.wire.lock();
        let wire = wire.as_mut().ok_or_else(retired)?;
        wire.driver.clone_from(context.waker());
        let mut has_more = wire.poll_read(context, &mut self.answers)?.is_ready();
        if has_more {
            self.config.liveness.note_reply(wire.progress_at);
            has_more = wire.poll_read(context, &mut self.answers)?.is_ready();
        }
        let mut queue = self.shared.queue.lock();
        let gathers = self.config.only_reads && wire.expects_reply_soon(Instant::now());
        let is_held = gathers && !wire.is_idle() && queue.waiting.len() < MOST_MERGED;
        if !is_held {
            wire.choose(&mut queue.waiting, &mut self.taken);
        }
        let is_idle = wire.is_idle() && self.taken.is_empty() && queue.waiting.is_empty();
        queue.is_idle = is_idle && self.is_ticking;
        queue.is_gathering = gathers && !is_idle;
        if queue.waiting.is_empty() {
            queue.purge_at = 0;
        }
        self.is_gathering = queue.is_gathering;
        if is_idle && queue.is_retired {
            return Err(retired());
        }
        let is_behind = !is_held && !queue.waiting.is_empty();
        drop(queue);

        let has_taken = !self.taken.is_empty();
        if has_taken {
            wire.push(self.taken.drain(..), Instant::now());
            // If all of them were cancelled, nothing was sent, and no reply will wake the driver.
            has_more |= wire.is_idle();
        }
        let was_blocked = wire.is_blocked();
        has_more |= wire.poll_write(context)?.is_ready() && is_behind && (has_taken || was_blocked);
        if wire.has_large_transfer() {
            self.config.liveness.note_large_transfer(wire.progress_at);
        }
        if has_more {
            context.waker().wake_by_ref();
        }
        Ok(is_idle)
    }

    fn on_timer(&mut self, timer: Pin<&mut Sleep>) -> Option<Fault> {
        let (is_idle, progress_at, bytes) = {
            let wire = self.shared.wire.lock();
            let wire = wire.as_ref()?;
            (wire.is_idle(), wire.progress_at, wire.oldest_bytes())
        };
        if let fault @ Some(_) = self.tick((!is_idle).then_some((progress_at, bytes))) {
            return fault;
        }
        let unused_for = progress_at.elapsed();
        let mut queue = self.shared.queue.lock();
        // Decided under the queue's lock. Otherwise a caller could write a request just as the
        // timer stops, and nothing would time that request out.
        let may_stop_ticking =
            is_idle && queue.waiting.is_empty() && unused_for >= self.config.timeout;
        let may_stop_ticking =
            may_stop_ticking && (std::mem::take(&mut queue.is_idle) || !self.is_ticking);
        drop(queue);
        if may_stop_ticking && self.config.is_spare && unused_for >= SPARE_IDLE_TIMEOUT {
            return Some(retired());
        }
        self.set_timer(timer, !may_stop_ticking);
        None
    }

    fn set_timer(&mut self, timer: Pin<&mut Sleep>, is_ticking: bool) {
        self.is_ticking = is_ticking;
        let span = if is_ticking { self.silence.until_next_tick() } else { SPARE_IDLE_TIMEOUT };
        timer.reset(tokio::time::Instant::now() + span);
    }
}

fn retired() -> Fault {
    Fault::Closed(unavailable("the connection to Redis was closed"))
}

/// However the task ends, no caller is left waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.end(Ended { fault: retired(), failed_to_open_at: None });
    }
}
