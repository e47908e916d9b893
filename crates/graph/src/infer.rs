//! The type of every value, from the operator schemas.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use halfwise_kernels::fork;

use crate::{Attribute, DType, ElemType, Error, Graph, Model, Node, Param, Schema, Type, ValueInfo};

/// The types of the values that one graph can see.
#[derive(Clone, Debug, Default)]
pub struct Types {
    /// From the main graph inwards. A value of unknown type still hides an outer one of its name.
    scopes: Vec<Arc<GraphTypes>>,
    subgraphs: BTreeMap<usize, BTreeMap<String, Types>>,
}

type GraphTypes = HashMap<String, Option<Type>>;

impl Types {
    pub fn get(&self, name: &str) -> Option<Type> {
        *self.scopes.iter().rev().find_map(|scope| scope.get(name))?
    }

    /// The types inside a subgraph of the node at `node_index`. None are known if there is no such graph.
    pub fn subgraph(&self, node_index: usize, attribute: &str) -> &Types {
        static NONE: LazyLock<Types> = LazyLock::new(Types::default);
        self.subgraphs
            .get(&node_index)
            .and_then(|graphs| graphs.get(attribute))
            .unwrap_or_else(|| fork::force(&NONE))
    }

    /// Lets this graph and those inside it see the scope around them.
    fn enclose(&mut self, outer: &Arc<GraphTypes>) {
        self.scopes.insert(0, Arc::clone(outer));
        self.subgraphs.values_mut().flat_map(BTreeMap::values_mut).for_each(|inner| inner.enclose(outer));
    }
}

/// Finds the type of every value, in one pass.
///
/// A type variable takes the type of its first input, and no constraint is enforced: that is for
/// [`check_types`](crate::check_types). What the file declares counts only where nothing can be
/// inferred, as after an unknown operator or a call of a function.
pub fn infer_types(model: &Model) -> Result<Types, Error> {
    infer_graph(model, &model.graph, &[], &|_| None)
}

/// The attribute by which a standard operator chooses the type of an output.
pub fn type_attribute(op_type: &str) -> Option<&'static str> {
    Some(match op_type {
        "Cast" | "BitCast" => "to",
        "Bernoulli" | "EyeLike" | "Multinomial" | "SequenceEmpty" => "dtype",
        "RandomNormal" | "RandomNormalLike" | "RandomUniform" | "RandomUniformLike" => "dtype",
        "BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix" => "output_datatype",
        "QuantizeLinear" | "DequantizeLinear" | "DequantizePacked" => "output_dtype",
        "LayerNormalization" | "SimplifiedLayerNormalization" => "stash_type",
        "Pack" => "output_type",
        _ => return None,
    })
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<Type>;

fn infer_graph(model: &Model, graph: &Graph, given: &[Option<Type>], outer: Lookup) -> Result<Types, Error> {
    let declared = graph.value_info.iter().chain(&graph.outputs);
    let declared: HashMap<&str, Type> =
        declared.filter_map(|info| Some((info.name.as_str(), info.ty?))).collect();
    let mut scope =
        GraphTypes::with_capacity(graph.inputs.len() + graph.initializers.len() + graph.nodes.len());
    scope.extend(graph.initializers.iter().map(|it| (it.name.clone(), Some(Type::Tensor(it.value.elem())))));
    for (index, input) in graph.inputs.iter().enumerate() {
        let slot = scope.entry(input.name.clone()).or_default();
        *slot = given.get(index).copied().flatten().or(input.ty).or(*slot);
    }
    let mut subgraphs = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let lookup = |name: &str| scope.get(name).copied().unwrap_or_else(|| outer(name));
        let (outputs, inner) = infer_node(model, node, &lookup).map_err(|error| node.blame(error))?;
        for (name, ty) in node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
            scope.insert(name.clone(), ty.or_else(|| declared.get(name.as_str()).copied()));
        }
        if !inner.is_empty() {
            subgraphs.insert(index, inner);
        }
    }
    let mut types = Types { scopes: Vec::new(), subgraphs };
    types.enclose(&Arc::new(scope));
    Ok(types)
}

/// The types of a node's outputs, and of the values in its subgraphs.
type NodeTypes = (Vec<Option<Type>>, BTreeMap<String, Types>);

fn infer_node(model: &Model, node: &Node, lookup: Lookup) -> Result<NodeTypes, Error> {
    let inputs: Vec<_> = node.inputs.iter().map(|name| lookup(name)).collect();
    let schema = model.schema(node);
    let mut outputs = vec![None; node.outputs.len()];
    let mut inner = BTreeMap::new();
    for (attribute, graph) in node.subgraphs() {
        let types = infer_graph(model, graph, &body_inputs(node, graph, &inputs), lookup)?;
        let of =
            |info: &ValueInfo| types.scopes[0].get(&info.name).copied().unwrap_or_else(|| lookup(&info.name));
        if schema.is_some() {
            let results = graph.outputs.iter().skip(node.is("Loop").into());
            outputs.iter_mut().zip(results).for_each(|(output, result)| *output = output.or(of(result)));
        }
        inner.insert(attribute.to_owned(), types);
    }
    if node.is("SequenceMap") {
        outputs.iter_mut().for_each(|output| *output = output.and_then(Type::elem).map(Type::Sequence));
    } else if let Some(schema) = schema.filter(|_| inner.is_empty() || node.op_type == "FlexAttention") {
        for (index, output) in outputs.iter_mut().enumerate() {
            *output =
                schema.output(index).map_or(Ok(None), |param| output_type(node, schema, param, &inputs))?;
        }
    }
    Ok((outputs, inner))
}

/// The types that a node with these inputs passes to its subgraph.
fn body_inputs(node: &Node, body: &Graph, inputs: &[Option<Type>]) -> Vec<Option<Type>> {
    match node.op_type.as_str() {
        _ if !node.domain.is_empty() => Vec::new(),
        "Loop" => {
            [&[Some(DType::I64.into()), Some(DType::Bool.into())], inputs.get(2..).unwrap_or(&[])].concat()
        }
        // Opset 8 has the sequence lengths in front.
        "Scan" => inputs[inputs.len().saturating_sub(body.inputs.len())..].to_vec(),
        "SequenceMap" => inputs.iter().map(|ty| ty.and_then(Type::elem).map(Type::Tensor)).collect(),
        _ => Vec::new(),
    }
}

fn output_type(
    node: &Node,
    schema: &Schema,
    param: Param,
    inputs: &[Option<Type>],
) -> Result<Option<Type>, Error> {
    let is_bound = |&index: &usize| {
        node.input(index).is_some()
            && schema.input(index).is_some_and(|input| input.variable == param.variable)
    };
    let allowed = schema.variables[param.variable];
    let mut bound = (0..inputs.len()).filter(is_bound).peekable();
    if bound.peek().is_some() {
        return Ok(bound.find_map(|index| inputs[index]).or(allowed.only()));
    }
    let input = |index: usize| inputs.get(index).copied().flatten();
    Ok(match node.op_type.as_str() {
        "ZipMap" if node.has_strings("classlabels_strings") => Some(Type::Maps(ElemType::STRING)),
        "ZipMap" => Some(Type::Maps(ElemType::Plain(DType::I64))),
        _ if allowed.only().is_some() => allowed.only(),
        "Optional" => Some(Type::Other),
        "OptionalGetElement" => input(0).filter(|&ty| ty != Type::Other),
        _ => {
            let elem = chosen_elem(node)?.or_else(|| default_elem(node, &|index| input(index)?.elem()));
            elem.map(|elem| allowed.holding(elem))
        }
    })
}

/// What the node's type attribute says, if it has one.
fn chosen_elem(node: &Node) -> Result<Option<ElemType>, Error> {
    let Some(name) = type_attribute(&node.op_type) else { return Ok(None) };
    match node.attributes.get(name) {
        None | Some(Attribute::Int(0)) if name == "to" => {
            Err(Error::new("its attribute \"to\" names no type"))
        }
        None | Some(Attribute::Int(0)) => Ok(None),
        Some(&Attribute::Int(code)) => match i32::try_from(code) {
            Ok(code @ 1..) => Ok(Some(ElemType::from_code(code))),
            _ => Err(Error::new(format!("its attribute \"{name}\" is {code}, which is no type"))),
        },
        // Before opset 6, Cast named its type in words.
        Some(_) => Ok(None),
    }
}

/// The element type of an output that neither an input's type variable nor a type attribute settles.
fn default_elem(node: &Node, input: &dyn Fn(usize) -> Option<ElemType>) -> Option<ElemType> {
    let plain = |dtype| Some(ElemType::Plain(dtype));
    let has = |attribute| node.attributes.contains_key(attribute);
    let elem_of = |attribute| match node.attributes.get(attribute) {
        Some(Attribute::Tensor(constant)) => Some(constant.elem()),
        _ => None,
    };
    match node.op_type.as_str() {
        "Constant" => node.constant_value().map(|constant| constant.elem()),
        "ConstantOfShape" => elem_of("value").or(plain(DType::F32)),
        "QuantizeLinear" | "Pack" => plain(DType::U8),
        "DequantizeLinear" => input(1),
        "DequantizePacked" => plain(DType::F32),
        "Multinomial" => plain(DType::I32),
        "Bernoulli" | "EyeLike" | "RandomNormalLike" | "RandomUniformLike" => input(0),
        "SequenceAt" | "SequenceConstruct" | "SplitToSequence" | "ConcatFromSequence" => input(0),
        "LinearAttention" | "MultiHeadAttention" | "GroupQueryAttention" => input(0),
        "RandomNormal" | "RandomUniform" | "SequenceEmpty" => plain(DType::F32),
        "LayerNormalization" | "SimplifiedLayerNormalization" => plain(DType::F32),
        "BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix" => plain(DType::F32),
        "LabelEncoder" if has("values_tensor") => elem_of("values_tensor"),
        "LabelEncoder" if has("values_floats") => plain(DType::F32),
        "LabelEncoder" if has("values_int64s") => plain(DType::I64),
        "LabelEncoder" if has("values_strings") => Some(ElemType::STRING),
        "LabelEncoder" | "CategoryMapper" => {
            if input(0)? == ElemType::STRING {
                plain(DType::I64)
            } else {
                Some(ElemType::STRING)
            }
        }
        "LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier" => {
            if node.has_strings("classlabels_strings") { Some(ElemType::STRING) } else { plain(DType::I64) }
        }
        _ => None,
    }
}
