//! Where kernels run: an instruction set and a pool of threads.

use std::sync::{Arc, OnceLock, Weak};

use crate::runtime::disjoint::Disjoint;
use crate::runtime::fork::{self, Lock};
use crate::runtime::workers::{self, Workers};
use crate::runtime::{cores, halt};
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

impl Isa {
    /// The one that `HALFWISE_ISA` names, or else the fastest.
    pub fn selected() -> Result<Self, CpuError> {
        let available = Self::available();
        let wanted = std::env::var_os("HALFWISE_ISA").unwrap_or_default();
        let chosen = available.iter().rfind(|isa| wanted.is_empty() || wanted == isa.name());
        chosen.copied().ok_or_else(|| CpuError::UnavailableIsa {
            wanted: wanted.to_string_lossy().into_owned(),
            available: available.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", "),
        })
    }
}

/// Another library's threads. It calls the function with each index below the count, in parallel.
pub type Lender = fn(usize, &(dyn Fn(usize) + Sync));

/// An instruction set and a limit on threads. All of a process's share one pool of workers.
///
/// Kernels split their work so that the results do not depend on the number of threads.
#[derive(Clone, Debug)]
pub struct Cpu {
    isa: Isa,
    threads: usize,
    allowed: usize,
    /// The most terms that may share a scale in int16. With none, products do without.
    int16_depth: usize,
    /// Absent if there is one thread.
    pool: Option<Arc<Pool>>,
    /// It takes the place of the pool.
    lender: Option<Lender>,
}

impl Cpu {
    /// Uses the [selected](Isa::selected) instruction set, and by default a thread for each physical
    /// core that it may use. Threads beyond the logical cores would only take turns, so none start.
    pub fn new(threads: Option<usize>) -> Result<Self, CpuError> {
        match threads.unwrap_or_else(|| cores::physical().min(MAX_THREADS)) {
            allowed @ 1..=MAX_THREADS => Ok(Self::with_isa(Isa::selected()?, 1).with_threads(allowed, None)),
            threads => Err(CpuError::ThreadCount(threads)),
        }
    }

    /// Uses the given instruction set. Threads start when they are first needed.
    pub fn with_isa(isa: Isa, threads: usize) -> Self {
        let pool = (threads > 1).then(Pool::shared);
        Self { isa, threads, allowed: threads, int16_depth: usize::MAX, pool, lender: None }
    }

    /// The same with another limit, and on a `lender`'s threads if there is one. Two pools that took turns
    /// would each spin while the other worked.
    pub fn with_threads(&self, allowed: usize, lender: Option<Lender>) -> Self {
        let threads = allowed.clamp(1, MAX_THREADS);
        let threads = if lender.is_some() { threads } else { threads.min(cores::logical()) };
        Self { threads, allowed, pool: (threads > 1 && lender.is_none()).then(Pool::shared), lender, ..*self }
    }

    /// The same threads, with [float16 sums](Isa::with_half_sums) where the instruction set has them.
    pub fn with_half_sums(self) -> Self {
        Self { isa: self.isa.with_half_sums(), ..self }
    }

    /// The same threads, with products that round their operands no further than their types do.
    pub fn without_int16(self) -> Self {
        self.with_int16_depth(0)
    }

    /// The same threads, with at most `depth` terms in a block of int16. The error grows with its root.
    pub fn with_int16_depth(self, depth: usize) -> Self {
        Self { int16_depth: self.int16_depth.min(depth), ..self }
    }

    pub(crate) fn int16_depth(&self) -> usize {
        self.int16_depth
    }

    /// Whether products of half values may be made in block-scaled int16.
    pub(crate) fn allows_int16(&self) -> bool {
        self.int16_depth > 0
    }

    /// The same on one thread, for kernels that are called inside a task.
    pub fn alone(&self) -> Self {
        Self { threads: 1, pool: None, ..*self }
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The threads that share a kernel's work.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The thread count that was asked for.
    pub fn allowed_threads(&self) -> usize {
        self.allowed
    }

    /// Calls `task` with each index below `count`, in parallel.
    pub fn for_each(&self, count: usize, task: impl Fn(usize) + Sync) {
        self.for_each_dyn(count, &task);
    }

    /// Calls `task` with each piece of `data` and the index of its first element, in parallel.
    /// Pieces are `piece_len` long, except the last.
    pub fn for_each_piece(&self, data: SliceMut, piece_len: usize, task: impl Fn(usize, SliceMut) + Sync) {
        self.for_each_piece_dyn(data, piece_len, &task);
    }

    fn for_each_piece_dyn(&self, data: SliceMut, piece_len: usize, task: &(dyn Fn(usize, SliceMut) + Sync)) {
        let (len, piece_len, data) = (data.len(), piece_len.max(1), Disjoint::new(data));
        self.for_each(len.div_ceil(piece_len), |index| {
            let piece = index * piece_len..len.min((index + 1) * piece_len);
            // SAFETY: each index comes up once, and the pieces do not overlap.
            task(piece.start, unsafe { data.claim_slice(piece) });
        });
    }

    fn for_each_dyn(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let unless_stopping = |index| {
            halt::checkpoint();
            task(index);
        };
        match (&self.pool, self.lender) {
            (Some(pool), _) if count > 1 => {
                pool.of_this_process().for_each(self.threads, count, &unless_stopping)
            }
            (_, Some(lender)) if count.min(self.threads) > 1 => {
                workers::for_each_on_loan(lender, self.threads, count, &unless_stopping)
            }
            _ => (0..count).for_each(unless_stopping),
        }
    }
}

/// Threads do not survive `fork`, so each process in a line of descent starts workers of its own.
#[derive(Debug, Default)]
struct Pool(OnceLock<Box<ProcessWorkers>>);

#[derive(Debug)]
struct ProcessWorkers {
    workers: Workers,
    after_fork: Pool,
}

impl Pool {
    /// The one pool, which lasts as long as any [`Cpu`] has it.
    fn shared() -> Arc<Self> {
        static SHARED: Lock<Weak<Pool>> = Lock::new(Weak::new());
        SHARED.with(|shared| {
            let pool = shared.upgrade().unwrap_or_default();
            *shared = Arc::downgrade(&pool);
            pool
        })
    }

    fn of_this_process(&self) -> &Workers {
        let start = || {
            Box::new(ProcessWorkers { workers: Workers::new(cores::physical()), after_fork: Pool::default() })
        };
        let first = self.0.get().unwrap_or_else(|| fork::postponed(|| self.0.get_or_init(start)));
        if first.workers.are_of_this_process() { &first.workers } else { first.after_fork.of_this_process() }
    }
}
