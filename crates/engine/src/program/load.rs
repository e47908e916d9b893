//! From a graph to instructions: operators are loaded and constants folded.

use std::collections::{HashMap, HashSet};

use halfwise_graph::{DType, Dim, Graph, Node, Type, ValueInfo, limits};

use super::fetch::fetch;
use super::{Instruction, Operand, Program, Register, observe, stage};
use crate::operator::{Constant, Fact, Loader, Operator, Scope};
use crate::plan::Trace;
use crate::{Result, ops};

/// Loads `graph` as a program that takes its inputs and then the outer values named in `captures`.
pub(crate) fn load<'a>(graph: &'a Graph, captures: &[&'a str], outer: Scope<'a>) -> Result<Program> {
    let (nodes, readers) = live_nodes(graph);
    let rehearsal = Trace::new(&outer.options.cpu);
    let mut builder =
        Builder { outer, constants: HashMap::new(), registers: HashMap::new(), readers, rehearsal };
    builder.take_constants(graph)?;

    let initialized: HashSet<&str> =
        graph.initializers.iter().map(|initializer| &*initializer.name).collect();
    let fed: Vec<&ValueInfo> =
        graph.inputs.iter().filter(|input| !initialized.contains(&*input.name)).collect();
    let names = fed.iter().map(|input| &*input.name).chain(captures.iter().copied());
    let inputs: Vec<(String, Type)> =
        names.map(|name| Ok((name.to_owned(), outer.type_of(name)?))).collect::<Result<_>>()?;
    builder.registers.extend(captures.iter().copied().zip(fed.len()..));
    for (register, input) in fed.iter().enumerate() {
        builder.constants.remove(&*input.name);
        builder.registers.insert(&input.name, register);
        if let Some(fact) = expected_fact(input) {
            builder.rehearsal.feed(register, fact);
        }
    }

    let (mut instructions, mut registers) = (Vec::new(), inputs.len());
    instructions.extend(builder.probes(fed.iter().map(|input| &*input.name)));
    for (index, node) in nodes {
        let added = builder.add(index, node, &mut registers).map_err(|error| node.blame(error))?;
        instructions.extend(added);
        instructions.extend(builder.probes(node.writes()));
        builder.release_inputs(node);
    }
    let outputs: Vec<Operand> =
        graph.outputs.iter().map(|output| builder.operand(&output.name)).collect::<Result<_>>()?;
    let stages = stage::split(instructions, &outputs, registers);
    Ok(Program {
        options: outer.options.clone(),
        inputs,
        outputs,
        registers,
        stages,
        workspaces: Default::default(),
    })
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

/// The input that the model most likely gets: as declared, with a batch of one.
fn expected_fact(input: &ValueInfo) -> Option<Fact> {
    let Some(Type::Tensor(elem)) = input.ty else { return None };
    let shape = input.shape.as_ref()?.iter().enumerate().map(|(axis, dim)| match dim {
        Dim::Fixed(len) => Some(*len),
        _ => (axis == 0).then_some(1),
    });
    let (dtype, shape) = (elem.dtype()?, shape.collect::<Option<Vec<usize>>>()?);
    limits::tensor_bytes(dtype, &shape).ok().map(|_| Fact::unknown(dtype, &shape))
}

struct Builder<'a> {
    outer: Scope<'a>,
    constants: HashMap<&'a str, Constant>,
    registers: HashMap<&'a str, Register>,
    /// The reads still to come. A constant is dropped after its last.
    readers: HashMap<&'a str, usize>,
    /// Follows the expected shapes through the graph, so that weights can be packed to suit them.
    rehearsal: Trace<'a>,
}

impl<'a> Builder<'a> {
    fn take_constants(&mut self, graph: &'a Graph) -> Result<()> {
        for &name in self.readers.keys() {
            self.constants.extend(self.outer.constants.get(name).map(|constant| (name, constant.clone())));
        }
        for initializer in
            graph.initializers.iter().filter(|initializer| self.readers.contains_key(&*initializer.name))
        {
            let place = || format!("initializer \"{}\"", initializer.name);
            let tensor = initializer.value.to_dense().map_err(|error| error.within(place()))?;
            self.constants.insert(&initializer.name, Constant::new(tensor));
        }
        Ok(())
    }

    /// What shows those of `names` that are computed at run time to the observer.
    fn probes(&self, names: impl Iterator<Item = &'a str>) -> Vec<Instruction> {
        let Some(observer) = self.outer.observer else { return Vec::new() };
        let probe =
            |name| observe::probe(observer, name, *self.registers.get(name)?, self.outer.types.get(name)?);
        names.filter_map(probe).collect()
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

    fn operand(&self, name: &str) -> Result<Operand> {
        match (self.constants.get(name), self.registers.get(name)) {
            (Some(constant), _) => constant.tensor(&self.outer.options.cpu).map(Operand::Constant),
            (None, Some(&register)) => Ok(Operand::Register(register)),
            (None, None) => bail!("nothing defines \"{name}\" before it is read"),
        }
    }

    /// Makes an instruction of the node, after those that fetch its weights, unless its outputs are constant.
    fn add(&mut self, index: usize, node: &'a Node, registers: &mut usize) -> Result<Vec<Instruction>> {
        if let Some(constant) = self.without_computing(node)? {
            self.constants.extend(node.writes().next().map(|name| (name, constant)));
            return Ok(Vec::new());
        }
        let mut fetches = Vec::new();
        let instruction = self.instruction(index, node, *registers, &mut fetches)?;
        *registers += node.outputs.len() + fetches.len();
        // A node that fails on constants may be in a branch that is never taken, so it fails when run.
        if instruction.reads().next().is_none()
            && let Ok(tensors) = Trace::evaluate(&self.outer.options.cpu, &instruction)
        {
            if let Some(observer) = self.outer.observer {
                node.writes().zip(&tensors).for_each(|(name, it)| observe::show_constant(observer, name, it));
            }
            self.constants.extend(node.writes().zip(tensors.into_iter().map(Constant::new)));
            return Ok(Vec::new());
        }
        for (name, register) in node.writes().zip(instruction.writes()) {
            self.constants.remove(name);
            self.registers.insert(name, register);
        }
        // A streamed program packs nothing beforehand, and so needs no expected shapes.
        if !self.outer.streams {
            self.rehearsal.rehearse(&instruction);
        }
        Ok(fetches.into_iter().chain([instruction]).collect())
    }

    /// The output of a node that only names a constant or casts one.
    fn without_computing(&self, node: &Node) -> Result<Option<Constant>> {
        if node.is("Constant") {
            let Some(value) = node.constant_value() else { bail!("it has no value") };
            return Ok(Some(Constant::new(value.to_dense()?)));
        }
        let input = node.input(0).and_then(|name| self.constants.get(name));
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
        let (op_type, load) = ops::find(node, scope.opsets)?;
        let expected = node.inputs.iter().map(|name| self.rehearsal.shape(*self.registers.get(&**name)?));
        let mut loader = Loader::new(node, index, scope, expected.collect());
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
                let register = first_register + node.outputs.len() + fetches.len();
                fetches.push(fetch(name, constant, register));
                Ok(Some(Operand::Register(register)))
            }
            None => self.operand(name).and_then(|operand| holdable(name).map(|_| Some(operand))),
        };
        let output = |(register, name): (Register, &String)| match name.is_empty() {
            true => Ok(None),
            false => holdable(name).map(|ty| Some((register, ty))),
        };
        let names = node.inputs.iter().map(String::as_str).chain(loader.captures());
        Ok(Instruction {
            name: node.display_name().into(),
            op_type,
            inputs: names.enumerate().map(input).collect::<Result<_>>()?,
            outputs: (first_register..).zip(&node.outputs).map(output).collect::<Result<_>>()?,
            settings: loader.settings,
            needed_to_plan: false,
            operator,
        })
    }
}
