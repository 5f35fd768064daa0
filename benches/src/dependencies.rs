//! The tables of what an entry's dependencies cost.

use std::time::Duration;

use test_servers::{Proxy, Server};

use crate::builds::Build;
use crate::cases::invalidations::ENTRIES;
use crate::table::{Samples, grouped, heading, interleave, row};
use crate::worker::Worker;

/// The last is past the bound.
const INPUTS: [u64; 5] = [0, 1, 10, 1_000, 10_000];
/// Long enough for the proxy to tell one round trip from the next.
const REPLY_DELAY: Duration = Duration::from_millis(30);

fn ask(worker: &mut Worker, contender: &str, kind: &str, inputs: u64, calls: u64) -> Vec<f64> {
    worker.run(&format!("nested {contender} {kind} {inputs} {calls}"))
}

fn print_counts(title: &str, mut count: impl FnMut(u64) -> u64) {
    println!("| {title} | {} |", INPUTS.map(|inputs| grouped(count(inputs))).join(" | "));
}

pub fn print(build: &Build, rounds: u16) {
    by_number_of_inputs(build, rounds);
    first_dependency(build, rounds);
    batches(build);
    invalidations(build, rounds.min(3));
}

fn by_number_of_inputs(build: &Build, rounds: u16) {
    let server = Server::start();
    let columns = INPUTS.map(grouped);
    heading("Dependencies", &columns.each_ref().map(String::as_str));
    let time =
        |title: &str, mut worker: Worker, (contender, kind), budget: u64, per_input: bool| {
            let mut measure = |inputs: u64| {
                ask(&mut worker, contender, "hit", inputs, 1);
                let calls = if per_input { (budget / (10 + inputs)).max(3) } else { budget };
                ask(&mut worker, contender, kind, inputs, calls)
            };
            let scale = |figures: Vec<f64>| vec![figures[0] * if per_input { 1.0 } else { 1e3 }];
            row(title, &interleave(rounds, &INPUTS, |inputs| scale(measure(inputs)))[0]);
        };
    let (memory, on) =
        (|| Worker::in_memory(build), |mode| Worker::start(build, mode, &server.url()));
    time("Memory hit, ns", memory(), ("Seawall", "hit"), 200_000, false);
    time("Memory miss, µs", memory(), ("Seawall", "miss"), 100_000, true);
    time("The same in `cached`, which follows none", memory(), ("cached", "miss"), 100_000, true);
    time("Two-tier miss, µs", on("tiered"), ("Seawall", "miss"), 5_000, true);
    time("Redis hit, µs", on("redis"), ("Seawall", "hit"), 10_000, true);

    print_counts("Bytes of an entry in memory", |inputs| {
        let mut worker = memory();
        ask(&mut worker, "Seawall", "hit", inputs, 1);
        ask(&mut worker, "Seawall", "miss", inputs, 1_000_000 / (50 + inputs))[1] as u64
    });
    server.run("FLUSHALL");
    let mut worker = on("tiered");
    worker.run(&format!("load-inputs {}", INPUTS[INPUTS.len() - 1]));
    print_counts("Bytes of a record in Redis", |inputs| {
        // Loaded just now, because a record that is past the bound lasts only a second.
        ask(&mut worker, "Seawall", "hit", inputs, 1);
        server.query(&["STRLEN", &format!("cache:sum:{inputs}:0")])
    });
    drop(worker);

    let proxy = Proxy::to(server.port);
    let count_round_trips = |title: &str, mode: &str, kind: &str| {
        server.run("FLUSHALL");
        let mut worker = Worker::start(build, mode, &proxy.url());
        print_counts(title, |inputs| {
            proxy.delay_replies(Duration::ZERO);
            ask(&mut worker, "Seawall", "hit", inputs, 1);
            proxy.delay_replies(REPLY_DELAY);
            let before = proxy.round_trips();
            ask(&mut worker, "Seawall", kind, inputs, 1);
            proxy.round_trips() - before
        });
    };
    count_round_trips("Round trips of a two-tier miss", "tiered", "miss");
    count_round_trips("Round trips of a Redis hit", "redis", "hit");
}

/// Each measurement has a new process, whose growth is the memory used.
fn first_dependency(build: &Build, rounds: u16) {
    heading("A load's first dependency", &["None", "One that all share", "One of its own"]);
    let measure = |input| Worker::in_memory(build).run(&format!("first-dependency {input}"));
    let figures = interleave(rounds, &["none", "shared", "own"], measure);
    for (cells, title, unit) in
        [(&figures[0], "Memory miss, ns", "ns"), (&figures[1], "Bytes of an entry", "bytes")]
    {
        let beside_none = |compare: fn(&Samples, &Samples) -> Samples| {
            cells.iter().map(|it| compare(it, &cells[0])).collect::<Vec<_>>()
        };
        row(title, cells);
        row(&format!("Extra {unit}"), &beside_none(Samples::minus));
        row("As a multiple", &beside_none(Samples::over));
    }
}

/// The calls in the batch's body are memory hits, so the traffic is all the batch's own.
fn batches(build: &Build) {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    heading(
        "A batch with one cached call for each row",
        &["Bytes to Redis", "For each key", "Round trips", "Rows that a second process loads"],
    );
    for keys in [50, 500, 5_000] {
        server.run("FLUSHALL");
        proxy.delay_replies(Duration::ZERO);
        let mut worker = Worker::start(build, "tiered", &proxy.url());
        worker.run(&format!("load-inputs {keys}"));
        // A batch of another key first, which opens the connections and sends the scripts.
        worker.run(&format!("batch {keys} {}", keys + 1));

        proxy.delay_replies(REPLY_DELAY);
        let bytes_before = proxy.request_bytes();
        let round_trips_before = proxy.round_trips();
        let batch = format!("batch 0 {keys}");
        worker.run(&batch);
        let bytes = proxy.request_bytes() - bytes_before;
        let round_trips = proxy.round_trips() - round_trips_before;
        let loaded = Worker::start(build, "tiered", &server.url()).run(&batch)[0] as u64;
        let cells = [bytes, bytes / keys, round_trips, loaded].map(grouped);
        println!("| {} keys | {} |", grouped(keys), cells.join(" | "));
    }
}

fn invalidations(build: &Build, rounds: u16) {
    heading(
        "Hits among 1,000,000 entries, while another thread invalidates",
        &[
            "A hit beside other work, ns",
            "During, as a multiple",
            "In the second after",
            "An invalidation, ns",
        ],
    );
    for source in ["tags", "keys"] {
        let mut worker = Worker::in_memory(build);
        worker.run(&format!("load-sources {source} 0 {ENTRIES}"));
        for (count, first, dependents) in [
            (100_000, ENTRIES, "no dependent"),
            (1_000_000, ENTRIES, "no dependent"),
            (100_000, ENTRIES - 100_000, "one dependent each"),
        ] {
            let sources = format!("{source} {first} {}", first + count);
            let figures = interleave(rounds, &[()], |()| {
                worker.run(&format!("load-sources {sources}"));
                // Background work from the last round must not slow the hits that are the baseline.
                std::thread::sleep(Duration::from_secs(1));
                worker.run(&format!("hits-beside-invalidations {sources}"))
            });
            let [before, during, after, invalidation] = [0, 1, 2, 3].map(|it| &figures[it][0]);
            row(
                &format!("{} {source}, {dependents}", grouped(count)),
                &[before.clone(), during.over(before), after.over(before), invalidation.clone()],
            );
        }
    }
}
