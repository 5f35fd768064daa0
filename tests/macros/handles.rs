//! Hooks that a handle can't take over must not stop the function from compiling.

use std::collections::HashMap;

use seawall::testing::isolate;
use seawall::{Refusal, cached, cached_batch};
use serde::Serialize;

trait Store: Sync {
    type Error;

    fn down(&self) -> Self::Error;
}

/// Neither its error nor it is `'static`.
struct Borrowing<'a>(&'a str);

impl<'a> Store for Borrowing<'a> {
    type Error = &'a str;

    fn down(&self) -> &'a str {
        self.0
    }
}

struct Service<Storage>(Storage);

impl<Storage: Store> Service<Storage> {
    #[cached(
        name = "handles.get",
        ttl = "1h",
        breaker(min_calls = 1),
        failure_if = |_| true,
        fallback = |_| Ok(Some(id)),
        skip(self),
        handle = cache,
    )]
    async fn get(&self, id: u8) -> Result<Option<u8>, Storage::Error> {
        Err(self.0.down())
    }

    #[cached_batch(Self::cache, keys = ids, skip(self))]
    async fn get_many(&self, ids: &[u8]) -> Result<HashMap<u8, u8>, Storage::Error> {
        Ok(ids.iter().map(|id| (*id, 0)).collect())
    }
}

impl<Storage> Service<Storage> {
    #[cached(name = "handles.bounded", ttl = "1h", fallback = |_| Ok(1), skip(self), handle = bounded_cache)]
    async fn bounded(&self) -> Result<u8, Storage::Error>
    where
        Storage: Store,
    {
        Ok(0)
    }
}

#[tokio::test]
async fn an_error_type_may_be_a_parameter_that_borrows() {
    let (_guard, text) = (isolate(), String::from("down"));
    let service = Service(Borrowing(&text));
    assert_eq!([service.get(1).await, service.get(1).await], [Err("down"), Ok(Some(1))]);
    let by_handle = Service::<Borrowing<'_>>::cache().get_or_load_scoped(&2, async || Err(()));
    assert_eq!(by_handle.await, Ok(Some(2)));
    assert_eq!(
        (service.get_many(&[3]).await, service.bounded().await),
        (Ok([(3, 0)].into()), Ok(0))
    );
}

#[tokio::test]
async fn a_fallback_may_need_more_than_a_handle_has() {
    #[derive(Hash, Serialize)]
    struct NotClone(u8);

    async fn spare(id: u8) -> Result<u8, Refusal> {
        Ok(id + 100)
    }
    #[cached(name = "handles.awaits", ttl = "1h", breaker(min_calls = 1), fallback = |_| spare(id).await, handle = a)]
    async fn awaits(id: u8) -> Result<u8, Refusal> {
        Err(Refusal::LoadFailed)
    }
    #[cached(name = "handles.awaits_unseen", ttl = "1h", breaker(min_calls = 1), fallback = |_| tokio::join!(spare(id)).0, handle = b)]
    async fn awaits_unseen(id: u8) -> Result<u8, Refusal> {
        Err(Refusal::LoadFailed)
    }
    #[cached(name = "handles.takes_its_key", ttl = "1h", breaker(min_calls = 1), fallback = |_| Ok(id.0), handle = c)]
    async fn takes_its_key(id: NotClone) -> Result<u8, Refusal> {
        Err(Refusal::LoadFailed)
    }
    #[cached(name = "handles.borrows", ttl = "1h", breaker(min_calls = 1), fallback = |_| Err(text), handle = d)]
    async fn borrows(text: &str) -> Result<u8, &str> {
        Err("down")
    }
    #[cached(name = "handles.never_fails", ttl = "1h", fallback = |_| words.len(), handle = e)]
    async fn never_fails(words: Vec<&str>) -> usize {
        0
    }
    let _guard = isolate();
    let calls =
        async || [awaits(1).await, awaits_unseen(2).await, takes_its_key(NotClone(3)).await];
    assert_eq!(calls().await, [Err(Refusal::LoadFailed); 3]);
    assert_eq!(calls().await, [Ok(101), Ok(102), Ok(3)]);
    assert_eq!([borrows("a").await, borrows("a").await], [Err("down"), Err("a")]);
    assert_eq!(never_fails(vec!["a"]).await, 0);
}
