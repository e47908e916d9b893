//! What a caller asks of a plan.

use std::collections::HashSet;

use halfwise_graph::DType;
use halfwise_kernels::Cpu;

/// Who will run the rewritten graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Our engine, where a half-precision node may take float32 parameters at any opset. Weights stay
    /// as they are, and casts follow them.
    Session,
    /// Any runtime, so every node keeps to its schema. Weights are stored in half precision.
    File,
}

/// What to plan for. Nodes are named by [`Node::display_name`].
#[derive(Clone, Debug)]
pub struct Request {
    /// Float16 or bfloat16.
    pub half: DType,
    pub target: Target,
    /// Nodes that must stay in float32.
    pub keep_f32: HashSet<String>,
    /// If given, so must every other node that [computes](halfwise_graph::computes) at run time.
    pub only_half: Option<HashSet<String>>,
    /// Other nodes that go to half precision wherever their schemas allow.
    pub force_half: HashSet<String>,
    /// Initializers that are only the defaults of inputs, and so keep their types.
    pub defaults: HashSet<String>,
    /// Whether float32 inputs and outputs become half precision.
    pub half_io: bool,
    /// Whether a session's matrix products take only their weights in half precision, and attention nothing.
    pub spares_activations: bool,
    /// What scans and converts the weights. The default is the calling thread.
    pub cpu: Option<Cpu>,
}

impl Request {
    pub fn new(half: DType, target: Target) -> Self {
        let [keep_f32, force_half, defaults] = Default::default();
        let (only_half, half_io, spares_activations, cpu) = Default::default();
        Self { half, target, keep_f32, only_half, force_half, defaults, half_io, spares_activations, cpu }
    }
}
