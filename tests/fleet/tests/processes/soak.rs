//! The simulation's workload and checker on real processes, while Redis and they are struck in
//! turn. `SOAK_ROUNDS` sets the number of rounds of faults, each of about 15 seconds. A calm of 8 seconds
//! for each round follows.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use fleet::{Bounds, Coverage, Event, Span, check};
use test_servers::{Proxy, Server, wait_for};

use crate::worker::Worker;

/// Wide, since the machine may be busy with other tests.
const BOUNDS: Bounds = Bounds { notice: Duration::from_secs(2), settling: Duration::from_secs(4) };
/// The churn's tags and tokens outlast its entries by about a minute.
const LONGEST_CHURN_KEY: Duration = Duration::from_secs(80);
const FAULT: Duration = Duration::from_millis(1_200);

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

/// Nothing grows between the middle of a process's life and its end.
fn check_health(lines: &[String]) {
    let numbers = |line: &str| line.split(' ').map(|word| word.parse().unwrap()).collect();
    let samples: Vec<Vec<u64>> =
        lines.iter().filter_map(|line| line.strip_prefix("health ")).map(numbers).collect();
    let (earlier, later) = samples.split_at(samples.len() / 2);
    // The slack for descriptors is the spare connections', which come and go.
    let measures = [("kB", 4_000), ("tasks", 40), ("descriptors", 8), ("threads", 2)];
    for (place, (name, slack)) in measures.into_iter().enumerate() {
        let [before, after] =
            [earlier, later].map(|half| half.iter().map(|it| it[place]).max().unwrap());
        println!("at most {before} {name} in the first half, and {after} in the second");
        assert!(after <= before + slack, "{name} grow");
    }
}

/// With no fault to empty Redis, the keys that are never used again must leave it by themselves.
fn check_keys(server: &Server, seconds: u64) {
    let count = |_| {
        sleep(Duration::from_secs(1));
        server.query::<u64>(&["DBSIZE"])
    };
    let counts: Vec<_> = (0..seconds).map(count).collect();
    println!("keys in Redis, each 20 s: {:?}", counts.iter().step_by(20).collect::<Vec<_>>());
    let mut settled = counts.iter().skip(LONGEST_CHURN_KEY.as_secs() as usize);
    let first = settled.next().copied().unwrap_or_default();
    assert!(settled.all(|count| *count < first * 5 / 4), "the keys grow");

    let keys: Vec<_> =
        server.entry_keys().into_iter().filter(|key| key.contains("churn")).collect();
    assert!(keys.len() > 20);
    for key in keys {
        let millis: i64 = server.query(&["PTTL", &key]);
        assert!(millis != -1 && millis < LONGEST_CHURN_KEY.as_millis() as i64, "{key}: {millis}");
    }
}

fn live_leases(server: &Server) -> usize {
    let is_leased = |text: &String| {
        let lease_end = text.split(' ').nth(6).and_then(|field| field.parse().ok());
        lease_end.is_some_and(|end| Duration::from_millis(end) > now())
    };
    server.keys().iter().filter_map(|key| server.get(key)).filter(is_leased).count()
}

#[test]
fn a_real_fleet_keeps_the_guarantees_under_faults() {
    let rounds: u64 = std::env::var("SOAK_ROUNDS").map_or(1, |text| text.trim().parse().unwrap());
    let (mut server, database) = (Server::start(), Server::start());
    let proxy = Proxy::to(server.port);
    let start = |backend| {
        let variables = [("REDIS_URL", &*proxy.url()), ("SEAWALL_BACKEND", backend)];
        Worker::start(&["soak", &database.url()], &variables)
    };
    let mut survivors = [start("tiered"), start("tiered"), start("redis")];
    let (mut lines, mut history) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let victim = start("tiered");
        sleep(FAULT * 2);
        lines.extend(victim.kill());
        history.push(Event::Loss { at: now() });
        for fault in ["flush", "freeze", "kill", "cut"] {
            let began = now();
            match fault {
                "flush" => server.run("FLUSHALL"),
                "freeze" => server.freeze(),
                "kill" => server.kill(),
                _ => proxy.cut(),
            }
            sleep(FAULT);
            match fault {
                "flush" => server.run("SCRIPT FLUSH"),
                "freeze" => server.thaw(),
                "kill" => server.restart(),
                _ => proxy.mend(),
            }
            let span = Span { began, ended: now() + BOUNDS.settling };
            history
                .extend([Event::Cut { process: None, span }, Event::Deaf { process: None, span }]);
            sleep(FAULT);
        }
        sleep(BOUNDS.settling);
    }
    check_keys(&server, 8 * rounds);

    survivors.iter_mut().for_each(|worker| worker.tell("stop"));
    wait_for("all to settle", || survivors.iter().all(|worker| worker.has_said("settled")));
    sleep(BOUNDS.notice);
    survivors.iter_mut().for_each(|worker| worker.tell("read"));
    for worker in survivors {
        let said = worker.finish();
        check_health(&said);
        lines.extend(said);
    }
    assert_eq!(live_leases(&server), 0);

    let events = lines.iter().filter(|line| line.starts_with('{'));
    history.extend(events.map(|line| serde_json::from_str::<Event>(line).unwrap()));
    let mut coverage = Coverage::default();
    check(&history, BOUNDS, &mut coverage).unwrap();
    println!("{} events; {coverage:?}", history.len());
    assert!(coverage.own_writes > 0 && coverage.backend_reads > 0 && coverage.heard_notices > 0);
}
