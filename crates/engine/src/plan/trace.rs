//! Following concrete shapes through instructions, to get steps.
//!
//! Whatever follows from constants and shapes alone is computed here and now. A value is moved to
//! another layout only when a kernel asks for that, so convolutions hand channels-last tensors on
//! through everything that does not mind.

mod rows;

use std::collections::HashMap;

use halfwise_graph::{DType, Tensor, limits};
use halfwise_kernels::Cpu;
use halfwise_kernels::strided::View;
pub(super) use rows::Rows;

use super::step::{Buffer, BufferId, Origin, Step, Steps};
use super::watch::{self, Call};
use crate::Result;
use crate::operator::{Fact, Io, Kernel, Layout, Operator, Planned, Site};
use crate::program::{FETCH, Instruction, Operand, Register};

/// A plan keeps a value that it could compute up to this size, and computes a larger one each run.
const MAX_FOLDED_BYTES: usize = 1 << 20;
/// Planning may take time and memory for each place on an axis, which a guess is not worth.
const LONGEST_REHEARSED_AXIS: usize = 1 << 20;

/// A buffer, seen under a shape.
#[derive(Clone)]
struct Traced {
    buffer: BufferId,
    shape: Vec<usize>,
    layout: Layout,
}

/// Who is asking for a step.
#[derive(Clone, Copy)]
struct Source<'a> {
    name: &'a std::sync::Arc<str>,
    operation: &'static str,
    fold_any_size: bool,
    needed_to_plan: bool,
}

pub(crate) struct Trace<'a> {
    cpu: &'a Cpu,
    steps: Steps,
    inputs: usize,
    values: HashMap<Register, Traced>,
    /// The copy of a buffer, taken under some shape, in another layout.
    rearranged: HashMap<(BufferId, Vec<usize>, Layout), BufferId>,
}

impl<'a> Trace<'a> {
    pub fn new(cpu: &'a Cpu) -> Self {
        Self { cpu, steps: Steps::default(), inputs: 0, values: HashMap::new(), rearranged: HashMap::new() }
    }

    /// The named outputs of an instruction whose inputs are all constant.
    pub fn evaluate(cpu: &'a Cpu, instruction: &Instruction) -> Result<Vec<Tensor>> {
        let mut trace = Self::new(cpu);
        trace.trace(instruction, true)?;
        let (steps, shapes) = trace.finish(&instruction.writes().collect::<Vec<_>>())?;
        let known = |(id, shape): (&BufferId, &Vec<usize>)| match &steps.buffers[*id].origin {
            Origin::Known(tensor) => Ok(tensor.clone().reshaped(shape)?),
            _ => bail!("its inputs are not constant"),
        };
        steps.outputs.iter().zip(&shapes).map(known).collect()
    }

    /// Declares the next input.
    pub fn feed(&mut self, register: Register, fact: Fact) {
        let origin = fact.known.map_or(Origin::Input(self.inputs), Origin::Known);
        self.inputs += 1;
        let buffer = self.buffer(fact.dtype, &fact.shape, origin);
        self.values.insert(register, Traced { buffer, shape: fact.shape, layout: fact.layout });
    }

    pub fn add(&mut self, instruction: &Instruction) -> Result<()> {
        self.trace(instruction, instruction.needed_to_plan)
    }

    /// Adds an instruction if enough is known of its inputs, and otherwise leaves its outputs unknown.
    pub fn rehearse(&mut self, instruction: &Instruction) {
        let is_known = |register| self.known(self.values[&register].buffer).is_some();
        let is_modest = |value: &Traced| value.shape.iter().all(|&len| len <= LONGEST_REHEARSED_AXIS);
        if instruction.reads().all(|register| self.values.get(&register).is_some_and(is_modest))
            && instruction.setting_registers().all(is_known)
        {
            // The shapes are a guess, so a misfit means nothing.
            _ = self.add(instruction);
        }
    }

    pub fn shape(&self, register: Register) -> Option<Vec<usize>> {
        self.values.get(&register).map(|value| value.shape.clone())
    }

    /// The steps that yield `outputs` in the plain layout, and the shape of each.
    pub(super) fn finish(mut self, outputs: &[Register]) -> Result<(Steps, Vec<Vec<usize>>)> {
        let source = Source {
            name: &"output".into(),
            operation: "Layout",
            fold_any_size: true,
            needed_to_plan: false,
        };
        let plain = |register| {
            let value = self.values[register].clone();
            Ok((self.in_layout(&value, Layout::Plain, 0, source)?, value.shape))
        };
        let (outputs, shapes) = outputs.iter().map(plain).collect::<Result<_>>()?;
        Ok((Steps { outputs, ..self.steps }, shapes))
    }

    fn trace(&mut self, instruction: &Instruction, fold_any_size: bool) -> Result<()> {
        let Operator::Planned(plan) = &instruction.operator else { bail!("its shapes depend on data") };
        let Instruction { ref name, op_type: operation, needed_to_plan, .. } = *instruction;
        let source = Source { name, operation, fold_any_size, needed_to_plan };
        let mut inputs: Vec<Option<Traced>> = instruction
            .inputs
            .iter()
            .map(|input| input.as_ref().map(|operand| self.operand(operand)))
            .collect();
        for &index in &instruction.settings {
            if let Some(setting) = &mut inputs[index] {
                setting.buffer =
                    self.in_layout(setting, Layout::Plain, 0, Source { fold_any_size: true, ..source })?;
                setting.layout = Layout::Plain;
            }
        }
        let facts: Vec<Option<Fact>> =
            inputs.iter().map(|input| input.as_ref().map(|value| self.fact(value))).collect();
        let planned = plan(&Site { cpu: self.cpu, inputs: &facts })?;

        let mut outputs = Vec::new();
        for (index, output) in instruction.outputs.iter().enumerate() {
            ensure_supported!(
                output.is_none() || index < planned.shapes.len(),
                "output {index} is not supported"
            );
            outputs.push(output.and_then(|(_, ty)| ty.dtype()));
        }
        let mut buffers = Vec::new();
        if !matches!(planned.kernel, Kernel::Known(_)) {
            // An alias renames its input and does not broadcast it.
            let is_alias = matches!(planned.kernel, Kernel::Alias);
            let rank = planned.shapes.first().filter(|_| !is_alias).map_or(0, Vec::len);
            let mut layouts = vec![Layout::Plain; inputs.len()];
            planned.input_layouts.iter().for_each(|&(index, layout)| layouts[index] = layout);
            for (input, layout) in inputs.iter().zip(layouts) {
                buffers.push(
                    input.as_ref().map(|value| self.in_layout(value, layout, rank, source)).transpose()?,
                );
            }
        }
        let (shapes, layout) = (planned.shapes.clone(), planned.layout);
        let written = self.step(planned, buffers, &outputs, source)?;
        for ((output, buffer), shape) in instruction.outputs.iter().zip(written).zip(shapes) {
            if let Some(((register, _), buffer)) = output.zip(buffer) {
                let layout = if shape.len() > 2 { layout } else { Layout::Plain };
                self.values.insert(register, Traced { buffer, shape, layout });
            }
        }
        Ok(())
    }

    /// Adds a step or, if its inputs are known, runs it. Returns the buffers of its outputs.
    fn step(
        &mut self,
        planned: Planned,
        inputs: Vec<Option<BufferId>>,
        dtypes: &[Option<DType>],
        source: Source,
    ) -> Result<Vec<Option<BufferId>>> {
        let Planned { shapes, kernel, flops, .. } = planned;
        let outputs = || dtypes.iter().zip(&shapes).map(|(dtype, shape)| dtype.map(|dtype| (dtype, shape)));
        let mut bytes = 0usize;
        for (dtype, shape) in outputs().flatten() {
            bytes = bytes.saturating_add(limits::tensor_bytes(dtype, shape)?);
        }
        let is_fetched = source.operation == FETCH && !source.needed_to_plan;
        let foldable =
            !dtypes.is_empty() && !is_fetched && inputs.iter().flatten().all(|&id| self.known(id).is_some());
        match kernel {
            Kernel::Alias => return Ok(vec![inputs[0]]),
            Kernel::Known(tensor) => return Ok(vec![Some(self.constant(tensor))]),
            _ => {}
        }
        if foldable && (source.fold_any_size || bytes <= MAX_FOLDED_BYTES) {
            let tensors =
                outputs().map(|output| output.map(|(dtype, shape)| Tensor::zeros(dtype, shape)).transpose());
            let mut tensors: Vec<Option<Tensor>> = tensors.collect::<std::result::Result<_, _>>()?;
            let known = || inputs.iter().map(|&id| self.known(id?));
            let slices = tensors.iter_mut().map(|tensor| tensor.as_mut().map(Tensor::data_mut)).collect();
            kernel.run(&mut Io {
                cpu: self.cpu,
                inputs: known().map(|tensor| tensor.map(Tensor::data)).collect(),
                outputs: slices,
            })?;
            // An overflow is left to happen at run time, where a watch can see it.
            let results = || tensors.iter().map(|tensor| tensor.as_ref().map(Tensor::data));
            let overflows = || {
                let inputs = known().map(|tensor| tensor.map(Tensor::data)).collect();
                watch::is_spoilt(self.cpu, &kernel, source.operation, results().flatten())
                    && Call { cpu: self.cpu, kernel: &kernel, inputs, outputs: results().collect() }
                        .is_to_blame()
            };
            if source.needed_to_plan || !overflows() {
                return Ok(tensors
                    .into_iter()
                    .map(|tensor| tensor.map(|tensor| self.constant(tensor)))
                    .collect());
            }
        }
        let outputs: Vec<Option<BufferId>> = outputs()
            .map(|output| output.map(|(dtype, shape)| self.buffer(dtype, shape, Origin::Computed)))
            .collect();
        let (name, operations) = (source.name.clone(), vec![source.operation]);
        self.steps.steps.push(Some(Step {
            name,
            operations,
            kernel,
            inputs,
            outputs: outputs.clone(),
            flops,
        }));
        Ok(outputs)
    }

    /// A buffer that holds `value` in `layout`, were it broadcast to at least `rank` axes.
    fn in_layout(&mut self, value: &Traced, layout: Layout, rank: usize, source: Source) -> Result<BufferId> {
        let missing = if layout == Layout::Plain { 0 } else { rank.saturating_sub(value.shape.len()) };
        if layout == value.layout && missing == 0 {
            return Ok(value.buffer);
        }
        let strides = value.layout.strides(&value.shape);
        let own = value.shape.iter().zip(strides).map(|(&len, stride)| (len, stride as isize));
        let axes: Vec<(usize, isize)> = std::iter::repeat_n((1, 0), missing).chain(own).collect();
        let key =
            (value.buffer, axes.iter().flat_map(|&(len, stride)| [len, stride as usize]).collect(), layout);
        if let Some(&buffer) = self.rearranged.get(&key) {
            return Ok(buffer);
        }
        let (dtype, len) = (self.steps.buffers[value.buffer].dtype, self.steps.buffers[value.buffer].len());
        let copy = Planned::view(&value.shape, View::new(0, layout.arrange(&axes)), len);
        let source = Source { operation: "Layout", fold_any_size: true, ..source };
        let buffer =
            self.step(copy, vec![Some(value.buffer)], &[Some(dtype)], source)?[0].expect("it has a type");
        self.rearranged.insert(key, buffer);
        Ok(buffer)
    }

    fn operand(&mut self, operand: &Operand) -> Traced {
        match operand {
            Operand::Register(register) => self.values[register].clone(),
            Operand::Constant(tensor) => Traced {
                buffer: self.constant(tensor.clone()),
                shape: tensor.shape().to_vec(),
                layout: Layout::Plain,
            },
        }
    }

    fn fact(&self, value: &Traced) -> Fact {
        let known = self.known(value.buffer).and_then(|tensor| tensor.clone().reshaped(&value.shape).ok());
        Fact {
            dtype: self.steps.buffers[value.buffer].dtype,
            shape: value.shape.clone(),
            layout: value.layout,
            known,
        }
    }

    fn known(&self, id: BufferId) -> Option<&Tensor> {
        match &self.steps.buffers[id].origin {
            Origin::Known(tensor) => Some(tensor),
            _ => None,
        }
    }

    fn constant(&mut self, tensor: Tensor) -> BufferId {
        self.buffer(tensor.dtype(), tensor.shape(), Origin::Known(tensor.clone()))
    }

    fn buffer(&mut self, dtype: DType, shape: &[usize], origin: Origin) -> BufferId {
        self.steps.buffers.push(Buffer { dtype, shape: shape.to_vec(), origin });
        self.steps.buffers.len() - 1
    }
}
