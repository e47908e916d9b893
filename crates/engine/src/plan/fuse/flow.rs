//! Following values from step to step, for those who look for patterns.

use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::strided::View;
use halfwise_kernels::{Cpu, DType};

use super::Links;
use crate::operator::Role;
use crate::ops::numeric::read;
use crate::plan::step::{BufferId, Origin, Step, Steps};

#[derive(Clone, Copy)]
pub(super) struct Flow<'a> {
    pub cpu: &'a Cpu,
    pub steps: &'a Steps,
    pub links: &'a Links,
}

/// An input, and which of its elements goes with each element of the output.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub id: BufferId,
    pub view: &'a View,
}

/// An arithmetic step, as one of its operands sees it.
#[derive(Clone, Copy)]
pub(super) struct Binary<'a> {
    pub op: Arithmetic,
    pub own: Operand<'a>,
    pub other: Operand<'a>,
    pub own_is_left: bool,
    pub output: BufferId,
}

impl<'a> Flow<'a> {
    pub fn len(self, id: BufferId) -> usize {
        self.steps.buffers[id].len()
    }

    pub fn dtype(self, id: BufferId) -> DType {
        self.steps.buffers[id].dtype
    }

    /// The value of a buffer that is one known number.
    pub fn scalar(self, id: BufferId) -> Option<f64> {
        match &self.steps.buffers[id].origin {
            Origin::Known(tensor) if tensor.len() == 1 => Some(read(self.cpu, tensor.data())[0]),
            _ => None,
        }
    }

    pub fn writer(self, id: BufferId) -> Option<&'a Step> {
        self.steps.steps[self.links.writers[id]?].as_ref()
    }

    pub fn readers<const N: usize>(self, id: BufferId) -> Option<[&'a Step; N]> {
        let steps = self.links.readers::<N>(id)?.map(|place| self.steps.steps[place].as_ref());
        Some(steps.map(|step| step.expect("the links are up to date")))
    }

    /// The buffer that `id` is an exact copy of, in a narrower type, or else `id`.
    pub fn unwidened(self, id: BufferId) -> BufferId {
        if self.dtype(id) == DType::F32 { self.uncast(id) } else { id }
    }

    /// The buffer that `id` is a cast of, or else `id`.
    fn uncast(self, id: BufferId) -> BufferId {
        self.writer(id).filter(|step| matches!(step.role(), Role::Cast)).map_or(id, Step::input)
    }

    /// The cast of `id`, if nothing else reads it, or else `id`.
    pub fn recast(self, id: BufferId) -> BufferId {
        self.readers(id).filter(|[step]| matches!(step.role(), Role::Cast)).map_or(id, |[step]| step.output())
    }

    /// The step that computes `id`, before a cast if there is one.
    pub fn previous(self, id: BufferId) -> Option<&'a Step> {
        self.writer(self.uncast(id))
    }

    /// The only step that reads `id`, after a cast if there is one.
    pub fn next(self, id: BufferId) -> Option<&'a Step> {
        self.readers(self.recast(id)).map(|[step]| step)
    }

    /// The [next](Self::next) step, if it is arithmetic.
    pub fn next_binary(self, id: BufferId) -> Option<Binary<'a>> {
        Binary::of(self.next(id)?, self.recast(id))
    }
}

impl Operand<'_> {
    /// Whether it has an element for each of the output's.
    pub fn is_whole(self) -> bool {
        self.view.is_dense()
    }

    /// Whether it is one row of `len`, repeated through an output of `total` elements.
    pub fn is_per_column(self, len: usize, total: usize) -> bool {
        len > 0 && *self.view == View::new(0, [(total / len, 0), (len, 1)])
    }

    /// Whether it has one element for each row of `len`, in an output of `total` elements.
    pub fn is_per_row(self, len: usize, total: usize) -> bool {
        len > 0 && *self.view == View::new(0, [(total / len, 1), (len, 0)])
    }
}

impl<'a> Binary<'a> {
    /// `step` as its input `own` sees it, if it is arithmetic.
    pub fn of(step: &'a Step, own: BufferId) -> Option<Self> {
        let Role::Arithmetic(op, views) = step.role() else { return None };
        let operand = |index: usize| Some(Operand { id: step.inputs[index]?, view: &views[index] });
        let (left, right) = (operand(0)?, operand(1)?);
        let own_is_left = left.id == own;
        let (own, other) = if own_is_left { (left, right) } else { (right, left) };
        Some(Self { op: *op, own, other, own_is_left, output: step.output() })
    }

    /// `step` as its left operand sees it.
    pub fn from_left(step: &'a Step) -> Option<Self> {
        Self::of(step, (*step.inputs.first()?)?)
    }

    /// The step as `own × scale + bias`, where the other operand is `constant`.
    pub fn affine(self, constant: f64) -> Option<[f64; 2]> {
        Some(match (self.op, self.own_is_left) {
            (Arithmetic::Add, _) => [1.0, constant],
            (Arithmetic::Sub, true) => [1.0, -constant],
            (Arithmetic::Sub, false) => [-1.0, constant],
            (Arithmetic::Mul, _) => [constant, 0.0],
            (Arithmetic::Div, true) => [constant.recip(), 0.0],
            _ => return None,
        })
    }
}
