//! `cargo run --release -p benches` prints the tables of `docs/performance.md`.

mod audit;
mod budget;
mod build_time;
mod builds;
mod cases;
mod chart;
mod dependencies;
mod hit_ratio;
mod lineup;
mod loops;
mod profile;
mod sections;
mod skew;
mod table;
mod trace;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::builds::Builds;
use crate::cases::replay::CAPACITIES;
use crate::trace::Trace;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    Mixed,
    Hits,
    Misses,
    Redis,
    Idle,
    Dependencies,
    Scale,
    MaxBytes,
    HitRatio,
    AuditedHits,
    AuditRaces,
    Profile,
    Budget,
    BuildTime,
}

/// Measures Seawall beside its peers. It starts its own `redis-server`, or REDIS_SERVER.
#[derive(Parser)]
struct Arguments {
    /// Traces to replay: UTF-8, one number on each line. Without any, one is made up.
    traces: Vec<String>,
    /// Runs only these sections.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Section>,
    /// How often each contender is measured.
    #[arg(long, default_value_t = 31, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The capacities in the tables of hit ratios and of the profile.
    #[arg(long, value_delimiter = ',', default_values_t = CAPACITIES.to_vec())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    capacities: Vec<u64>,
    /// How many hits are audited under racing writes. Two tiers get a tenth of that.
    #[arg(long, default_value_t = 1_000_000)]
    audits: u64,
    /// Also builds and measures Seawall with the feature `moka`.
    #[arg(long)]
    moka: bool,
    /// Draws the memory hits into this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Serves measurements to the process that started it.
    #[arg(long, hide = true)]
    worker: bool,
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { traces, only, rounds, capacities, audits, moka, chart, worker } = arguments;
    if worker {
        return worker::serve();
    }
    let traces = Trace::all(&traces)?;
    let builds = Builds::make(moka)?;
    for section in Section::value_variants() {
        match section {
            _ if !only.is_empty() && !only.contains(section) => {}
            Section::Mixed => sections::mixed(&builds, rounds, &traces),
            Section::Hits => sections::hits(&builds, rounds, chart.as_deref())?,
            Section::Misses => sections::misses(&builds, rounds),
            Section::Redis => sections::redis(&builds, rounds),
            Section::Idle => sections::idle(&builds, rounds),
            Section::Dependencies => dependencies::print(&builds.current, rounds.min(9)),
            Section::Scale => sections::scale(&builds, rounds.min(3)),
            Section::MaxBytes => sections::max_bytes(&builds),
            Section::HitRatio => hit_ratio::print(&builds, &traces, &capacities),
            Section::AuditedHits => audit::hits(&builds.current, rounds),
            Section::AuditRaces => audit::races(&builds.current, audits),
            Section::Profile => {
                profile::print(&builds.current, rounds.min(5), &traces, &capacities)
            }
            Section::Budget => budget::print(&builds),
            Section::BuildTime => build_time::print(rounds.min(3))?,
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
