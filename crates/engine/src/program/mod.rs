//! A loaded graph, ready to run.

mod fetch;
mod instruction;
pub(crate) mod load;
mod observe;
mod stage;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use fetch::FETCH;
use halfwise_graph::{Model, Type, infer_types};
use halfwise_kernels::Cpu;
use halfwise_kernels::fork::Lock;
pub(crate) use instruction::{Instruction, Operand, Register};
pub use observe::{Observed, Observer};
use stage::Stage;

use crate::backend::Backend;
use crate::operator::Scope;
use crate::plan::{Plan, Workspace};
use crate::{Result, StepProfile, Value, ValueRef, unsupported};

#[derive(Clone, Debug)]
pub struct Options {
    pub cpu: Cpu,
    /// Whether steps may be merged and rearranged. If not, every node's output is rounded to its type.
    pub fuse: bool,
    /// The device that runs the plans, unless that is the CPU.
    pub backend: Option<Arc<dyn Backend>>,
}

/// One plan that does all of a program's work.
pub struct Whole {
    pub plan: Arc<Plan>,
    /// Which of the program's inputs each of the plan's is.
    pub inputs: Vec<usize>,
    /// Which of the plan's outputs each of the program's is.
    pub outputs: Vec<usize>,
}

/// A graph with its weights packed. Unless [streamed](Self::streamed), it depends on no file. Calls to it may overlap.
pub struct Program {
    options: Options,
    /// The name and type of each input. They fill the first registers.
    inputs: Vec<(String, Type)>,
    outputs: Vec<Operand>,
    registers: usize,
    stages: Vec<Stage>,
    /// One for each call that has ever overlapped with others.
    workspaces: Lock<Vec<Workspace>>,
}

impl Program {
    /// Loads a model whose functions are inlined. Its inputs are those that have no initializer.
    pub fn new(model: Model, options: Options) -> Result<Self> {
        Self::observed(model, options, None)
    }

    /// Like [`new`](Self::new). An observer keeps steps from being fused.
    pub fn observed(model: Model, options: Options, observer: Option<&Observer>) -> Result<Self> {
        Self::load(model, options, observer, false)
    }

    /// Like [`observed`](Self::observed), for the CPU and for few runs. Large weights stay in the model's
    /// files and are read at each run, so that it needs the memory of one layer.
    pub fn streamed(model: Model, cpu: &Cpu, fuse: bool, observer: Option<&Observer>) -> Result<Self> {
        Self::load(model, Options { cpu: cpu.clone(), fuse, backend: None }, observer, true)
    }

    fn load(model: Model, options: Options, observer: Option<&Observer>, streams: bool) -> Result<Self> {
        let missing = unsupported(&model);
        ensure!(missing.is_empty(), "unsupported operators: {}", missing.join(", "));
        let types = infer_types(&model)?;
        let scope = Scope {
            options: &options,
            opsets: &model.opsets,
            types: &types,
            constants: &HashMap::new(),
            observer,
            streams,
        };
        load::load(&model.graph, &[], scope)
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn run(&self, inputs: &[ValueRef]) -> Result<Vec<Value>> {
        self.execute(inputs, None)
    }

    /// Runs, and times each step.
    pub fn profile(&self, inputs: &[ValueRef]) -> Result<(Vec<Value>, Vec<StepProfile>)> {
        let mut steps = Vec::new();
        Ok((self.execute(inputs, Some(&mut steps))?, steps))
    }

    /// The plan for tensors of these shapes, if the program needs nothing else, so that a back end can
    /// run it on inputs that are already on its device. They must have the graph's types.
    pub fn whole(&self, shapes: &[&[usize]]) -> Result<Option<Whole>> {
        let [stage] = &self.stages[..] else { return Ok(None) };
        let dtypes = self.inputs.iter().map(|(_, ty)| ty.dtype().expect("loading checked the types"));
        stage.whole(&self.options, &dtypes.zip(shapes.iter().copied()).collect::<Vec<_>>(), &self.outputs)
    }

    fn execute(&self, inputs: &[ValueRef], mut profile: Option<&mut Vec<StepProfile>>) -> Result<Vec<Value>> {
        ensure!(
            inputs.len() == self.inputs.len(),
            "{} inputs were given, but the graph takes {}",
            inputs.len(),
            self.inputs.len()
        );
        for (input, (name, ty)) in inputs.iter().zip(&self.inputs) {
            ensure!(input.ty() == *ty, "input \"{name}\" is {}, but the graph takes {ty}", input.ty());
        }
        let mut registers = Registers { inputs, values: vec![None; self.registers] };
        let mut workspace = self.workspaces.with(Vec::pop).unwrap_or_default();
        let outcome = self.stages.iter().try_for_each(|stage| {
            stage.run(&self.options, &mut registers, &mut workspace, profile.as_deref_mut())
        });
        self.workspaces.with(|spare| spare.push(workspace));
        outcome.map(|()| self.outputs.iter().map(|output| registers.share(output)).collect())
    }
}

/// The values that pass between the stages of one run.
struct Registers<'a> {
    inputs: &'a [ValueRef<'a>],
    values: Vec<Option<Value>>,
}

impl Registers<'_> {
    fn get(&self, register: Register) -> ValueRef<'_> {
        match self.inputs.get(register) {
            Some(input) => *input,
            None => self.values[register].as_ref().expect("an earlier stage wrote it").view(),
        }
    }

    fn read<'s>(&'s self, operand: &'s Operand) -> ValueRef<'s> {
        match operand {
            Operand::Register(register) => self.get(*register),
            Operand::Constant(tensor) => ValueRef::Tensor(tensor.view()),
        }
    }

    /// The operand's value, copied only if it belongs to the caller.
    fn share(&self, operand: &Operand) -> Value {
        match operand {
            Operand::Register(register) => {
                self.values[*register].clone().unwrap_or_else(|| self.get(*register).to_value())
            }
            Operand::Constant(tensor) => tensor.clone().into(),
        }
    }
}
