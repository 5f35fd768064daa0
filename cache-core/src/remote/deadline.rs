//! The deadline of a call to a backend that has none of its own. It is meant to measure the backend's
//! silence, so time for which this process is to blame doesn't count.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::{Clock, Time};

#[derive(Default)]
pub(super) struct Deadlines {
    /// When the call that was answered last had begun, and when it was answered.
    last_answer: Mutex<(Time, Time)>,
}

impl Deadlines {
    /// `None` if `call` was given up.
    pub async fn run<F: Future>(
        &self,
        clock: &Clock,
        timeout: Duration,
        call: F,
    ) -> Option<F::Output> {
        let (began, mut call) = (clock.now(), pin!(call));
        let (mut deadline, mut was_blocked) = (began + timeout, false);
        loop {
            if let Some(answer) = clock.before(deadline, &mut call).await {
                *self.last_answer.lock() = (began, clock.now());
                return Some(answer);
            }
            let (now, (its_beginning, answered_at)) = (clock.now(), *self.last_answer.lock());
            deadline = if its_beginning <= began && answered_at + timeout > now {
                // The calls ahead of it are being answered, so it only waits its turn.
                answered_at + timeout
            } else if now - deadline > timeout / 8 && !std::mem::replace(&mut was_blocked, true) {
                // The timer came late, so the runtime was blocked, and the reply may be unread.
                now + timeout / 2
            } else {
                return None;
            };
        }
    }
}
