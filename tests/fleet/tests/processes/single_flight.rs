//! Guarantees 1 and 2, with 4 processes of 2,000 callers each.

use test_servers::{Server, wait_for};

use crate::worker::Worker;

const LEASE_MILLIS: u64 = 1_000;

/// The one that is loading, and the others, which are waiting for it.
fn stampede(server: &Server) -> (Worker, Vec<Worker>) {
    let start = |_| Worker::start(&["stampede"], &[("REDIS_URL", &server.url())]);
    let mut workers: Vec<_> = (0..4).map(start).collect();
    wait_for("all to start", || workers.iter().all(|worker| worker.has_said("started")));
    (take_loader(&mut workers), workers)
}

fn take_loader(workers: &mut Vec<Worker>) -> Worker {
    let find = |workers: &[Worker]| workers.iter().position(|worker| worker.has_said("loading"));
    wait_for("a load", || find(workers).is_some());
    workers.remove(find(workers).unwrap())
}

fn expect_one_load(mut loader: Worker, waiters: Vec<Worker>) {
    assert!(!waiters.iter().any(|waiter| waiter.has_said("loading")));
    loader.tell("the row");
    for waiter in waiters {
        assert_eq!(waiter.finish(), ["started", r#"answers ["the row"]"#]);
    }
    assert_eq!(loader.finish().iter().filter(|line| *line == "loading").count(), 1);
}

fn lease_end(server: &Server) -> u64 {
    server.query(&["PEXPIRETIME", "cache:hot:1"])
}

#[test]
fn they_make_one_load_even_when_it_outlasts_its_lease() {
    let server = Server::start();
    let (loader, waiters) = stampede(&server);
    let first_end = lease_end(&server);
    wait_for("renewals", || lease_end(&server) > first_end + 2 * LEASE_MILLIS);
    expect_one_load(loader, waiters);
}

#[test]
fn one_takes_over_from_a_killed_loader_within_the_lease() {
    let server = Server::start();
    let (loader, mut waiters) = stampede(&server);
    loader.kill();
    assert!(server.query::<i64>(&["PTTL", "cache:hot:1"]) <= LEASE_MILLIS as i64);
    expect_one_load(take_loader(&mut waiters), waiters);
}
