//! Persistent threads that start a job within a microsecond. A decode step is hundreds of short jobs, so
//! workers spin between them, which general pools do not.
//!
//! Each thread starts on its own run of a job's tasks, and then helps with the others'. So a slow core holds nobody up,
//! and a thread reads the same weights in every step, which lets a NUMA system move them to its node.
//!
//! Safety: a job borrows its caller's stack. A worker touches the job only between entering it, which it
//! can do only while `OPEN` is set, and leaving it. `run` clears `OPEN` and waits for everyone to leave before
//! it returns or unwinds. The blocks of [`Pool::fill`] are disjoint, and each goes to one task.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};

// `Shared::state` is the job's number, above the `OPEN` bit, above the count of workers inside.
const OPEN: u64 = 1 << 23;
const NEXT_JOB: u64 = OPEN << 1;
const SPINS_BEFORE_YIELDING: u32 = 1 << 9;
const SPINS_BEFORE_SLEEPING: u32 = 1 << 13;

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    /// For each thread's run.
    next: &'a [Cursor],
    panicked: AtomicBool,
}

/// The first task of a run that nobody has taken. No two share a pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

#[derive(Default)]
struct Shared {
    state: AtomicU64,
    job: AtomicPtr<()>,
    sleepers: AtomicUsize,
    resting: AtomicBool,
    closing: AtomicBool,
}

pub(super) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    next: Vec<Cursor>,
    /// Not `Sync`, so no task can start a second job and only one thread has the pool.
    exclusive: PhantomData<Cell<()>>,
    /// See [`Self::counting`].
    #[cfg(test)]
    pub jobs: Option<std::cell::RefCell<Vec<Vec<usize>>>>,
}

impl Pool {
    /// The caller is one of the `threads`. Where the system refuses threads, as wasm does, there are fewer.
    pub fn new(threads: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let spawn = |index| {
            let shared = shared.clone();
            thread::Builder::new().name("sconce-cpu".into()).spawn(move || shared.serve(index)).ok()
        };
        let workers: Vec<_> = (1..threads).map_while(spawn).collect();
        let next = (0..=workers.len()).map(|_| Cursor::default()).collect();
        Self {
            workers,
            next,
            shared,
            exclusive: PhantomData,
            #[cfg(test)]
            jobs: None,
        }
    }

    /// Fills nothing, and lists the sizes of the blocks that so many threads would get in each job.
    #[cfg(test)]
    pub fn counting(threads: usize) -> Self {
        let mut pool = Self::new(1);
        pool.next.resize_with(threads, Cursor::default);
        pool.jobs = Some(Default::default());
        pool
    }

    pub fn threads(&self) -> usize {
        self.next.len()
    }

    /// Sends the workers to sleep at once, until the next job.
    #[cfg(feature = "cluster")]
    pub fn rest(&self) {
        self.shared.resting.store(true, Relaxed);
    }

    /// Calls `task` once with each index below `count`.
    pub fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if count <= 1 || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let job = Job { task, count, next: &self.next, panicked: AtomicBool::new(false) };
        for (run, next) in self.next.iter().enumerate() {
            next.0.store(job.start(run), Relaxed);
        }
        let shared = &*self.shared;
        shared.resting.store(false, Relaxed);
        shared.job.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        shared.state.fetch_add(NEXT_JOB + OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        job.work(0);
        shared.state.fetch_sub(OPEN, SeqCst);
        let mut spins = 0;
        while !shared.state.load(SeqCst).is_multiple_of(OPEN) {
            relax(&mut spins);
        }
        assert!(!job.panicked.load(Relaxed), "a CPU kernel panicked");
    }

    /// Cuts a row-major matrix into blocks and calls `task` on each. Blocks are `height` rows high, and
    /// `edges` lists the columns that they lie between, from 0 to the matrix's width.
    pub fn fill<T: Send>(
        &self,
        matrix: &mut [T],
        height: usize,
        edges: &[usize],
        task: impl Fn(Block<'_, T>) + Sync,
    ) {
        let rows = matrix.len() / edges[edges.len() - 1];
        self.fill_between(
            matrix,
            &[],
            &(0..rows).step_by(height).chain([rows]).collect::<Vec<_>>(),
            edges,
            task,
        );
    }

    /// [`Self::fill`] for blocks that lie between the rows of `tops`. Unless `order` is empty, it lists all rows, and
    /// they are numbered by their places in it.
    pub fn fill_between<T: Send>(
        &self,
        matrix: &mut [T],
        order: &[usize],
        tops: &[usize],
        edges: &[usize],
        task: impl Fn(Block<'_, T>) + Sync,
    ) {
        let down = tops.len() - 1;
        let across = edges.len() - 1;
        let width = edges[across];
        assert!(tops.is_sorted() && edges.is_sorted() && tops[down] <= matrix.len() / width);
        assert!(order.is_empty() || order.len() == tops[down] && is_permutation(order));
        #[cfg(test)]
        if let Some(jobs) = &self.jobs {
            let size = |index| {
                (tops[index / across + 1] - tops[index / across])
                    * (edges[index % across + 1] - edges[index % across])
            };
            return jobs.borrow_mut().push((0..down * across).map(size).collect());
        }
        let start = AtomicPtr::new(matrix.as_mut_ptr());
        self.run(down * across, &|index| {
            let band = index / across;
            let strip = index % across;
            let rows = tops[band]..tops[band + 1];
            let columns = edges[strip]..edges[strip + 1];
            task(Block { start: start.load(Relaxed), width, order, rows, columns, matrix: PhantomData });
        });
    }
}

fn is_permutation(order: &[usize]) -> bool {
    let mut seen = vec![false; order.len()];
    order.iter().all(|&row| seen.get_mut(row).is_some_and(|seen| !std::mem::replace(seen, true)))
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

impl Job<'_> {
    fn start(&self, run: usize) -> usize {
        (run * self.count).div_ceil(self.next.len())
    }

    /// Takes tasks until none is left, from its `own` run first. Never unwinds.
    fn work(&self, own: usize) {
        let work = || {
            for run in (own..self.next.len()).chain(0..own) {
                let next = &self.next[run].0;
                let end = self.start(run + 1);
                // Only looking leaves the line shared among the threads that find the run finished.
                let take = || (next.load(Relaxed) < end).then(|| next.fetch_add(1, Relaxed));
                std::iter::from_fn(take).take_while(|&index| index < end).for_each(self.task);
            }
        };
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let mut done = 0;
        let mut spins = 0;
        while !self.closing.load(SeqCst) {
            let state = self.state.load(SeqCst);
            if state & OPEN != 0 && state / NEXT_JOB != done {
                if self.state.compare_exchange(state, state + 1, SeqCst, SeqCst).is_ok() {
                    // SAFETY: this worker entered while the job was open, so `run` keeps it alive.
                    unsafe { &*self.job.load(SeqCst).cast::<Job<'_>>() }.work(index);
                    self.state.fetch_sub(1, SeqCst);
                    done = state / NEXT_JOB;
                    spins = 0;
                }
            } else if spins < SPINS_BEFORE_SLEEPING && !self.resting.load(Relaxed) {
                relax(&mut spins);
            } else {
                self.sleepers.fetch_add(1, SeqCst);
                if self.state.load(SeqCst) == state {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                spins = 0;
            }
        }
    }
}

/// Yields after a while, so that more threads than cores still make progress.
fn relax(spins: &mut u32) {
    *spins = spins.saturating_add(1);
    if *spins < SPINS_BEFORE_YIELDING { std::hint::spin_loop() } else { thread::yield_now() }
}

/// A rectangle of a matrix that one task alone may write.
pub(super) struct Block<'a, T> {
    start: *mut T,
    width: usize,
    order: &'a [usize],
    rows: Range<usize>,
    columns: Range<usize>,
    matrix: PhantomData<&'a mut [T]>,
}

impl<T> Block<'_, T> {
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// This block's columns of one of the matrix's rows.
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row));
        let row = self.order.get(row).copied().unwrap_or(row);
        // SAFETY: the range lies inside this block, which lies inside the matrix and overlaps no other, as no row is
        // twice in the order.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.add(row * self.width + self.columns.start),
                self.columns.len(),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_is_written_once_in_every_job() {
        let pool = Pool::new(5);
        let mut matrix = vec![0; 7 * 10];
        for _ in 0..2000 {
            pool.fill(&mut matrix, 3, &[0, 1, 4, 10], |mut block| {
                block.rows().for_each(|row| block.row(row).iter_mut().for_each(|cell| *cell += 1));
            });
        }
        assert_eq!(matrix, [2000; 70]);
    }

    #[test]
    fn the_others_take_over_the_run_of_a_thread_that_is_held_up() {
        let done = AtomicUsize::new(0);
        // Ends only if the rest of the first run is done meanwhile.
        Pool::new(3).run(30, &|index| {
            while index == 0 && done.load(Relaxed) < 29 {
                thread::yield_now();
            }
            done.fetch_add(1, Relaxed);
        });
        assert_eq!(done.into_inner(), 30);
    }

    #[test]
    #[should_panic = "is_permutation"]
    fn no_two_blocks_get_one_row() {
        Pool::new(1).fill_between(&mut [0; 3], &[2, 0, 2], &[0, 1, 3], &[0, 1], |_| {});
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = Pool::new(3);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(64, &|index| assert_ne!(index, 40)))).is_err());
        let sum = AtomicUsize::new(0);
        pool.run(10, &|index| _ = sum.fetch_add(index, Relaxed));
        assert_eq!(sum.into_inner(), 45);
    }
}
