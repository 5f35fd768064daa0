//! The simulation's workload and checker on real processes, while Redis and they are struck in
//! turn. `SOAK_ROUNDS` sets the number of rounds of faults, each of about 15 seconds.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use fleet::{Bounds, Coverage, Event, Span, check};
use test_servers::{Proxy, Server, wait_for};

use crate::worker::Worker;

/// Wide, since the machine may be busy with other tests.
const BOUNDS: Bounds = Bounds { notice: Duration::from_secs(2), settling: Duration::from_secs(4) };
const FAULT: Duration = Duration::from_millis(1_200);

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

/// Neither memory nor tasks grow between the first half of a process's life and its end.
fn check_health(lines: &[String]) {
    let sample = |line: &String| {
        let (kilobytes, tasks) = line.strip_prefix("health ")?.split_once(' ')?;
        Some((kilobytes.parse::<u64>().ok()?, tasks.parse::<u64>().ok()?))
    };
    let samples: Vec<_> = lines.iter().filter_map(sample).collect();
    let (middle, last) = (samples[samples.len() / 2], samples[samples.len() - 1]);
    let most_tasks = samples.iter().map(|(_, tasks)| *tasks).max().unwrap();
    println!("memory {} kB, then {} kB; at most {most_tasks} tasks", middle.0, last.0);
    assert!(last.0 < middle.0 + 4_000 && most_tasks < 100);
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
    let rounds: u32 = std::env::var("SOAK_ROUNDS").map_or(1, |text| text.trim().parse().unwrap());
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
