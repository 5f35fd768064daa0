//! Behind the rules of the large hosts, and on Clusters that announce themselves in unusual ways. The
//! behaviour suite runs behind those rules too.

use futures_util::future::join_all;
use seawall::{Mode, cached};
use test_servers::{Cluster, Host, Server, redis};

use crate::support::{Db, Logs, ms, row, secs, start, until};
use crate::traffic::{cache, get};
use crate::{expect_caching, patient, refusal};

#[test]
fn the_stand_in_refuses_what_the_hosts_do() {
    let server = Server::start();
    let host = Host::before(server.port);
    let mut connection = redis::Client::open(host.url()).unwrap().get_connection().unwrap();
    let mut run = |script: &str, keys: &[&str]| {
        redis::cmd("EVAL").arg(script).arg(keys.len()).arg(keys).exec(&mut connection).is_ok()
    };
    let read = "return redis.pcall('GET', '{a}1')";
    let outcomes = [&["{a}1", "{a}2"][..], &["{a}1", "b"], &[], &["{a}2"]].map(|it| run(read, it));
    assert_eq!((outcomes, host.violations().len()), ([true, false, false, false], 3));
}

#[tokio::test]
async fn many_hits_at_once_and_a_clear_work_behind_the_rules() {
    for refuses_mget in [false, true] {
        let (server, db) = (Server::start(), Db::new());
        let host = Host::before(server.port);
        if refuses_mget {
            host.refuse_mget_across_slots();
        }
        let process = start(patient(host.url()).mode(Mode::Redis)).await;
        let read_all = || process.run(join_all((0..500).map(|id| get(&db, id))));
        for _ in 0..3 {
            assert_eq!((read_all().await.swap_remove(99), db.queries()), (row("old"), 500));
        }
        process.run(cache().clear()).await.unwrap();
        assert_eq!(server.entry_keys(), [""; 0]);
        expect_caching(&process).await;
        assert_eq!(process.enter(|| cache().stats()).backend_errors, 0);
        assert_eq!(host.violations().is_empty(), !refuses_mget);
        assert!(host.violations().iter().all(|it| it.starts_with("MGET")));
    }
}

#[tokio::test]
async fn a_hosts_own_refusal_is_logged_without_the_key_or_the_value() {
    #[cached(name = "person", ttl = "1h")]
    async fn person(email: &str) -> String {
        format!("Ann Leeuw of {}", email.len())
    }
    let server = Server::start();
    let host = Host::before(server.port);
    for command in ["GET", "EVALSHA"] {
        let logs = Logs::capture(tracing::Level::INFO);
        let process = start(patient(host.url())).await;
        let refused = "ERR over your plan's quota: {}";
        let people =
            seawall::Cache::<String, String>::builder(command).ttl(secs(60)).build().unwrap();
        process.run(person("warm")).await;
        process
            .run(people.get_or_load_scoped(&"ann@example.org".to_owned(), async || {
                host.refuse(command, refused);
                Ok::<_, ()>("Ann Leeuw".to_owned())
            }))
            .await
            .unwrap();
        process.run(person("ann@example.org")).await;
        host.stop_refusing();
        let text = logs.text();
        assert!(text.contains("ERR over your plan's quota"), "{text}");
        assert!(!["ann@", "example", "Ann", "Leeuw"].iter().any(|it| text.contains(it)), "{text}");
    }
}

#[tokio::test]
async fn invalidations_work_where_pub_sub_is_sharded() {
    let (server, db) = (Server::start(), Db::new());
    let host = Host::before(server.port);
    host.shard_publish();
    let (writer, reader) = (start(patient(host.url())).await, start(patient(host.url())).await);
    for how in ["invalidate", "expire", "put", "clear"] {
        reader.run(get(&db, 1)).await.unwrap();
        db.set(1, how);
        let write = async {
            match how {
                "invalidate" => cache().invalidate(&1).await,
                "expire" => cache().expire(&1).await,
                "put" => cache().put(&1, Some(how.into())).await,
                _ => cache().clear().await,
            }
        };
        writer.run(write).await.unwrap();
        until(async || reader.run(get(&db, 1)).await == row(how)).await;
    }
    writer.run(seawall::invalidate_tag("eu")).await.unwrap();
    let backend = patient(host.url()).into_settings().unwrap().backend.unwrap();
    seawall::testing::conformance(&*backend).await;
}

#[tokio::test]
async fn a_host_that_checks_scripts_is_named_with_its_setting() {
    let server = Server::start();
    let host = Host::before(server.port);
    host.check_scripts();
    assert!(refusal(patient(host.url())).await.contains("script_check_enable"));
}

#[tokio::test]
async fn an_idle_process_only_reads_its_marks_on_a_cluster() {
    let cluster = Cluster::start();
    let process = start(patient(cluster.url())).await;
    let count = |field| cluster.nodes.iter().map(|node| node.count(field)).sum::<u64>();
    let after_heartbeats = async |heartbeats| {
        let pings = count("cmdstat_ping");
        while count("cmdstat_ping") < pings + heartbeats {
            tokio::time::sleep(ms(100)).await;
        }
    };
    let others = || {
        let lines: String = cluster.nodes.iter().map(|node| node.info("commandstats")).collect();
        // The test's own connections send `CLIENT`, and a connection sends `TIME` now and then.
        let is_other = |line: &&str| {
            !["_ping", "_info", "_client", "_get", "_time"].iter().any(|it| line.contains(it))
        };
        let mut others: Vec<_> = lines.lines().filter(is_other).map(str::to_owned).collect();
        others.sort();
        others
    };
    expect_caching(&process).await;
    after_heartbeats(2).await;
    let (before, reads) = (others(), count("cmdstat_get"));
    after_heartbeats(3).await;
    assert_eq!(others(), before);
    assert!(count("cmdstat_get") - reads <= 3 * 4, "each master's mark is read once a second");
}

#[tokio::test]
async fn nodes_that_announce_no_address_are_found() {
    for kind in ["hostname", "unknown-endpoint"] {
        let (cluster, db) = (Cluster::start(), Db::new());
        for node in &cluster.nodes {
            node.run(&format!("CONFIG SET cluster-preferred-endpoint-type {kind}"));
        }
        // Nothing listens at the first seed, so its host is no guess for a redirect's.
        let first_seed = format!("//127.0.0.2:{},", test_servers::free_port());
        let url = cluster.url().replace("//", &first_seed);
        let _process = start(patient(url).mode(Mode::Redis)).await.isolate();
        let (slot, from) = cluster.place_of("cache:row:1");
        get(&db, 1).await.unwrap();
        for step in [Cluster::begin_migration, Cluster::move_keys, Cluster::end_migration] {
            step(&cluster, slot, from, (from + 1) % 3);
            assert_eq!((get(&db, 1).await, db.queries()), (row("old"), 1), "{kind}");
        }
    }
}
