//! Which cases make up each table.

use std::path::Path;
use std::time::Duration;

use test_servers::{Proxy, Server};

use crate::builds::Builds;
use crate::cases::replay::{CAPACITIES, TENFOLD_CAPACITY, TEXT_CAPACITY};
use crate::lineup::Lineup;
use crate::table::{Samples, grouped, heading, interleave, row};
use crate::trace::Trace;
use crate::worker::Worker;
use crate::{Result, chart};

const CACHED: (&str, &str) = ("`cached`", "cached");
const QUICK_CACHE: (&str, &str) = ("`quick_cache`", "quick_cache");

pub fn mixed(builds: &Builds, rounds: u16, traces: &[Trace]) {
    let mut lineup = Lineup::of(builds).with_peers(builds, &[CACHED, QUICK_CACHE]);
    let cached = lineup.column(CACHED.0);
    let mut columns = lineup.titles();
    columns.push("Seawall to `cached`");
    heading("Hits and misses, ns per call", &columns);
    let print = |title: &str, mut cells: Vec<Samples>| {
        cells.push(cells[0].over(&cells[cached]));
        row(title, &cells);
    };

    for Trace { name, path, .. } in traces {
        for &capacity in CAPACITIES {
            let times = lineup.measure(rounds, "replay", &format!("{capacity} {path}"));
            print(&format!("{name}, {} entries", grouped(capacity)), times);
        }
        let times = lineup.measure(rounds.min(5), "replay-tenfold", path);
        print(&format!("{name} tenfold, {} entries", grouped(TENFOLD_CAPACITY)), times);
    }
    let Trace { name, path, .. } = &traces[0];
    let title = format!("{name}, {} entries, `&str` key, `String` value", grouped(TEXT_CAPACITY));
    print(&title, lineup.measure(rounds, "replay-text", path));

    for (capacity, warm_up_rounds) in [(100_000, 3), (1_000_000, 20)] {
        lineup.measure(warm_up_rounds, "zipf", &format!("{capacity} 1"));
        for (title, threads) in [("1 thread", 1), ("2 threads", 2)] {
            let times = lineup.measure(rounds, "zipf", &format!("{capacity} {threads}"));
            print(&format!("Zipf, {} entries, {title}", grouped(capacity)), times);
        }
    }
}

pub fn hits(builds: &Builds, rounds: u16, chart: Option<&Path>) -> Result<()> {
    const TIERED: &str = "Seawall, two tiers";
    let server = Server::start();
    let mut lineup = Lineup::of(builds)
        .with(TIERED, "Seawall", Worker::start(&builds.current, "tiered", &server.url()))
        .with_peers(builds, &[CACHED, ("moka", "moka"), QUICK_CACHE, ("`HashMap`", "HashMap")]);
    heading("Memory hit, ns", &lineup.titles());
    let mut groups = Vec::new();
    for (title, arguments) in [
        ("1 thread", "number 1 10000"),
        ("2 threads", "number 2 10000"),
        ("2 threads, one key", "number 2 1"),
        ("2 threads, one key, `String` value", "string 2 1"),
        ("`&str` key, `Arc` value", "text 1 10000"),
    ] {
        let times = lineup.measure(rounds, "hit", arguments);
        row(title, &times);
        groups.push((title, times));
    }
    let ratios = [("`cached` to Seawall", CACHED.0), ("Two tiers to memory", TIERED)];
    heading("Memory hit, ratio of times", &ratios.map(|(title, _)| title));
    for (title, times) in &groups {
        let cells = ratios.iter().map(|(_, other)| times[lineup.column(other)].over(&times[0]));
        row(title, &cells.collect::<Vec<_>>());
    }
    hits_tenfold(builds, rounds);
    heading("Size of the future, bytes", &["Seawall", "`cached`", "Not annotated"]);
    let sizes = Worker::in_memory(&builds.current).run("future-sizes");
    println!("| `u64` to `u64` | {} | {} | {} |", sizes[0], sizes[1], sizes[2]);
    if let Some(path) = chart {
        std::fs::write(path, chart::bars("Nanoseconds per memory hit", &lineup.titles(), &groups))?;
    }
    Ok(())
}

/// Two tiers are left out: loading this many keys through Redis takes longer than `local_ttl`.
fn hits_tenfold(builds: &Builds, rounds: u16) {
    let mut lineup = Lineup::of(builds).with_peers(builds, &[CACHED, QUICK_CACHE]);
    let mut columns = lineup.titles();
    columns.push("`cached` to Seawall");
    heading("Memory hit among 100,000 keys, ns", &columns);
    for (title, threads) in [("1 thread", 1), ("2 threads", 2)] {
        let mut cells = lineup.measure(rounds, "hit", &format!("number {threads} 100000"));
        cells.push(cells[lineup.column(CACHED.0)].over(&cells[0]));
        row(title, &cells);
    }
}

pub fn misses(builds: &Builds, rounds: u16) {
    const LOGGED: (&str, &str) = ("Seawall, logging at info", "Seawall-logged");
    let peers = [LOGGED, ("moka `get_with`", "moka"), ("The same with LRU", "moka-lru"), CACHED];
    let mut lineup = Lineup::of(builds).with_peers(builds, &peers);
    heading("Memory miss, ns", &lineup.titles());
    for (capacity, rounds) in [(10_000, rounds), (100_000, rounds.min(5))] {
        let times = &lineup.measure(rounds, "miss", &capacity.to_string());
        let multiples = |ours: &Samples| times.iter().map(|it| ours.over(it)).collect::<Vec<_>>();
        row(&format!("Load and store in a full cache of {}", grouped(capacity)), times);
        row("Seawall's time, as a multiple", &multiples(&times[0]));
        row("The same, logging at info", &multiples(&times[lineup.column(LOGGED.0)]));
    }
}

pub fn redis(builds: &Builds, rounds: u16) {
    let (build, server) = (&builds.current, Server::start());
    let far = Proxy::to(server.port);
    far.delay_replies(Duration::from_millis(1));
    let [mut worker, mut other] = [(); 2].map(|()| Worker::start(build, "redis", &server.url()));
    let mut far_worker = Worker::start(build, "redis", &far.url());
    heading("Redis, thousands of calls a second", &["Seawall", "By hand", "`cached`"]);
    for (title, case, callers) in [
        ("Hits, 1 caller", "redis", 1),
        ("Hits, 256 callers", "redis", 256),
        ("10% misses, 256 callers, 1 ms away", "redis-mixed", 256),
    ] {
        let worker = if case == "redis" { &mut worker } else { &mut far_worker };
        let measure = |contender: &str| worker.run(&format!("{case} {contender} {callers}"));
        let rates = &interleave(rounds, &["Seawall", "hand", "cached"], measure)[0];
        row(title, rates);
        let multiples: Vec<_> = rates.iter().map(|it| rates[0].over(it)).collect();
        row("Seawall's rate, as a multiple", &multiples);
        server.run("FLUSHALL");
    }

    heading("A Redis miss, µs", &["Seawall"]);
    for (title, url) in [("On loopback", server.url()), ("1 ms away", far.url())] {
        let mut worker = Worker::start(build, "redis", &url);
        row(title, &interleave(rounds.min(9), &[()], |()| worker.run("redis-miss"))[0]);
    }

    heading("A waiter in another process, ms", &["Seawall", "Polling every 50 ms"]);
    let mut key = 0;
    let delays = interleave(rounds, &["Seawall", "polling"], |contender| {
        key += 1;
        worker.begin(&format!("slow-load {key}"));
        test_servers::wait_for("the lease", || server.get(&format!("cache:slow:{key}")).is_some());
        let delay = other.run(&format!("wait {contender} {key}"));
        worker.finish();
        delay
    });
    row("From the load's end to its answer", &delays[0]);

    let proxy = Proxy::to(server.port);
    let mut worker = Worker::start(build, "redis", &proxy.url());
    worker.run("slow-load 0");
    proxy.delay_replies(Duration::from_millis(50));
    let before = proxy.round_trips();
    worker.run(&format!("slow-load {}", key + 1));
    let unforeseen = proxy.round_trips() - before;
    worker.run("slow-invalidate 0");
    let before = proxy.round_trips();
    worker.run("slow-load 0");
    let foreseen = proxy.round_trips() - before;
    println!(
        "\nA Redis miss takes {unforeseen} round trips, and {foreseen} after an invalidation."
    );
}

pub fn idle(builds: &Builds, rounds: u16) {
    let (build, server) = (&builds.current, Server::start());
    heading(
        "Memory hit on one key, ns",
        &["Plain", "`idle`", "`idle` and `hash_key`", "moka `time_to_idle`"],
    );
    let mut worker = Worker::in_memory(build);
    let read = |contender: &str| worker.run(&format!("hot-key {contender} 20"));
    row("1 thread", &interleave(rounds, &["plain", "idle", "hashed", "moka"], read)[0]);

    heading("Two processes read one key for 5 s, `idle = \"1s\"`", &["Reads", "Writes in Redis"]);
    for (title, mode) in [("Two tiers", "tiered"), ("Redis alone", "redis")] {
        let mut workers = [(); 2].map(|()| Worker::start(build, mode, &server.url()));
        let writes = || server.count("rdb_changes_since_last_save");
        let before = writes();
        workers.iter_mut().for_each(|worker| worker.begin("hot-key idle 5000"));
        let reads: f64 = workers.iter_mut().map(|worker| worker.finish()[1]).sum();
        println!("| {title} | {} | {} |", grouped(reads as u64), writes() - before);
    }
}

/// Each measurement has a new process, whose growth is the memory used.
pub fn scale(builds: &Builds, rounds: u16) {
    let mut contenders: Vec<_> = builds.tiers().map(|build| (build, "Seawall")).collect();
    contenders.push((&builds.current, "moka"));
    heading("Scale", &builds.tiers().map(|it| &*it.title).chain(["moka"]).collect::<Vec<_>>());
    let measure = |case: &str, count: u32| {
        interleave(rounds, &contenders, |(build, name)| {
            Worker::in_memory(build).run(&format!("{case} {name} {count}"))
        })
    };
    let units =
        ["bytes each", "ns per store", "ns per hit", "bytes each after 2,000,000 more keys"];
    for (count, text) in [(100_000, "100,000"), (1_000_000, "1,000,000")] {
        for (figure, unit) in measure("entries", count).iter().zip(units) {
            row(&format!("{text} entries, {unit}"), figure);
        }
    }
    let bytes = Worker::in_memory(&builds.current).run("entry-bytes 10000000")[0];
    let unmeasured = " |".repeat(contenders.len() - 1);
    println!("| 10,000,000 entries, bytes each | {bytes:.0} |{unmeasured}");
    for (count, text) in [(1_000, "1,000"), (10_000, "10,000")] {
        for (figure, unit) in measure("waiters", count).iter().zip(["bytes each", "ns each"]) {
            row(&format!("{text} waiters, {unit}"), figure);
        }
    }
}

/// Each cell has a new process, and is measured once, since a busy machine does not change it.
pub fn max_bytes(builds: &Builds) {
    let ways = || builds.tiers().flat_map(|build| [(build, "serde"), (build, "weigher")]);
    let columns: Vec<_> = ways().map(|(build, by)| format!("{}, by {by}", build.title)).collect();
    heading("Memory held, % of 64 MiB", &columns.iter().map(String::as_str).collect::<Vec<_>>());
    for value in ["String", "Vec<u8>"] {
        for (size, text) in [(50, "50 bytes"), (5_000, "5 KB"), (4 << 20, "4 MiB")] {
            let cell = |(build, by)| {
                let held = Worker::in_memory(build).run(&format!("max-bytes {value} {by} {size}"));
                format!("{:.0}", held[0])
            };
            println!(
                "| `{value}` of {text} | {} |",
                ways().map(cell).collect::<Vec<_>>().join(" | ")
            );
        }
    }
}
