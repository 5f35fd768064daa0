//! The faults that strike both databases alike.

use std::thread::sleep;

use test_servers::{Proxy, wait_for};

use crate::database::{DATABASE, Database};
use crate::drill::{Drill, MAX_LAG};

pub const RAISE_ALL: &str = "UPDATE items SET version = version + 1";
pub const MILLION: i64 = 1_000_000;
/// In KiB. The million rows take 50 MiB of a binlog.
const MOST_GROWTH: u64 = 24 << 10;

pub fn kill_writer_after_commit<D: Database>(drill: &mut Drill, server: &D) {
    // The sleep keeps its call from returning, so it can have told nobody.
    drill.db_writers.run(&format!("BEGIN; {RAISE_ALL}; COMMIT; {}", D::SLEEP));
    wait_for("the commit", || server.run(DATABASE, D::SLEEPERS) == "1");
    drill.kill_and_replace_db_writers();
}

/// A reader sleeps through a write to every row, and then through `strike`.
fn behind_a_readers_back<D: Database>(
    drill: &mut Drill,
    server: &mut D,
    strike: impl FnOnce(&mut Drill, &mut D),
) {
    drill.readers[0].signal("STOP");
    server.run(DATABASE, RAISE_ALL);
    drill.look_at(server);
    strike(drill, server);
    drill.readers[0].signal("CONT");
}

pub fn freeze_reader(drill: &mut Drill, server: &mut impl Database) {
    behind_a_readers_back(drill, server, |_, _| sleep(MAX_LAG * 5 / 4));
}

/// A crash empties PostgreSQL's log, so the frozen reader never finds the write in it.
pub fn crash_database(drill: &mut Drill, server: &mut impl Database) {
    behind_a_readers_back(drill, server, |drill, server| drill.take_down(|| server.restart()));
}

/// `new` is a replica of `old`, and will lack its last writes.
pub fn fail_over<D: Database>(mut old: D, new: &D) {
    let proxy = Proxy::to(old.port());
    let mut drill = Drill::start(&old, proxy.port);
    new.promote();
    old.run(DATABASE, RAISE_ALL);
    drill.wait_for_work();
    drill.replace_database(new, DATABASE, || {
        old.crash();
        proxy.redirect(new.port());
        proxy.reset();
    });
    drill.finish("A replica that lacks the last writes is promoted", new);
}

pub fn roll_redis_back(drill: &mut Drill, server: &impl Database) {
    drill.redis.run("SAVE");
    server.run(DATABASE, RAISE_ALL);
    drill.look_at(server);
    // Any of the snapshot's records is then too old to be served.
    sleep(MAX_LAG);
    drill.redis.restart();
}

pub fn update_a_million_rows(server: &impl Database) {
    let mut drill = Drill::start(server, server.port());
    let before = drill.peak_memory();
    server.run(DATABASE, RAISE_ALL);
    drill.judge("One statement updates a million rows", server);
    let growths = drill
        .peak_memory()
        .into_iter()
        .zip(before)
        .map(|(after, before)| after.saturating_sub(before));
    let growth = growths.max().unwrap();
    println!("A follower's peak memory grew by {growth} KiB at most.");
    assert!(growth < MOST_GROWTH, "a follower's peak memory grew by {growth} KiB");
    drill.stop();
}
