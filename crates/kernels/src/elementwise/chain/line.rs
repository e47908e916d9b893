//! Arithmetic with constants and the clamp after it, as one instruction.

use std::ops::Range;

use super::block::Block;
use super::link::Accuracy;
use super::sweep::{Grid, Lanewise, sweep};
use crate::Isa;
use crate::elementwise::activation::Activation;
use crate::elementwise::binary::Arithmetic;
use crate::simd::math::Piecewise;
use crate::simd::{MAX_LANES, Vector};

/// A shorter constant is repeated to this length, so that loops over it are long.
const LEAST_PERIOD: usize = 512;

/// `clamp((x + shift) · scale + bias)`, perhaps times `x`.
///
/// Each operation rounds by itself, which the loops have time for. So a line gives the very bits of the
/// operations that it stands for, and a mean that dwarfs its deviation still cancels.
#[derive(Clone, Debug)]
pub(super) struct Line {
    /// The shift, the scale and the bias. Each is one value, or one for each column of a period.
    terms: [Vec<f32>; 3],
    bounds: [f32; 2],
    /// The last of its parts that does something.
    reach: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Nothing,
    Shift,
    Scale,
    Bias,
    Floor,
    Ceiling,
    Gate,
}

impl Line {
    /// The line that changes nothing, not even the sign of a zero.
    pub fn identity() -> Self {
        let Coefficients { terms, bounds } = Coefficients::IDENTITY;
        Self { terms: terms.map(|term| vec![term]), bounds, reach: Part::Nothing }
    }

    /// The line for `self op constant`, or for `constant op self` if the constant `leads`, where there is one.
    pub fn then(self, op: Arithmetic, constant: &[f32], leads: bool, accuracy: Accuracy) -> Option<Self> {
        let mapped = |function: fn(f32) -> f32| Vec::from_iter(constant.iter().copied().map(function));
        match (op, leads, constant) {
            (Arithmetic::Add, ..) => self.plus(constant.into()),
            (Arithmetic::Sub, false, _) => self.plus(mapped(|value| -value)),
            (Arithmetic::Sub, true, _) => self.times(vec![-1.0], accuracy)?.plus(constant.into()),
            (Arithmetic::Mul, ..) => self.times(constant.into(), accuracy),
            (Arithmetic::Div, false, _) => {
                let is_invertible = |value: &f32| {
                    let is_power_of_two = value.is_normal() && value.to_bits() << 9 == 0;
                    value.recip().is_normal() && (is_power_of_two || accuracy != Accuracy::Exact)
                };
                constant.iter().all(is_invertible).then(|| self.times(mapped(f32::recip), accuracy))?
            }
            // Of two zeros, these give the first.
            (Arithmetic::Max | Arithmetic::Min, true, &[0.0]) if accuracy == Accuracy::Exact => None,
            (Arithmetic::Max, _, &[min]) if !min.is_nan() => self.bounded(Part::Floor, min),
            (Arithmetic::Min, _, &[max]) if !max.is_nan() => self.bounded(Part::Ceiling, max),
            _ => None,
        }
    }

    /// The line for `function(self)`, where there is one.
    pub fn activated(self, function: Activation) -> Option<Self> {
        match function {
            Activation::Relu => self.bounded(Part::Floor, 0.0),
            Activation::Relu6 => self.activated(Activation::Clip { min: 0.0, max: 6.0 }),
            Activation::Clip { min, max } => self.bounded(Part::Floor, min)?.bounded(Part::Ceiling, max),
            _ => None,
        }
    }

    /// The line times its own input, as in a hard swish.
    pub fn gating(self) -> Option<Self> {
        (self.reach < Part::Gate && self.uniform().is_some()).then_some(Self { reach: Part::Gate, ..self })
    }

    fn plus(mut self, constant: Vec<f32>) -> Option<Self> {
        let (term, reach) = match self.reach {
            Part::Nothing => (0, Part::Shift),
            Part::Shift | Part::Scale => (2, Part::Bias),
            _ => return None,
        };
        self.terms[term] = constant;
        Self { reach, ..self }.with_one_period()
    }

    fn times(mut self, constant: Vec<f32>, accuracy: Accuracy) -> Option<Self> {
        self.terms[1] = match self.reach {
            Part::Nothing | Part::Shift => constant,
            Part::Scale if accuracy != Accuracy::Exact => {
                let (scale, period) = (&self.terms[1], self.terms[1].len().max(constant.len()));
                (period % scale.len() == 0 && period % constant.len() == 0).then_some(())?;
                let product = |column: usize| scale[column % scale.len()] * constant[column % constant.len()];
                (0..period)
                    .map(|column| Some(product(column)).filter(|it| it.is_normal()))
                    .collect::<Option<_>>()?
            }
            _ => return None,
        };
        Self { reach: Part::Scale, ..self }.with_one_period()
    }

    fn bounded(mut self, part: Part, bound: f32) -> Option<Self> {
        self.bounds[usize::from(part == Part::Ceiling)] = bound;
        (self.reach < part).then_some(Self { reach: part, ..self })
    }

    fn period(&self) -> usize {
        self.terms.iter().map(Vec::len).fold(1, usize::max)
    }

    fn with_one_period(self) -> Option<Self> {
        self.terms.iter().all(|term| self.period().is_multiple_of(term.len())).then_some(self)
    }

    fn uniform(&self) -> Option<Coefficients> {
        let terms = self.terms.each_ref().map(|term| term[0]);
        (self.period() == 1).then_some(Coefficients { terms, bounds: self.bounds })
    }

    pub fn into_loop(self) -> LineLoop {
        match self.uniform() {
            Some(line) if self.reach == Part::Gate => LineLoop::Gate(line),
            Some(line) => LineLoop::Uniform(line),
            None => {
                let table = |term: &Vec<f32>| Table::new(term, self.period());
                LineLoop::ByColumn { terms: self.terms.each_ref().map(table).into(), bounds: self.bounds }
            }
        }
    }
}

/// A line that is the same in every column.
#[derive(Clone, Copy, Debug)]
pub(super) struct Coefficients {
    terms: [f32; 3],
    bounds: [f32; 2],
}

impl Coefficients {
    pub const IDENTITY: Self = Self { terms: [-0.0, 1.0, -0.0], bounds: [f32::NEG_INFINITY, f32::INFINITY] };
}

impl Lanewise<1> for Coefficients {
    #[inline(always)]
    fn of<V: Vector>(self, [x]: [V; 1]) -> V {
        let [shift, scale, bias] = self.terms;
        Bounds(self.bounds).of([x, x.splat(shift), x.splat(scale), x.splat(bias)])
    }
}

/// A line whose terms are given.
#[derive(Clone, Copy)]
struct Bounds([f32; 2]);

impl Lanewise<4> for Bounds {
    #[inline(always)]
    fn of<V: Vector>(self, [x, shift, scale, bias]: [V; 4]) -> V {
        ((x + shift) * scale + bias).clamp(self.0[0], self.0[1])
    }
}

#[derive(Clone, Copy)]
struct Gating(Coefficients);

impl Lanewise<1> for Gating {
    #[inline(always)]
    fn of<V: Vector>(self, [x]: [V; 1]) -> V {
        self.0.of([x]) * x
    }
}

#[derive(Clone, Copy)]
struct Leaking;

impl Lanewise<2> for Leaking {
    #[inline(always)]
    fn of<V: Vector>(self, [x, slope]: [V; 2]) -> V {
        let leaked = V::select(x.below(0.0), x * slope, x);
        // The compiler would else use a masked store, which is slow on AMD's cores. This emits no instruction.
        std::hint::black_box(());
        leaked
    }
}

/// A line in the form in which it runs.
#[derive(Debug)]
pub(super) enum LineLoop {
    Uniform(Coefficients),
    Gate(Coefficients),
    ByColumn { terms: Box<[Table; 3]>, bounds: [f32; 2] },
}

impl LineLoop {
    pub fn apply(&self, isa: Isa, block: &Block, values: &mut [f32]) {
        let all = [1, values.len()];
        match *self {
            Self::Uniform(line) | Self::Gate(line) => {
                let x = Grid::of_mut(values, 0, all);
                // SAFETY: the grid was checked for this size.
                unsafe {
                    match self {
                        Self::Gate(_) => sweep!(isa, all, x, Gating(line), [x]),
                        _ => sweep!(isa, all, x, line, [x]),
                    }
                }
            }
            Self::ByColumn { ref terms, bounds } => {
                for (done, run) in terms[0].runs(block) {
                    let size = [block.rows.len(), run.len()];
                    let [shift, scale, bias] =
                        terms.each_ref().map(|term| Grid::of(&term.values[run.clone()], 0, size));
                    let x = Grid::of_mut(&mut values[done..], block.stride, size);
                    // SAFETY: the grids were checked for this size.
                    unsafe { sweep!(isa, size, x, Bounds(bounds), [x, shift, scale, bias]) };
                }
            }
        }
    }
}

/// A constant for each column of a period.
#[derive(Debug)]
pub(super) struct Table {
    /// Some whole periods, and then the start of another, so that a run can end with a whole vector.
    values: Vec<f32>,
}

impl Table {
    /// `period` is a multiple of the number of `values`.
    pub fn new(values: &[f32], period: usize) -> Self {
        let len = LEAST_PERIOD.next_multiple_of(period) + MAX_LANES;
        Self { values: values.iter().copied().cycle().take(len).collect() }
    }

    /// Cuts a block's columns into runs. Gives the columns before each, and its place in the table.
    fn runs(&self, block: &Block) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (period, columns, mut done) = (self.values.len() - MAX_LANES, block.columns.clone(), 0);
        std::iter::from_fn(move || {
            let phase = (done < columns.len()).then(|| (columns.start + done) % period)?;
            let len = (period - phase).next_multiple_of(MAX_LANES).min(columns.len() - done);
            done += len;
            Some((done - len, phase..phase + len))
        })
    }

    /// Multiplies the negative values by their columns' constants.
    pub fn leak(&self, isa: Isa, block: &Block, values: &mut [f32]) {
        for (done, run) in self.runs(block) {
            let size = [block.rows.len(), run.len()];
            let (x, slope) =
                (Grid::of_mut(&mut values[done..], block.stride, size), Grid::of(&self.values[run], 0, size));
            // SAFETY: the grids were checked for this size.
            unsafe { sweep!(isa, size, x, Leaking, [x, slope]) };
        }
    }

    pub fn fill(&self, block: &Block, values: &mut [f32]) {
        for (done, run) in self.runs(block) {
            for row in values[done..].chunks_mut(block.stride) {
                row[..run.len()].copy_from_slice(&self.values[run.clone()]);
            }
        }
    }
}
