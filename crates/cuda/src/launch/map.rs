//! Elementwise operations.

use halfwise_graph::Error;
use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation::{self, *};
use halfwise_kernels::binary::{Arithmetic, Comparison};

use super::kernel::{Kernel, LANES, source};
use super::{Array, Epilogue, Operand, Recorder};
use crate::Result;

/// What `map.cu` makes of its operands, `a` to `g`.
#[derive(Clone, Copy)]
pub(crate) enum Formula {
    /// `activation(a)`
    Value(Option<Activation>),
    /// `a`, or the nearest finite value of the output's type.
    Saturate,
    /// `a · activation′(b)`
    Gradient(Activation),
    /// `b` where `a` is true, and `c` elsewhere.
    Select,
    /// `activation(a · b + c + d)`, where `a` is a product's sums.
    Epilogue(Option<Activation>),
    /// `(a − b) · c · e + d`
    Normalise {
        relu: bool,
    },
    /// Of `dy`, `x`, the mean, the factor, the bias, and in training the offset and the slope.
    NormaliseGradient {
        relu: bool,
    },
    Arithmetic(Arithmetic),
    Compare(Comparison),
}

impl Formula {
    /// Its place in the kernel's `Formula`, and its activation.
    fn parts(self) -> (i32, Option<Activation>) {
        match self {
            Self::Value(activation) => (0, activation),
            Self::Saturate => (1, None),
            Self::Gradient(activation) => (2, Some(activation)),
            Self::Select => (3, None),
            Self::Epilogue(activation) => (4, activation),
            Self::Normalise { relu } => (5, relu.then_some(Relu)),
            Self::NormaliseGradient { relu } => (6, relu.then_some(Relu)),
            Self::Arithmetic(op) => (7 + op as i32, None),
            Self::Compare(relation) => (7 + comparison_number(relation), None),
        }
    }
}

/// The names in the kernels' `Function`, without underscores.
fn functions() -> impl Iterator<Item = String> {
    let (_, rest) =
        include_str!("../../kernels/activations.cuh").split_once("enum Function {").expect("it is there");
    rest.split('}').take(1).flat_map(|list| list.split(',')).map(|name| name.trim().replace('_', ""))
}

/// An activation's place in that list, if the kernels have a formula for it.
pub(crate) fn function_number(activation: Activation) -> Option<usize> {
    let name = activation.name().replace('_', "");
    functions().position(|known| known.eq_ignore_ascii_case(&name))
}

/// The kernels' `Parameters`.
pub(super) fn parameters(activation: Activation) -> [f32; 2] {
    match activation {
        Clip { min: a, max: b }
        | Selu { alpha: a, gamma: b }
        | HardSigmoid { alpha: a, beta: b }
        | STanh { scale_a: a, scale_b: b }
        | Shrink { lambda: a, bias: b }
        | Softplus { beta: a, threshold: b } => [a, b],
        LeakyRelu { alpha: a }
        | ThresholdedRelu { threshold: a }
        | Elu { alpha: a }
        | Celu { alpha: a }
        | Swish { beta: a }
        | SoftShrink { lambda: a }
        | HardShrink { lambda: a }
        | SoftRelu { threshold: a }
        | Pow { exponent: a } => [a, 0.0],
        _ => [0.0; 2],
    }
}

/// Its place in the kernels' `Binary`.
pub(super) const fn comparison_number(relation: Comparison) -> i32 {
    Arithmetic::PRelu as i32 + 1 + relation as i32
}

impl Kernel {
    /// Sets `FUNCTION`, and adds its `Parameters`.
    pub(super) fn activation(self, activation: Option<Activation>) -> Self {
        let [a, b] = activation.map(parameters).unwrap_or_default();
        self.set("FUNCTION", activation.and_then(function_number).map_or(-1, |number| number as i32))
            .float(a)
            .float(b)
    }
}

impl Recorder<'_> {
    /// The operands are floats or bool, with an element for each of the output's. One may be the output.
    pub fn map(&mut self, formula: Formula, operands: &[Operand], output: &Array) -> Result<()> {
        let (number, activation) = formula.parts();
        if let Some(missing) = activation.filter(|&it| function_number(it).is_none()) {
            return Err(Error::unsupported(format!("the GPU has no kernel for {}", missing.name())));
        }
        let is_aligned = output.dtype != DType::Bool && output.start().is_multiple_of(16);
        let mut kernel = Kernel::new(source!("map.cu")).set("FORMULA", number).set("IS_ALIGNED", is_aligned);
        for (index, name) in ["A", "B", "C", "D", "E", "F", "G"].into_iter().enumerate() {
            kernel = kernel.operand(name, operands.get(index).copied().unwrap_or(Operand::Absent));
        }
        let kernel = kernel.set_type("OUTPUT", output.dtype).pointers([output]).address(self.alarms);
        kernel.activation(activation).counts([output.len()]).record(self, output.len().div_ceil(LANES))
    }

    pub fn cast(&mut self, input: &Array, output: &Array, saturates: bool) -> Result<()> {
        if input.dtype == output.dtype && !saturates {
            return self.copy(input, output);
        }
        if input.dtype.is_vectorised() && output.dtype.is_vectorised() {
            return self.map(
                if saturates { Formula::Saturate } else { Formula::Value(None) },
                &[input.into()],
                output,
            );
        }
        let kernel =
            Kernel::new(source!("cast.cu")).set("SATURATES", saturates).set_type("OUTPUT", output.dtype);
        let kernel = kernel.operand("INPUT", input).pointers([output]).address(self.alarms);
        kernel.counts([output.len()]).record(self, output.len())
    }

    /// `input` if it is dense and of this type, and otherwise a copy that is.
    pub fn dense(&mut self, input: &Array, dtype: DType) -> Result<Array> {
        if input.view.is_dense() && input.dtype == dtype {
            return Ok(input.clone());
        }
        let copy = self.scratch(dtype, input.len())?;
        self.cast(input, &copy, false).map(|()| copy)
    }

    /// Uploads an epilogue's scale and bias.
    pub(super) fn coefficients(&mut self, epilogue: Epilogue) -> Result<[Array; 2]> {
        Ok([self.upload(epilogue.scale.into())?, self.upload(epilogue.bias.into())?])
    }

    /// Applies an epilogue with these [`coefficients`](Self::coefficients) to stored sums.
    pub(super) fn finish(
        &mut self,
        sums: &Array,
        epilogue: Epilogue,
        coefficients: &[Array; 2],
        output: &Array,
    ) -> Result<()> {
        let [scale, bias] = coefficients.each_ref().map(|values| values.repeated(output.len(), 1));
        let operands = [sums.into(), (&scale).into(), (&bias).into(), epilogue.residual.into()];
        self.map(Formula::Epilogue(epilogue.activation), &operands, output)
    }

    /// Looks for overflow in what a library wrote. Our own kernels do that as they write.
    pub(super) fn scan(&mut self, output: &Array) -> Result<()> {
        if output.dtype == DType::F16 && output.len() > 0 {
            self.search(output, false)?;
            self.launches.last_mut().expect("it was just recorded").is_scan = true;
        }
        Ok(())
    }

    /// Raises the alarm for an infinity among float16 values, and if it `minds_nan` for a NaN too.
    pub fn search(&mut self, values: &Array, minds_nan: bool) -> Result<()> {
        let kernel = Kernel::new(source!("scan.cu")).set("MINDS_NAN", minds_nan).pointers([values]);
        kernel.address(self.alarms).counts([values.len()]).record(self, values.len().div_ceil(LANES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_formula_is_found_by_one_activation() {
        let mut numbers = Vec::from_iter(Activation::DEFAULTS.iter().copied().filter_map(function_number));
        numbers.sort_unstable();
        assert!(
            numbers.into_iter().eq(0..functions().take_while(|name| !name.starts_with("IDENTITY")).count())
        );
    }
}
