//! Tells `warm` how a call went. The call's result can't: its type is unknown, and a stale value
//! or a fallback hides a failure.

use std::cell::Cell;

tokio::task_local! {
    static FAILED: Cell<bool>;
}

/// The outermost cached call ends last, so it overwrites what the calls inside it noted.
#[inline]
pub(crate) fn note(failed: bool) {
    let _ = FAILED.try_with(|flag| flag.set(failed));
}

pub(crate) fn is_active() -> bool {
    FAILED.try_with(|_| ()).is_ok()
}

pub(crate) async fn has_failed(call: impl Future) -> bool {
    let observed = async {
        call.await;
        FAILED.with(Cell::get)
    };
    FAILED.scope(Cell::new(false), observed).await
}
