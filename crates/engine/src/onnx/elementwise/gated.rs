//! An activation together with the addition before it or the multiplication after it.

use halfwise_kernels::binary::Arithmetic;

use super::functions::Function;
use crate::Result;
use crate::cpu::loops::fold;
use crate::onnx::support::broadcast::{broadcast_to, broadcasting};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Loader, Operator, Routine};

pub fn bias_gelu(node: &mut Loader) -> Result<Operator> {
    load(node, Function::gelu(false), Form::Biased)
}

pub fn fast_gelu(node: &mut Loader) -> Result<Operator> {
    let function = Function::gelu(true);
    if node.has_input(1) { load(node, function, Form::Biased) } else { function.load(node) }
}

pub fn geglu(node: &mut Loader) -> Result<Operator> {
    let function = Function::chosen_gelu(node)?;
    load(node, function, Form::Gate)
}

pub fn swiglu(node: &mut Loader) -> Result<Operator> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    load(node, Function::swish(alpha), Form::Gate)
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `function(a + b)`
    Biased,
    /// `function(a) · b`
    Gate,
}

fn load(node: &mut Loader, function: Function, form: Form) -> Result<Operator> {
    let dtype = common_dtype(node, 0..2, Kind::Floats)?;
    let vector = function.vector.filter(|_| dtype.is_vectorised());
    Operator::opaque(move |site| {
        let (a, b) = (site.shape(0), site.shape(1));
        ensure!(
            form == Form::Biased || a == b,
            "the gate {a:?} and the value {b:?} must have the same shape"
        );
        broadcast_to("bias", b, a)?;
        let float = function.float.clone();
        let routine = broadcasting(site, move |io, walk| {
            let isa = io.cpu.isa();
            match (vector, form) {
                (Some(activation), Form::Biased) => fold(io, walk, &|_, a, b| {
                    Arithmetic::Add.apply(isa, a, b);
                    activation.apply(isa, a);
                }),
                (Some(activation), Form::Gate) => fold(io, walk, &|_, a, b| {
                    activation.apply(isa, a);
                    Arithmetic::Mul.apply(isa, a, b);
                }),
                (None, _) => fold::<f64>(io, walk, &|_, a, b| {
                    for (a, b) in a.iter_mut().zip(b) {
                        *a = if form == Form::Biased { float(*a + b) } else { float(*a) * b };
                    }
                }),
            }
            Ok(())
        })?;
        Ok(Routine { takes_any_vector_types: vector.is_some(), ..routine })
    })
}
