//! Two real processes write 500 rows a second, or 50 unoptimised, while Redis is struck.
//! Five seconds after it is whole again,
//! neither they nor a new process get an old value. Each drill prints its counts as a table's row.

use std::thread::sleep;
use std::time::Duration;

use test_servers::{Cluster, Sentinels, Server, wait_for};

use crate::worker::Worker;

const SECOND: Duration = Duration::from_secs(1);

/// `strike` returns once Redis is whole again.
fn drill(name: &str, url: &str, strike: impl FnOnce()) {
    let origin = Server::start();
    let start =
        |job: &[&str]| Worker::start(&[job, &[&*origin.url()]].concat(), &[("REDIS_URL", url)]);
    let mut workers = ["0", "1"].map(|parity| start(&["drill", parity]));
    wait_for("the workers", || workers.iter().all(|worker| worker.has_said("working")));
    sleep(SECOND);
    strike();
    workers.iter_mut().for_each(|worker| worker.tell("whole"));
    sleep(5 * SECOND);
    let new = start(&["count-old"]);
    workers.iter_mut().for_each(|worker| worker.tell("count"));
    let numbers = |worker: Worker| -> Vec<u64> {
        worker.finish().last().unwrap().split(' ').map(|it| it.parse().unwrap()).collect()
    };
    let [one, other] = workers.map(numbers);
    let [writes, reads, loads, old_reads, old] = [0, 1, 2, 3, 4].map(|at| one[at] + other[at]);
    let old_in_new = numbers(new)[0];
    println!("| {name} | {writes} | {reads} | {loads} | {old_reads} | {} |", old + old_in_new);
    assert_eq!((old, old_in_new), (0, 0));
    assert!(writes > 200);
}

fn is_master(server: &Server) -> bool {
    server.info("replication").contains("role:master")
}

/// So that the master takes a second of writes which its replica never gets.
fn let_lag(replica: &Server) {
    replica.run("CONFIG SET masteruser nobody");
    replica.run("CONFIG SET masterauth wrong");
    replica.run("CLIENT KILL TYPE master");
    sleep(SECOND);
}

#[test]
fn a_master_is_killed() {
    let mut cluster = Cluster::start();
    drill("One of three masters is killed for 3 s", &cluster.url(), || {
        cluster.nodes[0].kill();
        sleep(3 * SECOND);
        cluster.nodes[0].restart();
        cluster.wait_until_ok();
    });
}

#[test]
fn a_master_is_frozen() {
    let cluster = Cluster::start();
    drill("One of three masters is frozen for 3 s", &cluster.url(), || {
        cluster.nodes[1].freeze();
        sleep(3 * SECOND);
        cluster.nodes[1].thaw();
        cluster.wait_until_ok();
    });
}

#[test]
fn slots_move() {
    let cluster = Cluster::start();
    drill("300 slots move", &cluster.url(), || {
        for slot in 0..300 {
            cluster.begin_migration(slot, 0, 2);
            cluster.end_migration(slot, 0, 2);
        }
    });
}

#[test]
fn sentinel_fails_over_as_planned() {
    let servers = Sentinels::start();
    servers.wait_until_ready_to_fail_over();
    drill("`SENTINEL FAILOVER`", &servers.url(), || {
        let ask = || servers.sentinels[0].try_run::<()>(&["SENTINEL", "FAILOVER", "main"]);
        wait_for("a sentinel to agree", || ask().is_ok());
        servers.wait_until_failed_over();
    });
}

#[test]
fn sentinel_replaces_a_dead_master_with_a_replica_that_lags() {
    let mut servers = Sentinels::start();
    servers.wait_until_ready_to_fail_over();
    drill("Sentinel's master is killed, with its replica 1 s behind", &servers.url(), || {
        let_lag(&servers.replica);
        servers.master.kill();
        servers.wait_until_failed_over();
    });
}

#[test]
fn a_cluster_fails_over_as_planned() {
    let mut cluster = Cluster::start();
    cluster.add_replica_of(0);
    drill("`CLUSTER FAILOVER`", &cluster.url(), || {
        cluster.nodes[3].run("CLUSTER FAILOVER");
        wait_for("the promotion", || is_master(&cluster.nodes[3]));
    });
}

#[test]
fn a_cluster_replaces_a_dead_master_with_a_replica_that_lags() {
    let mut cluster = Cluster::start();
    cluster.add_replica_of(0);
    drill("A Cluster's master is killed, with its replica 1 s behind", &cluster.url(), || {
        let_lag(&cluster.nodes[3]);
        cluster.nodes[0].kill();
        wait_for("the promotion", || is_master(&cluster.nodes[3]));
    });
}

#[test]
fn a_server_restarts_from_a_snapshot() {
    let mut server = Server::start();
    drill("A restart from a snapshot that is 3 s old", &server.url(), || {
        server.run("SAVE");
        sleep(3 * SECOND);
        server.restart();
    });
}

#[test]
fn a_process_that_was_frozen_hears_its_notices_before_its_first_read() {
    let (server, origin) = (Server::start(), Server::start());
    let start = |job| Worker::start(&[job, &origin.url()], &[("REDIS_URL", &server.url())]);
    let mut reader = start("read-on-request");
    wait_for("the first read", || reader.has_said("0"));
    reader.signal("STOP");
    start("write-many").finish();
    sleep(SECOND);
    reader.tell("read");
    reader.signal("CONT");
    assert_eq!(reader.finish(), ["0", "1"]);
}
