//! Functions of one number.

use std::f64::consts::{FRAC_1_SQRT_2, PI};
use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::activation::{self, Activation};
use halfwise_kernels::{Cpu, Slice};

use super::signs;
use crate::cpu::loops::map;
use crate::cpu::numeric::{Numeric, read, wide_dtype, with_wide};
use crate::ir::{IntegerFunction, Op};
use crate::onnx::support::broadcast::{in_any_layout, on_integers};
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Family, Io, Loader, Operator, Outputs, RoutineFn, Tracer};
use crate::{Error, Result};

/// A function's forms for the three kinds of type.
pub struct Function {
    /// For float16, bfloat16 and float32. Without it they take the next form, and round once.
    pub vector: Option<Activation>,
    pub float: Arc<dyn Fn(f64) -> f64 + Send + Sync>,
    /// Without it, integers are refused.
    integer: Option<Arc<dyn Fn(i128) -> i128 + Send + Sync>>,
}

impl Function {
    fn new(
        vector: impl Into<Option<Activation>>,
        float: impl Fn(f64) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self { vector: vector.into(), float: Arc::new(float), integer: None }
    }

    fn on_integers(self, integer: impl Fn(i128) -> i128 + Send + Sync + 'static) -> Self {
        Self { integer: Some(Arc::new(integer)), ..self }
    }

    /// Takes integers too, and rounds the result towards zero.
    fn truncating(self) -> Self {
        let float = self.float.clone();
        self.on_integers(move |x| float(x as f64) as i128)
    }

    pub fn load(self, node: &Loader) -> Result<Operator> {
        let dtype =
            common_dtype(node, 0..1, if self.integer.is_some() { Kind::Numbers } else { Kind::Floats })?;
        if let Some(activation) = self.vector.filter(|_| dtype.is_vectorised()) {
            return Operator::traced(move |tracer| activate(tracer, activation));
        }
        let of_integers = match self.vector {
            _ if dtype.is_float() => None,
            Some(Activation::Abs) => return Operator::traced(signs::magnitude),
            Some(Activation::Neg) => return Operator::traced(signs::negate),
            Some(Activation::Sign) => Some(IntegerFunction::Sign),
            _ => None,
        };
        let function = Arc::new(self);
        Operator::opaque(move |site| {
            let function = function.clone();
            let routine = in_any_layout(site, move |io| match (wide_dtype(dtype), &function.integer) {
                (DType::I64, Some(integer)) => map(io, |x: i64| integer(x.into()) as i64),
                (DType::U64, Some(integer)) => map(io, |x: u64| integer(x.into()) as u64),
                _ => map(io, &*function.float),
            });
            Ok(on_integers(site, routine, of_integers))
        })
    }
}

/// Adds the step that applies `function` to the first input, which is float16, bfloat16 or float32.
pub fn activate(tracer: &mut Tracer, function: Activation) -> Result<Outputs> {
    let input = tracer.input(0);
    tracer.step(Op::Activation { function, input: input.buffer }, &[&input.shape], input.layout)
}

/// Lists operators by their float attributes, with defaults, and their [`Function`].
macro_rules! functions {
    ($($name:ident($($attribute:ident = $default:expr),*) => $function:expr;)*) => {
        pub const FUNCTIONS: Family = &[$((stringify!($name), load_by_name)),*];

        impl Function {
            /// That of the operator `name`. `attribute` is asked for each of its attributes in turn.
            pub fn named(name: &str, attribute: &mut dyn FnMut(&str) -> Result<Option<f32>>) -> Result<Self> {
                match name {
                    $(stringify!($name) => {
                        $(let $attribute = attribute(stringify!($attribute))?.unwrap_or($default);)*
                        Ok($function)
                    })*
                    _ => Err(Error::unsupported(format!("the activation {name:?} is not supported"))),
                }
            }
        }
    };
}

fn load_by_name(node: &mut Loader) -> Result<Operator> {
    let name = &node.node.op_type;
    Function::named(name, &mut |attribute| node.float(attribute))?.load(node)
}

functions! {
    Abs() => Function::new(Activation::Abs, f64::abs).on_integers(i128::abs);
    Neg() => Function::new(Activation::Neg, |x| -x).on_integers(|x| -x);
    Sign() => Function::new(Activation::Sign, |x| if x == 0.0 { 0.0 } else { x.signum() }).on_integers(i128::signum);
    Ceil() => Function::new(Activation::Ceil, f64::ceil);
    Floor() => Function::new(Activation::Floor, f64::floor);
    Round() => Function::new(Activation::Round, f64::round_ties_even);
    Reciprocal() => Function::new(Activation::Reciprocal, f64::recip);
    Sqrt() => Function::new(Activation::Sqrt, f64::sqrt);
    Exp() => Function::new(Activation::Exp, f64::exp);
    Expm1() => Function::new(None, f64::exp_m1);
    Log() => Function::new(Activation::Log, f64::ln);
    Log1p() => Function::new(None, f64::ln_1p);
    Erf() => Function::new(Activation::Erf, libm::erf).truncating();

    Sin() => Function::new(Activation::Sin, f64::sin);
    Cos() => Function::new(Activation::Cos, f64::cos);
    Tan() => Function::new(None, f64::tan);
    Asin() => Function::new(None, f64::asin);
    Acos() => Function::new(None, f64::acos);
    Atan() => Function::new(None, f64::atan);
    Sinh() => Function::new(None, f64::sinh);
    Cosh() => Function::new(None, f64::cosh);
    Tanh() => Function::new(Activation::Tanh, f64::tanh);
    Asinh() => Function::new(None, libm::asinh);
    Acosh() => Function::new(None, libm::acosh);
    Atanh() => Function::new(None, libm::atanh);

    Relu() => Function::new(Activation::Relu, |x| x.greatest(0.0)).on_integers(|x| x.max(0));
    LeakyRelu(alpha = 0.01) =>
        Function::new(Activation::LeakyRelu { alpha }, move |x| if x < 0.0 { x * f64::from(alpha) } else { x });
    ThresholdedRelu(alpha = 1.0) => Function::new(
        Activation::ThresholdedRelu { threshold: alpha },
        move |x| if x <= alpha.into() { 0.0 } else { x },
    );
    Elu(alpha = 1.0) => Function::new(Activation::Elu { alpha }, move |x| exponential_unit(x, alpha, 1.0));
    Celu(alpha = 1.0) => Function::new(Activation::Celu { alpha }, move |x| exponential_unit(x, alpha, alpha));
    Selu(alpha = 1.6732632, gamma = 1.050701) =>
        Function::new(Activation::Selu { alpha, gamma }, move |x| f64::from(gamma) * exponential_unit(x, alpha, 1.0));
    Sigmoid() => Function::new(Activation::Sigmoid, logistic);
    HardSigmoid(alpha = 0.2, beta = 0.5) => Function::new(
        Activation::HardSigmoid { alpha, beta },
        move |x| (x * f64::from(alpha) + f64::from(beta)).clamp(0.0, 1.0),
    );
    HardSwish() => Function::new(Activation::HardSwish, |x| gated(x, (x / 6.0 + 0.5).clamp(0.0, 1.0)));
    Swish(alpha = 1.0) => Function::swish(alpha);
    Mish() => Function::new(Activation::Mish, |x| gated(x, ln_1p_exp(x).tanh()));
    Softplus() => Function::new(Activation::Softplus { beta: 1.0, threshold: 20.0 }, ln_1p_exp);
    Softsign() => Function::new(Activation::Softsign, squashed);
    Shrink(lambd = 0.5, bias = 0.0) => Function::new(
        Activation::Shrink { lambda: lambd, bias },
        move |x| shrunk(x, lambd.into(), bias.into()),
    ).truncating();
}

pub fn gelu(node: &mut Loader) -> Result<Operator> {
    Function::chosen_gelu(node)?.load(node)
}

pub fn quick_gelu(node: &mut Loader) -> Result<Operator> {
    Function::swish(node.float("alpha")?.unwrap_or(1.702)).load(node)
}

/// The functions that also serve as gates.
impl Function {
    pub fn swish(alpha: f32) -> Self {
        let vector = if alpha == 1.0 { Activation::Silu } else { Activation::Swish { beta: alpha } };
        Self::new(vector, move |x| gated(x, logistic(x * f64::from(alpha))))
    }

    pub fn gelu(is_approximate: bool) -> Self {
        let inner = |x: f64| (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3));
        match is_approximate {
            true => Self::new(Activation::GeluTanh, move |x| gated(x, logistic(2.0 * inner(x)))),
            false => Self::new(Activation::Gelu, |x| gated(x, libm::erfc(-x * FRAC_1_SQRT_2) / 2.0)),
        }
    }

    pub fn chosen_gelu(node: &mut Loader) -> Result<Self> {
        node.choice("approximate", &[("none", false), ("tanh", true)]).map(Self::gelu)
    }
}

pub fn exponential_unit(x: f64, depth: f32, width: f32) -> f64 {
    if x < 0.0 { f64::from(depth) * (x / f64::from(width)).exp_m1() } else { x }
}

pub fn logistic(x: f64) -> f64 {
    x.min(0.0).exp() / (1.0 + (-x.abs()).exp())
}

pub fn ln_1p_exp(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// `x · gate`, where a shut gate stops even infinity.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { gate.copysign(x) } else { x * gate }
}

fn shrunk(x: f64, lambda: f64, bias: f64) -> f64 {
    match x {
        _ if x < -lambda => x + bias,
        _ if x <= lambda => 0.0,
        _ => x - bias,
    }
}

/// Bounds that are computed at run time are read then, so that a new value needs no new plan.
pub fn clip(node: &mut Loader) -> Result<Operator> {
    let dtype = common_dtype(node, 0..1, Kind::Numbers)?;
    let attributes = [node.float("min")?, node.float("max")?].map(|bound| bound.map(Tensor::scalar));
    let given = attributes.clone();
    let at_run_time: Arc<RoutineFn> = Arc::new(move |site| {
        let given = given.clone();
        Ok(in_any_layout(site, move |io| {
            clamp(
                io,
                [0, 1].map(|side| io.optional_input(side + 1).or(given[side].as_ref().map(Tensor::data))),
            );
        }))
    });
    Operator::traced(move |tracer| {
        let mut known = attributes.clone();
        let mut is_activation = dtype.is_vectorised();
        for (side, name) in ["min", "max"].into_iter().enumerate() {
            let Some(len) = tracer.optional(side + 1).map(|bound| bound.volume()) else { continue };
            ensure!(len == 1, "{name} must be one value, but has {len:?}");
            known[side] = tracer.constant(side + 1);
            is_activation &= known[side].is_some();
        }
        if !is_activation {
            return tracer.opaque(&at_run_time);
        }
        let [min, max] = bounds(tracer.cpu, known.each_ref().map(|bound| bound.as_ref().map(Tensor::data)));
        activate(tracer, Activation::Clip { min, max })
    })
}

fn clamp(io: &mut Io, given: [Option<Slice>; 2]) {
    let input = io.input(0);
    if input.dtype().is_vectorised() {
        let [min, max] = bounds(io.cpu, given);
        return activation::forward(io.cpu, Activation::Clip { min, max }, input.into(), io.output(0));
    }
    with_wide!(input.dtype(), T => {
        let [min, max] = bounds::<T>(io.cpu, given);
        map(io, |x: T| x.greatest(min).least(max));
    });
}

/// A bound that is absent or NaN bounds nothing.
fn bounds<T: Numeric>(cpu: &Cpu, [min, max]: [Option<Slice>; 2]) -> [T; 2] {
    let value =
        |bound: Option<Slice>| bound.map(|bound| read::<T>(cpu, bound)[0]).filter(|value| !value.is_nan());
    [value(min).unwrap_or(T::LOWEST), value(max).unwrap_or(T::HIGHEST)]
}

/// `x / (1 + |x|)`, or its limit.
pub fn squashed(x: f64) -> f64 {
    if x.is_infinite() { x.signum() } else { x / (1.0 + x.abs()) }
}
