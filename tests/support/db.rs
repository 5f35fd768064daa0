//! A database that counts its queries, and can hold them at a gate after they have read.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DbError {
    Down,
    NotFound,
    Refused(seawall::Refusal),
}

pub type Row = Result<Option<String>, DbError>;

#[derive(Default)]
struct State {
    rows: HashMap<u64, String>,
    queries: Vec<Vec<u64>>,
    running: usize,
    peak: usize,
    error: Option<DbError>,
    gate: Option<Arc<Semaphore>>,
}

#[derive(Clone, Default)]
pub struct Db(Arc<Mutex<State>>);

/// Holds queries until it is dropped.
pub struct Gate(Db, Arc<Semaphore>);

impl Gate {
    pub fn let_through(&self, queries: usize) {
        self.1.add_permits(queries);
    }

    /// Holds only the queries that are already waiting.
    pub fn pass_later_ones(&self) {
        self.0.0.lock().gate.take_if(|gate| Arc::ptr_eq(gate, &self.1));
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.1.close();
    }
}

struct Running<'a>(&'a Db);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
    }
}

impl Db {
    /// Has `"old"` in rows 0 to 99.
    pub fn new() -> Self {
        let db = Self::default();
        (0..100).for_each(|id| db.set(id, "old"));
        db
    }

    pub fn set(&self, id: u64, text: &str) {
        self.0.lock().rows.insert(id, text.to_owned());
    }

    pub fn delete(&self, id: u64) {
        self.0.lock().rows.remove(&id);
    }

    pub fn ids(&self) -> Vec<u64> {
        self.0.lock().rows.keys().copied().collect()
    }

    pub fn fail(&self, error: Option<DbError>) {
        self.0.lock().error = error;
    }

    pub fn gate(&self) -> Gate {
        let gate = Arc::new(Semaphore::new(0));
        self.0.lock().gate = Some(Arc::clone(&gate));
        Gate(self.clone(), gate)
    }

    pub async fn read(&self, id: u64) -> Row {
        Ok(self.read_many(&[id]).await?.remove(&id))
    }

    pub async fn read_many(&self, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
        let (result, gate) = {
            let mut state = self.0.lock();
            state.queries.push(ids.to_vec());
            state.running += 1;
            state.peak = state.peak.max(state.running);
            let rows = ids.iter().filter_map(|id| Some((*id, state.rows.get(id)?.clone())));
            (state.error.map_or_else(|| Ok(rows.collect()), Err), state.gate.clone())
        };
        let _running = Running(self);
        if let Some(gate) = gate
            && let Ok(permit) = gate.acquire().await
        {
            permit.forget();
        }
        result
    }

    pub fn queries(&self) -> usize {
        self.0.lock().queries.len()
    }

    /// The ids of each query.
    pub fn log(&self) -> Vec<Vec<u64>> {
        self.0.lock().queries.clone()
    }

    pub fn running(&self) -> usize {
        self.0.lock().running
    }

    pub fn peak(&self) -> usize {
        self.0.lock().peak
    }

    #[track_caller]
    pub fn reaches(&self, queries: usize) -> impl Future<Output = ()> {
        super::until(async move || self.queries() >= queries)
    }
}
