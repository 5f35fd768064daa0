//! Futures that change what the cached calls inside them do.

use std::fmt::Display;
use std::pin::{Pin, pin};
use std::sync::Arc;

use crate::context::Carried;
use crate::context::{self, Control, Frame};
use crate::context::{Observation, Observer};
use crate::invalidate::Transaction;
use crate::process::Process;
use crate::read;

/// Wraps a database transaction, from its begin to its commit or rollback, and returns its output.
///
/// - Invalidations inside it are held, and are sent when it ends, however it ends. They return `Ok`
///   at once, and a [`put`](crate::Cache::put) becomes an invalidation. If the backend doesn't take
///   them, they are logged and retried, as those of `#[invalidates]` are.
/// - A load inside it may see rows that are not committed, so its value is the caller's alone. It is
///   stored nowhere, and waits for no other load and no `max_loads` permit.
/// - No hit is served, since the transaction may have written the row. Only a value that was `put` is,
///   unless the transaction has invalidated it.
///
/// Inside another transaction of its task, it is part of that one. A task that it spawns is outside it, unless
/// its future is given to [`carry`].
pub async fn transaction<F: IntoFuture>(future: F) -> F::Output {
    /// Acts if the future panics or is dropped.
    struct EndOnDrop(Arc<Transaction>);

    impl Drop for EndOnDrop {
        fn drop(&mut self) {
            self.0.cut_off();
        }
    }

    let outer = context::transaction().filter(|_| context::is_in_own_transaction());
    let own = outer.is_none().then(|| EndOnDrop(Arc::default()));
    let transaction = outer.or_else(|| Some(Arc::clone(&own.as_ref()?.0))).unwrap_or_default();
    let output = inside(Frame::Transaction(transaction), pin!(future.into_future())).await;
    if let Some(EndOnDrop(transaction)) = &own {
        Box::pin(transaction.send()).await;
    }
    output
}

/// Keeps a future that is spawned part of the load and the [`transaction`] that it was made in, until
/// each ends. The entry then follows the cached calls in it, and its invalidations wait for the commit.
///
/// The attributes do this for each `spawn` in a cached function's own body. Call it in a helper that
/// spawns, as in `tokio::spawn(seawall::carry(role(user)))`. Elsewhere it changes nothing.
pub fn carry<F: Future>(future: F) -> impl Future<Output = F::Output> {
    // Boxed, or the result would have room for it twice.
    let (mut carried, mut future) = (Carried::from_caller(), Box::pin(future));
    std::future::poll_fn(move |context| carried.around(|| future.as_mut().poll(context)))
}

/// Hides the cached calls in `future` from the load around it, whose entry then outlives their
/// invalidations. Use it for a key, such as settings, whose change shouldn't end every entry.
pub async fn untracked<F: IntoFuture>(future: F) -> F::Output {
    inside(Frame::Untracked, pin!(future.into_future())).await
}

/// Makes the cached calls in `future` load anew, and replace their entries if that succeeds.
///
/// - Each returns the result of a load that began after the call, and never an old value. After a
///   failure the old entry stays, and other callers get it meanwhile too.
/// - A new value acts as a [`put`](crate::Cache::put) does: other processes drop their copies, and
///   entries that were computed from the old one end. It is fenced as any load is.
/// - `max_loads` and the breaker apply, and calls that refresh one key at once share their loads.
/// - The calls that a body makes are as usual.
///
/// Inside a [`transaction`] the new value can't be stored, so the key is invalidated when that ends.
pub async fn refresh<F: IntoFuture>(future: F) -> F::Output {
    inside(Frame::Control(Control::Refresh), pin!(future.into_future())).await
}

/// Makes the cached calls in `future` run their bodies, and read and store nothing. So do the calls that
/// those bodies make, and those inside a [`refresh`], whichever of the two is around the other.
///
/// `max_loads` and the breaker still apply. Invalidations are sent as usual, and a
/// [`put`](crate::Cache::put) becomes one.
pub async fn bypass<F: IntoFuture>(future: F) -> F::Output {
    inside(Frame::Control(Control::Bypass), pin!(future.into_future())).await
}

/// Returns the output of `future`, and how each cached call in it was answered, in the order in which
/// they ended. A batch gives one for each distinct key.
///
/// It sees through [`refresh`], [`bypass`], [`transaction`] and another `observe`. It doesn't see the
/// calls that a body makes, or those of a spawned task.
pub async fn observe<F: IntoFuture>(future: F) -> (F::Output, Vec<Observation>) {
    let observer = Observer::new(context::observer());
    let output = inside(Frame::Observe(Arc::clone(&observer)), pin!(future.into_future())).await;
    (output, observer.take_all())
}

/// Gives the entry that is being loaded a tag, for [`invalidate_tag`](crate::invalidate_tag).
///
/// Call it anywhere in a cached function's body, after the query too: if the tag was invalidated at
/// any time since the load began, the value is not served to a later call. A tag's first use may
/// cost one more load. In a batch, every key of that run gets the tag. Outside a load it does nothing.
pub fn depends_on<T: Display>(tag: T) -> impl Future<Output = ()> + Send {
    let tag = tag.to_string();
    async move {
        if let Some(load) = context::enclosing_load() {
            read::add_late_tag(&Process::current("seawall::depends_on"), &load, &tag);
        }
    }
}

async fn inside<F: Future>(frame: Frame, mut future: Pin<&mut F>) -> F::Output {
    std::future::poll_fn(|context| frame.around(|| future.as_mut().poll(context))).await
}
