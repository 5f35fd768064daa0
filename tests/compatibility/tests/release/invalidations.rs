//! Each obeys the other's invalidations. With two tiers, the reader has a copy that only the
//! notice can end.

use crate::pair::Pair;

in_every_pairing!(invalidate, put, expire, tag, clear);

#[track_caller]
fn expect_reload(pair: &mut Pair, entry: &str) {
    pair.reader.until(&format!("peek {entry}"), "nothing");
    pair.reader.expect(&format!(r#"get {entry} "new""#), "new loaded");
    pair.writer.expect(&format!(r#"get {entry} "unread""#), "new redis");
}

fn invalidate(mut pair: Pair) {
    pair.fill("plain 2");
    for entry in ["plain 1", r#"text "a:b {茶}""#, r#"tuple ["北京",3]"#, "packed 1", "tagged 1"]
    {
        pair.fill(entry);
        pair.writer.tell(&format!("invalidate {entry}"));
        expect_reload(&mut pair, entry);
    }
    pair.expect_kept("plain 2");
}

fn put(mut pair: Pair) {
    pair.fill("plain 1");
    pair.writer.tell(r#"put plain 1 "new""#);
    pair.reader.until("peek plain 1", "new");
    pair.reader.expect("loads", "1");
}

fn expire(mut pair: Pair) {
    pair.fill("plain 1");
    pair.writer.tell("expire plain 1");
    pair.reader.until("peek plain 1", "nothing");
    // A load that fails shows that the value was kept, as a stale one.
    pair.reader.expect("get plain 1 false", "old loaded");
    pair.reader.until(r#"get plain 1 "new""#, "new loaded");
    pair.writer.expect(r#"get plain 1 "unread""#, "new redis");
}

fn tag(mut pair: Pair) {
    pair.fill("tagged 1");
    pair.fill("tagged 2");
    pair.writer.tell(r#"invalidate_tag "shop:1""#);
    expect_reload(&mut pair, "tagged 1");
    pair.expect_kept("tagged 2");
    pair.writer.tell(r#"invalidate_tag "eu west""#);
    expect_reload(&mut pair, "tagged 2");
}

fn clear(mut pair: Pair) {
    pair.fill("tagged 1");
    for cache in ["plain", "packed"] {
        let entries = [1, 2].map(|id| format!("{cache} {id}"));
        entries.iter().for_each(|entry| pair.fill(entry));
        pair.writer.tell(&format!("clear {cache}"));
        entries.iter().for_each(|entry| expect_reload(&mut pair, entry));
    }
    pair.expect_kept("tagged 1");
}
