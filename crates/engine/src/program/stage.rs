//! Cutting a program wherever shapes come to depend on data.
//!
//! Most models are one stage. A detector, say, is planned up to its `NonMaxSuppression`, which
//! runs by itself; what follows is planned for the number of boxes that came out.

use std::collections::BTreeMap;
use std::time::Instant;

use halfwise_graph::TensorView;
use smallvec::SmallVec;

use super::carry::Link;
use super::instruction::{Argument, Instruction, Register};
use super::planner::{Planner, StageInput};
use super::registers::Registers;
use crate::operator::Operator;
use crate::{Error, Options, Result, StepProfile, Value, ValueRef};

pub(super) struct Stage {
    /// It has one eager instruction, or any number of others.
    pub planner: Planner,
    /// The registers that are never read after this stage.
    expiring: Vec<Register>,
}

/// `declared` has the lengths that the model gives for the axes of the first registers.
pub(super) fn split(
    instructions: Vec<Instruction>,
    outputs: &[Argument],
    registers: usize,
    declared: &[Vec<Option<usize>>],
) -> Vec<Stage> {
    let instructions = with_late_casts(instructions, declared.len());
    let derived = derived_from_shapes(&instructions, registers);
    let needed = needed_for_settings(&instructions, &derived);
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
    outputs.iter().filter_map(Argument::register).for_each(|register| last_reader[register] = usize::MAX);

    let stage = |(number, instructions): (usize, Vec<Instruction>)| {
        let mut inputs = Vec::from_iter(
            instructions.iter().flat_map(Instruction::reads).filter(|&it| writer[it] < number),
        );
        inputs.sort_unstable();
        inputs.dedup();
        let outputs = instructions
            .iter()
            .flat_map(Instruction::writes)
            .filter(|&it| last_reader[it] > number)
            .collect();
        let input = |&register: &Register| StageInput {
            register,
            has_settings: needed[register],
            declared: declared.get(register).cloned().unwrap_or_default(),
        };
        Stage {
            planner: Planner::new(instructions, inputs.iter().map(input).collect(), outputs),
            expiring: inputs.into_iter().filter(|&register| last_reader[register] == number).collect(),
        }
    };
    (1..).zip(groups).map(stage).collect()
}

/// Puts each cast to floats of one of the first `inputs` registers just before its first reader. A decoder's cache then goes
/// from input to output within one stage, and no copy of it lives longer than its layer.
fn with_late_casts(instructions: Vec<Instruction>, inputs: usize) -> Vec<Instruction> {
    let (mut ordered, mut waiting) = (Vec::with_capacity(instructions.len()), BTreeMap::new());
    for instruction in instructions {
        let casts_input = instruction.signature.op_type == "Cast"
            && instruction.signature.dtypes.iter().flatten().all(|dtype| dtype.is_vectorised())
            && instruction.reads().all(|register| register < inputs);
        let result = instruction.writes().next().filter(|_| casts_input);
        ordered.extend(instruction.reads().filter_map(|register| waiting.remove(&register)));
        match result {
            Some(register) => _ = waiting.insert(register, instruction),
            None => ordered.push(instruction),
        }
    }
    ordered.extend(waiting.into_values());
    ordered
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

/// Which registers are settings, or what shape arithmetic makes those from.
fn needed_for_settings(instructions: &[Instruction], derived: &[bool]) -> Vec<bool> {
    let mut needed = vec![false; derived.len()];
    for instruction in instructions.iter().rev() {
        if !instruction.reads_only_shapes()
            && instruction.writes().any(|register| needed[register] && derived[register])
        {
            instruction.reads().for_each(|register| needed[register] = true);
        }
        instruction.setting_registers().for_each(|register| needed[register] = true);
    }
    needed
}

impl Stage {
    pub fn is_eager(&self) -> bool {
        self.planner.instructions[0].is_eager()
    }

    pub fn run(
        &self,
        options: &Options,
        registers: &mut Registers,
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let first = &self.planner.instructions[0];
        if let Operator::Eager(run) = &first.operator {
            let inputs: SmallVec<[Option<ValueRef>; 8]> = first
                .inputs
                .iter()
                .map(|input| input.as_ref().map(|argument| registers.read(argument)))
                .collect();
            let start = Instant::now();
            let values = run(&options.cpu, &inputs).and_then(|values| checked(first, values));
            drop(inputs);
            if let Some(profile) = profile {
                profile.push(StepProfile::new(
                    &first.signature.name,
                    first.signature.op_type,
                    &[],
                    start.elapsed(),
                    0,
                ));
            }
            for (output, value) in first.outputs.iter().zip(values.map_err(|error| first.blame(error))?) {
                if let Some((register, _)) = output {
                    registers.values[*register] = Some(value);
                }
            }
        } else {
            let inputs = self.inputs(registers)?;
            let prepared = self.planner.plan(options, &inputs, &Link::all(&self.planner, registers))?;
            let tensors = prepared.executable.run(&prepared.plan, &inputs, profile)?;
            drop(inputs);
            for carried in prepared.plan.carried() {
                let output = self.planner.outputs[carried.output];
                let carry = registers.carries.iter_mut().find(|(_, register)| *register == output);
                carry.expect("it was planned for").0.added = carried.added;
            }
            for (&register, tensor) in self.planner.outputs.iter().zip(tensors) {
                registers.values[register] = Some(tensor.into());
            }
        }
        self.expiring.iter().for_each(|&register| registers.values[register] = None);
        Ok(())
    }

    /// What a stage that is not eager reads.
    pub fn inputs<'a>(&self, registers: &'a Registers) -> Result<SmallVec<[TensorView<'a>; 8]>> {
        self.planner.inputs.iter().map(|input| registers.get(input.register).tensor()).collect()
    }
}

/// Later kernels rely on the inferred types, which a model with subgraphs can contradict.
fn checked(instruction: &Instruction, values: Vec<Value>) -> Result<Vec<Value>> {
    for (index, output) in instruction.outputs.iter().enumerate() {
        let Some((_, expected)) = output else { continue };
        let Some(actual) = values.get(index).map(|value| value.view().ty()) else {
            return Err(Error::unsupported(format!("output {index} is not supported")));
        };
        ensure!(actual == *expected, "output {index} is {actual}, but should be {expected}");
    }
    Ok(values)
}
