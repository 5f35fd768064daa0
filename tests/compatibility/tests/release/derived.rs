//! A function that calls another, whose entry is in format 2 on one side only.

use crate::pair::Pair;

in_every_pairing!(both_end_up_sharing_the_entry, its_own_invalidation_is_obeyed);

fn both_end_up_sharing_the_entry(mut pair: Pair) {
    pair.writer.expect(r#"get derived 1 "tea""#, "tea loaded");
    assert!(pair.stored("cache:peer.plain:1").starts_with("sw1 - value json "));
    // The older build takes format 2 for a miss, runs the body on the inner entry, and replaces it.
    assert!(pair.reader.ask(r#"get derived 1 "unread""#).starts_with("tea "));
    assert!(pair.stored("cache:peer.derived:1").starts_with("sw1 - value json "));
    for peer in [&mut pair.writer, &mut pair.reader] {
        peer.expect(r#"get derived 1 "unread""#, &format!("tea {}", pair.nearest));
    }
}

fn its_own_invalidation_is_obeyed(mut pair: Pair) {
    pair.fill("derived 1");
    pair.writer.expect("invalidate derived 1", "ok");
    pair.reader.until("peek derived 1", "nothing");
}
