//! Gives a model's nodes their types, and makes a program of the result.

use std::collections::HashSet;
use std::sync::Arc;

use halfwise_amp::{Decision, PrecisionPlan, Request, Target, TypedNode, half_types, typed_nodes, widen};
use halfwise_convert::Record;
use halfwise_engine::backend::Backend;
use halfwise_engine::{Options, Program};
use halfwise_graph::{self as graph, DType, computes};
use halfwise_kernels::Cpu;
use halfwise_report::Result;

use crate::Precision;

/// Such short blocks take a third off a decoder's error, and add a few per cent to its time.
const DECODER_INT16_DEPTH: usize = 96;

/// What the guard has made of a session's types.
#[derive(Clone, Debug, Default)]
pub(crate) enum Typing {
    #[default]
    AsOpened,
    /// By the static rules, with these nodes in float32 too.
    Without(HashSet<String>),
    Float32,
}

pub struct Compiled {
    pub program: Program,
    /// The nodes that compute in half precision, in running order.
    pub in_half: Vec<String>,
    /// Whether any value is rounded, if only by a cast, so that there is something to guard.
    pub rounds: bool,
}

pub(crate) struct Compiler {
    pub precision: Precision,
    pub cpu: Cpu,
    /// What runs the programs, if not the CPU.
    pub backend: Option<Arc<dyn Backend>>,
    /// The half types of the model's own values.
    pub own_types: HashSet<DType>,
    /// What a conversion left in the model.
    pub record: Option<Record>,
    /// Whether plans keep activations in float32. A decoder's token waits for its weights and its cache, so half
    /// precision for anything else would only add error, which differs too much between tokens for checks to bound.
    pub spares_activations: bool,
}

impl Compiler {
    pub fn new(
        model: &graph::Model,
        is_decoder: bool,
        precision: Precision,
        cpu: Cpu,
        backend: Option<Arc<dyn Backend>>,
    ) -> Result<Self> {
        let own_types = half_types(model)?;
        // A GPU and float16 sums both need half-precision operands.
        let spares_activations =
            is_decoder && own_types.is_empty() && backend.is_none() && !cpu.isa().has_half_sums();
        let cpu = if spares_activations { cpu.with_int16_depth(DECODER_INT16_DEPTH) } else { cpu };
        Ok(Self { precision, cpu, backend, own_types, record: Record::of(model), spares_activations })
    }

    /// The half type of the nodes that are planned: the model's own, if it has one.
    pub fn half(&self) -> DType {
        let asked = if self.precision == Precision::BF16 { DType::BF16 } else { DType::F16 };
        [asked, DType::F16, DType::BF16].into_iter().find(|it| self.own_types.contains(it)).unwrap_or(asked)
    }

    pub fn compile(&self, model: graph::Model, types: &Typing) -> Result<Compiled> {
        let is_mixed = !self.own_types.is_empty();
        let keeps_its_types = is_mixed || self.record.is_some() || self.precision == Precision::Exact;
        let moved = match types {
            Typing::Without(moved) => moved,
            Typing::AsOpened if self.precision != Precision::F32 && keeps_its_types => {
                let in_half = if is_mixed { own_half_nodes(&model)? } else { Vec::new() };
                return Ok(Compiled { program: self.program(model)?, in_half, rounds: is_mixed });
            }
            Typing::AsOpened if self.precision != Precision::F32 => &HashSet::new(),
            _ => {
                let program = self.program(self.in_float32(model)?)?;
                return Ok(Compiled { program, in_half: Vec::new(), rounds: false });
            }
        };
        let request = self.request(&model, moved)?;
        self.follow(&PrecisionPlan::new(&self.in_float32(model)?, &request)?)
    }

    /// The model that results are checked against, and that plans start from.
    pub fn in_float32(&self, model: graph::Model) -> Result<graph::Model> {
        Ok(if self.own_types.is_empty() { model } else { widen(model)? })
    }

    /// What to plan for `model` once it is [in float32](Self::in_float32). What a file left in float32 stays there.
    pub fn request(&self, model: &graph::Model, moved: &HashSet<String>) -> Result<Request> {
        let only_half =
            (!self.own_types.is_empty()).then(|| own_half_nodes(model)).transpose()?.map(HashSet::from_iter);
        let (keep_f32, cpu, spares_activations) =
            (moved.clone(), Some(self.cpu.clone()), self.spares_activations);
        Ok(Request {
            keep_f32,
            only_half,
            spares_activations,
            cpu,
            ..Request::new(self.half(), Target::Session)
        })
    }

    pub fn follow(&self, plan: &PrecisionPlan) -> Result<Compiled> {
        let in_half = half_nodes(plan);
        Ok(Compiled { program: self.program(plan.apply()?)?, rounds: !in_half.is_empty(), in_half })
    }

    fn program(&self, typed: graph::Model) -> Result<Program> {
        let on_cpu = if self.precision == Precision::Exact {
            Options::exact(&self.cpu)
        } else {
            Options::new(&self.cpu)
        };
        let backend = self.backend.clone().unwrap_or(on_cpu.backend);
        Ok(Program::new(typed, Options { backend, ..on_cpu })?)
    }
}

pub(crate) fn half_nodes(plan: &PrecisionPlan) -> Vec<String> {
    let in_half = plan.decisions().filter(|(node, decision)| *decision == Decision::Half && computes(node));
    in_half.map(|(node, _)| node.display_name().to_owned()).collect()
}

fn own_half_nodes(model: &graph::Model) -> Result<Vec<String>> {
    let in_half = typed_nodes(model)?.into_iter().filter(TypedNode::computes_in_half);
    Ok(in_half.map(|it| it.node.display_name().to_owned()).collect())
}
