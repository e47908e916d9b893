//! Running a formula on one block, on the calling thread.

use std::ops::Range;

use smallvec::SmallVec;

use super::line::{Coefficients, LineLoop, Table};
use super::source::{Source, Unchanged};
use super::sweep::{Grid, Lanewise, Size, sweep};
use super::{BLOCK, Formula};
use crate::access::matrix::span;
use crate::elementwise::activation::Activation;
use crate::elementwise::binary::{Arithmetic, Comparison};
use crate::runtime::disjoint::Disjoint;
use crate::simd::map::{map_vectors, padded, padded_pair, zip_vectors};
use crate::simd::math::{Piecewise, coarse};
use crate::simd::{MAX_LANES, Vector};
use crate::{Isa, Scratch, vectorized, with_float};

/// Some rows and columns of a result that has `width` columns. Neither range is empty.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub width: usize,
    /// From one row to the next in working memory. What lies between the rows there may be overwritten.
    pub stride: usize,
}

impl Block {
    /// The size of a sweep over it and over rows with these strides: one long row, if none has gaps.
    pub(super) fn size(&self, strides: &[usize]) -> Size {
        let (rows, len) = (self.rows.len(), self.columns.len());
        if strides.iter().chain([&self.stride]).all(|&stride| stride == len) {
            [1, rows * len]
        } else {
            [rows, len]
        }
    }

    fn rows_of_part(&self) -> usize {
        if self.rows.len() * self.stride <= BLOCK { self.rows.len() } else { (BLOCK / self.stride).max(1) }
    }
}

/// Where a block is stored.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub output: &'a Disjoint<'a>,
    /// The index of the block's first element, and the elements from one row to the next.
    pub first: usize,
    pub stride: usize,
}

/// One loop, which changes one register. A register holds a block.
#[derive(Debug)]
pub(super) struct Instruction {
    pub target: usize,
    pub action: Action,
}

#[derive(Debug)]
pub(super) enum Action {
    Load {
        source: usize,
    },
    Fill(Table),
    /// PRelu with constant slopes.
    Leak(Table),
    Copy {
        from: usize,
    },
    Line(LineLoop),
    Activate {
        function: Activation,
        is_coarse: bool,
    },
    Arithmetic {
        op: Arithmetic,
        right: usize,
    },
    /// An addition or a multiplication whose right operand is in no register.
    Absorb {
        op: Arithmetic,
        source: usize,
    },
    Compare {
        relation: Comparison,
        right: usize,
    },
    /// Of the target as the condition.
    Select {
        yes: usize,
        no: usize,
    },
}

impl Instruction {
    /// What it computes, unless it only moves values.
    pub fn name(&self) -> Option<String> {
        Some(match &self.action {
            Action::Load { .. } | Action::Fill(_) | Action::Copy { .. } => return None,
            Action::Line(LineLoop::Gate(_)) => "GatingLine".into(),
            Action::Line(_) => "Line".into(),
            Action::Activate { function, .. } => format!("{function:?}"),
            Action::Arithmetic { op, .. } | Action::Absorb { op, .. } => format!("{op:?}"),
            Action::Compare { relation, .. } => format!("{relation:?}"),
            Action::Leak(_) => "PRelu".into(),
            Action::Select { .. } => "Select".into(),
        })
    }
}

impl Formula {
    /// Replaces the given `values` of a block with the results, for a chain that has no sources.
    pub(crate) fn apply(&self, isa: Isa, block: &Block, values: &mut [f32]) {
        let mut spare = self.spare_registers(block);
        for (part, values) in parts(block, values) {
            let mut registers = registers(values, &mut spare, self.registers);
            self.instructions.iter().for_each(|it| it.run(isa, &part, &mut registers, &[]));
            if self.result != 0 {
                Instruction { target: 0, action: Action::Copy { from: self.result } }.run(
                    isa,
                    &part,
                    &mut registers,
                    &[],
                );
            }
        }
    }

    /// Computes a block from its given `values`, which it overwrites, and stores it.
    ///
    /// # Safety
    /// No other task touches the block's part of the output.
    pub(crate) unsafe fn finish(
        &self,
        isa: Isa,
        block: &Block,
        values: &mut [f32],
        sources: &[Source],
        Target { output, first, stride }: Target,
    ) {
        // A last line is left to the loop that stores, and so is a sum or a product with a source before that.
        let (instructions, line) = match &self.instructions[..] {
            [others @ .., Instruction { action: Action::Line(LineLoop::Uniform(line)), .. }] => {
                (others, Some(*line))
            }
            all => (all, None),
        };
        let (instructions, absorbed) = match *instructions {
            [ref others @ .., Instruction { action: Action::Absorb { op, source }, target }]
                if target == self.result && sources[source].dtype() == output.dtype() =>
            {
                (others, Some((op, sources[source])))
            }
            _ => (instructions, None),
        };
        let mut spare = self.spare_registers(block);
        for (part, values) in parts(block, values) {
            let mut registers = registers(values, &mut spare, self.registers);
            instructions.iter().for_each(|it| it.run(isa, &part, &mut registers, sources));

            let (results, first) =
                (&*registers[self.result], first + (part.rows.start - block.rows.start) * stride);
            let size = part.size(&[stride]);
            with_float!(output.dtype(), T => {
                let start = output.pointer::<T>(first..first + span(part.rows.len(), stride, part.columns.len()));
                let (values, target) = (Grid::of(results, part.stride, size), Grid::at(start, stride));
                // SAFETY: the pointer was checked for all the rows, which the caller has to itself.
                unsafe {
                    match (absorbed, line) {
                        (Some((op, source)), _) => {
                            let formula = (op, line.unwrap_or(Coefficients::IDENTITY));
                            source.absorb_and_store(isa, formula, &part, results, (start, stride))
                        }
                        (None, Some(line)) => sweep!(isa, size, target, line, [values]),
                        (None, None) => sweep!(isa, size, target, Unchanged, [values]),
                    }
                }
            });
        }
    }

    /// Room for all the registers but the first.
    fn spare_registers(&self, block: &Block) -> Option<Scratch> {
        let len = (block.rows_of_part() * block.stride).next_multiple_of(MAX_LANES);
        (self.registers > 1).then(|| Scratch::new((self.registers - 1) * len))
    }
}

type Registers<'a> = SmallVec<[&'a mut [f32]; 8]>;

fn registers<'a>(first: &'a mut [f32], spare: &'a mut Option<Scratch>, count: usize) -> Registers<'a> {
    let (len, mut registers) = (first.len(), Registers::new());
    registers.push(first);
    if let Some(spare) = spare {
        let each = spare.chunks_mut(len.next_multiple_of(MAX_LANES)).take(count - 1);
        registers.extend(each.map(|register| &mut register[..len]));
    }
    registers
}

/// Cuts a block into runs of rows whose registers fit the cache together, each with its values.
fn parts<'a>(block: &'a Block, values: &'a mut [f32]) -> impl Iterator<Item = (Block, &'a mut [f32])> {
    assert!(span(block.rows.len(), block.stride, block.columns.len()) <= values.len());
    // The room after the last row is taken along, if there is any, to make whole vectors.
    let (rows, len) = (block.rows_of_part(), values.len().min(block.rows.len() * block.stride));
    values[..len].chunks_mut(rows * block.stride).enumerate().map(move |(index, values)| {
        let first = block.rows.start + index * rows;
        (Block { rows: first..block.rows.end.min(first + rows), ..block.clone() }, values)
    })
}

impl Instruction {
    fn run(&self, isa: Isa, block: &Block, registers: &mut Registers, sources: &[Source]) {
        let values = std::mem::take(&mut registers[self.target]);
        match self.action {
            Action::Load { source } => sources[source].load(isa, block, values),
            Action::Fill(ref table) => table.fill(block, values),
            Action::Leak(ref slopes) => slopes.leak(isa, block, values),
            Action::Copy { from } => values.copy_from_slice(registers[from]),
            Action::Line(ref line) => line.apply(isa, block, values),
            Action::Activate { function, is_coarse: true } => activate_coarsely(isa, function, values),
            Action::Activate { function, is_coarse: false } => function.apply(isa, values),
            Action::Arithmetic { op, right } => op.apply(isa, values, registers[right]),
            Action::Absorb { op, source } => sources[source].absorb(isa, op, block, values),
            Action::Compare { relation, right } => compare(isa, relation, values, registers[right]),
            Action::Select { yes, no } => {
                let sides = registers[yes].iter().zip(registers[no].iter());
                vectorized!(isa, _simd => for (value, (&yes, &no)) in values.iter_mut().zip(sides) {
                    *value = std::hint::select_unpredictable(*value == 0.0, no, yes);
                });
            }
        }
        registers[self.target] = values;
    }
}

fn activate_coarsely(isa: Isa, function: Activation, values: &mut [f32]) {
    padded(values, |lanes| match function {
        Activation::Silu => map_vectors!(isa, lanes, |x| coarse::silu(x)),
        Activation::Gelu => map_vectors!(isa, lanes, |x| coarse::gelu(x)),
        Activation::GeluTanh => map_vectors!(isa, lanes, |x| coarse::gelu_tanh(x)),
        _ => function.apply(isa, lanes),
    });
}

fn compare(isa: Isa, relation: Comparison, left: &mut [f32], right: &[f32]) {
    use Comparison::*;
    let truth = |relations: &[Comparison]| f32::from(u8::from(relations.contains(&relation)));
    let [less, equal] = [truth(&[Less, LessEqual, NotEqual]), truth(&[Equal, LessEqual, GreaterEqual])];
    let [greater, unordered] = [truth(&[Greater, GreaterEqual, NotEqual]), truth(&[NotEqual])];
    padded_pair(left, right, |left, right| {
        zip_vectors!(isa, left, right, |a, b| a
            .choose(a.lt(b), less, unordered)
            .unless(a.eq(b), equal)
            .unless(b.lt(a), greater))
    });
}
