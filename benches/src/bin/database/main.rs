//! `cargo run --release -p benches --features postgres --bin database` prints what it costs to let
//! PostgreSQL invalidate the cache. With `--features mysql` it does the same for MySQL.

mod background;
#[cfg_attr(feature = "mysql", path = "mysql.rs")]
#[cfg_attr(not(feature = "mysql"), path = "postgres.rs")]
mod dialect;
mod effect;
#[cfg(feature = "mysql")]
mod followers;
mod hits;
mod hot_key;
mod lab;
mod misses;
mod queries;
mod service;
#[path = "../../skew.rs"]
mod skew;
#[path = "../../table.rs"]
mod table;
mod worker;
mod writes;

use std::time::Instant;

use clap::{Parser, ValueEnum};

use crate::lab::Lab;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    LocalHits,
    RedisHits,
    Misses,
    Effect,
    HotKey,
    Service,
    Writes,
    #[cfg(feature = "mysql")]
    Followers,
}

/// Measures cached queries that follow their rows, each beside its baseline. It starts its own
/// database server (or that of POSTGRES_BIN or MYSQLD) with its data under TMPDIR, which should be on
/// a disk, and its own `redis-server` (or REDIS_SERVER).
#[derive(Parser)]
struct Arguments {
    /// Runs only these sections.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Section>,
    /// Does a little of everything, to see that it works. The figures mean nothing.
    #[arg(long)]
    quick: bool,
    /// Serves measurements to the process that started it.
    #[arg(long, hide = true)]
    worker: bool,
}

fn main() {
    let Arguments { only, quick, worker } = Arguments::parse();
    // A warning that a statement is not followed, or that polls fail, explains a strange figure.
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr);
    logs.with_max_level(tracing_subscriber::filter::LevelFilter::WARN).init();
    if worker {
        return worker::serve();
    }
    let lab = Lab::start(quick);
    println!("{}", lab.description());
    println!("A figure with brackets is the median of interleaved rounds, with their quartiles.");
    let is_wanted = |section: &&Section| only.is_empty() || only.contains(section);
    for section in Section::value_variants().iter().filter(is_wanted) {
        let started = Instant::now();
        lab.tidy();
        match section {
            Section::LocalHits => hits::print_local(&lab),
            Section::RedisHits => hits::print_redis(&lab),
            Section::Misses => misses::print(&lab),
            Section::Effect => effect::print(&lab),
            Section::HotKey => hot_key::print(&lab),
            Section::Service => service::print(&lab),
            Section::Writes => writes::print(&lab),
            #[cfg(feature = "mysql")]
            Section::Followers => followers::print(&lab),
        }
        let name = section.to_possible_value().unwrap();
        eprintln!("{} took {:.0} s", name.get_name(), started.elapsed().as_secs_f64());
    }
    lab.runtime.block_on(seawall::shutdown()).unwrap();
}
