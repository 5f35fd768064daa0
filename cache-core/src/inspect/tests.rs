//! `explain` on a cache in memory.

use super::Asked;
use super::explanation::State;
use crate::engine::fixture::TestCache;
use crate::read::tests::lead;

#[tokio::test(start_paused = true)]
async fn it_shows_a_flight_and_a_copy_and_counts_no_call() {
    let cache = TestCache::new();
    let (engine, key) = (&*cache.engine, cache.query(1).key());
    let explain = async || {
        let asked =
            Asked { engine, key, digest: None, has_secret_tags: false, tags: None, values: None };
        let explanation = asked.explain().await;
        (explanation.loading_here, explanation.local.state)
    };
    let leader = lead(&cache, 1);
    assert!(matches!(explain().await, (true, State::Empty)));
    drop(leader);
    cache.store(1, 7);
    assert!(matches!(explain().await, (false, State::Fresh)));
    assert_eq!((engine.stats().local_hits, engine.stats().misses), (0, 1));
}
