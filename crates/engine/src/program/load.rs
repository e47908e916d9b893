//! From a graph to instructions: operators are loaded and constants folded.

use std::collections::{HashMap, HashSet};

use halfwise_graph::{DType, Dim, Graph, Node, Type, ValueInfo, limits, only_copies};

use super::head::Head;
use super::instruction::{Argument, Instruction, Register};
use super::lookups::{lookup_nodes, transposed_tables};
use super::stage::{self, Stage};
use super::tracing::Tracing;
use crate::constant::Constant;
use crate::hook::{self, Shown};
use crate::ir::{Layout, Symbols};
use crate::operator::{Fact, Loader, Operator, Scope};
use crate::trace::{Signature, Trace};
use crate::{Result, onnx};

/// A graph after loading.
pub(super) struct Code {
    /// The name and type of each input. They fill the first registers.
    pub inputs: Vec<(String, Type)>,
    pub outputs: Vec<Argument>,
    pub registers: usize,
    pub stages: Vec<Stage>,
}

/// Loads `graph` so that it takes its inputs and then the outer values named in `captures`.
pub(super) fn load<'a>(graph: &'a Graph, captures: &[&'a str], outer: Scope<'a>) -> Result<Code> {
    let initialized: HashSet<&str> =
        graph.initializers.iter().map(|initializer| &*initializer.name).collect();
    let fed: Vec<&ValueInfo> =
        graph.inputs.iter().filter(|input| !initialized.contains(&*input.name)).collect();
    let (expecting, expected): (Vec<Register>, Vec<Fact>) =
        (0..).zip(&fed).filter_map(|(register, input)| Some((register, expected_fact(input)?))).unzip();
    let symbols = Symbols::default();
    let trace =
        Trace::new(&outer.options.cpu, &symbols, &expected, |input, axis| Some(expected[input].shape[axis]));
    let ((nodes, readers), rehearsal) = (live_nodes(graph), Tracing::new(trace, expecting));
    let last_convolution = graph.nodes.iter().rposition(|node| node.op_type.contains("Conv"));
    let lookups =
        if outer.options.fuse && !outer.options.streams { lookup_nodes(graph) } else { HashSet::new() };
    let mut builder = Builder {
        outer,
        last_convolution,
        constants: HashMap::new(),
        registers: HashMap::new(),
        readers,
        lookups,
        head: Head::default(),
        tables: if outer.options.streams { transposed_tables(graph) } else { HashSet::new() },
        rehearsal,
    };
    builder.take_constants(graph)?;
    builder.pack_head(&nodes);

    let names = fed.iter().map(|input| &*input.name).chain(captures.iter().copied());
    let inputs: Vec<(String, Type)> =
        names.map(|name| Ok((name.to_owned(), outer.type_of(name)?))).collect::<Result<_>>()?;
    builder.registers.extend(captures.iter().copied().zip(fed.len()..));
    for (register, input) in fed.iter().enumerate() {
        builder.constants.remove(&*input.name);
        builder.registers.insert(&input.name, register);
    }

    let (mut instructions, mut registers) = (Vec::new(), inputs.len());
    instructions.extend(builder.showing(fed.iter().map(|input| &*input.name)));
    for (index, node) in nodes {
        instructions.extend(builder.add(index, node, &mut registers).map_err(|error| node.blame(error))?);
        instructions.extend(builder.showing(node.writes()));
        builder.release_inputs(node);
    }
    let outputs: Vec<Argument> =
        graph.outputs.iter().map(|output| builder.argument(&output.name)).collect::<Result<_>>()?;
    let stages = stage::split(
        instructions,
        &outputs,
        registers,
        &Vec::from_iter(fed.into_iter().map(declared_lengths)),
    );
    Ok(Code { inputs, outputs, registers, stages })
}

/// The nodes that the outputs depend on, with their indices, and how often each value is read.
fn live_nodes(graph: &Graph) -> (Vec<(usize, &Node)>, HashMap<&str, usize>) {
    let mut readers: HashMap<&str, usize> = graph.outputs.iter().map(|output| (&*output.name, 1)).collect();
    let mut nodes = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if node.writes().any(|name| readers.contains_key(name)) {
            node.reads().for_each(|name| *readers.entry(name).or_default() += 1);
            nodes.push((index, node));
        }
    }
    nodes.reverse();
    (nodes, readers)
}

fn declared_lengths(input: &ValueInfo) -> Vec<Option<usize>> {
    input
        .shape
        .iter()
        .flatten()
        .map(|dim| if let Dim::Fixed(len) = *dim { Some(len) } else { None })
        .collect()
}

/// The input that the model most likely gets: as declared, with a batch of one.
fn expected_fact(input: &ValueInfo) -> Option<Fact> {
    let (Some(Type::Tensor(elem)), Some(_)) = (input.ty, &input.shape) else { return None };
    let shape = (0..).zip(declared_lengths(input)).map(|(axis, len)| len.or((axis == 0).then_some(1)));
    let (dtype, shape) = (elem.dtype()?, shape.collect::<Option<Vec<usize>>>()?);
    limits::tensor_bytes(dtype, &shape).ok().map(|_| Fact::new(dtype, &shape))
}

struct Builder<'a, 'r> {
    outer: Scope<'a>,
    /// Its place in the graph.
    last_convolution: Option<usize>,
    constants: HashMap<&'a str, Constant>,
    registers: HashMap<&'a str, Register>,
    /// The reads still to come. A constant is dropped after its last.
    readers: HashMap<&'a str, usize>,
    /// The indices of the nodes that [may be in one](lookup_nodes).
    lookups: HashSet<usize>,
    head: Head,
    /// The [transposed tables](transposed_tables), if weights stay in their file.
    tables: HashSet<&'a str>,
    /// Follows the expected shapes through the graph, so that weights can be packed to suit them.
    rehearsal: Tracing<'r>,
}

impl<'a> Builder<'a, '_> {
    fn take_constants(&mut self, graph: &'a Graph) -> Result<()> {
        for &name in self.readers.keys() {
            self.constants.extend(self.outer.constants.get(name).map(|constant| (name, constant.clone())));
        }
        for initializer in
            graph.initializers.iter().filter(|initializer| self.readers.contains_key(&*initializer.name))
        {
            let place = || format!("initializer \"{}\"", initializer.name);
            let constant = Constant::of_stored(&initializer.value).map_err(|error| error.within(place()))?;
            self.constants.insert(&initializer.name, constant);
        }
        Ok(())
    }

    fn pack_head(&mut self, nodes: &[(usize, &'a Node)]) {
        let candidates = Vec::from_iter(nodes.iter().copied().filter(|it| !self.lookups.contains(&it.0)));
        let scope = Scope { constants: &self.constants, ..self.outer };
        if !scope.options.streams && !scope.options.shows_values {
            self.head = Head::pack(&candidates, &self.readers, scope).unwrap_or_default();
        }
    }

    /// What shows the tensors among `names` that are computed at run time, if values are to be shown.
    fn showing(&self, names: impl Iterator<Item = &'a str>) -> Vec<Instruction> {
        let is_shown = |name: &&str| {
            self.outer.options.shows_values && matches!(self.outer.types.get(name), Some(Type::Tensor(_)))
        };
        names
            .filter(is_shown)
            .filter_map(|name| Some(Instruction::show(name, *self.registers.get(name)?)))
            .collect()
    }

    fn release_inputs(&mut self, node: &'a Node) {
        for name in node.reads() {
            let left = self.readers.get_mut(name).expect("every read was counted");
            *left -= 1;
            if *left == 0 {
                self.constants.remove(name);
            }
        }
    }

    fn argument(&self, name: &str) -> Result<Argument> {
        match (self.constants.get(name), self.registers.get(name)) {
            (Some(constant), _) => constant.tensor(&self.outer.options.cpu).map(Argument::Constant),
            (None, Some(&register)) => Ok(Argument::Register(register)),
            (None, None) => bail!("nothing defines \"{name}\" before it is read"),
        }
    }

    /// Makes an instruction of the node, after those that fetch its weights, unless its outputs are constant.
    fn add(&mut self, index: usize, node: &'a Node, registers: &mut usize) -> Result<Vec<Instruction>> {
        onnx::check_text(node, self.outer.types)?;
        if self.head.needless.contains(&index) {
            return Ok(Vec::new());
        }
        if let Some(constant) = self.without_computing(node)? {
            self.constants.extend(node.writes().next().map(|name| (name, constant)));
            return Ok(Vec::new());
        }
        let mut fetches = Vec::new();
        let instruction = self.instruction(index, node, *registers, &mut fetches)?;
        *registers += node.outputs.len() + fetches.len();
        // A node that fails on constants may be in a branch that is never taken, so it fails when run.
        if instruction.reads().next().is_none()
            && let Ok(tensors) = Tracing::evaluate(&self.outer.options.cpu, &instruction)
        {
            for (name, tensor) in node.writes().zip(&tensors).filter(|_| self.outer.options.shows_values) {
                let (data, shape) = (tensor.data(), tensor.shape());
                hook::tell(|hook| {
                    hook.value(Shown { name, data, shape, strides: &Layout::Plain.strides(shape) })
                });
            }
            self.constants.extend(node.writes().zip(tensors.into_iter().map(Constant::new)));
            return Ok(Vec::new());
        }
        for (name, register) in node.writes().zip(instruction.writes()) {
            self.constants.remove(name);
            self.registers.insert(name, register);
        }
        // A streamed program packs nothing beforehand, and so needs no expected shapes.
        if !self.outer.options.streams {
            self.rehearsal.rehearse(&instruction);
        }
        Ok(fetches.into_iter().chain([instruction]).collect())
    }

    /// The output of a node that only names a constant, casts one, or transposes a table that stays in its file.
    fn without_computing(&self, node: &Node) -> Result<Option<Constant>> {
        if node.is("Constant") {
            let Some(value) = node.constant_value() else { bail!("it has no value") };
            return Constant::of_stored(&value).map(Some);
        }
        if node.writes().any(|name| self.tables.contains(name)) {
            let scope = Scope { constants: &self.constants, ..self.outer };
            let table = node.input(0).and_then(|name| scope.streamed(name));
            return Ok(table
                .filter(|it| it.shape().len() == 2 && it.dtype.is_float())
                .map(Constant::transposed));
        }
        let input = node.input(0).and_then(|name| self.constants.get(name)).filter(|it| it.nibbles.is_none());
        let target: Option<DType> = node.writes().next().and_then(|name| self.outer.types.get(name)?.dtype());
        Ok(match (input, target) {
            (Some(input), Some(target)) if node.is("Identity") || node.is("Cast") => {
                if target == input.dtype { Some(input.clone()) } else { input.cast(target) }
            }
            _ => None,
        })
    }

    fn instruction(
        &self,
        index: usize,
        node: &'a Node,
        first_register: Register,
        fetches: &mut Vec<Instruction>,
    ) -> Result<Instruction> {
        let scope = Scope { constants: &self.constants, ..self.outer };
        let (op_type, load) = onnx::find(node, scope.opsets)?;
        let expected = node.inputs.iter().map(|name| self.rehearsal.shape(*self.registers.get(&**name)?));
        let mut loader = Loader::new(node, index, scope, expected.collect());
        loader.precedes_convolution = self.last_convolution > Some(index);
        loader.is_in_lookup = self.lookups.contains(&index);
        loader.packed = self.head.packed.get(&index).cloned();
        let operator = load(&mut loader)?;
        loader.check_all_read()?;

        let holdable = |name: &str| {
            let ty = scope.type_of(name)?;
            let fits = matches!(ty, Type::Tensor(_)) || matches!(operator, Operator::Eager(_));
            ensure!(fits, "\"{name}\" is a {ty}, but must be a tensor");
            Ok(ty)
        };
        let input = |(index, name): (usize, &str)| match scope.streamed(name) {
            _ if name.is_empty() || loader.taken.contains(&index) => Ok(None),
            Some(constant) => {
                holdable(name)?;
                let register = first_register + node.outputs.len() + fetches.len();
                fetches.push(Instruction::fetch(name, constant, register));
                Ok(Some(Argument::Register(register)))
            }
            None => self.argument(name).and_then(|argument| holdable(name).map(|_| Some(argument))),
        };
        let output = |(register, name): (Register, &String)| match name.is_empty() {
            true => Ok(None),
            false => holdable(name).map(|ty| Some((register, ty))),
        };
        let names = node.inputs.iter().map(String::as_str).chain(loader.captures());
        let inputs = names.enumerate().map(input).collect::<Result<_>>()?;
        let outputs: Vec<_> = (first_register..).zip(&node.outputs).map(output).collect::<Result<_>>()?;
        let signature = Signature {
            name: node.display_name().into(),
            op_type,
            dtypes: outputs.iter().map(|output| output.and_then(|(_, ty)| ty.dtype())).collect(),
            settings: loader.settings,
            only_copies: only_copies(node),
        };
        Ok(Instruction { signature, operator, inputs, outputs })
    }
}
