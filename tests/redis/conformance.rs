//! Our backends pass the suite that other backends' authors run.

use cache_redis::RedisBackend;
use seawall::testing::conformance;
use test_servers::{Cluster, Sentinels, Server};

use crate::support::{MapBackend, secs};

async fn check(url: &str) {
    conformance(&RedisBackend::new(url, "cache", secs(10)).unwrap()).await;
}

#[tokio::test]
async fn standalone() {
    let server = Server::start();
    check(&server.url()).await;
}

#[tokio::test]
async fn cluster() {
    let cluster = Cluster::start();
    check(&cluster.url()).await;
}

#[tokio::test]
async fn sentinel() {
    let sentinels = Sentinels::start();
    check(&sentinels.url()).await;
}

#[tokio::test(start_paused = true)]
async fn the_example_backend() {
    conformance(&MapBackend::default()).await;
}
