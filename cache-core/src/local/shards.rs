//! Shards behind read-write locks, which a thread that keeps reading one can read without a write
//! to shared memory.
//!
//! Taking a read lock writes to the lock, so threads that read one hot key would fight over its
//! cache line. A thread that has read a shard many times with no write in between is therefore
//! given a **view**: its own `Arc` of the shard's data, behind a lock that no other reader takes.
//! A writer needs the only `Arc`, so it first takes every view back.
//!
//! A lock-free map would also spare readers the write, but it frees a removed value only when the
//! thread that removed it has removed many more.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::{RwLock, RwLockWriteGuard};
use thread_local::ThreadLocal;
use try_lock::{Locked, TryLock};

/// How many reads in a row earn a view. Fewer would make writers take views back too often.
const READS_FOR_A_VIEW: u32 = 32;

pub(super) struct Shards<T: Send + Sync> {
    shards: Box<[Padded<T>]>,
    /// For each thread, one view for each shard.
    views: ThreadLocal<Box<[View<T>]>>,
}

#[repr(align(64))]
struct Padded<T>(RwLock<Shard<T>>);

#[derive(Default)]
struct Shard<T> {
    data: Arc<T>,
    writes: u32,
    /// Set while a writer takes the views back, so that no new one is given.
    has_waiting_writer: bool,
}

#[derive(Default)]
pub(super) struct View<T> {
    data: TryLock<Option<Arc<T>>>,
    /// Cleared first, so that a busy reader leaves the lock to the writer.
    is_open: AtomicBool,
    /// The shard's count of writes at this thread's last read, and its reads since that changed.
    seen_writes: AtomicU32,
    reads: AtomicU32,
}

impl<T: Default + Send + Sync> Shards<T> {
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
        let shard = self.shards[shard].0.read();
        let is_unchanged = view.seen_writes.load(Relaxed) == shard.writes;
        let reads = if is_unchanged { view.reads.load(Relaxed).saturating_add(1) } else { 1 };
        view.seen_writes.store(shard.writes, Relaxed);
        view.reads.store(reads, Relaxed);
        if reads >= READS_FOR_A_VIEW && !shard.has_waiting_writer {
            view.open(&shard.data);
        }
        read(&shard.data)
    }

    #[inline]
    pub fn write<R>(&self, shard: usize, write: impl FnOnce(&mut T) -> R) -> R {
        let mut locked = self.shards[shard].0.write();
        loop {
            let Shard { data, writes, has_waiting_writer } = &mut *locked;
            if let Some(data) = Arc::get_mut(data) {
                *writes = writes.wrapping_add(1);
                *has_waiting_writer = false;
                return write(data);
            }
            self.close_views(shard, &mut locked);
        }
    }

    #[cold]
    fn close_views(&self, shard: usize, locked: &mut RwLockWriteGuard<'_, Shard<T>>) {
        locked.has_waiting_writer = true;
        // Unlocked meanwhile, so that other readers don't wait for one that is in its view.
        RwLockWriteGuard::unlocked(locked, || self.views.iter().for_each(|it| it[shard].close()));
    }

    #[cold]
    fn make_views(&self) -> &[View<T>] {
        self.views.get_or(|| self.shards.iter().map(|_| View::default()).collect())
    }
}

impl<T> View<T> {
    /// The shard's data, if the view is open. The shard's writers wait while it is held.
    #[inline]
    pub fn lock(&self) -> Option<Locked<'_, Option<Arc<T>>>> {
        self.is_open.load(Relaxed).then(|| self.data.try_lock())?
    }

    #[cold]
    fn open(&self, data: &Arc<T>) {
        if let Some(mut own) = self.data.try_lock() {
            *own = Some(Arc::clone(data));
            self.is_open.store(true, Relaxed);
        }
    }

    fn close(&self) {
        if !self.is_open.load(Relaxed) {
            return;
        }
        self.is_open.store(false, Relaxed);
        loop {
            match self.data.try_lock() {
                Some(mut own) => return *own = None,
                None => std::thread::yield_now(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;
    use std::thread;

    use super::*;

    #[inline]
    fn read(shards: &Shards<u32>) -> u32 {
        let viewed = shards.view(0).lock().and_then(|view| view.as_deref().copied());
        viewed.unwrap_or_else(|| shards.read_towards_view(0, shards.view(0), |number| *number))
    }

    #[test]
    fn steady_reads_earn_a_view_and_a_write_takes_it_back() {
        let shards = Shards::<u32>::new(2);
        for _ in 0..READS_FOR_A_VIEW {
            assert!(shards.view(0).lock().is_none());
            read(&shards);
        }
        shards.write(1, |number| *number = 9);
        assert!(shards.view(0).lock().is_some(), "another shard's write");
        shards.write(0, |number| *number = 7);
        assert!(shards.view(0).lock().is_none());
        assert_eq!(read(&shards), 7);
    }

    #[test]
    fn readers_go_on_while_a_writer_waits_for_a_view() {
        let shards = Shards::<u32>::new(1);
        (0..READS_FOR_A_VIEW).for_each(|_| assert_eq!(read(&shards), 0));
        let held = shards.view(0).lock().unwrap();
        thread::scope(|threads| {
            threads.spawn(|| shards.write(0, |number| *number = 1));
            while !shards.shards[0].0.read().has_waiting_writer {
                thread::yield_now();
            }
            let other = threads.spawn(|| (0..100).map(|_| read(&shards)).sum::<u32>());
            assert_eq!((other.join().unwrap(), read(&shards)), (0, 0));
            drop(held);
        });
        assert_eq!(read(&shards), 1);
    }

    #[test]
    fn no_reader_sees_data_from_before_a_finished_write() {
        let (shards, written) = (Shards::<u32>::new(1), AtomicU32::new(0));
        thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| {
                    for step in 0..50_000 {
                        if step % 200 == 0 {
                            let add = |number: &mut u32| std::mem::replace(number, *number + 1);
                            written.fetch_max(shards.write(0, add) + 1, SeqCst);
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
