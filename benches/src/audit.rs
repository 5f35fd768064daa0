//! What the audit and the profile add to a hit, and whether the audit raises false alarms.

use test_servers::Server;

use crate::builds::Build;
use crate::cases::races::{FIGURES, WAYS};
use crate::lineup::Lineup;
use crate::table::{grouped, heading, row};
use crate::worker::Worker;

/// The invalidations that each way of writing leaves out in the control.
const SKIPS: u64 = 3;

pub fn hits(build: &Build, rounds: u16) {
    const BOTH: &str = "Both";
    let worker = |audit| Worker::start_with(build, "memory", "", &[("SEAWALL_AUDIT", audit)]);
    let mut lineup = Lineup::default()
        .with("Neither", "plain", worker("off"))
        .with("Audit at 0.1%", "audited", worker("0.1%"))
        .with("Profile", "profiled", worker("off"))
        .with(BOTH, "both", worker("0.1%"))
        .with("`cached`", "cached", worker("off"));
    let mut columns = lineup.titles();
    columns.push("Both to neither");
    heading("Memory hit with the audit and the profile, ns", &columns);
    for (title, keys) in [("One key", "one"), ("10,000 keys", "even"), ("Zipf", "zipf")] {
        for (text, threads) in [("1 thread", 1), ("2 threads", 2)] {
            let mut cells = lineup.measure(rounds, "audited-hit", &format!("{keys} {threads}"));
            cells.push(cells[lineup.column(BOTH)].over(&cells[0]));
            row(&format!("{title}, {text}"), &cells);
        }
    }
}

pub fn races(build: &Build, audits: u64) {
    let server = Server::start();
    for (title, backend, audits, skips) in [
        ("In memory", "memory", audits, 0),
        ("In memory, the control", "memory", audits / 100, SKIPS),
        ("Two tiers", "tiered", audits / 10, 0),
        ("Two tiers, the control", "tiered", audits / 100, SKIPS),
    ] {
        server.run("FLUSHALL");
        let variables = [("SEAWALL_AUDIT", "100%")];
        let mut worker = Worker::start_with(build, backend, &server.url(), &variables);
        let figures = worker.run(&format!("race {audits} {skips}"));
        let ways = || figures.chunks(FIGURES.len());
        let sums: Vec<f64> = (0..FIGURES.len()).map(|it| ways().map(|way| way[it]).sum()).collect();
        heading(title, &FIGURES);
        for (title, figures) in WAYS.map(|it| it.1).into_iter().zip(ways()).chain([("All", &*sums)])
        {
            let cells: Vec<_> = figures.iter().map(|it| grouped(*it as u64)).collect();
            println!("| {title} | {} |", cells.join(" | "));
        }
    }
}
