//! Each fusion fires where it should, only there, and leaves the results as they were.

mod attention;
mod convolution;
mod elementwise;
mod norm;
mod rows;

use halfwise_engine::{Options, Program, Value};
use halfwise_graph::{Attribute, DType, Graph, Initializer, Model, Node, Tensor, ValueInfo};
use halfwise_kernels::{Cpu, cast};

/// Runs a listing with and without fusion, checks that the results agree, and returns the fused steps.
///
/// Statements end in `;`. `x = input f16 2,3` and `w = weight f32 3` declare random values. Any other
/// is a node, such as `y = Transpose x perm=1,0,`, whose inputs may be floats (`0.5`) or lists of
/// integers (`2,3`). The outputs are the values whose names start with `y`.
#[track_caller]
fn steps(listing: &str) -> String {
    let cpu = Cpu::new(Some(2)).unwrap();
    let mut builder = Builder {
        cpu: &cpu,
        graph: Graph::default(),
        feeds: Vec::new(),
        random: fastrand::Rng::with_seed(1),
    };
    listing
        .split(';')
        .filter(|statement| !statement.trim().is_empty())
        .for_each(|statement| builder.add(statement));
    let feeds: Vec<_> = builder.feeds.iter().map(Value::view).collect();
    let [(fused, profile), (plain, _)] = [true, false].map(|fuse| {
        let program = Program::new(
            Model::new(builder.graph.clone(), 17),
            Options { cpu: cpu.clone(), fuse, backend: None },
        );
        program.unwrap().profile(&feeds).unwrap()
    });
    // Without fusion, a half value is rounded at every step.
    let tolerance = if listing.contains("f16") { 4e-3 } else { 1e-5 };
    for (fused, plain) in fused.iter().zip(&plain) {
        let (Value::Tensor(fused), Value::Tensor(plain)) = (fused, plain) else {
            panic!("the outputs are tensors")
        };
        assert_eq!((fused.dtype(), fused.shape()), (plain.dtype(), plain.shape()));
        let [fused, plain] =
            [fused, plain].map(|tensor| converted(&cpu, tensor, DType::F64).to_vec::<f64>().unwrap());
        for (fused, plain) in fused.into_iter().zip(plain) {
            let is_close = (fused - plain).abs() <= tolerance * (1.0 + plain.abs());
            assert!(is_close || (fused.is_nan() && plain.is_nan()), "{fused} is not {plain} in {listing}");
        }
    }
    profile.into_iter().map(|step| step.operation).collect::<Vec<_>>().join(" ")
}

/// Checks that `operation` stops appearing when each of the changes is made to `listing`.
#[track_caller]
fn assert_near_misses(operation: &str, listing: &str, changes: &[(&str, &str)]) {
    assert!(steps(listing).contains(operation));
    for (from, to) in changes {
        assert!(!steps(&listing.replace(from, to)).contains(operation), "fused after {from:?} became {to:?}");
    }
}

struct Builder<'a> {
    cpu: &'a Cpu,
    graph: Graph,
    feeds: Vec<Value>,
    random: fastrand::Rng,
}

impl Builder<'_> {
    fn add(&mut self, statement: &str) {
        let (outputs, words) = statement.split_once(" = ").unwrap();
        let (outputs, words): (Vec<_>, Vec<_>) =
            (outputs.split_whitespace().collect(), words.split_whitespace().collect());
        match words[..] {
            ["input", dtype, shape] => {
                let tensor = self.random(dtype, shape);
                self.graph.inputs.push(ValueInfo::new(outputs[0], Some(tensor.dtype().into())));
                self.feeds.push(tensor.into());
            }
            ["weight", dtype, shape] => {
                let tensor = self.random(dtype, shape);
                self.graph.initializers.push(Initializer::new(outputs[0], tensor));
            }
            _ => self.node(words[0], &words[1..], &outputs),
        }
    }

    fn node(&mut self, op_type: &str, arguments: &[&str], outputs: &[&str]) {
        let inputs: Vec<&str> = arguments.iter().copied().filter(|word| !word.contains('=')).collect();
        for &input in &inputs {
            let literal = input.parse::<f32>().map(Tensor::scalar).ok();
            let literal = literal.or(input.contains(',').then(|| Tensor::vector(&integers(input))));
            if self.graph.initializers.iter().all(|initializer| initializer.name != input) {
                self.graph.initializers.extend(literal.map(|tensor| Initializer::new(input, tensor)));
            }
        }
        let mut node = Node::new(op_type, inputs, outputs.iter().copied());
        for (name, text) in arguments.iter().filter_map(|word| word.split_once('=')) {
            let value = match text {
                "f32" => Attribute::Int(1),
                "f16" => Attribute::Int(10),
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

    fn random(&mut self, dtype: &str, shape: &str) -> Tensor {
        let shape: Vec<usize> = integers(shape).into_iter().map(|len| len as usize).collect();
        let (dtype, floor) = match dtype {
            "bool" => (DType::Bool, 0.0),
            "f16" => (DType::F16, -1.0),
            _ => (DType::F32, -1.0),
        };
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|_| (2.0 * self.random.f32() - 1.0).max(floor)).collect();
        converted(self.cpu, &Tensor::new(&shape, &values).unwrap(), dtype)
    }
}

fn integers(text: &str) -> Vec<i64> {
    text.split_terminator(',').map(|number| number.parse().unwrap()).collect()
}

fn converted(cpu: &Cpu, tensor: &Tensor, dtype: DType) -> Tensor {
    let mut result = Tensor::zeros(dtype, tensor.shape()).unwrap();
    cast::cast(cpu, tensor.data(), result.data_mut(), false);
    result
}
