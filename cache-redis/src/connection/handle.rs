//! A connection as its callers see it. It needs no runtime of theirs.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Instant;

use futures_channel::oneshot::{self, Receiver};
use futures_util::FutureExt;
use smallvec::SmallVec;

use super::driver::{Driver, Setup};
use super::queue::{Ended, Shared};
use super::request::{Commands, Get, Pipeline, Request};
use super::wire::MOST_MERGED;
use crate::error::{Fault, unavailable};
use crate::reply::Reply;
use crate::share::{LARGE, Share};
use crate::thread;

const PURGED_FROM: usize = 1024;

/// Once it is dropped, the connection answers the requests that it has, and closes.
pub(crate) struct Connection {
    shared: Arc<Shared>,
    pub opened_at: Instant,
    /// A bit for each script whose source has been sent on it.
    scripts: AtomicU8,
    /// The heavy cache that used it last.
    pub owner: AtomicUsize,
}

impl Connection {
    /// It opens in the background, and requests wait for that.
    pub fn open(setup: Setup) -> Self {
        let shared = Arc::<Shared>::default();
        let owner = setup.shares.heavy().id.0.into();
        thread::spawn(Driver::new(Arc::clone(&shared), setup).run());
        Self { shared, opened_at: Instant::now(), scripts: 0.into(), owner }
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

    /// True for the first caller with this `bit`, which is to send the script's source.
    pub fn is_first_with_script(&self, bit: u8) -> bool {
        self.scripts.load(Relaxed) & bit == 0 && self.scripts.fetch_or(bit, Relaxed) & bit == 0
    }

    /// The request is queued before this returns, as it is by [`send`](Self::send).
    pub fn get(&self, key: &str, share: &Share) -> Awaited<Reply> {
        let (caller, reply) = oneshot::channel();
        let get = Get { key: SmallVec::from_slice(key.as_bytes()), share: share.id, caller };
        self.submit(Request::Get(get), share.read_weight());
        Awaited(reply)
    }

    /// Sends the commands with no other between them, and gives each reply.
    pub fn send(&self, commands: impl Pipeline + 'static, weight: usize) -> Awaited<Vec<Reply>> {
        let (caller, replies) = oneshot::channel();
        let commands = Box::new(commands);
        self.submit(Request::Commands(Commands { commands, weight, caller }), weight);
        Awaited(replies)
    }

    fn submit(&self, request: Request, weight: usize) {
        let mut queue = self.shared.queue.lock();
        if let Some(Ended { fault, .. }) = queue.ended.clone() {
            drop(queue);
            return request.fail(&fault);
        }
        // Callers that keep leaving must not grow the queue.
        if queue.waiting.len() >= queue.purge_at.max(PURGED_FROM) {
            queue.waiting.retain(|request| !request.is_unwanted());
            queue.purge_at = 2 * queue.waiting.len();
        }
        let may_write = std::mem::take(&mut queue.is_idle) && weight < LARGE;
        // The driver comes back by itself to a queue that it has not emptied.
        let must_wake = queue.waiting.len() == if queue.is_gathering { MOST_MERGED - 1 } else { 0 };
        queue.waiting.push_back(request);
        drop(queue);
        if must_wake && !(may_write && self.write_at_once()) {
            self.shared.driver.wake();
        }
    }

    /// False if the driver has to do it, or some of it.
    fn write_at_once(&self) -> bool {
        let Some(mut wire) = self.shared.wire.try_lock() else { return false };
        let Some(wire) = wire.as_mut() else { return false };
        let mut queue = self.shared.queue.lock();
        let (request, is_last) = (queue.waiting.pop_front(), queue.waiting.is_empty());
        queue.is_idle = false;
        drop(queue);
        wire.push(request.into_iter(), Instant::now());
        let driver = wire.driver.clone();
        is_last && wire.poll_write(&mut Context::from_waker(&driver)) == Poll::Ready(Ok(()))
    }
}

/// The reply to a request that is queued.
pub(crate) struct Awaited<T>(Receiver<Result<T, Fault>>);

impl<T> Future for Awaited<T> {
    type Output = Result<T, Fault>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let lost = |_| Err(Fault::Closed(unavailable("the connection was lost")));
        self.0.poll_unpin(context).map(|reply| reply.unwrap_or_else(lost))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.queue.lock().is_retired = true;
        self.shared.driver.wake();
    }
}
