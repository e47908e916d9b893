//! Cutting work into tasks that fit the cache and keep every thread busy.

use std::ops::Range;

/// Multiply-adds below which a task costs more to hand over than to do.
const MIN_TASK_WORK: usize = 1 << 17;
/// Work is interrupted between tasks, so even one thread cuts it into pieces of about this many.
const MAX_TASK_WORK: usize = 1 << 28;
/// Spare tasks let a thread that was held up be relieved by the others.
pub(crate) const TASKS_PER_THREAD: usize = 4;

/// How many tasks `work` multiply-adds deserve.
pub(crate) fn tasks_wanted(threads: usize, work: usize) -> usize {
    let most = if threads == 1 { 1 } else { threads * TASKS_PER_THREAD };
    (work / MIN_TASK_WORK).clamp(1, most).max(work / MAX_TASK_WORK)
}

/// How many tasks `work` multiply-adds are enough for, on any number of threads.
pub(crate) fn most_tasks(work: usize) -> usize {
    work / MIN_TASK_WORK
}

/// Part `index` of `0..len` cut into `parts` whose lengths differ by at most one.
#[inline]
pub(crate) fn even_part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (size, longer) = (len / parts, len % parts);
    let start = index * size + index.min(longer);
    start..start + size + usize::from(index < longer)
}

/// `0..len` cut into as few even parts as keep each within `most`.
#[inline]
pub(crate) fn even_parts(len: usize, most: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let parts = len.div_ceil(most);
    (0..parts).map(move |index| even_part(len, parts, index))
}

/// One axis of the output, cut into even parts of whole units.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    len: usize,
    unit: usize,
    pub parts: usize,
}

impl Cut {
    /// As few parts as keep each within about `most`.
    pub fn new(len: usize, unit: usize, most: usize) -> Self {
        Self { len, unit, parts: len.div_ceil(unit).div_ceil((most / unit).max(1)).max(1) }
    }

    pub fn part(self, index: usize) -> Range<usize> {
        let units = even_part(self.len.div_ceil(self.unit), self.parts, index);
        units.start * self.unit..self.len.min(units.end * self.unit)
    }

    /// The length of the longest part.
    pub fn longest(self) -> usize {
        self.part(0).len()
    }

    fn is_finest(self) -> bool {
        self.parts >= self.len.div_ceil(self.unit)
    }
}

/// Products of one size, each cut along its rows and its columns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskGrid {
    pub products: usize,
    pub rows: Cut,
    pub columns: Cut,
}

impl TaskGrid {
    pub fn tasks(&self) -> usize {
        self.products * self.rows.parts * self.columns.parts
    }

    /// The product, rows and columns of a task.
    pub fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        let (rest, column) = (index / self.columns.parts, index % self.columns.parts);
        (rest / self.rows.parts, self.rows.part(rest % self.rows.parts), self.columns.part(column))
    }

    /// Cuts finer until the threads have equal shares, and further while the tasks stay at least
    /// `[rows, columns]` large. Cutting rows reads the weights again and cutting columns gathers
    /// the rows again; the two sizes say where those cost the same.
    pub fn refined(mut self, threads: usize, work: usize, [rows, columns]: [usize; 2]) -> Self {
        let wanted = tasks_wanted(threads, work);
        loop {
            let tasks = self.tasks();
            let balanced = tasks.is_multiple_of(threads) || tasks >= 2 * TASKS_PER_THREAD * threads;
            let roomy = self.rows.longest() >= 2 * rows || self.columns.longest() >= 2 * columns;
            let by_rows = self.rows.longest() * columns >= self.columns.longest() * rows;
            let cut = if self.columns.is_finest() || by_rows { &mut self.rows } else { &mut self.columns };
            if cut.is_finest()
                || (wanted < threads && tasks >= wanted)
                || (balanced && (tasks >= wanted || !roomy))
            {
                return self;
            }
            cut.parts += 1;
        }
    }
}
