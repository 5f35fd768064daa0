//! `cache = …` wherever a method can stand, and with whatever holds the cache.

use std::collections::HashMap;
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use seawall::testing::isolate;
use seawall::{Cache, Strategy, cached, cached_batch, invalidates};

use crate::{ran, runs, send};

fn local<K, V: Clone + Send + Sync + 'static>() -> Cache<K, V> {
    Cache::local().ttl(Duration::from_mins(1)).strategy(Strategy::LogicalExpire).build().unwrap()
}

#[derive(Clone, Debug)]
struct Users {
    names: Cache<u64, Option<String>>,
    pairs: Arc<Cache<(String, Option<String>), usize>>,
    prefix: &'static str,
}

fn users(prefix: &'static str) -> Users {
    Users { names: local(), pairs: Arc::new(local()), prefix }
}

macro_rules! repository {
    ($name:ident $(#[$attribute:meta])?) => {
        $(#[$attribute])?
        trait $name {
            async fn name(&self, id: u64) -> Result<Option<String>, String>;
            async fn names(&self, ids: &[u64], suffix: String) -> HashMap<u64, String>;
            async fn pair(&self, left: &str, right: Option<&str>) -> usize;
            async fn rename(&self, id: u64);
        }

        $(#[$attribute])?
        impl $name for Users {
            #[cached(cache = self.names)]
            async fn name(&self, id: u64) -> Result<Option<String>, String> {
                Ok(ran(Some(format!("{}{id}", self.prefix))))
            }

            #[cached_batch(cache = self.names, keys = ids, skip(suffix))]
            async fn names(&self, ids: &[u64], suffix: String) -> HashMap<u64, String> {
                ran(ids.iter().map(|id| (*id, format!("{}{id}{suffix}", self.prefix))).collect())
            }

            #[cached(cache = self.pairs)]
            async fn pair(&self, left: &str, right: Option<&str>) -> usize {
                ran(left.len() + right.map_or(0, str::len))
            }

            #[invalidates(cache = self.names, key = id)]
            async fn rename(&self, id: u64) {}
        }
    };
}

repository!(Native);
repository!(Boxed #[async_trait]);
repository!(Unsent #[async_trait(?Send)]);

#[tokio::test]
async fn trait_impls_use_their_instances_cache() {
    let _guard = isolate();
    macro_rules! check {
        ($name:ident, $wrap:expr) => {
            let (a, b) = (users("a"), users("b"));
            for _ in 0..2 {
                assert_eq!($wrap($name::name(&a, 1)).await, Ok(Some("a1".into())));
                assert_eq!($name::name(&b, 1).await, Ok(Some("b1".into())));
                let names = $wrap($name::names(&a, &[1, 2], "!".into())).await;
                assert_eq!((&*names[&1], &*names[&2]), ("a1", "a2!"));
                assert_eq!($wrap($name::pair(&a, "x", Some("yz"))).await, 3);
            }
            $wrap($name::rename(&a, 1)).await;
            assert_eq!((a.names.peek(&1).await, b.names.stats().entries, runs()), (None, 1, 4));
            assert_eq!(a.pairs.peek(&("x", Some("yz"))).await, Some(3));
        };
    }
    check!(Native, send);
    check!(Boxed, send);
    check!(Unsent, std::convert::identity);
}

static DOUBLES: LazyLock<Cache<u64, u64>> = LazyLock::new(local);

struct Borrowing<'a, T> {
    cache: &'a Cache<u64, String>,
    item: T,
}

impl<T: Debug> Borrowing<'_, T> {
    #[cached(cache = self.cache)]
    async fn shown(&self, id: u64) -> Result<String, Box<dyn std::error::Error>> {
        let shared = Rc::new(id);
        tokio::task::yield_now().await;
        Ok(ran(format!("{:?}{shared}", self.item)))
    }
}

impl Users {
    #[cached(cache = self.names, key = user.0)]
    async fn by_field(self: &Arc<Self>, user: &(u64, &'static str)) -> Option<String> {
        ran(Some(format!("{}{}", self.prefix, user.1)))
    }

    #[cached(cache = self.names, skip(prefix))]
    async fn changing(&mut self, id: u64, prefix: &'static str) -> Option<String> {
        self.prefix = prefix;
        ran(Some(id.to_string()))
    }

    #[cached(cache = self.names, key = Into::<u64>::into(id))]
    async fn consuming(self, id: impl Into<u64> + Copy) -> Option<String> {
        drop(self);
        ran(Some(id.into().to_string()))
    }

    #[invalidates(cache = self.names, key_from = |id| *id)]
    async fn into_id(self) -> u64 {
        drop(self);
        1
    }
}

#[tokio::test]
async fn any_receiver_and_any_holder_will_do() {
    #[cached(cache = DOUBLES)]
    async fn double(id: u64) -> u64 {
        ran(id * 2)
    }
    #[cached(cache = users.names, skip(users))]
    async fn of_state(users: &Users, id: u64) -> Option<String> {
        ran(Some(format!("{}{id}", users.prefix)))
    }
    let _guard = isolate();
    let (mut users, cache) = (users("a"), local());
    for _ in 0..2 {
        assert_eq!(send(Arc::new(users.clone()).by_field(&(1, "x"))).await, Some("ax".into()));
        assert_eq!(send(users.changing(2, "b")).await, Some("2".into()));
        assert_eq!(users.clone().consuming(3u8).await, Some("3".into()));
        assert_eq!((double(4).await, of_state(&users, 5).await), (8, Some("b5".into())));
        assert_eq!(Borrowing { cache: &cache, item: 'c' }.shown(6).await.unwrap(), "'c'6");
    }
    assert_eq!((runs(), users.clone().into_id().await, users.names.peek(&1).await), (6, 1, None));
}
