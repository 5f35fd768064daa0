//! Each uses the other's Bloom filter.

use crate::pair::Pair;

in_every_pairing!(a_filter_is_used, a_filter_is_added_to, clear_unbuilds_a_filter);

fn a_filter_is_used(mut pair: Pair) {
    pair.writer.tell("rebuild filtered 1 2 3 4 5");
    for id in 1..=20 {
        let answer = if id <= 5 { "tea loaded" } else { "absent filtered" };
        pair.reader.expect(&format!(r#"get filtered {id} "tea""#), answer);
    }
}

fn a_filter_is_added_to(mut pair: Pair) {
    pair.reader.tell("rebuild filtered 1");
    for (id, verb) in [(2, "invalidate"), (3, "expire")] {
        let get = format!(r#"get filtered {id} "tea""#);
        pair.reader.expect(&get, "absent filtered");
        pair.writer.tell(&format!("{verb} filtered {id}"));
        pair.reader.until(&get, "tea loaded");
    }
    pair.reader.expect(r#"get filtered 4 "tea""#, "absent filtered");
}

fn clear_unbuilds_a_filter(mut pair: Pair) {
    pair.reader.tell("rebuild filtered 1");
    pair.reader.expect(r#"get filtered 2 "tea""#, "absent filtered");
    pair.writer.tell("clear filtered");
    pair.reader.until(r#"get filtered 2 "tea""#, "tea loaded");
}
