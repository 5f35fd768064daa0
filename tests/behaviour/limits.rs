//! Guarantees 8 and 10: bounds, and values that a codec would change.

use std::collections::{HashMap, HashSet};

use seawall::cached;
use serde::{Deserialize, Serialize};

use crate::support::{Db, Row, row, until};
use crate::world::World;

suite! { everywhere:
    a_scan_of_absent_keys_evicts_no_value,
    a_long_key_bypasses_the_cache,
    background_loads_are_bounded,
}

suite! { shared:
    a_value_never_comes_back_different,
}

async fn a_scan_of_absent_keys_evicts_no_value(world: &World, db: &Db) {
    #[cached(name = "limits.get", ttl = "1h", capacity = 20, skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    for id in (0..50).chain(1_000..1_200) {
        get(db, id).await.unwrap();
    }
    for id in 30..50 {
        assert_eq!(get(db, id).await, row("old"));
    }
    let (stats, copies) = (cache().stats(), u64::from(world.has_copies));
    assert_eq!((db.queries(), stats.entries, stats.local_hits), (250, 40 * copies, 20 * copies));
}

async fn a_long_key_bypasses_the_cache(_: &World, db: &Db) {
    #[cached(name = "limits.length", ttl = "1h", skip(db), handle = cache)]
    async fn length(db: &Db, text: &str) -> usize {
        db.read(0).await.map(|_| text.len()).unwrap()
    }
    for size in [1_024, 1_024, 1_025, 1_025] {
        assert_eq!(length(db, &"x".repeat(size)).await, size);
    }
    assert_eq!((db.queries(), cache().stats().unusable_keys), (3, 2));
    cache().invalidate(&"x".repeat(1_025)).await.unwrap();
}

async fn background_loads_are_bounded(_: &World, db: &Db) {
    #[cached(name = "limits.get.2", strategy = "logical_expire", ttl = "1h", skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    for id in 0..30 {
        get(db, id).await.unwrap();
        cache().expire(&id).await.unwrap();
    }
    let gate = db.gate();
    for id in 0..30 {
        assert_eq!(get(db, id).await, row("old"));
    }
    db.reaches(40).await;
    drop(gate);
    until(async || db.queries() == 60 && db.running() == 0).await;
    assert_eq!(db.peak(), 10);
}

async fn a_value_never_comes_back_different(world: &World, db: &Db) {
    #[derive(Clone, Debug, Default, Serialize, Deserialize)]
    // Without the feature, a value needs no `PartialEq`, and is checked all the same.
    #[cfg_attr(feature = "redis", derive(PartialEq))]
    struct Value {
        float: Option<f64>,
        nested: Option<Option<u8>>,
        set: HashSet<u8>,
        by_pair: HashMap<(u8, u8), u8>,
    }

    #[cached(name = "limits.echo", ttl = "1h", key = case, handle = cache, key_type = usize)]
    async fn echo(db: &Db, case: usize, value: &Option<Option<Value>>) -> Option<Option<Value>> {
        db.read(0).await.map(|_| value.clone()).unwrap()
    }
    let value = |value| Some(Some(value));
    let cases = [
        (true, None),
        (true, Some(None)),
        (true, value(Value { float: Some(0.1 + 0.2), set: (0..9).collect(), ..Value::default() })),
        (false, value(Value { float: Some(f64::NAN), ..Value::default() })),
        (false, value(Value { nested: Some(None), ..Value::default() })),
        (false, value(Value { by_pair: [((1, 2), 3)].into(), ..Value::default() })),
    ];
    let peer = world.peer().await;
    let text = |value: &Option<Option<Value>>| {
        let parts = |it: &Value| (it.float, it.nested, it.set.len(), it.by_pair.len());
        format!("{:?}", value.as_ref().map(|value| value.as_ref().map(parts)))
    };
    for (case, (is_shared, value)) in cases.iter().enumerate() {
        let before = db.queries();
        assert_eq!(text(&echo(db, case, value).await), text(value));
        assert_eq!(text(&peer.run(echo(db, case, value)).await), text(value));
        assert_eq!(db.queries() - before == 1, *is_shared, "{value:?}");
    }
    assert_eq!(cache().stats().unstorable_values, 3);
}
