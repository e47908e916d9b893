//! Reductions over any set of axes, accumulated in float32 and rounded once.
//!
//! A reduction is a chain of [`Pass`]es, each folding short runs along one axis. Long sums are
//! therefore trees, whose error grows with the logarithm of their length and whose shape does not
//! depend on the number of threads.

mod fold;
mod loops;
mod pass;
#[cfg(test)]
mod tests;

use fold::Fold;
pub use pass::Pass;

use crate::access::operand::BLOCK;
use crate::access::staging::narrow;
use crate::elementwise::activation::{self, Activation};
use crate::elementwise::binary::{self, Arithmetic, Broadcast};
use crate::{Cpu, Operand, Scratch, Slice, SliceMut};

/// The longest runs that a pass folds: of neighbours, which many accumulators share, and of rows.
const LONGEST_ROW: usize = 4096;
const LONGEST_COLUMN: usize = 256;
/// Input elements per task.
const TASK_LEN: usize = 1 << 16;

/// What many values are reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducer {
    Sum,
    Mean,
    /// NaN if any value is.
    Max,
    /// NaN if any value is.
    Min,
    Product,
    /// `Σ |x|`
    L1,
    /// `√Σ x²`
    L2,
    /// `Σ x²`
    SumSquare,
    /// `ln Σ x`
    LogSum,
    /// `ln Σ eˣ`, which does not overflow on the way.
    LogSumExp,
}

/// The plan for reducing some axes of a row-major array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// Never empty.
    passes: Vec<Pass>,
    count: usize,
    /// The input against the output.
    spread: Broadcast,
}

impl Reduction {
    /// Takes each axis's length and whether it is reduced. Fails if a size overflows.
    pub fn new(shape: &[usize], reduced: &[bool]) -> Option<Self> {
        let kept: Vec<usize> =
            shape.iter().zip(reduced).map(|(&len, &gone)| if gone { 1 } else { len }).collect();
        let spread = Broadcast::new(&[shape, &kept])?;
        let outputs = spread.operand_len(1);
        let count = spread.len().checked_div(outputs).unwrap_or(0);
        let passes = match count {
            0 | 1 => vec![Pass { outer: 1, len: count, inner: outputs, run: 1 }],
            _ => passes(shape, reduced),
        };
        Some(Self { passes, count, spread })
    }

    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    /// How many values go into each result.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The input and the output as two operands, for handing each value its result.
    pub fn spread(&self) -> &Broadcast {
        &self.spread
    }

    /// Reduces `input` into `output`. Each may be float16, bfloat16 or float32.
    pub fn run(&self, cpu: &Cpu, reducer: Reducer, input: Slice, output: SliceMut) {
        assert_eq!((input.len(), output.len()), (self.spread.len(), self.spread.operand_len(1)));
        let fold = match reducer {
            Reducer::Sum | Reducer::Mean | Reducer::LogSum => Fold::Sum,
            Reducer::Max => Fold::Max,
            Reducer::Min => Fold::Min,
            Reducer::Product => Fold::Product,
            Reducer::L1 => Fold::Magnitudes,
            Reducer::L2 | Reducer::SumSquare => Fold::Squares,
            Reducer::LogSumExp => return self.log_sum_exp(cpu, input, output),
        };
        let finish = |totals: &mut [f32]| match reducer {
            Reducer::Mean => totals.iter_mut().for_each(|total| *total /= self.count as f32),
            Reducer::L2 => Activation::Sqrt.apply(cpu.isa(), totals),
            Reducer::LogSum => Activation::Log.apply(cpu.isa(), totals),
            _ => {}
        };
        run_passes(cpu, &self.passes, fold, input, &finish, output);
    }

    fn log_sum_exp(&self, cpu: &Cpu, input: Slice, output: SliceMut) {
        let (mut shifts, mut logs) = (Scratch::new(output.len()), Scratch::new(output.len()));
        self.run(cpu, Reducer::Max, input, (&mut *shifts).into());
        // An infinite maximum would make NaN of itself, and needs no shift to come out right.
        shifts.iter_mut().filter(|shift| shift.is_infinite()).for_each(|shift| *shift = 0.0);
        let (mut terms, shift) = (Scratch::new(input.len()), Slice::from(&*shifts).into());
        binary::arithmetic(cpu, Arithmetic::Sub, &self.spread, input.into(), shift, (&mut *terms).into());
        activation::forward(cpu, Activation::Exp, Operand::Output, (&mut *terms).into());
        self.run(cpu, Reducer::LogSum, (&*terms).into(), (&mut *logs).into());
        Arithmetic::Add.apply(cpu.isa(), &mut logs, &shifts);
        narrow(cpu.isa(), &logs, output);
    }
}

/// The passes over an array that is not empty.
fn passes(shape: &[usize], reduced: &[bool]) -> Vec<Pass> {
    let mut axes: Vec<(usize, bool)> = Vec::new();
    for (&len, &gone) in shape.iter().zip(reduced).filter(|&(&len, _)| len > 1) {
        match axes.last_mut() {
            Some(last) if last.1 == gone => last.0 *= len,
            _ => axes.push((len, gone)),
        }
    }
    let volume = |axes: &[(usize, bool)]| axes.iter().map(|axis| axis.0).product();
    let mut passes = Vec::new();
    // The longest axis goes first, which leaves the least for the others.
    while let Some(axis) =
        (0..axes.len()).filter(|&at| axes[at].1 && axes[at].0 > 1).max_by_key(|&at| axes[at].0)
    {
        let (outer, len, inner) = (volume(&axes[..axis]), axes[axis].0, volume(&axes[axis + 1..]));
        let pass = Pass { outer, len, inner, run: if inner == 1 { LONGEST_ROW } else { LONGEST_COLUMN } };
        axes[axis].0 = pass.parts();
        passes.push(pass);
    }
    passes
}

type Finish<'a> = dyn Fn(&mut [f32]) + Sync + 'a;

fn run_passes(cpu: &Cpu, passes: &[Pass], fold: Fold, input: Slice, finish: &Finish, output: SliceMut) {
    let [pass, ref rest @ ..] = *passes else { unreachable!("there is a pass") };
    if rest.is_empty() {
        return run_pass(cpu, pass, fold, input, finish, output);
    }
    let mut partial = Scratch::new(pass.output_len());
    run_pass(cpu, pass, fold, input, &|_| {}, (&mut *partial).into());
    run_passes(cpu, rest, fold.of_partial_results(), (&*partial).into(), finish, output);
}

fn run_pass(cpu: &Cpu, pass: Pass, fold: Fold, input: Slice, finish: &Finish, output: SliceMut) {
    // Whole rows of the output where they fit, so that the input is read in order.
    let unit = pass.inner.clamp(1, BLOCK);
    let block_len = BLOCK / unit * unit;
    let piece_len = (TASK_LEN / pass.len.clamp(1, pass.run)).next_multiple_of(unit);
    cpu.for_each_piece(output, piece_len, |first, mut piece| {
        let mut totals = [0.0; BLOCK];
        for start in (0..piece.len()).step_by(block_len) {
            let totals = &mut totals[..block_len.min(piece.len() - start)];
            fold.run(cpu.isa(), pass, input, first + start, totals);
            finish(totals);
            narrow(cpu.isa(), totals, piece.range(start..start + totals.len()));
        }
    });
}
