//! The activations that a recurrent operator can name.

use halfwise_graph::Attribute;
use halfwise_kernels::activation::Activation;

use crate::Result;
use crate::onnx::elementwise::functions::{exponential_unit, ln_1p_exp, logistic, squashed};
use crate::operator::Loader;

type Formula = fn(f64, f64, f64) -> f64;

pub struct Function {
    pub vector: Option<Activation>,
    formula: Formula,
    parameters: [f32; 2],
}

impl Function {
    /// The functions that the node names, or else `defaults`, for each direction.
    pub fn read(node: &mut Loader, defaults: &[&str], directions: usize) -> Result<Vec<Self>> {
        let count = defaults.len() * directions;
        let names: Vec<String> = match node.attribute("activations") {
            None => defaults.repeat(directions).into_iter().map(String::from).collect(),
            Some(Attribute::Strings(names)) => {
                names.iter().map(|name| String::from_utf8_lossy(name).into()).collect()
            }
            Some(_) => bail!("the attribute \"activations\" must be a list of strings"),
        };
        // RNN's own default names two, whatever the direction.
        ensure!(
            names.len() == count || (count, names.len()) == (1, 2),
            "activations {names:?} must have {count} names"
        );
        let mut parameters = [node.floats("activation_alpha")?, node.floats("activation_beta")?]
            .map(|it| it.into_iter().flatten());
        let mut next = |which: usize, default: f32| parameters[which].next().unwrap_or(default);
        names[..count].iter().map(|name| Self::new(name, &mut next)).collect()
    }

    /// `next` yields the next alpha or beta. A function takes only those that it has.
    fn new(name: &str, next: &mut dyn FnMut(usize, f32) -> f32) -> Result<Self> {
        use Activation::*;
        let lower = name.to_ascii_lowercase();
        let [alpha, beta] = match &*lower {
            "affine" => [next(0, 1.0), next(1, 0.0)],
            "scaledtanh" => [next(0, 1.0), next(1, 1.0)],
            "hardsigmoid" => [next(0, 0.2), next(1, 0.5)],
            "leakyrelu" => [next(0, 0.01), 0.0],
            "thresholdedrelu" | "elu" => [next(0, 1.0), 0.0],
            _ => [0.0; 2],
        };
        let (vector, formula): (_, Formula) = match &*lower {
            "sigmoid" => (Some(Sigmoid), |x, _, _| logistic(x)),
            "tanh" => (Some(Tanh), |x, _, _| x.tanh()),
            "relu" => (Some(Relu), |x, _, _| if x < 0.0 { 0.0 } else { x }),
            "affine" => (None, |x, a, b| a * x + b),
            "scaledtanh" => (Some(STanh { scale_a: beta, scale_b: alpha }), |x, a, b| a * (b * x).tanh()),
            "hardsigmoid" => (Some(HardSigmoid { alpha, beta }), |x, a, b| (a * x + b).clamp(0.0, 1.0)),
            "leakyrelu" => (Some(LeakyRelu { alpha }), |x, a, _| if x < 0.0 { a * x } else { x }),
            "thresholdedrelu" => {
                (Some(ThresholdedRelu { threshold: alpha }), |x, a, _| if x <= a { 0.0 } else { x })
            }
            "elu" => (Some(Elu { alpha }), |x, a, _| exponential_unit(x, a as f32, 1.0)),
            "softsign" => (Some(Softsign), |x, _, _| squashed(x)),
            "softplus" => (Some(Softplus { beta: 1.0, threshold: 20.0 }), |x, _, _| ln_1p_exp(x)),
            _ => bail!("the activation {name:?} is not supported"),
        };
        Ok(Self { vector, formula, parameters: [alpha, beta] })
    }

    pub fn exact(&self, x: f64) -> f64 {
        (self.formula)(x, self.parameters[0].into(), self.parameters[1].into())
    }
}
