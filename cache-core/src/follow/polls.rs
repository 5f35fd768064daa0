//! Lets callers wait for a poll that began after they asked. Those who ask meanwhile share one.

use tokio::sync::{Notify, watch};

use crate::clock::Time;

/// How much of a database a poll looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    #[default]
    Rows,
    /// Tables' definitions too, which may cost more.
    Definitions,
}

/// No poll has succeeded in time.
#[derive(Debug)]
pub struct Unheard;

/// One poll, from before its first round trip.
#[derive(Clone, Copy)]
pub struct Poll {
    pub(super) number: u64,
    pub(super) began: Time,
    /// What somebody waits for, if anybody does.
    pub asked: Option<Depth>,
}

#[derive(Default)]
pub(super) struct Polls {
    progress: watch::Sender<Progress>,
    is_asked: Notify,
}

/// Polls are numbered from 1.
#[derive(Clone, Copy, Default)]
struct Progress {
    begun: u64,
    ended: u64,
    succeeded: u64,
    asked: Option<Depth>,
    /// No more will come.
    is_closed: bool,
}

impl Polls {
    /// The number of the poll that will begin next.
    pub fn ask(&self, depth: Depth) -> u64 {
        let mut next = 0;
        self.progress.send_if_modified(|progress| {
            progress.asked = progress.asked.max(Some(depth));
            next = progress.begun + 1;
            false
        });
        self.is_asked.notify_one();
        next
    }

    pub async fn until_asked(&self) {
        while self.progress.borrow().asked.is_none() {
            self.is_asked.notified().await;
        }
    }

    pub fn begin(&self, began: Time) -> Poll {
        let mut poll = Poll { number: 0, began, asked: None };
        self.progress.send_if_modified(|progress| {
            progress.begun += 1;
            poll.number = progress.begun;
            poll.asked = progress.asked.take();
            false
        });
        poll
    }

    pub fn end(&self, poll: Poll, has_succeeded: bool) {
        self.progress.send_modify(|progress| {
            progress.ended = poll.number;
            if has_succeeded {
                progress.succeeded = poll.number;
            }
        });
    }

    pub fn close(&self) {
        self.progress.send_modify(|progress| progress.is_closed = true);
    }

    pub async fn wait_for(&self, number: u64) -> Result<(), Unheard> {
        let mut progress = self.progress.subscribe();
        match progress.wait_for(|it| it.ended >= number || it.is_closed).await {
            Ok(progress) if progress.succeeded >= number => Ok(()),
            _ => Err(Unheard),
        }
    }
}
