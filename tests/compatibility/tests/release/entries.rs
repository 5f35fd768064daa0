//! Each reads the other's entries as hits.

use crate::pair::Pair;

in_every_pairing!(loaded_entries_are_hits, put_entries_are_hits);

/// A cache and a key, and a row.
const ENTRIES: [(&str, Option<&str>); 16] = [
    ("plain 1", Some("tea")),
    ("plain 404", None),
    (r#"text "茶馆""#, Some("tea")),
    (r#"text "a:b {c}""#, Some("coffee")),
    (r#"text "v2""#, Some("cocoa")),
    (r#"text """#, Some("water")),
    (r#"tuple ["北京",3]"#, Some("tea")),
    (r#"tuple ["a:b",0]"#, None),
    ("tagged 1", Some("tea")),
    ("tagged 404", None),
    ("packed 1", Some("tea")),
    ("packed 2", Some("large")),
    ("packed 404", None),
    ("zipped 1", Some("large")),
    ("custom 1", Some("tea")),
    ("filtered 1", Some("tea")),
];

fn loaded_entries_are_hits(mut pair: Pair) {
    for (entry, row) in ENTRIES {
        let answer = format!("{} loaded", row.unwrap_or("absent"));
        pair.writer.expect(&format!("get {entry} {}", serde_json::json!(row)), &answer);
    }
    expect_hits(pair);
}

fn put_entries_are_hits(mut pair: Pair) {
    for (entry, row) in ENTRIES {
        pair.writer.tell(&format!("put {entry} {}", serde_json::json!(row)));
    }
    expect_hits(pair);
}

fn expect_hits(mut pair: Pair) {
    for (entry, row) in ENTRIES {
        let answer = format!("{} redis", row.unwrap_or("absent"));
        pair.reader.expect(&format!(r#"get {entry} "unread""#), &answer);
    }
    pair.reader.expect("loads", "0");
    // The large rows would be hits too if they were not compressed.
    assert!(pair.stored("cache:peer.packed:v1:2").contains(" bincode+zstd "));
    assert!(pair.stored("cache:peer.zipped:1").contains(" json+zstd "));
}
