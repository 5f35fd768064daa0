//! Guarantee 11 on real processes, with the server's notices 5 ms late. `REVOCATIONS` sets how many
//! there are.

use std::time::{Duration, Instant};

use test_servers::{Cluster, Server};

use crate::worker::Worker;

fn expect_no_old_value_in_redis(url: &str) {
    let rounds = std::env::var("REVOCATIONS").unwrap_or("200".into()).replace([',', '_', ' '], "");
    let database = Server::start();
    let mut server = Worker::start(&["serve", &database.url()], &[("REDIS_URL", url)]);
    let variables = [("REDIS_URL", url), ("SEAWALL_BACKEND", "redis")];
    let mut revoker = Worker::start(&["revoke", &database.url(), &rounds], &variables);
    let deadline = Instant::now() + Duration::from_millis(100) * rounds.parse().unwrap();
    while !revoker.has_ended() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
    }
    let old_values = revoker.finish();
    server.tell("stop");
    let old_loads: u64 = server.finish()[0].parse().unwrap();
    println!(
        "{rounds} revocations: {old_loads} loads of an old copy, {old_values:?} old values in Redis"
    );
    assert_eq!(old_values, ["0"]);
    assert!(old_loads > 0, "the race never came about");
}

#[test]
fn on_one_server() {
    let server = Server::start();
    expect_no_old_value_in_redis(&server.url());
}

#[test]
fn on_a_cluster() {
    let cluster = Cluster::start();
    expect_no_old_value_in_redis(&cluster.url());
}
