//! What a crate for one database builds on. None of it is public API, but for [`DatabaseStats`].
#![allow(missing_docs)]

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::AbortHandle;

use super::export;
use crate::clock::Clock;
pub use crate::context::PrivateSession;
use crate::context::{self, EnclosingLoad};
use crate::deps::{Dependencies, MOST_DEPENDENCIES};
pub use crate::follow::{
    Change, DatabaseStats, Depth, Feed, FeedOptions, Followed, Poll, Unheard, sync,
    sync_after_write,
};
use crate::process::Process;
pub use crate::rows::{COLUMN_BITS, MOST_KEY_COLUMNS, RowHash, Stamp, Table, TableId};
use crate::rows::{NO_ROW, WHOLE_TABLE};
use crate::threads::UPKEEP;
use crate::{engine, follow};

/// A load that has this many dependencies follows further tables whole, and so stays within the bound.
const MOST_ROWS: usize = MOST_DEPENDENCIES / 2;

/// A feed on the system's clock. It starts no process, so it may come before `init`.
pub fn new_feed(options: FeedOptions) -> Arc<Feed> {
    export::keep_publishing();
    follow::register(Feed::new(options, Clock::System, Process::isolated().map(|it| it.id)))
}

/// One on the clock of the caller's process, for a simulation.
#[cfg(feature = "testing")]
pub fn simulated_feed(options: FeedOptions) -> Arc<Feed> {
    let process = Process::current("a simulated feed");
    follow::register(Feed::new(options, process.env.clock.clone(), Some(process.id)))
}

/// Starts a task on Seawall's own thread, where no work of the program's can hold it up.
pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Option<AbortHandle> {
    Some(UPKEEP.as_ref()?.spawn(task).abort_handle())
}

/// Runs `future` for `span` at most, on the system's clock.
pub async fn within<F: Future>(span: Duration, future: F) -> Option<F::Output> {
    Clock::System.before(Clock::System.now() + span, future).await
}

/// The load that depends on what the caller reads.
pub struct Reader {
    load: EnclosingLoad,
    process: Arc<Process>,
}

impl Reader {
    /// `None` outside every load, and inside `untracked`.
    pub fn of_caller(feed: &Feed) -> Option<Self> {
        let load = context::enclosing_load().filter(|load| !load.inputs.is_finished())?;
        load.inputs.add_hearing(&feed.hearing);
        Some(Self { load, process: Process::current("a followed database") })
    }

    /// The load depends on these rows, or with `None` on the whole table. It may have read them already.
    pub fn depend_on(&self, feed: &Feed, table: TableId, rows: Option<&[RowHash]>) {
        let EnclosingLoad { inputs, began, changes_before, .. } = &self.load;
        let rows = match rows {
            Some([]) => &[NO_ROW],
            Some(rows) if inputs.own_count() + rows.len() <= MOST_ROWS => rows,
            _ => &[WHOLE_TABLE],
        };
        let add = |watched, proof| inputs.add(&watched, proof);
        if !feed.watch_since(&self.process.sources, table, rows, *changes_before, add) {
            // As of its beginning, so that no caller who has come since gets its value.
            inputs.invalidate(began.serial);
        }
    }

    /// It is about to read something that can't be followed.
    pub fn end_soon(&self) {
        self.load.inputs.deadline.lower(self.process.env.now() + engine::UNFOLLOWED_FOR);
    }

    /// Its value is its caller's alone.
    pub fn make_private(&self) {
        self.load.inputs.make_private();
    }
}

/// Tells one run of a body from every other.
#[derive(Clone)]
pub struct LoadId(Weak<Dependencies>);

impl LoadId {
    /// The innermost load around the caller, inside `untracked` too.
    pub fn of_caller() -> Option<Self> {
        context::inputs_of_innermost_load().map(|inputs| Self(Arc::downgrade(&inputs)))
    }
}

impl PartialEq for LoadId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// The value of every load around the caller is its own caller's alone, whatever is `untracked`.
pub fn make_loads_private() {
    context::inputs_of_all_loads().iter().for_each(|inputs| inputs.make_private());
}
