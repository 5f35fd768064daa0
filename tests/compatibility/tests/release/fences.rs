//! Each fences the other's loads in progress.

use test_servers::wait_for;

use crate::pair::Pair;

in_every_pairing!(invalidate, put, expire, tag, clear, later_calls_leave_an_overtaken_load);

/// The reader's load reads the row `old`, and ends only after the writer's `change`.
fn overtake(pair: &mut Pair, entry: &str, change: &str) {
    pair.reader.tell("close");
    pair.reader.tell(&format!(r#"begin get {entry} "old""#));
    pair.reader.until("loads", "1");
    pair.writer.tell(change);
    pair.reader.tell("open");
    pair.reader.expect("join", "old loaded");
}

fn expect_no_store(mut pair: Pair, change: &str) {
    overtake(&mut pair, "plain 1", change);
    pair.reader.expect("fenced plain", "1");
    // A load that fails would be given even a stale value.
    pair.writer.expect("get plain 1 false", "failed loaded");
    pair.reader.expect(r#"get plain 1 "new""#, "new loaded");
}

fn invalidate(pair: Pair) {
    expect_no_store(pair, "invalidate plain 1");
}

fn expire(pair: Pair) {
    expect_no_store(pair, "expire plain 1");
}

fn clear(pair: Pair) {
    expect_no_store(pair, "clear plain");
}

fn put(mut pair: Pair) {
    overtake(&mut pair, "plain 1", r#"put plain 1 "new""#);
    pair.reader.expect("fenced plain", "1");
    pair.reader.expect(r#"get plain 1 "unread""#, "new redis");
    pair.writer.expect(r#"get plain 1 "unread""#, "new redis");
}

/// A tag takes no lease away. The value may be stored, but under the tag's former token.
fn tag(mut pair: Pair) {
    overtake(&mut pair, "tagged 1", r#"invalidate_tag "eu west""#);
    pair.writer.expect(r#"get tagged 1 "new""#, "new loaded");
    pair.reader.until("peek tagged 1", "new");
}

/// This is what a notice does where there are no copies.
fn later_calls_leave_an_overtaken_load(mut pair: Pair) {
    pair.reader.tell("close");
    pair.reader.tell(r#"begin get plain 1 "old""#);
    pair.reader.until("loads", "1");
    pair.writer.tell("invalidate plain 1");
    // Calls join the first load until the notice arrives.
    wait_for("a second load", || {
        pair.reader.tell(r#"begin get plain 1 "new""#);
        pair.reader.ask("loads") == "2"
    });
    pair.reader.tell("open");
    pair.reader.expect("join", "old loaded");
    pair.writer.expect(r#"get plain 1 "unread""#, "new redis");
}
