//! Stores constants in half precision.

use halfwise_graph::{Attribute, Constant, DType, Error, Node, SparseTensor, Tensor};
use halfwise_kernels::Cpu;
use halfwise_kernels::cast::cast;

pub fn narrowed(cpu: &Cpu, constant: &Constant, half: DType) -> Result<Constant, Error> {
    let narrow = |tensor: &Tensor| -> Result<Tensor, Error> {
        let mut narrowed = Tensor::zeros(half, tensor.shape())?;
        cast(cpu, tensor.data(), narrowed.data_mut(), false);
        tensor.release_pages();
        Ok(narrowed)
    };
    Ok(match constant {
        Constant::Sparse(sparse) => {
            Constant::Sparse(Box::new(SparseTensor { values: narrow(&sparse.values)?, ..(**sparse).clone() }))
        }
        dense => narrow(&dense.to_dense()?)?.into(),
    })
}

/// Makes a `Constant` node yield `value`, whichever attribute it had.
pub fn holding(node: Node, value: Constant) -> Node {
    let attribute = if matches!(value, Constant::Sparse(_)) { "sparse_value" } else { "value" };
    Node { attributes: Default::default(), ..node }.with(attribute, Attribute::Tensor(value))
}
