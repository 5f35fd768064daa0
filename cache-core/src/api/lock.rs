//! The lease as a plain distributed lock.

use std::fmt::{self, Display};
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::backend::{Claim, ClaimMode};
use crate::clock::Time;
use crate::error::Error;
use crate::invalidate::missing_init;
use crate::key::{Key, encode};
use crate::process::Process;
use crate::remote::HeldLease;

/// Waits for the lock called `name`, which one holder among all processes has at a time.
///
/// It is renewed while it is held, and passes on within the lease if its process dies. It is not
/// re-entrant. While the backend is down it is an error, and with the feature `redis` before `init` too.
/// Without a backend it covers this process.
/// Taken inside a cached function, it makes a group of keys load one at a time.
pub fn lock<N: Display>(name: N) -> impl Future<Output = Result<LockGuard, Error>> + Send {
    let name = name.to_string();
    async move {
        let process = Process::current("seawall::lock");
        let limit = process.settings.max_key_bytes;
        let name = encode(&name, limit).map_err(|_| Error::NameTooLong { limit })?;
        let place = Place::join(&process, name);
        let turn = Arc::clone(&place.queue).lock_owned().await;
        Ok(LockGuard { lease: take_lease(&process, &place.name).await?, _turn: turn, place })
    }
}

async fn take_lease(process: &Process, name: &Key) -> Result<Option<HeldLease>, Error> {
    let Some(client) = &process.client else {
        return if process.is_before_init() { Err(missing_init().into()) } else { Ok(None) };
    };
    let key = process.lock_scope.whole_key(name).into();
    let mut watch = client.wakeups.watch(&key);
    let mut claim = Claim::new(ClaimMode::Exclusive, client.leases.length);
    loop {
        let (claimed, held) = client.leases.claim(&key, &claim).await?;
        if let Some(lease) = held {
            lease.renew_until(Time::NEVER);
            return Ok(Some(lease));
        }
        claim.reject = claimed.found.map(|found| found.token);
        watch.pause(Time::NEVER).await;
    }
}

/// A place in this process's queue for one lock, so that only its head asks the backend.
struct Place {
    process: Arc<Process>,
    name: Key,
    queue: Arc<Mutex<()>>,
}

impl Place {
    fn join(process: &Arc<Process>, name: Key) -> Self {
        let mut queues = process.lock_queues.lock();
        let queue = queues.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(name.clone(), Arc::downgrade(&queue));
        let process = Arc::clone(process);
        Self { process, name, queue }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queues = self.process.lock_queues.lock();
        // Given up under the lock, so that exactly one place finds itself the last.
        if Arc::into_inner(std::mem::take(&mut self.queue)).is_some() {
            queues.remove(&self.name);
        }
    }
}

/// A held [`lock`]. Dropping it releases the lock in the background.
#[must_use = "the lock is released when this is dropped"]
pub struct LockGuard {
    lease: Option<HeldLease>,
    _turn: OwnedMutexGuard<()>,
    place: Place,
}

impl LockGuard {
    /// Whether another process may hold the lock now: the backend lost it, or has not confirmed it
    /// for a whole lease.
    pub fn is_lost(&self) -> bool {
        self.lease.as_ref().is_some_and(HeldLease::is_lost)
    }

    /// Completes when the lock is lost. Race it against the work that the lock protects.
    pub async fn lost(&self) {
        match &self.lease {
            Some(lease) => lease.lost().await,
            None => std::future::pending().await,
        }
    }

    /// Releases the lock, and waits until the backend has done so.
    pub async fn release(self) -> Result<(), Error> {
        match self.lease {
            Some(lease) => Ok(lease.release().await?),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.place.name.as_ref().to_string();
        formatter.debug_tuple("LockGuard").field(&name).finish()
    }
}
