//! Work that is cut up in order, done on all cores, and joined in order.

use std::collections::BTreeMap;
use std::mem::DropGuard;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::{Error, Result};

/// More threads than this only wait for the ordered stages.
const MOST_THREADS: usize = 8;

/// How many threads to work on: the cores that this process may use, or `TRACE_RS_THREADS`.
pub(crate) fn threads() -> usize {
    let asked = std::env::var("TRACE_RS_THREADS").ok().and_then(|count| count.parse().ok());
    asked.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from)).clamp(1, MOST_THREADS)
}

/// Locks a mutex whose data stays usable after another thread's panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The jobs that no thread holds.
struct Shelf<J> {
    free: Vec<J>,
    done: BTreeMap<u64, J>,
    made: usize,
    next_to_sink: u64,
    stopped: bool,
    error: Option<Error>,
}

/// Runs jobs through three stages: `fill` in order until it gives false, `work` in parallel, `sink` in order.
///
/// Jobs are reused and there are at most two a thread, so a slow sink holds everything back. `chore` runs on any
/// thread before each `fill`. Work that fits in one job starts no thread.
pub(crate) fn ordered<J: Send>(
    new_job: impl Fn() -> J + Sync,
    chore: impl Fn() + Sync,
    fill: impl FnMut(&mut J) -> Result<bool> + Send,
    work: impl Fn(&mut J) -> Result<()> + Sync,
    sink: impl FnMut(&mut J) -> Result<()> + Send,
) -> Result<()> {
    // Counting the cores takes longer than a small job does.
    let threads = LazyLock::new(threads);
    let source = Mutex::new((fill, Some(0u64)));
    let sink = Mutex::new(sink);
    let shelf =
        Shelf { free: Vec::new(), done: BTreeMap::new(), made: 0, next_to_sink: 0, stopped: false, error: None };
    let (shelf, freed) = (Mutex::new(shelf), Condvar::new());

    let take_job = || {
        let waiting = |shelf: &mut Shelf<J>| {
            !shelf.stopped && shelf.free.is_empty() && shelf.made >= 2 && shelf.made == 2 * *threads
        };
        let mut shelf = freed.wait_while(lock(&shelf), waiting).unwrap_or_else(PoisonError::into_inner);
        if shelf.stopped {
            return None;
        }
        let job = shelf.free.pop();
        shelf.made += usize::from(job.is_none());
        drop(shelf);
        Some(job.unwrap_or_else(&new_job))
    };
    // Whoever shelves the job that is due sinks it, and those that wait behind it.
    let hand_in = |number: u64, job: J| -> Result<()> {
        let mut guard = lock(&shelf);
        guard.done.insert(number, job);
        loop {
            let due = guard.next_to_sink;
            let Some(mut job) = guard.done.remove(&due) else { return Ok(()) };
            drop(guard);
            lock(&sink)(&mut job)?;
            guard = lock(&shelf);
            guard.next_to_sink += 1;
            guard.free.push(job);
            freed.notify_one();
        }
    };
    let run = |on_second_job: &mut dyn FnMut()| {
        // Stops the other threads when this one leaves, by return or by panic.
        let _stop = DropGuard::new((), |()| {
            lock(&shelf).stopped = true;
            freed.notify_all();
        });
        let mut jobs = || -> Result<()> {
            while let Some(mut job) = take_job() {
                chore();
                let mut source = lock(&source);
                let Some(number) = source.1.take() else { break };
                if !(source.0)(&mut job)? {
                    break;
                }
                source.1 = Some(number + 1);
                drop(source);
                if number == 1 {
                    on_second_job();
                }
                work(&mut job)?;
                hand_in(number, job)?;
            }
            Ok(())
        };
        if let Err(error) = jobs() {
            lock(&shelf).error.get_or_insert(error);
        }
    };
    thread::scope(|scope| {
        run(&mut || {
            for _ in 1..*threads {
                // The threads that did start do all the work.
                let _ = thread::Builder::new().spawn_scoped(scope, || run(&mut || ()));
            }
        });
    });
    lock(&shelf).error.take().map_or(Ok(()), Err)
}
