//! All of a plan that does not depend on lengths, worked out once for a list of steps.
//!
//! A decoder has a thousand steps and a new shape for every token, but few of its steps see that shape.

use std::collections::HashMap;
use std::ops::Range;

use halfwise_graph::{DType, limits};

use crate::Result;
use crate::cpu::{self, Binding, Call};
use crate::ir::{Buffer, BufferId, Len, Lengths, Op, Step, Steps};

pub(crate) struct Blueprint {
    pub steps: Steps,
    /// The places of the steps that depend on shapes alone.
    pub(super) derived: Vec<usize>,
    /// For each step, whether it [need not run](Step::is_idle).
    pub(super) is_idle: Vec<bool>,
    /// For each step, its call on the CPU if that is the same for all lengths.
    pub(super) fixed_calls: Vec<Option<Call>>,
    /// What each step reads and then what it writes, all in one list, and where those two lie. A part stands
    /// for its whole.
    uses: Vec<BufferId>,
    spans: Vec<[Range<usize>; 2]>,
    /// Each type and shape that a buffer has, and which of them each buffer has.
    forms: Vec<(DType, Vec<Len>)>,
    pub(super) form_of: Vec<usize>,
}

impl Blueprint {
    /// `example` is any binding that the steps serve.
    pub fn new(mut steps: Steps, example: &Binding) -> Self {
        for step in &mut steps.steps {
            if let Op::MatMul(product) = &mut step.op
                && let Some(columns) = product.columns.fixed()
            {
                product.epilogue = product.epilogue.for_channels(columns as usize);
            }
        }
        let (mut uses, mut spans, mut derived, is_derived) =
            (Vec::new(), Vec::new(), Vec::new(), steps.derived());
        let home = |id| Buffer::home(&steps.buffers, id);
        for (place, step) in steps.steps.iter().enumerate() {
            let start = uses.len();
            uses.extend(step.reads().map(home));
            let middle = uses.len();
            // A slice that lies in its input does not write that.
            let is_written =
                |&id: &BufferId| !matches!(step.op, Op::Views { input, .. } if home(input) == id);
            uses.extend(step.writes().map(home).filter(is_written));
            spans.push([start..middle, middle..uses.len()]);
            derived.extend(step.writes().any(|id| is_derived[id]).then_some(place));
        }

        let (mut forms, mut numbers) = (Vec::new(), HashMap::new());
        let form = |buffer: &Buffer| {
            *numbers.entry((buffer.dtype, buffer.shape.clone())).or_insert_with(|| {
                forms.push((buffer.dtype, buffer.shape.clone()));
                forms.len() - 1
            })
        };
        let form_of = steps.buffers.iter().map(form).collect();
        let fixed_call = |step: &Step| {
            let call = example.lengths.unless_consulted(|| cpu::prepare(step, &steps.buffers, example))?;
            call.ok().filter(|_| !matches!(step.op, Op::Opaque { .. }))
        };
        Self {
            fixed_calls: steps.steps.iter().map(fixed_call).collect(),
            is_idle: steps.steps.iter().map(|step| step.is_idle(&steps.buffers)).collect(),
            steps,
            derived,
            uses,
            spans,
            forms,
            form_of,
        }
    }

    /// What the step at `place` reads, and what it writes.
    pub(super) fn uses(&self, place: usize) -> [&[BufferId]; 2] {
        self.spans[place].clone().map(|span| &self.uses[span])
    }

    /// The elements and the bytes of each form, once the buffers that steps write are known to be within the limits.
    pub(super) fn sizes(&self, lengths: &Lengths) -> Result<Vec<(usize, usize)>> {
        let size = |(form, &(dtype, ref shape)): (usize, &(DType, Vec<Len>))| {
            let shape = lengths.of(shape);
            if let Err(error) = limits::tensor_bytes(dtype, &shape)
                && let Some(writer) =
                    self.steps.steps.iter().find(|step| step.writes().any(|id| self.form_of[id] == form))
            {
                return Err(writer.blame(error.into()));
            }
            let len: usize = shape.iter().product();
            Ok((len, len * dtype.size()))
        };
        self.forms.iter().enumerate().map(size).collect()
    }
}
