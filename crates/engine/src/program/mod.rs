//! A loaded graph, ready to run.

mod carry;
mod head;
mod instruction;
mod load;
mod lookups;
mod planner;
mod registers;
mod stage;
mod tracing;

use std::collections::HashMap;
use std::sync::Arc;

pub use carry::Carry;
use halfwise_graph::{Graph, Model, Type, infer_types};
use halfwise_kernels::packing_together;
use load::Code;
use registers::Registers;

use crate::backend::Prepared;
use crate::cpu::Fact;
use crate::ir::Steps;
use crate::operator::{Scope, Subgraph};
use crate::passes::PASSES;
use crate::{Options, Result, StepProfile, Value, ValueRef, unsupported};

/// One plan that does all of a program's work.
pub struct Whole {
    pub prepared: Arc<Prepared>,
    /// Which of the program's inputs each of the plan's is.
    pub inputs: Vec<usize>,
    /// Which of the plan's outputs each of the program's is.
    pub outputs: Vec<usize>,
}

/// A graph with its weights packed. Unless it [streams](Options::streams), it depends on no file. Calls to it may overlap.
pub struct Program {
    options: Options,
    code: Code,
}

impl Program {
    /// Loads a model whose functions are inlined. Its inputs are those that have no initializer.
    pub fn new(model: Model, options: Options) -> Result<Self> {
        let missing = unsupported(&model);
        ensure!(missing.is_empty(), "unsupported operators: {}", missing.join(", "));
        let (types, constants) = (&infer_types(&model)?, &HashMap::new());
        let scope = Scope { options: &options, opsets: &model.opsets, types, constants, load_subgraph };
        Ok(Self { code: packing_together(|| load::load(&model.graph, &[], scope))?, options })
    }

    pub fn run(&self, inputs: &[ValueRef]) -> Result<Vec<Value>> {
        self.carry(inputs, &mut [], None)
    }

    /// Runs, and times each step.
    pub fn profile(&self, inputs: &[ValueRef]) -> Result<(Vec<Value>, Vec<StepProfile>)> {
        let mut steps = Vec::new();
        Ok((self.carry(inputs, &mut [], Some(&mut steps))?, steps))
    }

    /// Whether a run can take an input as a [cache](Carry::cached), and give only what an output adds to it.
    pub fn can_carry(&self, input: usize, output: usize) -> bool {
        carry::is_possible(&self.code, input, output)
    }

    /// Runs for a stream, and notes in each of the `carries` how its output came. They must be
    /// [possible](Self::can_carry).
    pub fn carry(
        &self,
        inputs: &[ValueRef],
        carries: &mut [Carry],
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Vec<Value>> {
        let mut registers = self.registers(inputs, carries)?;
        for stage in &self.code.stages {
            stage.run(&self.options, &mut registers, profile.as_deref_mut())?;
        }
        carries.iter_mut().zip(&registers.carries).for_each(|(carry, (done, _))| *carry = *done);
        Ok(self.code.outputs.iter().map(|output| registers.share(output)).collect())
    }

    /// The plan for tensors of these shapes, if the program needs nothing else, so that a back end can
    /// run it on inputs that are already on its device. They must have the graph's types.
    pub fn whole(&self, shapes: &[&[usize]]) -> Result<Option<Whole>> {
        let [stage] = &self.code.stages[..] else { return Ok(None) };
        let planner = &stage.planner;
        let position = |output: &instruction::Argument| {
            planner.outputs.iter().position(|&own| output.register() == Some(own))
        };
        let needs_only_shapes = !stage.is_eager() && planner.inputs.iter().all(|input| !input.has_settings);
        let Some(outputs) =
            self.code.outputs.iter().map(position).collect::<Option<_>>().filter(|_| needs_only_shapes)
        else {
            return Ok(None);
        };
        let inputs = Vec::from_iter(planner.inputs.iter().map(|input| input.register));
        let fact = |&input: &usize| {
            Fact::new(self.code.inputs[input].1.dtype().expect("loading checked it"), shapes[input])
        };
        let prepared = planner.plan_for_shapes(&self.options, inputs.iter().map(fact).collect())?;
        Ok(Some(Whole { prepared, inputs, outputs }))
    }

    /// The steps of each stage that is not eager, after only those passes whose names are `wanted`. They can be printed.
    pub fn steps(&self, inputs: &[ValueRef], wanted: impl Fn(&str) -> bool) -> Result<Vec<Steps>> {
        let passes = Vec::from_iter(PASSES.iter().copied().filter(|(name, _)| wanted(name)));
        let (mut registers, mut all) = (self.registers(inputs, &[])?, Vec::new());
        for stage in &self.code.stages {
            if !stage.is_eager() {
                all.push(stage.planner.steps(&self.options, &stage.inputs(&registers)?, &passes)?);
            }
            stage.run(&self.options, &mut registers, None)?;
        }
        Ok(all)
    }

    /// Frees the working memory that it keeps between runs.
    pub fn release_memory(&self) {
        self.options.backend.release_memory();
    }

    /// How many lists of optimised steps it keeps, in all its stages.
    pub fn template_count(&self) -> usize {
        self.code.stages.iter().map(|stage| stage.planner.template_count()).sum()
    }

    fn registers<'a>(&self, inputs: &'a [ValueRef<'a>], carries: &[Carry]) -> Result<Registers<'a>> {
        let declared: &[(String, Type)] = &self.code.inputs;
        ensure!(
            inputs.len() == declared.len(),
            "{} inputs were given, but the graph takes {}",
            inputs.len(),
            declared.len()
        );
        for (index, (input, (name, ty))) in inputs.iter().zip(declared).enumerate() {
            let is_cache = || carries.iter().any(|carry| carry.input == index && carry.cached.is_some());
            ensure!(
                input.ty() == *ty || is_cache(),
                "input \"{name}\" is {}, but the graph takes {ty}",
                input.ty()
            );
        }
        let placed =
            |carry: &Carry| (*carry, self.code.outputs[carry.output].register().expect("it is possible"));
        Ok(Registers {
            inputs,
            values: vec![None; self.code.registers],
            carries: carries.iter().map(placed).collect(),
        })
    }
}

fn load_subgraph<'a>(graph: &'a Graph, captures: &[&'a str], scope: Scope<'a>) -> Result<Box<dyn Subgraph>> {
    Ok(Box::new(Program { code: load::load(graph, captures, scope)?, options: scope.options.clone() }))
}

impl Subgraph for Program {
    fn input_count(&self) -> usize {
        self.code.inputs.len()
    }

    fn run(&self, inputs: &[ValueRef]) -> Result<Vec<Value>> {
        self.carry(inputs, &mut [], None)
    }
}
