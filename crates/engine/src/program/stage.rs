//! Cutting a program wherever shapes come to depend on data.
//!
//! Most models are one stage. A detector, say, is planned up to its `NonMaxSuppression`, which
//! runs by itself; what follows is planned for the number of boxes that came out.

use std::sync::Arc;
use std::time::Instant;

use halfwise_graph::{DType, TensorView};
use halfwise_kernels::fork::Lock;
use smallvec::SmallVec;

use super::{Instruction, Operand, Register, Registers, Whole};
use crate::operator::{Fact, Operator};
use crate::plan::{Plan, Workspace};
use crate::{Options, Result, StepProfile, Value, ValueRef};

/// Plans kept for each stage. The least recently used goes first.
const CACHED_PLANS: usize = 32;

pub(super) struct Stage {
    /// One eager instruction, or any number of others.
    instructions: Vec<Instruction>,
    /// The registers that earlier stages fill, and whether plans depend on each one's contents.
    inputs: Vec<(Register, bool)>,
    /// The registers that are read after this stage, and those that never are again.
    outputs: Vec<Register>,
    expiring: Vec<Register>,
    plans: Lock<Vec<Arc<Plan>>>,
}

pub(super) fn split(mut instructions: Vec<Instruction>, outputs: &[Operand], registers: usize) -> Vec<Stage> {
    let derived = derived_from_shapes(&instructions, registers);
    let needed = mark_needed_to_plan(&mut instructions, &derived);
    let mut groups: Vec<Vec<Instruction>> = Vec::new();
    // Stages count from one here: the program's inputs are written by stage zero.
    let (mut writer, mut last_reader) = (vec![0; registers], vec![0; registers]);
    for instruction in instructions {
        let waits = instruction
            .setting_registers()
            .any(|setting| !derived[setting] && writer[setting] == groups.len());
        match groups.last_mut() {
            Some(group) if !(waits || instruction.is_eager() || group[0].is_eager()) => {
                group.push(instruction)
            }
            _ => groups.push(vec![instruction]),
        }
        let instruction = groups.last().and_then(|group| group.last()).expect("it was just added");
        instruction.reads().for_each(|register| last_reader[register] = groups.len());
        instruction.writes().for_each(|register| writer[register] = groups.len());
    }
    outputs.iter().filter_map(Operand::register).for_each(|register| last_reader[register] = usize::MAX);

    let stage = |(number, instructions): (usize, Vec<Instruction>)| {
        let mut inputs: Vec<Register> = instructions
            .iter()
            .flat_map(Instruction::reads)
            .filter(|&register| writer[register] < number)
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        Stage {
            outputs: instructions
                .iter()
                .flat_map(Instruction::writes)
                .filter(|&register| last_reader[register] > number)
                .collect(),
            expiring: inputs.iter().copied().filter(|&register| last_reader[register] == number).collect(),
            inputs: inputs.into_iter().map(|register| (register, needed[register])).collect(),
            instructions,
            plans: Lock::default(),
        }
    };
    (1..).zip(groups).map(stage).collect()
}

/// Which registers follow from constants and shapes alone.
fn derived_from_shapes(instructions: &[Instruction], registers: usize) -> Vec<bool> {
    let mut derived = vec![false; registers];
    for instruction in instructions.iter().filter(|instruction| !instruction.is_eager()) {
        if instruction.reads_only_shapes() || instruction.reads().all(|register| derived[register]) {
            instruction.writes().for_each(|register| derived[register] = true);
        }
    }
    derived
}

/// Which registers' contents planning needs: the settings, and what shape arithmetic makes them from.
fn mark_needed_to_plan(instructions: &mut [Instruction], derived: &[bool]) -> Vec<bool> {
    let mut needed = vec![false; derived.len()];
    for instruction in instructions.iter_mut().rev() {
        let feeds_a_setting = instruction.writes().any(|register| needed[register] && derived[register]);
        instruction.needed_to_plan = feeds_a_setting;
        if feeds_a_setting && !instruction.reads_only_shapes() {
            instruction.reads().for_each(|register| needed[register] = true);
        }
        instruction.setting_registers().for_each(|register| needed[register] = true);
    }
    needed
}

impl Stage {
    pub fn run(
        &self,
        options: &Options,
        registers: &mut Registers,
        workspace: &mut Workspace,
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let first = &self.instructions[0];
        if let Operator::Eager(run) = &first.operator {
            let inputs: SmallVec<[Option<ValueRef>; 8]> = first
                .inputs
                .iter()
                .map(|input| input.as_ref().map(|operand| registers.read(operand)))
                .collect();
            let start = Instant::now();
            let values = run(&options.cpu, &inputs).and_then(|values| checked(first, values));
            drop(inputs);
            if let Some(profile) = profile {
                profile.push(StepProfile::new(&first.name, first.op_type, &[], start.elapsed(), 0));
            }
            for (output, value) in first.outputs.iter().zip(values.map_err(|error| first.blame(error))?) {
                if let Some((register, _)) = output {
                    registers.values[*register] = Some(value);
                }
            }
        } else {
            let inputs: SmallVec<[TensorView; 8]> = self
                .inputs
                .iter()
                .map(|&(register, _)| registers.get(register).tensor())
                .collect::<Result<_>>()?;
            let tensors = self.plan(options, &inputs)?.run(&options.cpu, &inputs, workspace, profile)?;
            drop(inputs);
            for (&register, tensor) in self.outputs.iter().zip(tensors) {
                registers.values[register] = Some(tensor.into());
            }
        }
        self.expiring.iter().for_each(|&register| registers.values[register] = None);
        Ok(())
    }

    /// The plan for a program of this stage alone, unless contents matter or it does not compute every output.
    pub fn whole(
        &self,
        options: &Options,
        fed: &[(DType, &[usize])],
        outputs: &[Operand],
    ) -> Result<Option<Whole>> {
        let is_planned = !self.instructions[0].is_eager() && self.inputs.iter().all(|(_, matter)| !matter);
        let position = |output: &Operand| self.outputs.iter().position(|&own| output.register() == Some(own));
        let Some(outputs) = outputs.iter().map(position).collect::<Option<_>>().filter(|_| is_planned) else {
            return Ok(None);
        };
        let inputs: Vec<Register> = self.inputs.iter().map(|&(register, _)| register).collect();
        let shapes: Vec<&[usize]> = inputs.iter().map(|&input| fed[input].1).collect();
        let facts = inputs.iter().map(|&input| (input, Fact::unknown(fed[input].0, fed[input].1)));
        let plan = self.cached_plan(options, |plan| plan.serves_shapes(&shapes), facts)?;
        Ok(Some(Whole { plan, inputs, outputs }))
    }

    fn plan(&self, options: &Options, inputs: &[TensorView]) -> Result<Arc<Plan>> {
        let fact = |contents_matter: bool, input: &TensorView| match contents_matter {
            true => Fact::known(input.to_tensor()),
            false => Fact::unknown(input.dtype(), input.shape()),
        };
        let facts = self
            .inputs
            .iter()
            .zip(inputs)
            .map(|(&(register, matter), input)| (register, fact(matter, input)));
        self.cached_plan(options, |plan| plan.serves(inputs), facts)
    }

    fn cached_plan(
        &self,
        options: &Options,
        serves: impl Fn(&Plan) -> bool,
        facts: impl Iterator<Item = (Register, Fact)>,
    ) -> Result<Arc<Plan>> {
        let cached = self.plans.with(|plans| {
            let index = plans.iter().position(|plan| serves(plan))?;
            plans[..=index].rotate_right(1);
            Some(plans[0].clone())
        });
        if let Some(plan) = cached {
            return Ok(plan);
        }
        let plan = Arc::new(Plan::new(options, &self.instructions, facts.collect(), &self.outputs)?);
        // It is dropped outside the lock, since a back end may take long to free a plan.
        let _oldest = self.plans.with(|plans| {
            plans.insert(0, plan.clone());
            plans.split_off(plans.len().min(CACHED_PLANS))
        });
        Ok(plan)
    }
}

/// Later kernels rely on the inferred types, which a model with subgraphs can contradict.
fn checked(instruction: &Instruction, values: Vec<Value>) -> Result<Vec<Value>> {
    for (index, output) in instruction.outputs.iter().enumerate() {
        let Some((_, expected)) = output else { continue };
        let Some(actual) = values.get(index).map(|value| value.view().ty()) else {
            return Err(crate::Error::unsupported(format!("output {index} is not supported")));
        };
        ensure!(actual == *expected, "output {index} is {actual}, but should be {expected}");
    }
    Ok(values)
}
