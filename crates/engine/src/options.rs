//! How a program is to be loaded.

use std::sync::Arc;

use halfwise_kernels::Cpu;

use crate::backend::{Backend, Host};

#[derive(Clone, Debug)]
pub struct Options {
    /// Folds constants and runs rare operators, whatever the back end.
    pub cpu: Cpu,
    pub backend: Arc<dyn Backend>,
    /// Whether steps may be merged and rearranged. If not, every node's output is rounded to its type.
    pub fuse: bool,
    /// Whether each value is shown to the [hook](crate::Hook), while loading too. That keeps steps from being fused.
    pub shows_values: bool,
    /// For the CPU and for few runs: large weights stay in the model's files and are read at each run, so
    /// that it needs the memory of one layer.
    pub streams: bool,
}

impl Options {
    /// The fastest way to run on a CPU.
    pub fn new(cpu: &Cpu) -> Self {
        let backend = Arc::new(Host::new(cpu.clone()));
        Self { cpu: cpu.clone(), backend, fuse: true, shows_values: false, streams: false }
    }

    /// Each node by itself, with its operands as their types have them and its output rounded to its own.
    pub fn exact(cpu: &Cpu) -> Self {
        Self { fuse: false, ..Self::new(&cpu.clone().without_int16()) }
    }
}
