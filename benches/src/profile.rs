//! The hit ratios that a profile predicts for other capacities, beside real runs at those.

use std::collections::BTreeSet;

use crate::builds::Build;
use crate::table::{grouped, heading};
use crate::trace::Trace;
use crate::worker::Worker;

const ROOMS: [(f64, &str); 4] =
    [(0.5, "Half"), (1.0, "The same"), (2.0, "Twice"), (10.0, "Ten times")];

/// A profile samples, so each cell has the worst of its rounds.
pub fn print(build: &Build, rounds: u16, traces: &[Trace], capacities: &[u64]) {
    heading("Hit ratio with other room, %: predicted / real (error)", &ROOMS.map(|it| it.1));
    let tenfold = capacities.iter().map(|capacity| capacity.saturating_mul(10));
    let capacities: BTreeSet<u64> = capacities.iter().copied().chain(tenfold).collect();
    let mut largest_errors = [0.0_f64; ROOMS.len()];
    for trace in traces {
        for &capacity in &capacities {
            let predict =
                |_| Worker::in_memory(build).run(&format!("predict {capacity} {}", trace.path));
            let curves: Vec<_> = (0..rounds).map(predict).collect();
            let mut cells = Vec::new();
            for ((room, _), largest) in ROOMS.into_iter().zip(&mut largest_errors) {
                let real = real_percent(build, trace, (capacity as f64 * room).ceil() as u64);
                let errors = curves.iter().map(|curve| predicted_percent(curve, room) - real);
                let error = errors.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap();
                *largest = largest.max(error.abs());
                cells.push(format!("{:.1} / {real:.1} ({error:+.1})", real + error));
            }
            println!("| {}, {} entries | {} |", trace.name, grouped(capacity), cells.join(" | "));
        }
    }
    println!(
        "| The largest error, points | {} |",
        largest_errors.map(|it| format!("{it:.1}")).join(" | ")
    );
}

fn real_percent(build: &Build, trace: &Trace, capacity: u64) -> f64 {
    let hits = Worker::in_memory(build).run(&format!("hit-count {capacity} {}", trace.path))[0];
    hits * 100.0 / trace.keys.len() as f64
}

fn predicted_percent(curve: &[f64], room: f64) -> f64 {
    curve.chunks(2).find(|point| point[0] == room).expect("the curve has that room")[1] * 100.0
}
