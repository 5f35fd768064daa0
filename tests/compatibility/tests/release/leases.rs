//! Each waits on the other's leases.

use crate::pair::Pair;

in_every_pairing!(they_make_one_load, a_failed_load_is_taken_over, a_lock_has_one_holder);

/// The writer is loading `row`, and the reader is waiting for it.
fn contend(pair: &mut Pair, row: &str) {
    pair.writer.tell("close");
    pair.writer.tell(&format!("begin get plain 1 {row}"));
    pair.writer.until("loads", "1");
    pair.reader.tell(r#"begin get plain 1 "second""#);
    pair.until_awaited("cache:peer.plain:1");
    pair.reader.expect("loads", "0");
}

fn they_make_one_load(mut pair: Pair) {
    contend(&mut pair, r#""first""#);
    pair.writer.tell("open");
    pair.writer.expect("join", "first loaded");
    pair.reader.expect("join", "first redis");
    pair.writer.expect("loads", "1");
    pair.reader.expect("loads", "0");
}

fn a_failed_load_is_taken_over(mut pair: Pair) {
    contend(&mut pair, "false");
    pair.writer.tell("open");
    pair.writer.expect("join", "failed loaded");
    pair.reader.expect("join", "second loaded");
    pair.writer.expect(r#"get plain 1 "unread""#, "second redis");
}

fn a_lock_has_one_holder(mut pair: Pair) {
    pair.writer.tell(r#"lock "nightly report""#);
    pair.reader.tell(r#"begin lock "nightly report""#);
    pair.until_awaited("cache:#lock:nightly%20report");
    pair.reader.expect("locks", "0");
    pair.writer.tell("unlock");
    pair.reader.tell("join");
    pair.reader.expect("locks", "1");
}
