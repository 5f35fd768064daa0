//! Request traces: UTF-8, with one number on each line.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::Result;
use crate::skew::skewed;

pub struct Trace {
    pub name: String,
    /// Where a worker finds it. It is empty for the trace that is made up.
    pub path: String,
    pub keys: Vec<u64>,
}

impl Trace {
    /// Without any paths, one trace is made up.
    pub fn all(paths: &[String]) -> Result<Vec<Self>> {
        if paths.is_empty() {
            return Ok(vec![Self::made_up()]);
        }
        paths.iter().map(|path| Self::read(path)).collect()
    }

    /// A worker reads each trace once, which keeps parsing out of its profile.
    pub fn in_worker(path: &str) -> Arc<Self> {
        static KNOWN: Mutex<BTreeMap<String, Arc<Trace>>> = Mutex::new(BTreeMap::new());
        let load = || if path.is_empty() { Self::made_up() } else { Self::read(path).unwrap() };
        KNOWN.lock().unwrap().entry(path.into()).or_insert_with(|| load().into()).clone()
    }

    fn made_up() -> Self {
        Self { name: "made up".into(), path: String::new(), keys: skewed(50_000, 300_000, 0) }
    }

    fn read(path: &str) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
        if !Path::new(path).is_file() {
            return Err(format!("{path} must be a file, since each worker reads it again").into());
        }
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let keys = lines.filter(|(line, _)| !line.is_empty()).map(|(line, number)| {
            line.parse().map_err(|_| format!("line {number} of {path} is no number").into())
        });
        let keys: Vec<u64> = keys.collect::<Result<_>>()?;
        if keys.is_empty() {
            return Err(format!("{path} has no keys").into());
        }
        let name = Path::new(path).file_stem().unwrap_or_default().display().to_string();
        Ok(Self { name, path: path.into(), keys })
    }
}
