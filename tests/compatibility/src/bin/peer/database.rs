//! What the loads read. Each command brings its own row, so a value shows whose load made it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shop {
    pub name: String,
    prices: Vec<u32>,
}

impl Shop {
    /// The name decides the rest, so a reader can tell that all of a value arrived.
    pub fn named(name: &str) -> Self {
        let count = if name == "large" { 600 } else { 2 };
        Self { name: name.into(), prices: (0..count).map(|index| 300 + index % 2).collect() }
    }
}

pub struct Failed;

pub type Row = Result<Option<Shop>, Failed>;

#[derive(Default)]
pub struct Database {
    /// While it is true, loads begin but do not end.
    pub gate: watch::Sender<bool>,
    pub loads: AtomicU64,
}

/// One call's load.
pub struct Query {
    database: Arc<Database>,
    row: Value,
    pub has_run: AtomicBool,
}

impl Query {
    /// `row` is a shop's name, `null` for an absence, or `false` for a failure.
    pub fn new(database: Arc<Database>, row: Value) -> Arc<Self> {
        Arc::new(Self { database, row, has_run: AtomicBool::new(false) })
    }

    pub async fn run(&self) -> Row {
        self.has_run.store(true, SeqCst);
        self.database.loads.fetch_add(1, SeqCst);
        self.database.gate.subscribe().wait_for(|is_closed| !is_closed).await.unwrap();
        match &self.row {
            Value::Bool(false) => Err(Failed),
            name => Ok(name.as_str().map(Shop::named)),
        }
    }
}
