//! All of a plan that does not depend on lengths, worked out once for a list of steps.
//!
//! A decoder has a thousand steps and a new shape for every token, but few of its steps see that shape.

use std::collections::HashMap;
use std::sync::Arc;

use halfwise_graph::{DType, limits};
use smallvec::SmallVec;

use super::calls::{Reuse, reusable};
use super::memory::{Slots, Uses};
use crate::Result;
use crate::cpu::Binding;
use crate::ir::{Buffer, Len, Lengths, Op, Origin, Steps};
use crate::recent::Recent;

/// It takes no allocation of its own, which a new shape would find cold.
type Shape<T> = SmallVec<[T; 4]>;

pub(crate) struct Blueprint {
    pub steps: Steps,
    /// The places of the steps that depend on shapes alone.
    pub(super) derived: Vec<usize>,
    /// For each step.
    pub(super) calls: Vec<Reuse>,
    uses: Uses,
    /// Each type and shape that a buffer has, and which of them each buffer has.
    forms: Vec<(DType, Shape<Len>)>,
    pub(super) form_of: Vec<usize>,
    computed_forms: Vec<usize>,
    /// Each with the steps that were folded, and the rank in size of each computed form.
    slots: Recent<([Vec<usize>; 2], Arc<Slots>)>,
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
        let is_derived = steps.derived();
        let derived =
            (0..steps.steps.len()).filter(|&place| steps.steps[place].writes().any(|id| is_derived[id]));

        let (mut forms, mut numbers) = (Vec::new(), HashMap::new());
        let form = |buffer: &Buffer| {
            *numbers.entry((buffer.dtype, buffer.shape.clone())).or_insert_with(|| {
                forms.push((buffer.dtype, buffer.shape.iter().cloned().collect()));
                forms.len() - 1
            })
        };
        let form_of: Vec<usize> = steps.buffers.iter().map(form).collect();
        let computed =
            steps.buffers.iter().zip(&form_of).filter(|it| matches!(it.0.origin, Origin::Computed));
        let mut computed_forms = Vec::from_iter(computed.map(|(_, &form)| form));
        computed_forms.sort_unstable();
        computed_forms.dedup();
        Self {
            calls: reusable(&steps, example),
            derived: derived.collect(),
            uses: Uses::new(&steps),
            steps,
            computed_forms,
            slots: Recent::default(),
            forms,
            form_of,
        }
    }

    /// The places of the buffers, and the bytes of each slot, if the steps at `folded` do not run.
    pub(super) fn slots(&self, folded: Vec<usize>, sizes: &[(usize, usize)]) -> (Arc<Slots>, Vec<usize>) {
        let mut ordered = Vec::from_iter(self.computed_forms.iter().map(|&form| sizes[form].1));
        ordered.sort_unstable();
        let rank = |form: usize| ordered.partition_point(|&bytes| bytes < sizes[form].1);
        let case = [folded, self.computed_forms.iter().map(|&form| rank(form)).collect()];
        let known = self.slots.find(|known| known.0 == case).unwrap_or_else(|| {
            let Self { steps, uses, form_of, .. } = self;
            let runs = |place: &usize| {
                case[0].binary_search(place).is_err() && !steps.steps[*place].is_idle(&steps.buffers)
            };
            let running = (0..steps.steps.len()).filter(runs).collect();
            let slots = Slots::assign(steps, uses, running, |id| rank(form_of[id]));
            self.slots.insert((case, slots.into()))
        });
        (known.1.clone(), known.1.sizes.iter().map(|&rank| ordered[rank]).collect())
    }

    /// The elements and the bytes of each form, once the buffers that steps write are known to be within the limits.
    pub(super) fn sizes(&self, lengths: &Lengths) -> Result<Vec<(usize, usize)>> {
        let size = |(form, &(dtype, ref shape)): (usize, &(DType, Shape<Len>))| {
            let shape = Shape::from_iter(shape.iter().map(|len| len.bind(lengths)));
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
