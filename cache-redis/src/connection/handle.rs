//! The callers' side of a connection. It works on any runtime, or none.

use std::pin::Pin;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Instant;

use futures_channel::oneshot::{self, Receiver};
use futures_util::FutureExt;
use smallvec::SmallVec;

use super::driver::{ConnectionConfig, Driver};
use super::queue::{Ended, Shared};
use super::request::{Commands, Get, Pipeline, Request};
use super::wire::{IMMINENT, MOST_MERGED};
use crate::error::{Fault, unavailable};
use crate::reply::Reply;
use crate::thread;
use crate::traffic::{LARGE, TrafficClass};

/// Cancelled requests are removed only from a queue of at least this length.
const PURGED_FROM: usize = 1024;

/// Once it is dropped, the connection answers the requests that it has, and closes.
pub(crate) struct Connection {
    shared: Arc<Shared>,
    pub opened_at: Instant,
    /// No other connection of the process has it, and it is not 0.
    pub serial: u64,
    /// A bit for each script whose source has been sent on it.
    scripts: AtomicU8,
    /// The id of the heavy traffic class that used it last.
    pub owner: AtomicUsize,
}

impl Connection {
    /// It opens in the background, and requests wait for that.
    pub fn open(config: ConnectionConfig) -> Self {
        let shared = Arc::<Shared>::default();
        let owner = config.classes.heavy().id.0.into();
        thread::spawn(Driver::new(Arc::clone(&shared), config).run());
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        let serial = SERIALS.fetch_add(1, Relaxed);
        Self { shared, opened_at: Instant::now(), serial, scripts: 0.into(), owner }
    }

    pub fn ended(&self) -> Option<Ended> {
        self.shared.queue.lock().ended.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.shared.has_ended.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        let wire = self.shared.wire.lock();
        wire.as_ref().is_some_and(|it| !it.is_idle())
            || !self.shared.queue.lock().waiting.is_empty()
    }

    /// True for the first caller with this `bit`, which must then send the script's source.
    pub fn is_first_with_script(&self, bit: u8) -> bool {
        self.scripts.load(Relaxed) & bit == 0 && self.scripts.fetch_or(bit, Relaxed) & bit == 0
    }

    /// The request is queued before this returns, as it is by [`send`](Self::send).
    pub fn get(&self, key: &str, class: &TrafficClass) -> PendingReply<Reply> {
        let (caller, reply) = oneshot::channel();
        let get = Get { key: SmallVec::from_slice(key.as_bytes()), class: class.id, caller };
        let is_imminent = self.submit(Request::Get(get), class.read_weight());
        PendingReply { reply, imminent_on: is_imminent.then(|| Arc::clone(&self.shared)) }
    }

    /// Sends the commands with no other between them, and returns a reply for each.
    pub fn send(
        &self,
        commands: impl Pipeline + 'static,
        weight: usize,
    ) -> PendingReply<Vec<Reply>> {
        let (caller, replies) = oneshot::channel();
        let commands = Box::new(commands);
        self.submit(Request::Commands(Commands { commands, weight, caller }), weight);
        PendingReply { reply: replies, imminent_on: None }
    }

    /// True if the request is alone on the connection, and its reply is imminent.
    fn submit(&self, request: Request, weight: usize) -> bool {
        let mut queue = self.shared.queue.lock();
        if let Some(Ended { fault, .. }) = queue.ended.clone() {
            drop(queue);
            request.fail(&fault);
            return false;
        }
        // Cancelled requests must not pile up in the queue.
        if queue.waiting.len() >= queue.purge_at.max(PURGED_FROM) {
            queue.waiting.retain(|request| !request.is_cancelled());
            queue.purge_at = 2 * queue.waiting.len();
        }
        let may_write = std::mem::take(&mut queue.is_idle) && weight < LARGE;
        // Only the first request wakes the driver, which then goes on until the queue is empty.
        // While reads gather, only the request that fills a group does.
        let must_wake = queue.waiting.len() == if queue.is_gathering { MOST_MERGED - 1 } else { 0 };
        queue.waiting.push_back(request);
        drop(queue);
        let is_imminent = (must_wake && may_write).then(|| self.write_at_once()).flatten();
        if must_wake && is_imminent.is_none() {
            self.shared.driver.wake();
        }
        is_imminent == Some(true)
    }

    /// Writes the first request from the caller's thread. It tells whether the reply is imminent,
    /// unless any work is left for the driver.
    fn write_at_once(&self) -> Option<bool> {
        let mut wire = self.shared.wire.try_lock()?;
        let wire = wire.as_mut()?;
        let mut queue = self.shared.queue.lock();
        let request = queue.waiting.pop_front();
        let is_last = queue.waiting.is_empty();
        queue.is_idle = false;
        drop(queue);
        wire.push(request.into_iter(), Instant::now());
        let driver = wire.driver.clone();
        let is_written =
            is_last && wire.poll_write(&mut Context::from_waker(&driver)) == Poll::Ready(Ok(()));
        is_written.then(|| wire.answers_at_once())
    }
}

/// The reply to a request that is queued.
pub(crate) struct PendingReply<T> {
    reply: Receiver<Result<T, Fault>>,
    /// Its connection, if it is alone there and the server answers at once.
    imminent_on: Option<Arc<Shared>>,
}

impl<T> PendingReply<T> {
    /// Reads an imminent reply on the caller's own thread. To have it handed over by the driver takes
    /// as long again as the round trip.
    pub async fn receive(mut self) -> Result<T, Fault> {
        static HAS_SPARE_CORE: LazyLock<bool> =
            LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|it| it.get() > 1));
        if let Some(shared) = self.imminent_on.take().filter(|_| *HAS_SPARE_CORE) {
            let until = Instant::now() + IMMINENT;
            // The rest of a batch, and other tasks, make their requests first.
            tokio::task::yield_now().await;
            while Instant::now() < until && shared.read_for_lone_caller().is_continue() {
                std::hint::spin_loop();
            }
        }
        self.await
    }
}

impl<T> Future for PendingReply<T> {
    type Output = Result<T, Fault>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let lost = |_| Err(Fault::Closed(unavailable("the connection was lost")));
        self.reply.poll_unpin(context).map(|reply| reply.unwrap_or_else(lost))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.queue.lock().is_retired = true;
        self.shared.driver.wake();
    }
}
