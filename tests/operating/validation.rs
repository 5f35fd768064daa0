//! The builder and the macro share one set of rules. `tests/ui` has the macro's compile errors.

use std::time::Duration;

use seawall::testing::isolate;
use seawall::{Bloom, Breaker, BuildError, Builder, Cache, Strategy, cached};

use crate::support::{Db, Logs, Row, secs};

fn builder() -> Builder<u64, Option<u8>> {
    Cache::builder("validated").ttl(secs(60))
}

fn problem<V: Clone + Send + Sync + 'static>(builder: Builder<u64, V>) -> &'static str {
    match builder.build_local() {
        Err(BuildError::Option(message)) => message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_builder_refuses_what_the_macro_does_in_the_same_words() {
    let _guard = isolate();
    let compile_errors = concat!(
        include_str!("../ui/tests/cases/contradictions.stderr"),
        include_str!("../ui/tests/cases/durations.stderr"),
        include_str!("../ui/tests/cases/options.stderr"),
        include_str!("../ui/tests/cases/ranges.stderr"),
    );
    let warm = || builder().strategy(Strategy::RefreshAhead);
    for builder in [
        Cache::builder("no.ttl"),
        builder().ttl(Duration::ZERO),
        builder().capacity(0),
        builder().max_bytes(64),
        builder().max_bytes(1 << 20).capacity(1),
        builder().keep_warm(secs(1)),
        warm().keep_warm(Duration::ZERO),
        builder().strategy(Strategy::LogicalExpire).max_stale(Duration::ZERO),
        builder().ttl_from(|_| secs(1)).max_stale(secs(1)),
        builder().local_ttl(secs(1)),
        builder().breaker(Breaker::default()),
        builder().breaker(Breaker::default().min_calls(0)),
        builder().bloom(Bloom::new(10, 1.0)),
        builder().bloom(Bloom::new(u64::MAX, 0.01)),
    ] {
        let message = problem(builder);
        assert!(compile_errors.contains(&format!("error: {message}")), "{message}");
    }
    assert!(problem(builder().max_bytes(1 << 20)).contains("needs a `weigher`"));
    assert!(builder().ttl_from(|_| secs(1)).max_stale(Duration::ZERO).build().is_ok());
}

#[tokio::test]
async fn a_zero_at_run_time_gets_the_builders_message_and_keeps_nothing() {
    const NO_ROOM: u64 = 0;
    #[cached(ttl = "1h", capacity = NO_ROOM, skip(db))]
    async fn no_room(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(ttl = Duration::ZERO, jitter = "1h", skip(db))]
    async fn no_time(db: &Db) -> Row {
        db.read(2).await
    }
    let (_guard, db, logs) = (isolate(), Db::new(), Logs::capture(tracing::Level::ERROR));
    for _ in 0..2 {
        assert!(no_room(&db).await.is_ok() && no_time(&db).await.is_ok());
    }
    assert_eq!(db.log().concat(), [1, 2, 1, 2]);
    for builder in [builder().capacity(0), builder().ttl(Duration::ZERO)] {
        assert_eq!(logs.count(problem(builder)), 1);
    }
}
