//! Where a plan's buffers lie on the GPU.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use halfwise_engine::backend::{Place, Plan};
use halfwise_engine::ir::BufferId;
use halfwise_graph::Tensor;
use halfwise_kernels::Cpu;
use halfwise_kernels::strided::View;

use crate::Result;
use crate::launch::{Array, Recorder};
use crate::memory::{Memory, Pool};

/// The constants that some plan has on the GPU, by where they are on the host, so that all plans share them.
#[derive(Default)]
pub(crate) struct Constants(HashMap<usize, Vec<Uploaded>>);

struct Uploaded {
    /// While it is held, no other constant can have its address.
    _host: Tensor,
    view: View,
    scale: Option<Vec<f32>>,
    memory: Weak<Memory>,
}

impl Constants {
    /// Forgets those that no plan uses any more.
    pub fn sweep(&mut self) {
        self.0.retain(|_, forms| {
            forms.retain(|form| form.memory.strong_count() > 0);
            !forms.is_empty()
        });
    }
}

/// A plan on its way to launches.
pub(crate) struct Lowering<'a> {
    pub plan: &'a Plan,
    pub cpu: &'a Cpu,
    pub recorder: Recorder<'a>,
    pub constants: &'a mut Constants,
    /// The memory of slots, of inputs and of results.
    pub pools: &'a mut [Pool; 3],
}

impl Lowering<'_> {
    pub fn array(&mut self, id: BufferId) -> Result<Array> {
        let (dtype, len) = (self.plan.dtype(id), self.plan.len(id));
        let (pool, number, bytes) = match self.plan.places()[id] {
            Place::Slot(slot) => (0, slot, self.plan.slot_sizes()[slot]),
            Place::Input(index) => (1, index, self.plan.bytes(id)),
            Place::Result(index) => (2, index, self.plan.bytes(id)),
            Place::Known => return self.arranged(id, View::new(0, [(len, 1)])),
            Place::Unused => unreachable!("every buffer of a step has a place"),
        };
        let block = self.pools[pool].block(self.recorder.gpu, number, bytes)?;
        Ok(Array::dense(self.recorder.keep(block), dtype, len))
    }

    /// A buffer's elements in the order of `view`. A constant is rearranged once, and anything else at each run.
    pub(super) fn arranged(&mut self, id: BufferId, view: View) -> Result<Array> {
        self.scaled(id, view, None)
    }

    /// Like [`arranged`](Self::arranged), with a scale [folded](super::folding::fold) in. Only a constant may have one.
    pub(super) fn scaled(&mut self, id: BufferId, view: View, scale: Option<&[f32]>) -> Result<Array> {
        let Some(tensor) = self.plan.known(id) else {
            let array = self.array(id)?.through(view);
            return self.recorder.dense(&array, array.dtype);
        };
        let forms = self.constants.0.entry(tensor.data().bytes().as_ptr().addr()).or_default();
        let mut alike = forms.iter().filter(|form| form.view == view && form.scale.as_deref() == scale);
        if let Some(memory) = alike.find_map(|form| form.memory.upgrade()) {
            return Ok(Array::dense(self.recorder.keep(memory), tensor.dtype(), tensor.len()));
        }
        let mut rearranged = tensor.clone();
        if !view.is_dense() {
            view.copy(self.cpu, tensor.data(), rearranged.data_mut());
        }
        if let Some(scale) = scale {
            super::folding::fold(self.cpu, rearranged.data_mut(), scale);
        }
        let array = self.recorder.upload(rearranged.data())?;
        let memory = Arc::downgrade(self.recorder.memory.last().expect("it was just uploaded"));
        forms.push(Uploaded { _host: tensor.clone(), view, scale: scale.map(Vec::from), memory });
        Ok(array)
    }
}
