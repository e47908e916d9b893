//! Changing the element type.

use halfwise_kernels::cast;

use crate::Result;
use crate::backend::Work;
use crate::operator::{Loader, Operator, Planned, Role};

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
    let is_vectorised = node.dtype(0)?.is_vectorised() && node.output_dtype(0)?.is_vectorised();
    Operator::planned(move |site| {
        let input = site.input(0);
        let planned = match changes_nothing {
            true => Planned::alias(&input.shape),
            false => Planned::run([&input.shape], |io| {
                cast::cast(io.cpu, io.input(0), io.output(0), false);
                Ok(())
            }),
        };
        let role = if is_vectorised { Role::Cast } else { Role::Opaque };
        Ok(planned.in_layout(input.layout, [0]).with_role(role).with_work(Work::Cast))
    })
}

pub fn bit_cast(node: &mut Loader) -> Result<Operator> {
    node.attribute("to");
    let (from, to) = (node.dtype(0)?, node.output_dtype(0)?);
    ensure!(from.size() == to.size(), "{from} and {to} are not equally wide");
    Operator::planned(|site| {
        let planned = Planned::run([site.shape(0)], |io| {
            io.output(0).bytes().copy_from_slice(io.input(0).bytes());
            Ok(())
        });
        Ok(planned.in_layout(site.input(0).layout, [0]))
    })
}
