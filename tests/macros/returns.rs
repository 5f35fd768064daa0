//! What the function returns.

use std::collections::HashMap;
use std::error::Error;
use std::num::ParseIntError;
use std::sync::Arc;

use seawall::testing::isolate;
use seawall::{Codec, CodecError, cached, cached_batch, invalidates};

use crate::{ran, runs, send};

type Parsed = Result<Maybe, ParseIntError>;
type Maybe = Option<u8>;

#[tokio::test]
async fn results_and_options_are_recognised_behind_aliases() {
    #[cached(name = "returns.parse", ttl = "1h", null_ttl = "0s", handle = cache)]
    async fn parse(text: &str) -> Parsed {
        if ran(text).is_empty() {
            return Ok(None);
        }
        Ok(Some(text.parse()?))
    }
    #[cached(name = "returns.short_alias", ttl = "1h", handle = io_cache)]
    async fn short_alias() -> std::io::Result<()> {
        ran(Ok(()))
    }
    let _guard = isolate();
    for _ in 0..2 {
        assert_eq!((parse("7").await, parse("").await), (Ok(Some(7)), Ok(None)));
        assert!(parse("x").await.is_err() && short_alias().await.is_ok());
    }
    assert_eq!(
        (runs(), cache().peek("7").await, io_cache().peek(&()).await),
        (6, Some(Some(7)), Some(()))
    );
}

#[tokio::test]
async fn an_error_needs_no_bounds_and_the_future_stays_send() {
    #[derive(Clone, Debug, PartialEq)]
    struct Borrowing<'a>(&'a str);

    #[cached(name = "returns.not_send", ttl = "1h", handle = cache)]
    async fn not_send(text: &str) -> Result<Option<u8>, Box<dyn Error>> {
        Ok(Some(text.parse()?))
    }
    #[cached(strategy = "logical_expire", ttl = "1h")]
    async fn in_background(text: &str) -> Result<u8, Box<dyn Error>> {
        Ok(text.parse()?)
    }
    #[cached(strategy = "refresh_ahead", ttl = "1h")]
    async fn ahead(text: &str) -> Result<u8, Box<dyn Error + Send + Sync>> {
        Ok(text.parse()?)
    }
    #[cached_batch(cache, keys = texts, skip(prefix))]
    async fn many(texts: &[String], prefix: String) -> Result<HashMap<String, u8>, Box<dyn Error>> {
        let text = prefix + &texts[0];
        Ok(HashMap::from([(texts[0].clone(), text.parse()?)]))
    }
    #[invalidates(cache, key = "1")]
    async fn write(text: &str) -> Result<u8, Box<dyn Error>> {
        Ok(text.parse()?)
    }
    #[cached(name = "returns.borrowing", ttl = "1h", handle = borrowing_cache)]
    async fn borrowing(text: &str) -> Result<u8, Borrowing<'_>> {
        text.parse().map_err(|_| Borrowing(text))
    }
    #[cached(ttl = "1h", skip(error))]
    async fn generic<E: Clone + Send>(error: E) -> Result<u8, E> {
        Err(error)
    }
    #[cached(ttl = "1h")]
    async fn opaque(text: &str) -> Result<u8, impl Error> {
        text.parse::<u8>()
    }
    #[invalidates(cache, all)]
    async fn opaque_write() -> impl std::fmt::Display {
        7
    }
    let _guard = isolate();
    assert_eq!(send(not_send("1")).await.unwrap(), Some(1));
    assert!(send(not_send("x")).await.is_err() && send(in_background("x")).await.is_err());
    assert_eq!(send(many(&["2".into()], "1".into())).await.unwrap()["2"], 12);
    let load = || async { Err::<_, Box<dyn Error + Send + Sync>>("no".into()) };
    assert!(send(ahead("x")).await.is_err());
    assert!(send(async { cache().get_or_load("x", load).await }).await.is_err());
    assert!(send(write("x")).await.is_err());
    assert_eq!(cache().peek("1").await, None);
    let text = String::from("x");
    assert_eq!(borrowing(&text).await, Err(Borrowing("x")));
    assert_eq!(generic(text.as_str()).await, Err("x"));
    assert_eq!((opaque("3").await.unwrap(), opaque_write().await.to_string()), (3, "7".to_owned()));
}

#[tokio::test]
async fn values_coerce_and_need_serde_only_for_the_built_in_codecs() {
    #[derive(Clone)]
    #[cfg_attr(feature = "redis", derive(PartialEq))]
    struct Raw(Vec<u8>);
    struct Bytes;

    impl Codec<Raw> for Bytes {
        fn encode(value: &Raw) -> Result<Vec<u8>, CodecError> {
            Ok(value.0.clone())
        }

        fn decode(bytes: &[u8]) -> Result<Raw, CodecError> {
            Ok(Raw(bytes.to_vec()))
        }
    }

    #[cached(ttl = "1h", local_only)]
    async fn shown(early: bool) -> Arc<dyn std::fmt::Display + Send + Sync> {
        if early {
            return Arc::new("early");
        }
        Arc::new(7)
    }
    #[cached(ttl = "1h", codec = Bytes, capacity = 10, weigher = |raw| u32::from(raw.0[0]))]
    async fn raw(weight: u8) -> Raw {
        ran(Raw(vec![weight]))
    }
    let _guard = isolate();
    assert_eq!(format!("{} {}", shown(true).await, shown(false).await), "early 7");
    for weight in [4, 5, 4, 6, 4, 5] {
        assert_eq!(raw(weight).await.0, [weight]);
    }
    assert_eq!(runs(), 4, "6 pushed out 5, which had been read less lately than 4");
}

#[test]
fn a_memory_cache_needs_no_runtime() {
    #[cached(strategy = "logical_expire", ttl = "1h", max_loads = 1)]
    async fn double(n: u8) -> u8 {
        ran(n * 2)
    }
    let call = || futures_util::FutureExt::now_or_never(double(2));
    // With the feature `redis`, nothing is stored before `init`.
    let loads = if cfg!(feature = "redis") { 2 } else { 1 };
    assert_eq!((call(), call(), runs()), (Some(4), Some(4), loads));
}
