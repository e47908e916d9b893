//! A small network, with a layer for each kind of kernel, gives the same on every instruction set.

use halfwise_engine::{Options, Program, Value};
use halfwise_graph::{Attribute, DType, Graph, Initializer, Model, Node, Tensor, ValueInfo};
use halfwise_kernels::simd::Portable;
use halfwise_kernels::{Cpu, Isa, cast};

/// Each type, and how far from float32 a conversion to it may be by default.
const TOLERANCES: [(DType, f64); 3] = [(DType::F32, 1e-5), (DType::F16, 5e-3), (DType::BF16, 4e-2)];

#[test]
fn every_instruction_set_agrees_with_portable_float32() {
    let mut sets = Isa::available();
    // `cargo xtask cross` names the one set that its emulator is there for.
    if let Ok(expected) = std::env::var("HALFWISE_EXPECTED_ISA") {
        sets = vec![Isa::selected().unwrap()];
        assert_eq!(sets[0].name(), expected);
    }
    println!("instruction sets tested: {}", sets.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", "));
    let reference = run(&Cpu::with_isa(Isa::Portable(Portable), 1), DType::F32);
    for (isa, (dtype, tolerance)) in sets.into_iter().flat_map(|isa| TOLERANCES.map(|case| (isa, case))) {
        let cpu = Cpu::with_isa(isa, 3);
        let [wide_sums, half_sums] = [cpu.clone(), cpu.with_half_sums()].map(|cpu| run(&cpu, dtype));
        assert_eq!(wide_sums != half_sums, dtype == DType::F16 && isa.with_half_sums().has_half_sums());
        for (sums, outputs) in [("f32", wide_sums), ("f16", half_sums)] {
            let squares: f64 = outputs.iter().zip(&reference).map(|(got, want)| (got - want).powi(2)).sum();
            let error = (squares / reference.iter().map(|want| want * want).sum::<f64>()).sqrt();
            println!("{isa}, {dtype}, {sums} sums allowed: error {error:.1e}");
            assert!(error <= tolerance);
        }
    }
}

fn run(cpu: &Cpu, dtype: DType) -> Vec<f64> {
    let mut net = Net { cpu, dtype, graph: Graph::default(), random: fastrand::Rng::with_seed(1) };
    let image = Value::from(net.random(&[1, 3, 32, 32], 0.0, 1.0));
    net.graph.inputs.push(ValueInfo::new("image", Some(dtype.into())));
    let features = net.convolutions("image");
    let output = net.attention(&features);
    net.graph.outputs.push(ValueInfo::new(output, None));
    let options = Options::new(cpu);
    let outputs = Program::new(Model::new(net.graph, 17), options).unwrap().run(&[image.view()]).unwrap();
    let [Value::Tensor(output)] = &outputs[..] else { panic!("there is one output") };
    converted(cpu, output, DType::F64).to_vec().unwrap()
}

/// A graph being built. Each method that adds nodes returns the name of their result.
struct Net<'a> {
    cpu: &'a Cpu,
    dtype: DType,
    graph: Graph,
    random: fastrand::Rng,
}

impl Net<'_> {
    /// A stem, a residual block for Winograd, and an inverted bottleneck with a gate.
    fn convolutions(&mut self, image: &str) -> String {
        let stem = self.block(image, [3, 24, 1], [5, 2], "Relu");
        let pooling = [("kernel_shape", vec![3, 3]), ("strides", vec![2, 2]), ("pads", vec![1; 4])];
        let pooled =
            self.node("MaxPool", &[&stem], pooling.map(|(name, list)| (name, Attribute::Ints(list))));
        let branch = self.block(&pooled, [24, 24, 1], [3, 1], "Relu");
        let joined = self.node("Add", &[&branch, &pooled], []);
        let expanded = self.block(&joined, [24, 72, 1], [1, 1], "HardSwish");
        let filtered = self.block(&expanded, [72, 72, 72], [3, 2], "Tanh");
        let mean = self.node("GlobalAveragePool", &[&filtered], []);
        let gate = self.block(&mean, [72, 72, 1], [1, 1], "Sigmoid");
        let gated = self.node("Mul", &[&filtered, &gate], []);
        let projected = self.block(&gated, [72, 20, 1], [1, 1], "Identity");
        let shape = self.constant(Tensor::vector(&[1i64, 20, 16]));
        self.node("Reshape", &[&projected, &shape], [])
    }

    fn attention(&mut self, tokens: &str) -> String {
        let scale = self.weight(&[16], 1.0, 0.2);
        let normal = self.node("LayerNormalization", &[tokens, &scale], []);
        let [query, key, value] = [(); 3].map(|()| {
            let weight = self.weight(&[16, 16], 0.0, 0.25);
            self.node("MatMul", &[&normal, &weight], [])
        });
        let key = self.node("Transpose", &[&key], [("perm", Attribute::Ints(vec![0, 2, 1]))]);
        let scores = self.node("MatMul", &[&query, &key], []);
        let weights = self.node("Softmax", &[&scores], []);
        let attended = self.node("MatMul", &[&weights, &value], []);
        self.node("Sub", &[&attended, tokens], [])
    }

    /// A convolution, a batch norm and an activation.
    fn block(
        &mut self,
        input: &str,
        channels: [usize; 3],
        [side, stride]: [usize; 2],
        activation: &str,
    ) -> String {
        let [inputs, outputs, groups] = channels;
        let spread = (3.0 / (inputs / groups * side * side) as f32).sqrt();
        let weight = self.weight(&[outputs, inputs / groups, side, side], 0.0, spread);
        let attributes = [
            ("group", Attribute::Int(groups as i64)),
            ("strides", Attribute::Ints(vec![stride as i64; 2])),
            ("pads", Attribute::Ints(vec![side as i64 / 2; 4])),
        ];
        let sums = self.node("Conv", &[input, &weight], attributes);
        let [scale, bias, mean, var] =
            [1.0, 0.0, 0.0, 1.0].map(|centre| self.weight(&[outputs], centre, 0.2));
        let normal = self.node("BatchNormalization", &[&sums, &scale, &bias, &mean, &var], []);
        self.node(activation, &[&normal], [])
    }

    fn node<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: &[&str],
        attributes: [(&str, Attribute); N],
    ) -> String {
        let output = format!("value{}", self.graph.nodes.len());
        let node = Node::new(op_type, inputs.iter().copied(), [&*output]);
        self.graph
            .nodes
            .push(attributes.into_iter().fold(node, |node, (name, value)| node.with(name, value)));
        output
    }

    fn weight(&mut self, shape: &[usize], centre: f32, spread: f32) -> String {
        let values = self.random(shape, centre, spread);
        self.constant(values)
    }

    fn constant(&mut self, values: Tensor) -> String {
        let name = format!("constant{}", self.graph.initializers.len());
        self.graph.initializers.push(Initializer::new(&name, values));
        name
    }

    fn random(&mut self, shape: &[usize], centre: f32, spread: f32) -> Tensor {
        let len = shape.iter().product();
        let values: Vec<f32> = (0..len).map(|_| centre + spread * (2.0 * self.random.f32() - 1.0)).collect();
        converted(self.cpu, &Tensor::new(shape, &values).unwrap(), self.dtype)
    }
}

fn converted(cpu: &Cpu, tensor: &Tensor, dtype: DType) -> Tensor {
    let mut result = Tensor::zeros(dtype, tensor.shape()).unwrap();
    cast::cast(cpu, tensor.data(), result.data_mut(), false);
    result
}
