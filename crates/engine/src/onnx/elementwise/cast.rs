//! Changing the element type.

use crate::Result;
use crate::ir::Op;
use crate::operator::{Loader, Operator, Routine};

pub fn cast_like(node: &mut Loader) -> Result<Operator> {
    // Only the second input's type matters, so it need not be computed or kept.
    node.taken.push(1);
    cast(node)
}

pub fn cast(node: &mut Loader) -> Result<Operator> {
    // Type inference has read `to`. The other two concern only 8-bit floats, which are refused.
    for name in ["to", "saturate", "round_mode"] {
        node.attribute(name);
    }
    let changes_nothing = node.dtype(0)? == node.output_dtype(0)?;
    Operator::traced(move |tracer| match tracer.input(0) {
        input if changes_nothing => tracer.alias(&input.shape, input.layout),
        input => tracer.step(Op::Cast { input: input.buffer }, &[&input.shape], input.layout),
    })
}

pub fn bit_cast(node: &mut Loader) -> Result<Operator> {
    node.attribute("to");
    let (from, to) = (node.dtype(0)?, node.output_dtype(0)?);
    ensure!(from.size() == to.size(), "{from} and {to} are not equally wide");
    Operator::opaque(|site| {
        let routine = Routine::new([site.shape(0)], |io| {
            io.output(0).bytes().copy_from_slice(io.input(0).bytes());
            Ok(())
        });
        Ok(routine.in_layout(site.input(0).layout, [0]))
    })
}
