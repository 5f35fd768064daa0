//! Shards behind read-write locks, which a thread that keeps reading one can read without a write
//! to shared memory.
//!
//! Taking a read lock writes to the lock, so threads that read one hot key would fight over its
//! cache line. A thread that has read a shard many times with no write in between is therefore
//! given a **view**: its own `Arc` of the shard's data, behind a lock that no other reader takes.
//! A writer takes every view back. If a reader is slow to leave its view, the writer changes a
//! copy of the data instead, so it never waits long for a reader.
//!
//! A lock-free map would also spare readers the write, but it frees a removed value only when the
//! thread that removed it has removed many more.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};

use try_lock::TryLock;

use crate::stats::Counter;
use crate::sync::atomic::AtomicBool;
use crate::sync::{RwLock, RwLockWriteGuard, ThreadLocal};

/// How many reads in a row earn a view. Fewer would make writers take views back too often.
const READS_FOR_A_VIEW: u32 = if cfg!(all(test, shuttle)) { 2 } else { 32 };
/// How often a writer tries to take a view back: for some microseconds in all.
const TRIES_TO_CLOSE: u32 = 256;

/// `T` is what readers view, and `P` the rest of a shard, which only its lock's holder sees.
pub(super) struct Shards<T: Send + Sync, P> {
    shards: Box<[Padded<T, P>]>,
    /// For each thread, one view for each shard.
    views: ThreadLocal<Box<[View<T>]>>,
}

#[repr(align(64))]
struct Padded<T, P>(RwLock<Shard<T, P>>);

#[derive(Default)]
struct Shard<T, P> {
    data: Arc<T>,
    writes: u32,
    private: P,
}

/// A shard under its write lock. The views stay open until its data is changed.
pub(super) struct Locked<'a, T: Send + Sync, P> {
    shard: RwLockWriteGuard<'a, Shard<T, P>>,
    views: &'a ThreadLocal<Box<[View<T>]>>,
    pub number: usize,
}

impl<T: Clone + Send + Sync, P> Locked<'_, T, P> {
    #[inline]
    pub fn data(&self) -> &T {
        &self.shard.data
    }

    #[inline]
    pub fn private(&mut self) -> &mut P {
        &mut self.shard.private
    }

    #[inline]
    pub fn change(&mut self) -> (&mut T, &mut P) {
        if Arc::strong_count(&self.shard.data) > 1 {
            self.close_views();
        }
        let Shard { data, writes, private } = &mut *self.shard;
        *writes = writes.wrapping_add(1);
        (Arc::make_mut(data), private)
    }

    #[cold]
    fn close_views(&self) {
        self.views.iter().for_each(|views| views[self.number].close());
    }
}

#[derive(Default)]
#[repr(align(64))]
pub(super) struct View<T> {
    data: TryLock<Option<Arc<T>>>,
    /// Cleared by a writer. From then on no read begins in `data`, which may be out of date.
    is_open: AtomicBool,
    /// The shard's count of writes at this thread's last read, and its reads since that changed.
    seen_writes: AtomicU32,
    reads: AtomicU32,
    /// This thread's hits on values and on absences. Here they cost a hit no second thread-local.
    pub hits: [Counter; 2],
    /// Its other reads of entries, which the budget counts as hits too.
    pub uses: Counter,
    /// Which of its coming hits is sampled, counted from 1. At 0 that has yet to be drawn.
    pub until_sample: AtomicU32,
}

impl<T: Default + Send + Sync, P: Default> Shards<T, P> {
    pub fn new(count: usize) -> Self {
        let shards = (0..count).map(|_| Padded(RwLock::default())).collect();
        Self { shards, views: ThreadLocal::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shards.len()
    }

    /// This thread's view of a shard, open or not.
    #[inline]
    pub fn view(&self, shard: usize) -> &View<T> {
        &self.views.get().map_or_else(|| self.make_views(), Box::as_ref)[shard]
    }

    pub fn all_views(&self) -> impl Iterator<Item = &View<T>> {
        self.views.iter().flatten()
    }

    /// Reads under the shard's lock.
    #[inline]
    pub fn read<R>(&self, shard: usize, read: impl FnOnce(&T) -> R) -> R {
        read(&self.shards[shard].0.read().data)
    }

    /// As [`Shards::read`], and counts towards opening this thread's `view`.
    #[inline]
    pub fn read_towards_view<R>(
        &self,
        shard: usize,
        view: &View<T>,
        read: impl FnOnce(&T) -> R,
    ) -> R {
        // Declared first, so that it is dropped after the lock.
        let _outdated;
        let shard = self.shards[shard].0.read();
        let is_unchanged = view.seen_writes.load(Relaxed) == shard.writes;
        let reads = if is_unchanged { view.reads.load(Relaxed).saturating_add(1) } else { 1 };
        view.seen_writes.store(shard.writes, Relaxed);
        view.reads.store(reads, Relaxed);
        if reads >= READS_FOR_A_VIEW {
            _outdated = view.open(&shard.data);
        }
        read(&shard.data)
    }

    #[inline]
    pub fn lock(&self, number: usize) -> Locked<'_, T, P> {
        Locked { shard: self.shards[number].0.write(), views: &self.views, number }
    }

    #[cold]
    fn make_views(&self) -> &[View<T>] {
        self.views.get_or(|| self.shards.iter().map(|_| View::default()).collect())
    }
}

/// A read inside a view.
pub(super) struct Viewed<'a, T> {
    data: try_lock::Locked<'a, Option<Arc<T>>>,
    /// Dropped after the lock.
    _exit: Exit<'a, T>,
}

impl<T> Viewed<'_, T> {
    /// `None` if a writer took the view back just before.
    #[inline]
    pub fn data(&self) -> Option<&T> {
        self.data.as_deref()
    }
}

/// Drops the old data that a writer has left behind, if one gave up on the view meanwhile.
struct Exit<'a, T>(&'a View<T>);

impl<T> Drop for Exit<'_, T> {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        if !self.0.is_open.load(Relaxed) {
            self.0.drop_data();
        }
    }
}

impl<T> View<T> {
    /// `None` unless the view is open.
    #[inline(always)]
    pub fn enter(&self) -> Option<Viewed<'_, T>> {
        let data = self.is_open.load(Relaxed).then(|| self.data.try_lock())??;
        Some(Viewed { data, _exit: Exit(self) })
    }

    /// Returns any data that it still had.
    #[cold]
    fn open(&self, data: &Arc<T>) -> Option<Arc<T>> {
        let mut own = self.data.try_lock()?;
        self.is_open.store(true, Relaxed);
        own.replace(Arc::clone(data))
    }

    fn close(&self) {
        if self.is_open.load(Relaxed) {
            self.is_open.store(false, SeqCst);
            (0..TRIES_TO_CLOSE).find(|_| self.drop_data());
        }
    }

    /// False if the view is in use.
    #[cold]
    fn drop_data(&self) -> bool {
        let data = self.data.try_lock().map(|mut own| own.take());
        std::hint::spin_loop();
        data.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn read_in<T, R>(view: &View<T>, read: impl FnOnce(&T) -> R) -> Option<R> {
        view.enter()?.data().map(read)
    }

    fn read<T: Clone + Default + Send + Sync>(shards: &Shards<T, ()>) -> T {
        let view = shards.view(0);
        read_in(view, T::clone).unwrap_or_else(|| shards.read_towards_view(0, view, T::clone))
    }

    #[test]
    fn steady_reads_earn_a_view_and_a_write_takes_it_back() {
        let shards = Shards::<u32, ()>::new(2);
        let viewed = || read_in(shards.view(0), u32::clone);
        for _ in 0..READS_FOR_A_VIEW {
            assert_eq!((viewed(), read(&shards)), (None, 0));
        }
        *shards.lock(1).change().0 = 9;
        drop(shards.lock(0));
        assert_eq!(viewed(), Some(0), "another shard's write, and a lock without one");
        *shards.lock(0).change().0 = 7;
        assert_eq!((viewed(), read(&shards)), (None, 7));
    }

    #[test]
    fn a_writer_passes_a_reader_that_stays_in_its_view() {
        let shards = Shards::<Arc<u32>, ()>::new(1);
        (0..READS_FOR_A_VIEW).for_each(|_| assert_eq!(*read(&shards), 0));
        let old = read_in(shards.view(0), |old| {
            *shards.lock(0).change().0 = Arc::new(1);
            assert!(**old == 0 && (0..100).all(|_| *read(&shards) == 1));
            Arc::downgrade(old)
        });
        assert_eq!((old.unwrap().strong_count(), *read(&shards)), (0, 1));
    }

    #[test]
    fn no_reader_sees_data_from_before_a_finished_write() {
        let (shards, written) = (Shards::<u32, ()>::new(1), AtomicU32::new(0));
        thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| {
                    for step in 0..50_000 {
                        if step % 200 == 0 {
                            let add = |number: &mut u32| std::mem::replace(number, *number + 1);
                            let before = add(shards.lock(0).change().0);
                            written.fetch_max(before + 1, SeqCst);
                        }
                        let floor = written.load(SeqCst);
                        assert!(read(&shards) >= floor);
                    }
                });
            }
        });
        assert_eq!(read(&shards), 750);
    }
}
