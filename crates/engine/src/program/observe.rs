//! Showing every value of a run to a caller who measures them.

use std::sync::Arc;

use halfwise_graph::{Tensor, Type};
use halfwise_kernels::Slice;

use super::{Instruction, Operand, Register};
use crate::operator::{Layout, Operator, Planned};

/// One value, as it streams by.
pub struct Observed<'a> {
    pub name: &'a str,
    pub data: Slice<'a>,
    pub shape: &'a [usize],
    /// The elements between neighbours along each axis. Only floats come in another order than row-major.
    pub strides: &'a [usize],
}

/// Is shown each tensor that a graph or subgraph takes or computes, every time. What follows from
/// constants alone is shown once, while loading. Stored constants and their casts are not shown.
pub type Observer = Arc<dyn Fn(Observed) + Send + Sync>;

pub(super) fn show_constant(observer: &Observer, name: &str, tensor: &Tensor) {
    let strides = Layout::Plain.strides(tensor.shape());
    observer(Observed { name, data: tensor.data(), shape: tensor.shape(), strides: &strides });
}

/// An instruction that shows a register, if it holds a tensor. Having no outputs, it is neither
/// folded nor pruned.
pub(super) fn probe(observer: &Observer, name: &str, register: Register, ty: Type) -> Option<Instruction> {
    let Type::Tensor(_) = ty else { return None };
    let (observer, name) = (observer.clone(), Arc::<str>::from(name));
    Some(Instruction {
        name: name.clone(),
        op_type: "Probe",
        operator: Operator::Planned(Box::new(move |site| {
            let input = site.input(0);
            let layout = if input.dtype.is_float() { input.layout } else { Layout::Plain };
            let (shape, strides) = (input.shape.clone(), layout.strides(&input.shape));
            let (observer, name) = (observer.clone(), name.clone());
            let show = Planned::run([&input.shape], move |io| {
                observer(Observed { name: &name, data: io.input(0), shape: &shape, strides: &strides });
                Ok(())
            });
            Ok(show.in_layout(layout, [0]))
        })),
        inputs: vec![Some(Operand::Register(register))],
        outputs: Vec::new(),
        settings: Vec::new(),
        needed_to_plan: false,
    })
}
