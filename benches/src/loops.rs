//! Traces that loop over more keys than fit, as a batch job or a crawler does.

use std::io::Write;

use tempfile::NamedTempFile;

use crate::trace::Trace;

/// A longer trace is cut to this many requests before a loop is mixed in.
const MOST_REQUESTS: usize = 100_000;

/// A loop to mix into a trace.
pub struct Loop {
    /// How many keys it has, as a multiple of the cache's capacity.
    length: f64,
    /// Its share of all requests.
    share: f64,
    /// How many passes it makes without a break, or `None` if its requests come one by one.
    passes_in_a_row: Option<u64>,
}

pub const LOOPS: [Loop; 5] = [
    Loop { length: 1.2, share: 0.5, passes_in_a_row: None },
    Loop { length: 2.0, share: 0.2, passes_in_a_row: None },
    Loop { length: 5.0, share: 0.75, passes_in_a_row: None },
    Loop { length: 2.0, share: 0.5, passes_in_a_row: Some(1) },
    Loop { length: 1.5, share: 0.5, passes_in_a_row: Some(4) },
];

impl Loop {
    pub fn title(&self) -> String {
        let pace = match self.passes_in_a_row {
            None => "interleaved".into(),
            Some(1) => "a pass at a time".into(),
            Some(passes) => format!("{passes} passes at a time"),
        };
        format!("{:.0}% in a loop of {} times that, {pace}", self.share * 100.0, self.length)
    }

    /// The mixed trace, and the file in which a worker finds it until that is dropped.
    pub fn mix_into(&self, trace: &Trace, capacity: u64) -> (Trace, NamedTempFile) {
        let keys = self.mix(&trace.keys[..trace.keys.len().min(MOST_REQUESTS)], capacity);
        let text: String = keys.iter().map(|key| format!("{key}\n")).collect();
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let path = file.path().display().to_string();
        (Trace { name: trace.name.clone(), path, keys }, file)
    }

    fn mix(&self, keys: &[u64], capacity: u64) -> Vec<u64> {
        let length = (capacity as f64 * self.length).ceil() as u64;
        // Its keys count down from the largest, far from those of a real trace.
        let mut looping = (0..length).map(|step| u64::MAX - step).cycle();
        let run = self.passes_in_a_row.map_or(1, |passes| passes.saturating_mul(length));
        let mut random = fastrand::Rng::with_seed(0);
        let mut mixed = Vec::new();
        let mut owed = 0;
        for &key in keys {
            mixed.push(key);
            while random.f64() < self.share {
                owed += 1;
            }
            while owed >= run {
                mixed.extend(looping.by_ref().take(run as usize));
                owed -= run;
            }
        }
        mixed
    }
}
