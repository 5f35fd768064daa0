//! A database of rows whose versions only rise, the caches in front of it, and the check that each
//! read makes. Its own atomics are the real ones, so they add no switch of threads.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::poll_immediate;
use shuttle::future::{block_on, yield_now};

use crate::{Cache, Settings, depends_on, invalidate_tag, refresh, testing};

pub const ROWS: usize = 4;
const CAPACITY: u64 = 2;

/// Each row that went into a value, with its version.
type Value = Option<Vec<(usize, u64)>>;

#[derive(Clone, Copy, Debug)]
pub enum Read {
    Row,
    /// Its caller leaves at the first wait.
    Cancelled,
    /// The row and the next.
    Batch,
    /// Computed from the row and the next.
    Sum,
    /// Computed from `Sum`.
    Deep,
    /// It queries the row itself, and then names its tag.
    LateTagged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Invalidate,
    Expire,
    Put,
    Clear,
    Tag,
    Refresh,
}

#[derive(Default)]
struct Row {
    version: AtomicU64,
    /// The highest version whose invalidation has returned, and the same for its tag alone.
    floor: AtomicU64,
    tag_floor: AtomicU64,
    loads: AtomicU64,
}

pub struct World {
    table: [Row; ROWS],
    rows: Cache<usize, Value>,
    sums: Cache<usize, Value>,
    deep: Cache<usize, Value>,
    late: Cache<usize, Value>,
}

impl World {
    /// Plays `scene` in a new process, and then checks what it has left in the caches.
    pub fn with(scene: fn(&Arc<Self>)) {
        // It is never run. It gives the process a clock that stands still, and takes its sweepers.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let _inside = runtime.enter();
        let _isolated =
            block_on(testing::Process::start(Settings::default(), 0)).unwrap().isolate();

        let builder = || Cache::local().ttl(Duration::from_secs(60)).capacity(CAPACITY);
        let rows = builder().tags(|row: &usize| [*row]).build().unwrap();
        let [sums, deep, late] = [(); 3].map(|()| builder().build().unwrap());
        let world = Arc::new(Self { table: Default::default(), rows, sums, deep, late });
        // A cache starts under a real lock, in which Shuttle must not switch threads.
        let caches = [&world.rows, &world.sums, &world.deep, &world.late];
        caches.iter().for_each(|cache| assert_eq!(block_on(cache.peek(&0)), None));

        scene(&world);
        assert!(caches.iter().all(|cache| cache.stats().entries <= CAPACITY));
        for (cache, how) in caches.iter().zip([Read::Row, Read::Sum, Read::Deep, Read::LateTagged])
        {
            for row in 0..2 {
                let value = block_on(cache.peek(&row));
                value.into_iter().for_each(|value| check(how, row, value, world.floors(how)));
            }
        }
    }

    pub fn loads(&self, row: usize) -> u64 {
        self.table[row].loads.load(SeqCst)
    }

    fn floors(&self, how: Read) -> [u64; ROWS] {
        self.table.each_ref().map(|row| match how {
            Read::LateTagged => row.tag_floor.load(SeqCst),
            _ => row.floor.load(SeqCst),
        })
    }

    async fn query(&self, row: usize) -> Result<Value, Infallible> {
        self.table[row].loads.fetch_add(1, SeqCst);
        let version = self.table[row].version.load(SeqCst);
        yield_now().await;
        Ok(Some(vec![(row, version)]))
    }

    async fn row(&self, row: usize) -> Result<Value, Infallible> {
        self.rows.get_or_load_scoped(&row, || self.query(row)).await
    }

    async fn sum(&self, row: usize) -> Result<Value, Infallible> {
        let load = async || Ok(join([self.row(row).await?, self.row(row + 1).await?]));
        self.sums.get_or_load_scoped(&row, load).await
    }

    async fn batch(&self, row: usize) -> Result<Value, Infallible> {
        let load = |rows: Vec<usize>| async move {
            let mut found = HashMap::new();
            for row in rows {
                found.extend(self.query(row).await?.map(|value| (row, value)));
            }
            Ok::<_, Infallible>(found)
        };
        let mut found = self.rows.get_many_or_load(&[row, row + 1], load).await?;
        Ok(join([found.remove(&row), found.remove(&(row + 1))]))
    }

    async fn late_tagged(&self, row: usize) -> Result<Value, Infallible> {
        let load = async || {
            let value = self.query(row).await;
            depends_on(row).await;
            value
        };
        self.late.get_or_load_scoped(&row, load).await
    }

    /// Panics if it gets a version that was invalidated before it began.
    pub async fn read(&self, how: Read, row: usize) {
        let floors = self.floors(how);
        let Ok(value) = match how {
            Read::Row => self.row(row).await,
            Read::Cancelled => return drop(poll_immediate(pin!(self.row(row))).await),
            Read::Batch => self.batch(row).await,
            Read::Sum => self.sum(row).await,
            Read::Deep => self.deep.get_or_load_scoped(&row, || self.sum(row)).await,
            Read::LateTagged => self.late_tagged(row).await,
        };
        check(how, row, value, floors);
    }

    pub async fn write(&self, how: Write, row: usize) {
        let version = self.table[row].version.fetch_add(1, SeqCst) + 1;
        match how {
            Write::Invalidate => self.rows.invalidate(&row).await.unwrap(),
            Write::Expire => self.rows.expire(&row).await.unwrap(),
            Write::Put => self.rows.put(&row, Some(vec![(row, version)])).await.unwrap(),
            Write::Clear => self.rows.clear().await.unwrap(),
            Write::Tag => invalidate_tag(row).await.unwrap(),
            Write::Refresh => {
                assert_eq!(refresh(self.row(row)).await, Ok(Some(vec![(row, version)])))
            }
        }
        self.table[row].floor.fetch_max(version, SeqCst);
        if how == Write::Tag {
            self.table[row].tag_floor.fetch_max(version, SeqCst);
        }
    }
}

fn join(values: [Value; 2]) -> Value {
    Some(values.into_iter().flatten().flatten().collect())
}

fn check(how: Read, row: usize, value: Value, floors: [u64; ROWS]) {
    let value = value.expect("every row exists");
    assert_eq!(value[0].0, row, "{how:?} got another key's value");
    for (row, version) in value {
        assert!(version >= floors[row], "{how:?} got version {version} of row {row}: {floors:?}");
    }
}
