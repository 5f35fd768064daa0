//! The memory that a process takes under its budget.

use crate::builds::Builds;
use crate::cases::budget::BUDGET;
use crate::table::heading;
use crate::worker::Worker;

/// Each row has a new process, and is measured once.
pub fn print(builds: &Builds) {
    let columns = [
        "Peak growth",
        "Final growth",
        "Peak, as Seawall counts",
        "The hot cache's hits, % of calls",
    ];
    for build in builds.tiers() {
        heading(&format!("{}, ten caches, % of {} MiB", build.title, BUDGET >> 20), &columns);
        for (title, order) in [("Filled together", "together"), ("Filled in turn", "in-turn")] {
            for (text, threads) in [("1 thread", 1), ("2 threads", 2)] {
                let variables = [("SEAWALL_MAX_BYTES", &*format!("{BUDGET}B"))];
                let mut worker = Worker::start_with(build, "memory", "", &variables);
                let figures = worker.run(&format!("budget {order} {threads}"));
                let cells: Vec<_> = figures.iter().map(|it| format!("{it:.1}")).collect();
                println!("| {title}, {text} | {} |", cells.join(" | "));
            }
        }
    }
}
