//! Small graphs, written as text.
//!
//! Statements end in `;`. `x = input f16 2,3` and `w = weight f32 3` declare random values. Any other
//! is a node, such as `y = Transpose x perm=1,0,`, whose inputs may be floats (`0.5`) or lists of
//! integers (`2,3`), or be left out (`_`). The outputs are the values whose names start with `y`.
//! Random values go from -1 to 1, or to a bound that follows their shape.

use halfwise_engine::Value;
use halfwise_graph::{Attribute, DType, Graph, Initializer, Node, Tensor, ValueInfo};
use halfwise_kernels::{Cpu, cast};

pub struct Builder<'a> {
    cpu: &'a Cpu,
    pub graph: Graph,
    pub feeds: Vec<Value>,
    random: fastrand::Rng,
}

impl<'a> Builder<'a> {
    pub fn new(cpu: &'a Cpu, listing: &str) -> Self {
        let random = fastrand::Rng::with_seed(1);
        let mut builder = Self { cpu, graph: Graph::default(), feeds: Vec::new(), random };
        listing.split(';').filter(|it| !it.trim().is_empty()).for_each(|statement| builder.add(statement));
        builder
    }

    fn add(&mut self, statement: &str) {
        let (outputs, words) = statement.split_once(" = ").unwrap();
        let (outputs, words): (Vec<_>, Vec<_>) =
            (outputs.split_whitespace().collect(), words.split_whitespace().collect());
        match words[..] {
            ["input", dtype, shape, ref bound @ ..] => {
                let tensor = self.random(dtype, shape, bound);
                self.graph.inputs.push(ValueInfo::new(outputs[0], Some(tensor.dtype().into())));
                self.feeds.push(tensor.into());
            }
            ["weight", dtype, shape, ref bound @ ..] => {
                let tensor = self.random(dtype, shape, bound);
                self.graph.initializers.push(Initializer::new(outputs[0], tensor));
            }
            _ => self.node(words[0], &words[1..], &outputs),
        }
    }

    fn node(&mut self, op_type: &str, arguments: &[&str], outputs: &[&str]) {
        let inputs: Vec<&str> =
            arguments.iter().filter(|word| !word.contains('=')).map(|word| word.trim_matches('_')).collect();
        for &input in &inputs {
            let literal = input.parse::<f32>().map(Tensor::scalar).ok();
            let literal = literal.or(input.contains(',').then(|| Tensor::vector(&integers(input))));
            if self.graph.initializers.iter().all(|initializer| initializer.name != input) {
                self.graph.initializers.extend(literal.map(|tensor| Initializer::new(input, tensor)));
            }
        }
        let (domain, op_type) = op_type.rsplit_once('.').unwrap_or(("", op_type));
        let mut node = Node { domain: domain.into(), ..Node::new(op_type, inputs, outputs.iter().copied()) };
        for (name, text) in arguments.iter().filter_map(|word| word.split_once('=')) {
            let value = match text {
                "f32" => Attribute::Int(1),
                "f16" => Attribute::Int(10),
                "bf16" => Attribute::Int(16),
                _ if text.starts_with(char::is_alphabetic) => text.into(),
                _ if text.contains(',') => Attribute::Ints(integers(text)),
                _ if text.contains('.') => Attribute::Float(text.parse().unwrap()),
                _ => Attribute::Int(text.parse().unwrap()),
            };
            node = node.with(name, value);
        }
        self.graph.nodes.push(node);
        let results = outputs.iter().filter(|name| name.starts_with('y'));
        self.graph.outputs.extend(results.map(|&name| ValueInfo::new(name, None)));
    }

    fn random(&mut self, dtype: &str, shape: &str, bound: &[&str]) -> Tensor {
        let bound: f32 = bound.first().map_or(1.0, |bound| bound.parse().unwrap());
        let shape: Vec<usize> = integers(shape).into_iter().map(|len| len as usize).collect();
        let (dtype, floor) = match dtype {
            "bool" => (DType::Bool, 0.0),
            "i32" => (DType::I32, -1.0),
            "i64" => (DType::I64, -1.0),
            "f16" => (DType::F16, -1.0),
            "bf16" => (DType::BF16, -1.0),
            _ => (DType::F32, -1.0),
        };
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|_| (2.0 * self.random.f32() - 1.0).max(floor) * bound).collect();
        converted(self.cpu, &Tensor::new(&shape, &values).unwrap(), dtype)
    }
}

fn integers(text: &str) -> Vec<i64> {
    text.split_terminator(',').map(|number| number.parse().unwrap()).collect()
}

pub fn converted(cpu: &Cpu, tensor: &Tensor, dtype: DType) -> Tensor {
    let mut result = Tensor::zeros(dtype, tensor.shape()).unwrap();
    cast::cast(cpu, tensor.data(), result.data_mut(), false);
    result
}
