//! Where kernels run: an instruction set and a pool of threads.

use std::num::NonZero;
use std::sync::{Arc, Mutex, OnceLock};

use rayon::prelude::*;

use crate::{Isa, SliceMut};

/// More threads than this are a mistake, and starting them could exhaust the system.
const MAX_THREADS: usize = 1024;

/// Why a [`Cpu`] cannot be had.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CpuError {
    #[error("HALFWISE_ISA is {wanted:?}, but the instruction sets available here are: {available}")]
    UnavailableIsa { wanted: String, available: String },
    #[error("the thread count is {0}, but must be from 1 to {MAX_THREADS}")]
    ThreadCount(usize),
}

/// An instruction set and a pool of threads. Clones share the pool.
///
/// Kernels split their work so that the results do not depend on the number of threads.
#[derive(Clone, Debug)]
pub struct Cpu {
    isa: Isa,
    threads: usize,
    pool: Arc<Pool>,
}

impl Cpu {
    /// Uses the [selected](Isa::selected) instruction set, and by default every core that
    /// affinity and container limits allow.
    pub fn new(threads: Option<usize>) -> Result<Self, CpuError> {
        match threads.unwrap_or_else(|| cores().min(MAX_THREADS)) {
            threads @ 1..=MAX_THREADS => Ok(Self::with_isa(Isa::selected()?, threads)),
            threads => Err(CpuError::ThreadCount(threads)),
        }
    }

    /// Uses the given instruction set. Threads start when they are first needed.
    pub fn with_isa(isa: Isa, threads: usize) -> Self {
        Self { isa, threads, pool: Arc::default() }
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs `work` inside the pool, which keeps the threads awake across many short kernels.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match self.workers() {
            Some(workers) => workers.install(work),
            None => work(),
        }
    }

    /// Calls `task` with each index below `count`, in parallel.
    pub fn for_each(&self, count: usize, task: impl Fn(usize) + Sync) {
        self.for_each_dyn(count, &task);
    }

    /// Calls `task` with each piece of `data` and the index of its first element, in parallel.
    /// Pieces are `piece_len` long, except the last.
    pub fn for_each_piece(&self, data: SliceMut, piece_len: usize, task: impl Fn(usize, SliceMut) + Sync) {
        let (dtype, count) = (data.dtype(), data.len().div_ceil(piece_len.max(1)));
        let pieces = Mutex::new(data.bytes().chunks_mut(piece_len.max(1) * dtype.size()).enumerate());
        // The first half of the tasks draws from the front and the second from the back, so that
        // each thread tends to meet the memory that it met in the kernel before.
        self.for_each(count, |task_index| {
            let mut pieces = pieces.lock().expect("no task runs under the lock");
            let piece = if task_index < count / 2 { pieces.next() } else { pieces.next_back() };
            drop(pieces);
            let (index, bytes) = piece.expect("there is a piece for each task");
            task(index * piece_len, SliceMut::from_bytes(dtype, bytes));
        });
    }

    fn for_each_dyn(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        match if count > 1 { self.workers() } else { None } {
            Some(workers) => workers.install(|| (0..count).into_par_iter().with_max_len(1).for_each(task)),
            None => (0..count).for_each(task),
        }
    }

    fn workers(&self) -> Option<&rayon::ThreadPool> {
        if self.threads > 1 { self.pool.of_this_process(self.threads) } else { None }
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// Threads do not survive `fork`, so each process in a line of descent starts workers of its own.
#[derive(Debug, Default)]
struct Pool(OnceLock<Box<Workers>>);

#[derive(Debug)]
struct Workers {
    process: u32,
    /// Absent if the system refused to start threads; the caller then does all the work.
    threads: Option<rayon::ThreadPool>,
    after_fork: Pool,
}

impl Pool {
    fn of_this_process(&self, count: usize) -> Option<&rayon::ThreadPool> {
        let process = std::process::id();
        let workers = self.0.get_or_init(|| {
            let builder = rayon::ThreadPoolBuilder::new().thread_name(|index| format!("halfwise-{index}"));
            let threads = builder.num_threads(count).build().ok();
            Box::new(Workers { process, threads, after_fork: Pool::default() })
        });
        if workers.process == process {
            workers.threads.as_ref()
        } else {
            workers.after_fork.of_this_process(count)
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A parent's workers may have held their locks at the moment of the fork.
        if self.process != std::process::id() {
            std::mem::forget(self.threads.take());
        }
    }
}
