//! Inputs that a stream carries.

use halfwise_graph::DType;

use super::{Author, Trace, Traced};
use crate::Result;
use crate::ir::{Carried, Op};

impl Trace<'_> {
    /// The tensor of `dtype` that a cache stands for. Passes see to it that attention needs no such copy.
    pub fn out_of_cache(&mut self, cache: &Traced, axis: usize, dtype: DType) -> Result<Traced> {
        let (name, mut value) = ("cache".into(), cache.clone());
        value.shape[..=axis].rotate_left(1);
        let view = Carried::from_cache(&value.shape, axis);
        let mut copy = |operation, op, dtype, shape| {
            let author = Author { name: &name, operation, folds_up_to: 0 };
            Result::Ok(self.step(author, op, vec![Some((dtype, shape))])?.remove(0).expect("it has a type"))
        };
        if !view.is_dense() {
            value = copy(
                "Layout",
                Op::Views { input: value.buffer, views: vec![view] },
                value.dtype,
                value.shape,
            )?;
        }
        if value.dtype != dtype {
            let op = match (value.dtype, value.shape.last()) {
                (DType::I16, Some(run)) => Op::Expand { input: value.buffer, run: run.clone() },
                _ => Op::Cast { input: value.buffer },
            };
            value = copy("Cast", op, dtype, value.shape)?;
        }
        Ok(value)
    }

    pub fn carry(&mut self, carried: Carried) {
        self.steps.carried.push(carried);
    }
}
