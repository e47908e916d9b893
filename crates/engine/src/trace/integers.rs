//! Following shape arithmetic with symbols.
//!
//! Exporters compute each `Reshape`'s target from `Shape`s, in thousands of nodes. Here those become
//! polynomials, so that a new shape runs none of them, and so that passes can tell which lengths are equal.

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::cast::cast;

use super::Trace;
use crate::Result;
use crate::cpu::elementwise::truth_table;
use crate::cpu::movement::position;
use crate::cpu::numeric::copy;
use crate::ir::{BufferId, Len, Op, Operand, Origin, Step, Symbols, View, examples, volume};

/// A longer tensor is data. Each comparison of its elements could double the kinds of run.
const MOST_ELEMENTS: i64 = 16;

impl Trace<'_> {
    /// Works out the elements of a step's output, if it is a little shape arithmetic. Says whether it could.
    pub(super) fn follow_integers(&mut self, step: &Step) -> Result<bool> {
        use Op::*;
        let is_small = |id: BufferId| {
            let buffer = &self.steps.buffers[id];
            matches!(buffer.dtype, DType::I64 | DType::I32 | DType::Bool)
                && volume(&buffer.shape).fixed().is_some_and(|len| len <= MOST_ELEMENTS)
        };
        let is_followed = matches!(
            step.op,
            Lengths(_)
                | Views { .. }
                | Concat { .. }
                | Gather { .. }
                | Cast { .. }
                | Arithmetic { .. }
                | Compare { .. }
                | Select { .. }
        );
        let [Some(output)] = step.outputs[..] else { return Ok(false) };
        if !is_followed || !step.reads().chain([output]).all(is_small) {
            return Ok(false);
        }
        let inputs = step.reads().map(|id| self.elements_of(id)).collect::<Result<Vec<_>>>()?;
        let (dtype, symbols) = (self.steps.buffers[output].dtype, self.symbols);
        let is_empty = self.steps.buffers[output].shape.contains(&Len::ZERO);
        let elements = if is_empty { Some(Vec::new()) } else { compute(&step.op, &inputs, symbols) };
        let Some(elements) = elements.filter(|it| fit(it, dtype, symbols)) else {
            return Ok(false);
        };
        if let Some(values) = elements.iter().map(Len::fixed).collect::<Option<Vec<i64>>>() {
            let mut tensor = Tensor::zeros(dtype, &examples(&self.steps.buffers[output].shape))?;
            cast(self.cpu, values[..].into(), tensor.data_mut(), false);
            self.steps.buffers[output].origin = Origin::Constant(tensor);
        } else {
            self.elements.insert(output, elements.clone());
            self.push(Step { op: Lengths(elements), ..step.clone() });
        }
        Ok(true)
    }

    /// The elements of a buffer that is derived, as integers. Those that were not followed get symbols of their own.
    pub(super) fn elements_of(&mut self, id: BufferId) -> Result<Vec<Len>> {
        if let Some(tensor) = self.steps.buffers[id].constant() {
            return Ok(copy::<i64>(self.cpu, tensor.data()).into_iter().map(Len::from).collect());
        }
        if !self.elements.contains_key(&id) {
            self.symbols.fix_all(&self.steps.buffers[id].shape);
            let elements = match self.writers[id].map(|place| &self.steps.steps[place].op) {
                Some(Op::Lengths(lens)) => lens.clone(),
                _ => {
                    let adopted = self.adopt(id)?;
                    let symbols = self.example.read(adopted)?.into_iter();
                    symbols.map(|len| self.symbols.recognise(len, &self.free_lengths)).collect()
                }
            };
            self.elements.insert(id, elements);
        }
        Ok(self.elements[&id].clone())
    }
}

/// `inputs` are the elements of the op's operands.
fn compute(op: &Op, inputs: &[Vec<Len>], symbols: &Symbols) -> Option<Vec<Len>> {
    let picked = |input: usize, view: &View| {
        Some(Vec::from_iter(view.picks()?.into_iter().map(|at| inputs[input][at].clone())))
    };
    let spread =
        |input, operand: &Operand, shape: &[Len]| picked(input, &View::broadcast(&operand.shape, shape));
    let pairs = |left, right, shape| Some(spread(0, left, shape)?.into_iter().zip(spread(1, right, shape)?));
    let size = |len: &Len| len.fixed().map(|len| len as usize);
    match op {
        Op::Lengths(lens) => Some(lens.clone()),
        Op::Cast { .. } => Some(inputs[0].clone()),
        Op::Views { views, .. } => picked(0, &views[0]),
        Op::Concat { rows, .. } => {
            let rows = size(rows)?;
            let row = |row| {
                inputs.iter().flat_map(move |input| &input[input.len() / rows * row..][..input.len() / rows])
            };
            Some((0..rows).flat_map(row).cloned().collect())
        }
        Op::Gather { len, run, .. } => {
            let (len, run) = (size(len)?, size(run)?);
            let at: Vec<usize> =
                inputs[1].iter().map(|index| position(index.fixed()?, len).ok()).collect::<Option<_>>()?;
            Some(
                inputs[0]
                    .chunks(len * run)
                    .flat_map(|block| at.iter().flat_map(|at| &block[at * run..][..run]))
                    .cloned()
                    .collect(),
            )
        }
        Op::Arithmetic { op, left, right, shape } => {
            pairs(left, right, shape)?.map(|(left, right)| arithmetic(*op, left, right, symbols)).collect()
        }
        Op::Compare { relation, left, right, shape } => {
            let holds = |(left, right): (Len, Len)| match truth_table(*relation) {
                [less, equal, greater] if less == greater => {
                    if symbols.equal(&left, &right) {
                        equal
                    } else {
                        less
                    }
                }
                [less, equal, greater] if less == equal => {
                    if symbols.less(&right, &left) {
                        greater
                    } else {
                        less
                    }
                }
                [less, equal, _] => {
                    if symbols.less(&left, &right) {
                        less
                    } else {
                        equal
                    }
                }
            };
            Some(pairs(left, right, shape)?.map(|pair| i32::from(holds(pair)).into()).collect())
        }
        Op::Select { condition, yes, no, shape } => {
            let choices = spread(1, yes, shape)?.into_iter().zip(spread(2, no, shape)?);
            let choose =
                |(condition, (yes, no))| if symbols.equal(&condition, &Len::ZERO) { no } else { yes };
            Some(spread(0, condition, shape)?.into_iter().zip(choices).map(choose).collect())
        }
        _ => None,
    }
}

fn arithmetic(op: Arithmetic, left: Len, right: Len, symbols: &Symbols) -> Option<Len> {
    Some(symbols.shortened(match op {
        Arithmetic::Add => left + right,
        Arithmetic::Sub => left - right,
        Arithmetic::Mul => left * right,
        Arithmetic::Div if !symbols.less(&left, &Len::ZERO) && symbols.less(&Len::ZERO, &right) => {
            symbols.quotient(&left, &right)
        }
        Arithmetic::Min => symbols.min(&left, &right),
        Arithmetic::Max => symbols.max(&left, &right),
        _ => return None,
    }))
}

/// Whether `dtype` holds the elements as they are.
fn fit(elements: &[Len], dtype: DType, symbols: &Symbols) -> bool {
    let [least, greatest] = match dtype {
        DType::I64 => return true,
        DType::I32 => [i32::MIN, i32::MAX].map(Len::from),
        _ => [Len::ZERO, Len::ONE],
    };
    elements.iter().all(|element| !symbols.less(element, &least) && !symbols.less(&greatest, element))
}
