//! Builds a graph layer by layer. Nodes are named after timm's modules.
//!
//! The architecture fixes the layers and their kernels. Their widths are those of the weights.

use halfwise_formats::photo::Recipe;
use halfwise_graph::{DType, Dim, Graph, Initializer, Model, Node, ValueInfo};

use super::checkpoint::Checkpoint;
use crate::{Error, Result};

const OPSET: i64 = 17;

/// A value in the graph, with the length of its second axis.
#[derive(Clone)]
pub(super) struct Features {
    name: String,
    channels: usize,
}

/// The geometry of a square convolution or pooling.
#[derive(Clone, Copy)]
pub(super) struct SquareWindow {
    pub size: usize,
    pub stride: usize,
    pub pad: usize,
}

impl SquareWindow {
    /// Padded so that a stride of 1 keeps the image's size.
    pub fn padded(size: usize, stride: usize) -> Self {
        Self { size, stride, pad: size / 2 }
    }

    fn describe(self, node: Node) -> Node {
        let [size, stride, pad] = [self.size, self.stride, self.pad].map(|len| len as i64);
        node.with("kernel_shape", [size; 2]).with("strides", [stride; 2]).with("pads", [pad; 4])
    }
}

pub(super) struct NetworkBuilder {
    graph: Graph,
    weights: Checkpoint,
    classes: usize,
}

impl NetworkBuilder {
    /// An empty network, and its input.
    pub fn new(name: &str, recipe: &Recipe, classes: usize, weights: Checkpoint) -> (Self, Features) {
        let image = Features { name: "image".to_owned(), channels: recipe.channels };
        let [height, width] = recipe.size.map(|len| Dim::Fixed(len as usize));
        let shape = ["batch".into(), image.channels.into(), height, width];
        let inputs = vec![ValueInfo::tensor(&image.name, DType::F32, shape)];
        let graph = Graph { name: name.to_owned(), inputs, ..Graph::default() };
        (Self { graph, weights, classes }, image)
    }

    pub fn conv(&mut self, name: &str, x: &Features, window: SquareWindow, bias: bool) -> Result<Features> {
        let (weight, channels) =
            self.weight(name, "weight", None, &[x.channels, window.size, window.size])?;
        let mut inputs = vec![x.name.clone(), weight];
        if bias {
            inputs.push(self.per_channel(name, "bias", channels)?);
        }
        Ok(self.push(window.describe(Node::new("Conv", inputs, [name])), channels))
    }

    pub fn batch_norm(&mut self, name: &str, x: &Features) -> Result<Features> {
        let mut inputs = vec![x.name.clone()];
        for role in ["weight", "bias", "running_mean", "running_var"] {
            inputs.push(self.per_channel(name, role, x.channels)?);
        }
        Ok(self.push(Node::new("BatchNormalization", inputs, [name]).with("epsilon", 1e-5), x.channels))
    }

    pub fn relu(&mut self, name: &str, x: &Features) -> Features {
        self.push(Node::new("Relu", [&x.name], [name]), x.channels)
    }

    pub fn max_pool(&mut self, name: &str, x: &Features, window: SquareWindow) -> Features {
        self.push(window.describe(Node::new("MaxPool", [&x.name], [name])), x.channels)
    }

    pub fn add(&mut self, name: &str, a: &Features, b: &Features) -> Result<Features> {
        if a.channels != b.channels {
            return Err(Error::bad_model(format!("{name:?} adds {} channels to {}", a.channels, b.channels)));
        }
        Ok(self.push(Node::new("Add", [&a.name, &b.name], [name]), a.channels))
    }

    /// Global average pooling and, unless there are no classes, the linear layer `name`.
    pub fn head(&mut self, name: &str, x: &Features) -> Result<Features> {
        let pooled = self.push(Node::new("GlobalAveragePool", [&x.name], ["global_pool"]), x.channels);
        let features = self.push(Node::new("Flatten", [&pooled.name], ["features"]), x.channels);
        if self.classes == 0 {
            return Ok(features);
        }
        let (weight, classes) = self.weight(name, "weight", Some(self.classes), &[x.channels])?;
        let inputs = [features.name, weight, self.per_channel(name, "bias", classes)?];
        Ok(self.push(Node::new("Gemm", inputs, ["logits"]).named(name).with("transB", 1), classes))
    }

    pub fn finish(mut self, output: &Features) -> Result<Model> {
        self.weights.refuse_unused()?;
        let shape = ["batch".into(), Dim::Fixed(output.channels)];
        self.graph.outputs.push(ValueInfo::tensor(&output.name, DType::F32, shape));
        Ok(Model::new(self.graph, OPSET))
    }

    fn push(&mut self, mut node: Node, channels: usize) -> Features {
        node.name = node.display_name().to_owned();
        let name = node.outputs[0].clone();
        self.graph.nodes.push(node);
        Features { name, channels }
    }

    fn per_channel(&mut self, layer: &str, role: &str, channels: usize) -> Result<String> {
        Ok(self.weight(layer, role, Some(channels), &[])?.0)
    }

    /// Adds a weight of shape `[rows, ..rest]`, and returns its name and its number of rows.
    fn weight(
        &mut self,
        layer: &str,
        role: &str,
        rows: Option<usize>,
        rest: &[usize],
    ) -> Result<(String, usize)> {
        let name = format!("{layer}.{role}");
        let tensor = self.weights.take(&name)?;
        let rows = rows.or(tensor.shape().first().copied()).unwrap_or_default();
        let (shape, expected) = (tensor.shape(), [&[rows], rest].concat());
        if shape != expected {
            return Err(Error::bad_model(format!(
                "the weight {name:?} has shape {shape:?}, not {expected:?}"
            )));
        }
        self.graph.initializers.push(Initializer::new(&name, tensor));
        Ok((name, rows))
    }
}
