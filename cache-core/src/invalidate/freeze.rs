//! Keeps a process that was frozen from using its copies until it has heard the notices that waited.
//!
//! A task moves the end of its `Awake` on, tick by tick. If the process stands still, that end passes,
//! and callers wait until the task has caught up.

use std::time::Duration;

use super::holders::Holders;
use crate::remote::Client;

const TICK: Duration = Duration::from_millis(100);
/// A process that has stood still for less than this goes on at once.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Never returns.
pub(crate) async fn keep_awake(client: &Client, holders: &Holders, namespace: &str) {
    let env = &client.link.env;
    loop {
        let now = env.now();
        if env.awake.has_lapsed(now) {
            let deadline = now + client.link.timeout * 2;
            let has_caught_up = env.clock.before(deadline, client.echo(namespace)).await.is_some();
            // Without a subscription, the copies go when the next one begins.
            if !has_caught_up && !holders.has_lost_notices() {
                holders.drop_all_copies();
            }
            env.awake.extend_to(env.now() + LONGEST_PAUSE);
        } else {
            env.awake.extend_to(now + LONGEST_PAUSE);
        }
        env.clock.before(env.now() + TICK, env.awake.is_awaited.notified()).await;
    }
}
