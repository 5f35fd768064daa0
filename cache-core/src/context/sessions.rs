//! The database transactions that see something other than the latest commits, by the task that last
//! used each. A call can be handed one inside any type, where no macro sees it.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::ThreadId;

use parking_lot::Mutex;

static OPEN: AtomicUsize = AtomicUsize::new(0);
static BY_USER: LazyLock<Mutex<HashMap<User, usize>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum User {
    Task(tokio::task::Id),
    /// The future of `block_on` is in no task.
    Thread(ThreadId),
}

impl User {
    fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(std::thread::current().id()), Self::Task)
    }
}

/// Stands for one such transaction, until it is dropped.
pub struct PrivateSession(User);

impl PrivateSession {
    /// For one that the caller's task is using.
    pub fn of_caller() -> Self {
        let user = User::current();
        *BY_USER.lock().entry(user).or_default() += 1;
        OPEN.fetch_add(1, SeqCst);
        Self(user)
    }
}

impl Drop for PrivateSession {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, SeqCst);
        let mut by_user = BY_USER.lock();
        match by_user.get_mut(&self.0) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(by_user.remove(&self.0)),
        }
    }
}

#[inline]
pub(crate) fn has_private_session() -> bool {
    cfg!(feature = "databases")
        && OPEN.load(SeqCst) > 0
        && BY_USER.lock().contains_key(&User::current())
}
