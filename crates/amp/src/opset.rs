//! Raises a model's opset to one that has the types that are needed, keeping every node's meaning.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use halfwise_graph::{
    Attribute, Class, DType, ElemType, Error, Graph, Model, Names, Node, Tensor, Types, infer_types, schema,
};

/// The opsets whose differences are known here.
const OLDEST: i64 = 7;
const NEWEST: i64 = 22;
/// From here on, a batch norm's parameters have types of their own.
const MIXED_BATCH_NORM: i64 = 15;

/// The opsets above the model's that would bring something, highest first, each with what it brings.
pub fn useful_opsets(model: &Model, half: DType) -> Vec<(i64, String)> {
    let Some(&current) = model.opsets.get("") else { return Vec::new() };
    let mut nodes = Vec::new();
    model.graph.walk(&mut |graph| nodes.extend(&graph.nodes));
    let (products, others): (Vec<&Node>, Vec<_>) =
        nodes.into_iter().partition(|node| Class::of(node) == Class::Product);
    if products.is_empty() {
        return Vec::new();
    }
    // Products come first, to be the ones that are named.
    let useful =
        products.into_iter().chain(others).filter(|node| node.domain.is_empty()).filter_map(|node| {
            if node.is("BatchNormalization") {
                return Some((
                    MIXED_BATCH_NORM,
                    format!("float32 parameters for a {half} BatchNormalization"),
                ));
            }
            let takes_half = |&opset: &i64| {
                let data =
                    schema("", &node.op_type, opset).and_then(|it| Some(it.variables[it.input(0)?.variable]));
                data.is_some_and(|types| types.contains(half.into()))
            };
            // The few operators that came late to float16 are not worth a change of opset.
            let opset = (current..=NEWEST).find(takes_half).filter(|_| half == DType::BF16)?;
            Some((opset, format!("{half} {}", node.op_type)))
        });
    let mut gains = BTreeMap::new();
    for (opset, gain) in useful.filter(|(opset, _)| *opset > current) {
        gains.entry(opset).or_insert(gain);
    }
    gains.into_iter().rev().collect()
}

/// The model at `opset`, or an error that names a node whose meaning could change. Its functions
/// must have been inlined.
pub fn raise_opset(model: &Model, opset: i64) -> Result<Model, Error> {
    let from = model.opsets.get("").copied().unwrap_or(opset);
    if from < OLDEST || !(13..=NEWEST).contains(&opset) {
        return Err(Error::new(format!("the changes from opset {from} to {opset} are not known")));
    }
    let mut raised = model.clone();
    let mut raiser = Raiser { from, to: opset, names: Names::of(&model.graph), nodes: Vec::new() };
    raiser.raise_graph(&mut raised.graph, &infer_types(model)?)?;
    raised.opsets.insert(String::new(), opset);
    raised.ir_version = raised.ir_version.max(Model::ir_version_for(opset));
    Ok(raised)
}

struct Raiser {
    from: i64,
    to: i64,
    names: Names,
    /// The nodes of the graph at hand, so far.
    nodes: Vec<Node>,
}

impl Raiser {
    fn raise_graph(&mut self, graph: &mut Graph, types: &Types) -> Result<(), Error> {
        let outer = take(&mut self.nodes);
        let declared = graph.inputs.iter().chain(&graph.outputs).chain(&graph.value_info);
        let ranks: HashMap<_, _> =
            declared.filter_map(|it| Some((&it.name, it.shape.as_ref()?.len()))).collect();
        for (index, mut node) in take(&mut graph.nodes).into_iter().enumerate() {
            let label = node.label().to_string();
            for (name, body) in node.subgraphs_mut() {
                self.raise_graph(body, types.subgraph(index, name))?;
            }
            if node.domain.is_empty() {
                let rank = node.inputs.iter().chain(&node.outputs).find_map(|name| ranks.get(name).copied());
                let obstacle = |cause| Error::new(format!("{label} {cause}"));
                self.check(&node, types).map_err(obstacle)?;
                self.adapt(&mut node, rank);
            }
            self.nodes.push(node);
        }
        graph.nodes = std::mem::replace(&mut self.nodes, outer);
        Ok(())
    }

    fn crosses(&self, opset: i64) -> bool {
        self.from < opset && opset <= self.to
    }

    /// Refuses what has no equal in the new opset, or was never pinned down in the old one.
    fn check(&self, node: &Node, types: &Types) -> Result<(), &'static str> {
        let type_of = |input| types.get(node.input(input)?);
        let is = |name, text: &str| text_of(node, name) == Some(text.as_bytes());
        let has_more_outputs = node.outputs.iter().skip(1).any(|name| !name.is_empty());
        let changes = match node.op_type.as_str() {
            op_type if schema("", op_type, self.from).is_none() => return Err("is an unknown operator"),
            "BatchNormalization" => has_more_outputs && self.crosses(14) || node.int("spatial") == Some(0),
            "Scan" => self.crosses(9),
            "Dropout" => has_more_outputs && self.crosses(12),
            "OneHot" => self.crosses(11),
            // In opset 10, runtimes disagree on which pixel is nearest when shrinking.
            "Resize" if self.crosses(11) => !is("mode", "linear") && !self.enlarges(node),
            "Resize" => self.crosses(13) && is("coordinate_transformation_mode", "tf_half_pixel_for_nn"),
            "ConvTranspose" => {
                let pads_itself = is("auto_pad", "SAME_UPPER") || is("auto_pad", "SAME_LOWER");
                self.crosses(11) && (pads_itself || node.attributes.contains_key("output_shape"))
            }
            "Clip" | "Pad" => self.crosses(11) && type_of(0) != Some(DType::F32.into()),
            // ONNX Runtime's own form has more types than the standard one.
            "LayerNormalization" if self.crosses(17) => {
                let stashes_float64 =
                    node.int("stash_type") == Some(ElemType::Plain(DType::F64).code().into());
                type_of(0) != type_of(1) || stashes_float64
            }
            "GroupNormalization" => self.crosses(21),
            _ => false,
        };
        if changes { Err("would not keep its meaning") } else { Ok(()) }
    }

    /// Whether an opset 10 Resize has scales of at least 1 from a Constant before it.
    fn enlarges(&self, node: &Node) -> bool {
        let maker = self.nodes.iter().rfind(|it| it.writes().next() == node.input(1));
        let scales = maker.and_then(|it| it.constant_value()?.to_dense().ok()?.to_vec::<f32>());
        scales.is_some_and(|scales| scales.iter().all(|&scale| scale >= 1.0))
    }

    /// `rank` is the declared one of any of its values.
    fn adapt(&mut self, node: &mut Node, rank: Option<usize>) {
        let op_type = node.op_type.clone();
        let (version, moved): (i64, &[&str]) = match op_type.as_str() {
            "Upsample" => (9, &["scales"]),
            "Slice" => (10, &["starts", "ends", "axes"]),
            "TopK" => (10, &["k"]),
            "Clip" => (11, &["min", "max"]),
            "Pad" => (11, &["pads", "value"]),
            "Dropout" => (12, &["ratio"]),
            "Split" => (13, &["split"]),
            "Squeeze" | "Unsqueeze" | "ReduceSum" => (13, &["axes"]),
            reduction if reduction.starts_with("Reduce") => (18, &["axes"]),
            _ => (0, &[]),
        };
        if self.crosses(version) {
            (1..).zip(moved).for_each(|(index, name)| self.move_to_input(node, name, index));
        }
        match op_type.as_str() {
            "BatchNormalization" if self.crosses(14) => {
                node.attributes.remove("spatial");
                node.outputs.truncate(1);
            }
            "Upsample" | "Resize" if self.crosses(11) => {
                node.op_type = "Resize".into();
                node.inputs.insert(1.min(node.inputs.len()), String::new());
                set(node, "coordinate_transformation_mode", "asymmetric");
                set(node, "nearest_mode", "floor");
            }
            // Scales that had to be given, if empty, now have to be left out.
            "Resize" if self.crosses(13) && node.input(3).is_some() => node.inputs[2].clear(),
            "Scatter" => node.op_type = "ScatterElements".into(),
            "Softmax" | "LogSoftmax" | "Hardmax" if self.crosses(13) => self.adapt_softmax(node, rank),
            "RoiAlign" if self.crosses(16) => {
                set(node, "coordinate_transformation_mode", "output_half_pixel")
            }
            "Split" if self.crosses(18) && node.input(1).is_none() => {
                set(node, "num_outputs", node.outputs.len() as i64)
            }
            "DFT" if self.crosses(20) => {
                node.attributes.entry("axis".into()).or_insert(Attribute::Int(1));
                self.move_to_input(node, "axis", 2);
            }
            "GridSample" if self.crosses(20) => match text_of(node, "mode") {
                Some(b"bilinear") => set(node, "mode", "linear"),
                Some(b"bicubic") => set(node, "mode", "cubic"),
                _ => {}
            },
            _ => {}
        }
    }

    fn move_to_input(&mut self, node: &mut Node, attribute: &str, index: usize) {
        let value = match node.attributes.remove(attribute) {
            Some(Attribute::Int(k)) if node.is("TopK") => Tensor::vector(&[k]),
            Some(Attribute::Int(value)) => Tensor::scalar(value),
            Some(Attribute::Float(value)) => Tensor::scalar(value),
            Some(Attribute::Ints(values)) if !values.is_empty() => Tensor::vector(&values),
            Some(Attribute::Floats(values)) => Tensor::vector(&values),
            _ => return,
        };
        let name = self.names.fresh(&format!("{}/{attribute}", node.display_name()));
        self.nodes.push(Node::constant(&name, value));
        node.inputs.resize(node.inputs.len().max(index + 1), String::new());
        node.inputs[index] = name;
    }

    /// Before opset 13 these work on all the axes from `axis` on, and since on that one alone.
    fn adapt_softmax(&mut self, node: &mut Node, rank: Option<usize>) {
        let axis = node.int("axis").unwrap_or(1);
        set(node, "axis", -1);
        let (Some(input), Some(output)) = (node.inputs.first().cloned(), node.outputs.first().cloned())
        else {
            return;
        };
        if axis == -1 || rank.is_some_and(|rank| axis == rank as i64 - 1) {
            return;
        }
        let [shape, rows, result] =
            ["shape", "rows", "result"].map(|part| self.names.fresh(&format!("{output}/{part}")));
        let mut flat = std::mem::replace(node, Node::new("Reshape", [&result, &shape], [&output]));
        (flat.inputs[0], flat.outputs[0]) = (rows.clone(), result);
        self.nodes.extend([
            Node::new("Shape", [&input], [&shape]),
            Node::new("Flatten", [&input], [&rows]).with("axis", axis),
            flat,
        ]);
    }
}

fn text_of<'a>(node: &'a Node, attribute: &str) -> Option<&'a [u8]> {
    if let Attribute::String(text) = node.attributes.get(attribute)? { Some(text) } else { None }
}

fn set(node: &mut Node, attribute: &str, value: impl Into<Attribute>) {
    node.attributes.insert(attribute.to_owned(), value.into());
}
