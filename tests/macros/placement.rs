//! Where the function stands, and what stands beside it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use seawall::testing::isolate;
use seawall::{cached, cached_batch, invalidates};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ran, runs, send};

#[allow(clippy::unsafe_derive_deserialize, reason = "it sees the constructor that lists a name")]
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
struct Shop(u64);

impl Shop {
    const TTL: Duration = Duration::from_secs(7);

    /// Documented.
    #[cached(name = "placement.plus", ttl = "1h", handle = plus_cache)]
    pub async fn plus(&self, other: u64) -> u64 {
        ran(self.0 + other)
    }

    #[cached(name = "shop.find", ttl = Self::TTL, null_ttl = "1s", handle = find_cache)]
    async fn find(id: u64) -> Option<Self> {
        ran(Some(Self(id)))
    }

    #[cached(ttl = "1h", local_only, handle = made_cache)]
    async fn made(id: u64) -> Vec<Self> {
        ran(vec![Self(id)])
    }

    #[cached(ttl = "1h", skip(self))]
    async fn bump(&mut self) -> u64 {
        self.0 += 1;
        ran(self.0)
    }

    #[cached(strategy = "logical_expire", ttl = "1h")]
    async fn described(&self) -> String {
        ran(format!("{self:?} {} {{self}}", self.0))
    }

    #[cached(strategy = "refresh_ahead", ttl = "1h")]
    async fn shared(self: &Arc<Self>) -> u64 {
        ran(self.0)
    }

    #[cached(strategy = "refresh_ahead", ttl = "1h")]
    async fn consumed(mut self) -> u64 {
        self.0 *= 2;
        ran(self.0)
    }
}

#[tokio::test]
async fn methods_take_any_receiver() {
    let _guard = isolate();
    for _ in 0..2 {
        assert_eq!((send(Shop(1).plus(2)).await, Shop(2).plus(2).await), (3, 4));
        assert_eq!((Shop::find(1).await, Shop::made(1).await), (Some(Shop(1)), vec![Shop(1)]));
        assert_eq!(Shop(4).bump().await, 5);
        assert_eq!(send(Shop(1).described()).await, "Shop(1) 1 {self}");
        assert_eq!((Arc::new(Shop(3)).shared().await, Shop(3).consumed().await), (3, 6));
    }
    assert_eq!(runs(), 8);
    assert_eq!(Shop::plus_cache().peek(&(&Shop(1), 2)).await, Some(3));
    assert_eq!(Shop::made_cache().peek(&1).await, Some(vec![Shop(1)]));
    assert_eq!(Shop::made_cache().name(), "macros.placement.Shop.made");
    assert_eq!((Shop::find_cache().policy().ttl, Shop::find_cache().stats().loads), (Shop::TTL, 1));
}

#[derive(Clone)]
struct One;
#[derive(Clone)]
struct Two;

trait Native: Sync {
    const NUMBER: u8;

    async fn own(&self) -> u8;

    #[cached(ttl = "1h", skip(self))]
    async fn by_default(&self) -> u8 {
        ran(Self::NUMBER)
    }
}

impl Native for One {
    const NUMBER: u8 = 1;

    #[cached(strategy = "logical_expire", ttl = "1h", skip(self))]
    async fn own(&self) -> u8 {
        ran(self.by_default().await + 10)
    }
}

impl Native for Two {
    const NUMBER: u8 = 2;

    async fn own(&self) -> u8 {
        20
    }
}

#[async_trait]
trait Boxed: Sync {
    async fn greet(&self, name: &str, times: usize) -> Result<String, std::fmt::Error>;

    #[invalidates(tags = [name])]
    async fn forget(&self, name: &str) {}

    #[cached(ttl = "1h", skip(self))]
    async fn kind(&self) -> String {
        ran(std::any::type_name::<Self>().to_owned())
    }
}

#[async_trait]
impl Boxed for One {
    #[cached(ttl = "1h", skip(self), tags = [name])]
    #[tracing::instrument(skip(self))]
    async fn greet(&self, name: &str, mut times: usize) -> Result<String, std::fmt::Error> {
        times += 1;
        Ok(ran(name.repeat(times)))
    }
}

#[async_trait]
impl Boxed for Two {
    #[tracing::instrument(skip(self))]
    #[cached(strategy = "logical_expire", ttl = "1h", skip(self))]
    async fn greet(&self, name: &str, _: usize) -> Result<String, std::fmt::Error> {
        Ok(ran(format!("{name}{}", self.own().await)))
    }
}

#[tokio::test]
async fn each_implementor_has_its_own_cache() {
    let _guard = isolate();
    let boxed: [&dyn Boxed; 2] = [&One, &Two];
    for _ in 0..2 {
        assert_eq!([One.by_default().await, Two.by_default().await, One.own().await], [1, 2, 11]);
        assert_eq!(boxed[0].greet("a", 1).await.unwrap(), "aa");
        assert_eq!(boxed[1].greet("a", 1).await.unwrap(), "a20");
        assert_ne!(boxed[0].kind().await, boxed[1].kind().await);
    }
    assert_eq!(runs(), 7);
    boxed[1].forget("a").await;
    boxed[0].greet("a", 1).await.unwrap();
    assert_eq!(runs(), 1);
}

trait Value:
    Clone + PartialEq + Send + Sync + Serialize + DeserializeOwned + Default + 'static
{
}
impl<T: Clone + PartialEq + Send + Sync + Serialize + DeserializeOwned + Default + 'static> Value
    for T
{
}

struct Repository<T>(PhantomData<T>);

impl<T: Value> Repository<T> {
    #[cached(name = "placement.get", ttl = "1h", skip(self), handle = cache)]
    async fn get(&self, id: u8) -> Result<Option<T>, ()> {
        Ok(ran((id > 0).then(T::default)))
    }

    #[cached_batch(Self::cache, keys = ids, skip(self))]
    async fn get_many(&self, ids: &[u8]) -> std::collections::HashMap<u8, T> {
        ran(ids.iter().map(|id| (*id, T::default())).collect())
    }
}

#[tokio::test]
async fn each_instantiation_has_its_own_entries() {
    #[cached(ttl = "1h")]
    async fn size<T, const EXTRA: usize>() -> usize {
        ran(size_of::<T>() + EXTRA)
    }
    #[cached(name = "named.generic", ttl = "1h")]
    async fn named<T: Value>(id: u8) -> (T, usize) {
        ran((T::default(), size_of::<T>() + usize::from(id)))
    }
    #[cached(name = "placement.through", ttl = "1h", skip(source), handle = shared)]
    async fn through(source: impl Fn() -> u8, id: u8) -> u8 {
        ran(source() + id)
    }
    let _guard = isolate();
    let (numbers, texts) = (Repository::<u8>(PhantomData), Repository::<String>(PhantomData));
    for _ in 0..2 {
        assert_eq!(
            [size::<u8, 0>().await, size::<u16, 0>().await, size::<u8, 7>().await],
            [1, 2, 8]
        );
        assert_eq!((named::<u8>(0).await, named::<u16>(0).await), ((0, 1), (0, 2)));
        assert_eq!(
            (numbers.get(1).await, texts.get(1).await),
            (Ok(Some(0)), Ok(Some(String::new())))
        );
        assert_eq!(send(numbers.get_many(&[1])).await.len(), 1);
        assert_eq!((through(|| 1, 1).await, through(|| 100, 1).await), (2, 2));
    }
    assert_eq!((runs(), shared().peek(&1).await), (8, Some(2)));
}

#[tokio::test]
async fn other_attributes_and_macros_can_stand_beside_it() {
    use seawall as renamed;

    #[tracing::instrument]
    #[cached(strategy = "logical_expire", ttl = "1h")]
    async fn inside(name: &str) -> usize {
        ran(name.len())
    }
    #[cached(ttl = "1h", crate = renamed)]
    #[tracing::instrument(skip(right), fields(left))]
    async fn outside((left, right): (u8, u8)) -> u8 {
        #![allow(clippy::identity_op)]
        ran(left + right + 0)
    }
    #[cached(name = "placement.absent", ttl = "1h", handle = never)]
    #[cfg(any())]
    async fn absent() -> Unknown {}
    macro_rules! define {
        ($name:ident, $ttl:expr, $argument:ident: $type:ty) => {
            #[cached(strategy = "logical_expire", ttl = $ttl)]
            async fn $name($argument: $type, #[cfg(any())] never: Unknown) -> usize {
                ran($argument.len())
            }
        };
    }
    define!(generated, "1 h", text: &str);

    let _guard = isolate();
    for _ in 0..2 {
        assert_eq!((inside("abc").await, outside((1, 2)).await, generated("ab").await), (3, 3, 2));
    }
    assert_eq!(runs(), 3);
}

#[tokio::test]
async fn a_background_function_recurses_through_a_boxed_helper() {
    #[cached(strategy = "logical_expire", ttl = "1h")]
    async fn factorial(n: u64) -> u64 {
        ran(if n == 0 { 1 } else { n * boxed(n - 1).await })
    }
    fn boxed(n: u64) -> futures_util::future::BoxFuture<'static, u64> {
        Box::pin(factorial(n))
    }
    let _guard = isolate();
    assert_eq!((factorial(4).await, factorial(5).await, runs()), (24, 120, 6));
}
