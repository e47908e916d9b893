//! An arithmetic step as either of its operands sees it.

use halfwise_kernels::binary::Arithmetic;

use crate::ir::{BufferId, Len, Op, Operand, Step, View};

/// An operand, with the shape that it is broadcast to.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub id: BufferId,
    pub shape: &'a [Len],
    pub target: &'a [Len],
}

#[derive(Clone, Copy)]
pub(super) struct Binary<'a> {
    pub op: Arithmetic,
    pub own: Side<'a>,
    pub other: Side<'a>,
    pub own_is_left: bool,
    pub output: BufferId,
}

impl<'a> Side<'a> {
    pub fn new(operand: &'a Operand, target: &'a [Len]) -> Self {
        Self { id: operand.buffer, shape: &operand.shape, target }
    }

    /// Whether it has an element for each of the output's.
    pub fn is_whole(self) -> bool {
        self.shape == self.target
    }

    /// Which of its elements goes with each element of the output.
    pub fn view(self) -> View {
        View::broadcast(self.shape, self.target)
    }
}

impl<'a> Binary<'a> {
    /// `step` as its left operand sees it, if it is arithmetic.
    pub fn from_left(step: &'a Step) -> Option<Self> {
        let Op::Arithmetic { op, left, right, shape } = &step.op else { return None };
        let [own, other] = [left, right].map(|operand| Side::new(operand, shape));
        Some(Self { op: *op, own, other, own_is_left: true, output: step.output() })
    }

    /// `step` as its input `own` sees it.
    pub fn of(step: &'a Step, own: BufferId) -> Option<Self> {
        Self::both(step).find(|binary| binary.own.id == own)
    }

    /// `step` from the left, and then from the right.
    pub fn both(step: &'a Step) -> impl Iterator<Item = Self> {
        let sides =
            |left: Self| [left, Self { own: left.other, other: left.own, own_is_left: false, ..left }];
        Self::from_left(step).into_iter().flat_map(sides)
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
