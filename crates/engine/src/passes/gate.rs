//! Activations written out as `x` times a gate: GELU in both its forms, SiLU, Swish, Mish and HardSwish.
//!
//! A chain could compute these too, but each has a formula that is shorter than its parts, and a GPU kernel.
//! Exporters place the constants in every possible way, so the arithmetic before the gate's function
//! and the arithmetic after it are each reduced to a polynomial, and the coefficients compared.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::Arithmetic;

use super::flow::{Flow, activation, fused};
use super::operands::Binary;
use crate::ir::{BufferId, Op, Step};

/// No exporter writes a polynomial in more steps than this, and the limit keeps the search linear.
const MAX_DEPTH: usize = 6;

/// As ONNX has it. Among gates it stands for `Tanh` of it.
const SOFTPLUS: Activation = Activation::Softplus { beta: 1.0, threshold: 20.0 };

pub(super) fn recognise(flow: Flow, gate: &Step) -> Option<Step> {
    use Activation::{Erf, HardSigmoid, Sigmoid, Tanh};
    let (function @ (Erf | Tanh | Sigmoid | HardSigmoid { .. }), argument) = activation(gate)? else {
        return None;
    };
    let (function, argument) = match flow.previous(argument).and_then(activation) {
        Some((SOFTPLUS, input)) if function == Tanh => (SOFTPLUS, input),
        _ => (function, argument),
    };
    let mut chain =
        std::iter::successors(flow.next_binary(gate.output()), |step| flow.next_binary(step.output));
    let product = chain.by_ref().take(MAX_DEPTH).find(|step| flow.scalar(step.other.id).is_none())?;
    (product.op == Arithmetic::Mul && product.own.is_whole() && product.other.is_whole()).then_some(())?;
    let line = Polynomial::of(flow, product.own.id, gate.output(), MAX_DEPTH)?;

    // A constant factor may also come on `x` before the product, or after it.
    let scaled = flow.previous(product.other.id).into_iter().flat_map(Step::reads).take(2);
    let ends = [Some(product.output), chain.next().map(|step| step.output)];
    let candidates = std::iter::once(product.other.id).chain(scaled);
    candidates.flat_map(|x| ends.into_iter().flatten().map(move |end| (x, end))).find_map(|(x, output)| {
        let factor = |id, of| Polynomial::of(flow, id, of, 1)?.slope();
        let line = line.times(factor(product.other.id, x)?)?.times(factor(output, product.output)?)?;
        let (operation, function) = identify(function, Polynomial::of(flow, argument, x, MAX_DEPTH)?, line)?;
        Some(fused(gate, operation, Op::Activation { function, input: x }, output))
    })
}

/// The activation that is `x · line(function(argument(x)))`.
fn identify(
    function: Activation,
    argument: Polynomial,
    line: Polynomial,
) -> Option<(&'static str, Activation)> {
    const X: [f64; 4] = [0.0, 1.0, 0.0, 0.0];
    const HALFWAY: [f64; 4] = [0.5, 0.5, 0.0, 0.0];
    const ROOT: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    Some(match function {
        Activation::Erf if line.is(HALFWAY) && argument.is([0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => {
            ("Gelu", Activation::Gelu)
        }
        Activation::Tanh if line.is(HALFWAY) && argument.is([0.0, ROOT, 0.0, 0.044715 * ROOT]) => {
            ("Gelu", Activation::GeluTanh)
        }
        Activation::Sigmoid if line.is(X) => match argument.slope()?.coefficients[0] as f32 {
            1.0 => ("Swish", Activation::Silu),
            beta => ("Swish", Activation::Swish { beta }),
        },
        SOFTPLUS if line.is(X) && argument.is(X) => ("Mish", Activation::Mish),
        Activation::HardSigmoid { alpha, beta: 0.5 } if line.is(X) => {
            let argument = argument.times(Polynomial::constant(alpha.into(), DType::F32))?;
            argument.is([0.0, 1.0 / 6.0, 0.0, 0.0]).then_some(("HardSwish", Activation::HardSwish))?
        }
        _ => return None,
    })
}

#[derive(Clone, Copy)]
struct Polynomial {
    /// From the constant term to the cubic.
    coefficients: [f64; 4],
    /// The relative error that rounding the constants to their types may have left in each.
    error: f64,
}

impl Polynomial {
    fn constant(value: f64, dtype: DType) -> Self {
        let fraction_bits = match dtype {
            // A power of two is taken at its word.
            _ if value.to_bits() << 12 == 0 => f64::MANTISSA_DIGITS as i32,
            DType::BF16 => 7,
            DType::F16 => 10,
            _ => 23,
        };
        Self { coefficients: [value, 0.0, 0.0, 0.0], error: 2f64.powi(-fraction_bits) }
    }

    /// Each element of `id` in terms of the same element of `variable`, within `depth` steps.
    fn of(flow: Flow, id: BufferId, variable: BufferId, depth: usize) -> Option<Self> {
        if flow.unwidened(id) == flow.unwidened(variable) || id == flow.recast(variable) {
            return Some(Self { coefficients: [0.0, 1.0, 0.0, 0.0], error: 0.0 });
        }
        if let Some(value) = flow.scalar(id) {
            return Some(Self::constant(value, flow.dtype(id)));
        }
        let (step, depth) = (flow.previous(id)?, depth.checked_sub(1)?);
        let of = |id| Self::of(flow, id, variable, depth);
        match activation(step) {
            Some((Activation::Square, input)) => of(input).and_then(|x| x.times(x)),
            Some((Activation::Pow { exponent: 3.0 }, input)) => of(input).and_then(|x| x.times(x)?.times(x)),
            _ => {
                // An operand is then a constant or as long as the variable, so only an outer product broadcasts.
                let binary = Binary::from_left(step).filter(|_| flow.equally_long(id, variable))?;
                let (left, right) = (of(binary.own.id)?, of(binary.other.id)?);
                match (binary.op, right.coefficients) {
                    (Arithmetic::Add, _) => Some(left.plus(right)),
                    (Arithmetic::Mul, _) => left.times(right),
                    (Arithmetic::Div, [divisor, 0.0, 0.0, 0.0]) => {
                        left.times(Self { coefficients: [divisor.recip(), 0.0, 0.0, 0.0], ..right })
                    }
                    _ => None,
                }
            }
        }
    }

    fn plus(self, other: Self) -> Self {
        let coefficients = std::array::from_fn(|power| self.coefficients[power] + other.coefficients[power]);
        Self { coefficients, error: self.error.max(other.error) }
    }

    /// The product, unless it is more than cubic or not finite.
    fn times(self, other: Self) -> Option<Self> {
        let mut product = [0.0; 7];
        for (left, right) in (0..4).flat_map(|left| (0..4).map(move |right| (left, right))) {
            product[left + right] += self.coefficients[left] * other.coefficients[right];
        }
        let [coefficients @ .., 0.0, 0.0, 0.0] = product else { return None };
        coefficients
            .iter()
            .all(|value| value.is_finite())
            .then_some(Self { coefficients, error: self.error + other.error })
    }

    /// The constant by which the variable is multiplied, if that is all that happens to it.
    fn slope(self) -> Option<Self> {
        let [0.0, slope, 0.0, 0.0] = self.coefficients else { return None };
        Some(Self { coefficients: [slope, 0.0, 0.0, 0.0], ..self })
    }

    fn is(self, exact: [f64; 4]) -> bool {
        self.coefficients.iter().zip(exact).all(|(value, exact)| (value - exact).abs() <= self.error * exact)
    }
}
