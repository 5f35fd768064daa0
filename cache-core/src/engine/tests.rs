//! Lifetimes, and which copies a query may have.

use std::time::Duration;

use cache_policy::{Options, Strategy};

use super::Unfit;
use super::fixture::{TTL, TestCache};
use crate::clock::Time;
use crate::deps::{Validity, tests::tagged};
use crate::entry::{Entry, Meta};
use crate::hooks::Verdict;
use crate::key::{FunctionId, Key};
use crate::scope::Action;
use crate::settings::Settings;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn only_a_plain_value_is_kept_once_stale() {
    let options = Options {
        strategy: Strategy::LogicalExpire,
        max_stale: Some(5 * SECOND),
        null_ttl: Some(2 * SECOND),
        ..Options::default()
    };
    let cache = TestCache::with(options, Settings::default());
    let seconds = |verdict: Verdict| {
        let meta = cache.engine.lifetimes.of_value(&verdict, Time::ZERO);
        [meta.fresh_until, meta.keep_until].map(|end| (end.get() - Time::ZERO).as_secs())
    };
    let wanted = || Verdict { wanted: true, ..Verdict::default() };
    assert_eq!(seconds(wanted()), [60, 65]);
    assert_eq!(seconds(Verdict { absent: true, ..wanted() }), [2, 2]);
    assert_eq!(seconds(Verdict { own_ttl: Some(SECOND), ..wanted() }), [1, 1]);
    assert_eq!(seconds(Verdict { own_ttl: Some(2 * TTL), ..wanted() }), [60, 60]);
    assert_eq!(seconds(Verdict::default()), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_query_is_told_why_a_copy_is_unfit() {
    let cache = TestCache::new();
    let (query, sources) = (cache.query(1), &cache.engine.process.sources);
    let judge = |validity, now| {
        let meta = Meta::new(Time::ZERO + TTL, Time::ZERO + TTL, false);
        query.judge(&Entry::new(query.key(), meta, validity, 7u64), now).err()
    };
    assert!(judge(Validity::NONE, Time::ZERO).is_none());
    assert!(judge(Validity::NONE, Time::ZERO + TTL) == Some(Unfit::Ended));

    let mut foreign = Validity::NONE;
    foreign.details_mut().function = FunctionId(99);
    assert!(judge(foreign, Time::ZERO) == Some(Unfit::Clash));

    let derived = query.validity(Some(tagged(sources, 5)));
    sources.apply(&cache.engine.process.tag_scope.prefix, &Action::Remove(Key::Number(5)));
    assert!(judge(derived, Time::ZERO) == Some(Unfit::Invalidated));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_switched_off_holds_nothing() {
    let cache = TestCache::new();
    cache.store(1, 7);
    assert_eq!(cache.copy(1), Some(7));
    cache.engine.set_enabled(false);
    cache.store(2, 8);
    assert_eq!([cache.copy(1), cache.copy(2)], [None, None]);
}
