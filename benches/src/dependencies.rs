//! The table of what an entry's dependencies cost.

use std::time::Duration;

use test_servers::{Proxy, Server};

use crate::builds::Build;
use crate::table::{grouped, heading, interleave, row};
use crate::worker::Worker;

/// The last is past the bound.
const INPUTS: [u64; 5] = [0, 1, 10, 1_000, 10_000];

fn ask(worker: &mut Worker, contender: &str, kind: &str, inputs: u64, calls: u64) -> Vec<f64> {
    worker.run(&format!("nested {contender} {kind} {inputs} {calls}"))
}

fn print_counts(title: &str, mut count: impl FnMut(u64) -> u64) {
    println!("| {title} | {} |", INPUTS.map(|inputs| grouped(count(inputs))).join(" | "));
}

pub fn print(build: &Build, rounds: u16) {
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
    print_counts("Bytes of a record in Redis", |inputs| {
        server.query(&["STRLEN", &format!("cache:sum:{inputs}:0")])
    });

    let proxy = Proxy::to(server.port);
    let count_round_trips = |title: &str, mode: &str, kind: &str| {
        server.run("FLUSHALL");
        let mut worker = Worker::start(build, mode, &proxy.url());
        print_counts(title, |inputs| {
            proxy.delay_replies(Duration::ZERO);
            ask(&mut worker, "Seawall", "hit", inputs, 1);
            proxy.delay_replies(Duration::from_millis(30));
            let before = proxy.round_trips();
            ask(&mut worker, "Seawall", kind, inputs, 1);
            proxy.round_trips() - before
        });
    };
    count_round_trips("Round trips of a two-tier miss", "tiered", "miss");
    count_round_trips("Round trips of a Redis hit", "redis", "hit");
}
