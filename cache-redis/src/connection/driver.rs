//! The task behind a connection: it opens it, moves its bytes, renews its login and ends it.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use cache_core::backend::BackendError;
use futures_channel::oneshot;
use futures_util::future::select;
use tokio::sync::mpsc;
use tokio::time::Sleep;

use super::queue::{Ended, Shared};
use super::request::{Answer, Commands, Request};
use super::silence::{Pulse, Silence, Verdict};
use super::wire::{LONGEST_GATHERING, MOST_MERGED, Wire};
use crate::address::Endpoint;
use crate::clock::Clock;
use crate::dial::{Dialer, Needs, Steps, Stream};
use crate::error::{Fault, unavailable};
use crate::share::Shares;

/// How long a connection that only a heavy cache needs stays open without use.
const SPARE_FOR: Duration = Duration::from_secs(30);

/// What a connection is for.
pub(crate) struct Setup {
    pub dialer: Arc<Dialer>,
    pub endpoint: Arc<Endpoint>,
    pub timeout: Duration,
    pub shares: Arc<Shares>,
    pub pulse: Arc<Pulse>,
    /// Sends the server a `PING` on another connection.
    pub ping: Option<Box<dyn Fn() + Send + Sync>>,
    /// `None` for a sentinel, which has no `TIME`, and for a subscription.
    pub clock: Option<Arc<Clock>>,
    /// On a Cluster a replica redirects reads, and may be asked for the slots.
    pub needs_master: bool,
    pub messages: Option<mpsc::Sender<Vec<u8>>>,
    pub only_reads: bool,
    pub merges_reads: bool,
    /// It closes when it has not been used for a while.
    pub is_spare: bool,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    setup: Setup,
    silence: Silence,
    taken: Vec<Request>,
    answers: Vec<Answer>,
    /// Whether the timer is set for a tick, and not for the end of a spare connection.
    is_ticking: bool,
    is_gathering: bool,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, setup: Setup) -> Self {
        let silence = Silence::new(setup.timeout, setup.only_reads);
        Self {
            shared,
            setup,
            silence,
            taken: Vec::new(),
            answers: Vec::new(),
            is_ticking: false,
            is_gathering: false,
        }
    }

    pub async fn run(mut self) {
        let logins = self.setup.dialer.renewed_logins();
        let stream = match self.open().await {
            Ok(stream) => stream,
            Err(fault) => {
                return self.shared.end(Ended { fault, failed_to_open_at: Some(Instant::now()) });
            }
        };
        let Setup { shares, clock, messages, merges_reads, .. } = &mut self.setup;
        // A subscribed connection takes no `AUTH`, so the subscriber replaces it instead.
        let logins = logins.filter(|_| messages.is_none());
        let wire =
            Wire::new(stream, Arc::clone(shares), clock.clone(), messages.take(), *merges_reads);
        *self.shared.wire.lock() = Some(wire);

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

    /// Callers give up after one timeout of silence, but a slow handshake goes on for later ones.
    async fn open(&mut self) -> Result<Stream, Fault> {
        let Setup { dialer, endpoint, clock, needs_master, .. } = &self.setup;
        let (dialer, endpoint, clock) = (Arc::clone(dialer), Arc::clone(endpoint), clock.clone());
        let (steps, needs_master) = (Arc::new(Steps::default()), *needs_master);
        let noted = Arc::clone(&steps);
        let mut opening = tokio::spawn(async move {
            dialer
                .open(&endpoint, Needs { clock: clock.as_deref(), master: needs_master }, &noted)
                .await
        });
        loop {
            if let Ok(opened) =
                tokio::time::timeout(self.silence.until_next_tick(), &mut opening).await
            {
                let opened = opened.unwrap_or_else(|_| Err(unavailable("connecting panicked")));
                return opened.map_err(|error| self.blame_for_opening(error));
            }
            let is_awaited = !self.shared.queue.lock().waiting.is_empty();
            let waiting_since =
                steps.last().filter(|_| is_awaited && self.setup.dialer.has_started());
            // A server that answers elsewhere is not silent, and the dialer has a limit of its own.
            if let Some(fault) = self.tick(waiting_since.map(|since| (since, 0)))
                && matches!(fault, Fault::Failed(BackendError::Unavailable(_)))
            {
                self.shared.fail_waiting(&fault);
            }
        }
    }

    fn blame_for_opening(&self, error: BackendError) -> Fault {
        let Setup { pulse, timeout, only_reads, is_spare, .. } = &self.setup;
        match error {
            // Its requests can go on the connection that all caches use.
            error if *is_spare => Fault::Closed(error),
            // A server that has no room for another client goes on serving the reads.
            BackendError::Unavailable(why)
                if !only_reads && pulse.was_heard_within(*timeout, Instant::now()) =>
            {
                Fault::Failed(BackendError::Refused(why))
            }
            error => Fault::Failed(error),
        }
    }

    /// `oldest` is the last progress and the size of the oldest request, if there is one.
    fn tick(&mut self, oldest: Option<(Instant, u64)>) -> Option<Fault> {
        let now = Instant::now();
        let Some(oldest) = oldest else {
            self.silence.reset(now);
            return None;
        };
        match self.silence.judge(oldest, &self.setup.pulse, now) {
            Verdict::GiveUp(fault) => return Some(fault),
            Verdict::Wait { should_ping: true } => self.setup.ping.iter().for_each(|ping| ping()),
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
            // If the reply is late after all, those that have gathered don't wait for it.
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

    /// Reads once and writes once. If there is more to do, other connections have their turn first.
    /// True if nothing is under way.
    fn move_bytes(&mut self, context: &mut Context<'_>) -> Result<bool, Fault> {
        let mut wire = self.shared.wire.lock();
        let wire = wire.as_mut().ok_or_else(retired)?;
        wire.driver.clone_from(context.waker());
        let mut has_more = wire.poll_read(context, &mut self.answers)?.is_ready();
        if has_more {
            self.setup.pulse.note_reply(wire.progress_at);
            has_more = wire.poll_read(context, &mut self.answers)?.is_ready();
        }
        let mut queue = self.shared.queue.lock();
        let gathers = self.setup.only_reads && wire.is_prompt(Instant::now());
        let is_held = gathers && !wire.is_idle() && queue.waiting.len() < MOST_MERGED;
        if !is_held {
            wire.choose(&mut queue.waiting, &mut self.taken);
        }
        let is_idle = wire.is_idle() && self.taken.is_empty() && queue.waiting.is_empty();
        queue.is_idle = is_idle && self.is_ticking;
        queue.is_gathering = gathers && !is_idle;
        queue.purge_at *= usize::from(!queue.waiting.is_empty());
        self.is_gathering = queue.is_gathering;
        if is_idle && queue.is_retired {
            return Err(retired());
        }
        let is_behind = !is_held && !queue.waiting.is_empty();
        drop(queue);

        let has_taken = !self.taken.is_empty();
        if has_taken {
            wire.push(self.taken.drain(..), Instant::now());
            // Their callers had all left, so no reply will bring the driver back.
            has_more |= wire.is_idle();
        }
        let was_blocked = wire.is_blocked();
        has_more |= wire.poll_write(context)?.is_ready() && is_behind && (has_taken || was_blocked);
        if wire.is_carrying_much() {
            self.setup.pulse.note_crowding(wire.progress_at);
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
        // Under the lock, so that no caller writes a request that the timer doesn't watch.
        let may_rest = is_idle && queue.waiting.is_empty() && unused_for >= self.setup.timeout;
        let may_rest = may_rest && (std::mem::take(&mut queue.is_idle) || !self.is_ticking);
        drop(queue);
        if may_rest && self.setup.is_spare && unused_for >= SPARE_FOR {
            return Some(retired());
        }
        self.set_timer(timer, !may_rest);
        None
    }

    fn set_timer(&mut self, timer: Pin<&mut Sleep>, is_ticking: bool) {
        self.is_ticking = is_ticking;
        let span = if is_ticking { self.silence.until_next_tick() } else { SPARE_FOR };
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
