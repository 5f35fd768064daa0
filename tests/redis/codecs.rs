//! Other codecs, compression and the limits on values.

use seawall::{BuildError, Cache, Codec, CodecError, Mode, cached};
use test_servers::Server;

use crate::patient;
use crate::support::{secs, start};

#[cached(name = "text", ttl = "1h", codec = "bincode", version = 1, compress, handle = texts)]
async fn text(length: usize) -> String {
    "x".repeat(length)
}

#[tokio::test]
async fn only_large_values_are_compressed() {
    let server = Server::start();
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    for (length, codec) in [(1_000, " extbincode "), (100_000, " extbincode+zstd ")] {
        assert_eq!([text(length).await.len(), text(length).await.len()], [length; 2]);
        let stored = server.get(&format!("cache:text:v1:{length}")).unwrap();
        assert!(stored.contains(codec) && stored.len() < 1_200, "{stored:?}");
    }
    assert_eq!(texts().stats().backend_hits, 2);
}

#[tokio::test]
async fn the_size_limit_holds_for_writing_and_for_decompressing() {
    let server = Server::start();
    let config = patient(server.url()).mode(Mode::Redis);
    start(config.clone()).await.run(text(100_000)).await;
    let _process = start(config.max_value_bytes(50_000)).await.isolate();
    assert_eq!(text(100_000).await.len(), 100_000);
    let stats = texts().stats();
    assert_eq!([stats.decode_failures, stats.unstorable_values, stats.loads], [1, 1, 1]);
    crate::support::until(async || server.entry_keys().is_empty()).await;
}

#[tokio::test]
async fn bincode_refuses_trailing_bytes_and_huge_lengths() {
    let server = Server::start();
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    text(3).await;
    let whole: Vec<u8> = server.query(&["GET", "cache:text:v1:3"]);
    let header = whole.strip_suffix(b"\x03xxx").unwrap();
    for payload in [&b"\x01xxx"[..], b"\xfd\xff\xff\xff\xff\xff\xff\xff\x0fxxx"] {
        server.set("cache:text:v1:3", &[header, payload].concat());
        assert_eq!(text(3).await, "xxx");
    }
    assert_eq!(texts().stats().decode_failures, 2);
}

#[tokio::test]
async fn a_codec_of_ones_own_needs_no_serde() {
    #[derive(Clone, Debug, PartialEq)]
    struct Point(u8, u8);

    struct TwoBytes;

    impl Codec<Point> for TwoBytes {
        fn encode(Point(x, y): &Point) -> Result<Vec<u8>, CodecError> {
            Ok(vec![*x, *y])
        }

        fn decode(bytes: &[u8]) -> Result<Point, CodecError> {
            let [x, y] = bytes.try_into().map_err(CodecError::new)?;
            Ok(Point(x, y))
        }
    }

    #[cached(name = "point", ttl = "1h", codec = TwoBytes, handle = points)]
    async fn point(x: u8) -> Point {
        Point(x, b'\n')
    }
    let server = Server::start();
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    assert_eq!([point(b' ').await, point(b' ').await], [Point(32, 10), Point(32, 10)]);
    assert_eq!(points().stats().backend_hits, 1);
    assert!(server.get("cache:point:32").unwrap().ends_with("\n \n"));

    let built = Cache::<u8, _>::builder("built").ttl(secs(60)).build_with::<TwoBytes>().unwrap();
    built.put(&1, Point(b'a', b'b')).await.unwrap();
    assert_eq!(built.peek(&1).await, Some(Point(b'a', b'b')));
    assert!(server.get("cache:built:1").unwrap().ends_with("\nab"));
}

#[tokio::test]
async fn the_builder_stores_bincode_or_keeps_its_values_local() {
    let server = Server::start();
    let _process = start(patient(server.url())).await.isolate();
    let builder = |name| Cache::<u8, String>::builder(name).ttl(secs(60));
    assert!(matches!(builder("built.packed").build_bincode(), Err(BuildError::Option(_))));
    for cache in
        [builder("built.packed").version(3).build_bincode(), builder("local").build_local()]
    {
        let cache = cache.unwrap();
        cache.put(&1, "tea".into()).await.unwrap();
        assert_eq!(cache.peek(&1).await.as_deref(), Some("tea"));
    }
    assert_eq!(server.keys(), ["cache:built.packed:v3:1"]);
    assert!(server.get("cache:built.packed:v3:1").unwrap().ends_with("\n\x03tea"));
}
