//! Reading a weight from its file at the moment that it is needed.

use halfwise_graph::Tensor;
use halfwise_kernels::cast::cast;

use super::{Instruction, Register};
use crate::operator::{Constant, Operator, Planned};

/// The operator of an instruction that planning must not fold, though it has no inputs.
pub(crate) const FETCH: &str = "Fetch";

/// An instruction that copies a constant into working memory, which later steps reuse.
pub(super) fn fetch(name: &str, constant: &Constant, register: Register) -> Instruction {
    let source = constant.source.clone();
    let plan = move |source: Tensor| {
        Planned::run([source.shape().to_vec()], move |io| {
            cast(io.cpu, source.data(), io.output(0), false);
            source.release_pages();
            Ok(())
        })
    };
    Instruction {
        name: name.into(),
        op_type: FETCH,
        operator: Operator::Planned(Box::new(move |_| Ok(plan(source.clone())))),
        inputs: Vec::new(),
        outputs: vec![Some((register, constant.dtype.into()))],
        settings: Vec::new(),
        needed_to_plan: false,
    }
}
