//! Records and their checks, on a backend that holds nothing and notes what it is asked.

use std::sync::Arc;
use std::time::Duration;

use cache_policy::Options;
use tokio::time::advance;

use super::check::{DependencyStatus, Listing, check};
use super::{SharedChecks, convert};
use crate::backend::{TagVersion, Token};
use crate::clock::Time;
use crate::codec::{ListId, Origin, Signed};
use crate::deps::{MOST_DEPENDENCIES, Validity};
use crate::engine::fixture::TestCache;
use crate::entry::Meta;
use crate::remote::tests::Recorder;
use crate::settings::{Mode, Settings};

const VERSION: TagVersion = TagVersion { token: Token(0xa1), expiry: 0 };

fn start() -> (TestCache, Arc<Recorder>) {
    let backend = Arc::<Recorder>::default();
    let settings = Settings {
        mode: Mode::Tiered,
        backend: Some(Arc::clone(&backend) as _),
        ..Settings::default()
    };
    (TestCache::with(Options::default(), settings), backend)
}

/// `None` for a list that Seawall did not write.
async fn status(
    TestCache { engine, .. }: &TestCache,
    listing: Listing,
    asked_at: Time,
    shared: Option<&SharedChecks>,
) -> Option<DependencyStatus> {
    let checked = check(engine, engine.client().unwrap(), listing, false, asked_at, shared).await;
    checked.unwrap().map(|checked| checked.status)
}

#[tokio::test(start_paused = true)]
async fn a_record_opens_only_with_its_own_codec() {
    let (cache, _) = start();
    let query = cache.query(1);
    let mut record = convert::encode(query, &cache.entry(1, 7)).unwrap();
    let decode = |record: &_| {
        let meta = Meta::new(Time::NEVER, Time::NEVER, false);
        convert::decode(
            query.engine,
            &*cache.values,
            query.key(),
            record,
            &Origin::Put,
            meta,
            Validity::NONE,
        )?
        .cloned::<u64>()
    };
    assert_eq!(decode(&record), Some(7));
    record.codec = "bincode".into();
    assert_eq!(decode(&record), None);
}

#[test]
fn the_expiry_of_a_tag_ends_only_what_was_loaded() {
    let ends = |origin: Origin, now| {
        convert::stamp(&[now], &origin) != convert::stamp(&[VERSION], &origin)
    };
    let origins = || [Origin::Loaded(Signed::default()), Origin::Put];
    assert_eq!(origins().map(|it| ends(it, TagVersion { expiry: 1, ..VERSION })), [true, false]);
    assert_eq!(origins().map(|it| ends(it, TagVersion { token: Token(2), expiry: 0 })), [true; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_list_must_be_of_this_namespace_and_within_the_bound() {
    let (cache, _) = start();
    let of = |prefix: &str, count| {
        let tokens = (0..count).map(|key: usize| (format!("{prefix}{key}"), VERSION)).collect();
        let listed = crate::codec::Listed { tokens, rows: Vec::new() };
        status(&cache, Listing::Inline(listed), Time::ZERO, None)
    };
    let with_plain_key = MOST_DEPENDENCIES + 1;
    assert!(of("cache:a:", with_plain_key).await == Some(DependencyStatus::Invalidated));
    assert!(of("cache:a:", with_plain_key + 1).await.is_none());
    assert!(of("other:a:", 1).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_check_is_shared_only_with_records_that_were_asked_for_before_it() {
    let (cache, backend) = start();
    let shared = SharedChecks::default();
    let reads_for = async |asked_at| {
        let status = status(&cache, Listing::Shared(ListId(1)), asked_at, Some(&shared)).await;
        assert!(status == Some(DependencyStatus::Invalidated), "a list that is gone is a miss");
        backend.take_calls().len()
    };
    advance(Duration::from_millis(1)).await;
    assert_eq!([reads_for(Time::ZERO).await, reads_for(Time::ZERO).await], [1, 0]);
    advance(Duration::from_millis(1)).await;
    assert_eq!(reads_for(cache.engine.clock().now()).await, 1);
}
