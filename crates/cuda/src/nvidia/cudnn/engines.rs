//! Asking cuDNN for the engines of a graph.

use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendBehaviorNote_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnBackendHeurMode_t::{self, *};
use cudarc::cudnn::sys::cudnnBackendNumericalNote_t::*;
use halfwise_kernels::DType;

use super::descriptor::{Behaviour, Descriptor, Note};
use super::{Cudnn, Engine};
use crate::{Result, lock};

/// cuDNN may list thirty tile sizes of one engine before it names the next.
const SETTINGS_OF_AN_ENGINE: usize = 3;
/// More than any release has kinds of notes.
const MAX_NOTES: usize = 32;

/// A kind of engine. The kinds are in the order in which they are worth trying.
#[derive(Clone, Copy)]
pub enum Tier {
    /// Precompiled, and expected to be fast.
    Suggested,
    /// Precompiled, and only expected to work.
    Fallback,
    /// Compiled when it is built, which takes about a second.
    Compiled,
}

/// Operations that one engine computes together.
pub struct Graph {
    cudnn: &'static Cudnn,
    pub(super) descriptor: Arc<Descriptor>,
    dtype: DType,
}

/// An engine with its settings, not yet built.
struct Candidate {
    configuration: Arc<Descriptor>,
    number: Vec<i64>,
    notes: Vec<Note>,
    is_compiled: bool,
}

impl Graph {
    pub(super) fn new(cudnn: &'static Cudnn, operations: &[Arc<Descriptor>], dtype: DType) -> Result<Self> {
        let handle = lock(&cudnn.planning);
        let descriptor = Descriptor::new(cudnn, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .set_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, &operations.iter().collect::<Vec<_>>())?
            .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[handle.0])?
            .finish()?;
        Ok(Self { cudnn, descriptor, dtype })
    }

    /// The engines that keep our rules for numbers, the most promising first. Each is built when it is
    /// reached, and that may fail.
    pub fn engines(&self, tier: Tier) -> Result<impl Iterator<Item = Result<Engine>> + use<>> {
        let (cudnn, _handle) = (self.cudnn, lock(&self.cudnn.planning));
        let mut found = match tier {
            Tier::Suggested => self.ranked(CUDNN_HEUR_MODE_A)?,
            Tier::Fallback => self.ranked(CUDNN_HEUR_MODE_FALLBACK)?,
            // Some releases answer with an error where others give an empty list.
            Tier::Compiled => [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK]
                .into_iter()
                .flat_map(|mode| self.ranked(mode).unwrap_or_default())
                .collect(),
        };
        // The heuristics take TF32 for granted, and often rank no engine that does without it.
        if matches!(tier, Tier::Suggested) && self.dtype == DType::F32 {
            let count = self.descriptor.get::<i64>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, 1)?;
            let unranked =
                (0..count.iter().sum()).filter(|&number| found.iter().all(|it| it.number != [number]));
            found.extend(unranked.filter_map(|number| self.numbered(number).ok()).collect::<Vec<_>>());
        }
        let mut kept: Vec<Candidate> = Vec::new();
        for candidate in found {
            if candidate.is_compiled == matches!(tier, Tier::Compiled)
                && candidate.is_faithful(self.dtype)
                && kept.iter().filter(|it| it.number == candidate.number).count() < SETTINGS_OF_AN_ENGINE
            {
                kept.push(candidate);
            }
        }
        Ok(kept.into_iter().map(move |candidate| {
            let plan = Descriptor::new(cudnn, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?;
            cudnn.build(plan.set_parts(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &[&candidate.configuration])?)
        }))
    }

    fn ranked(&self, mode: cudnnBackendHeurMode_t) -> Result<Vec<Candidate>> {
        let heuristics = Descriptor::new(self.cudnn, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
            .set_parts(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &[&self.descriptor])?
            .set(CUDNN_ATTR_ENGINEHEUR_MODE, &[mode])?
            .finish()?;
        let count = heuristics.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS)?;
        let results =
            heuristics.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)?;
        Ok(results.into_iter().filter_map(|configuration| Candidate::new(configuration).ok()).collect())
    }

    /// An engine with its default settings.
    fn numbered(&self, number: i64) -> Result<Candidate> {
        let engine = Descriptor::new(self.cudnn, CUDNN_BACKEND_ENGINE_DESCRIPTOR)?
            .set_parts(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, &[&self.descriptor])?
            .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &[number])?
            .finish()?;
        let configuration = Descriptor::new(self.cudnn, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)?;
        Candidate::new(configuration.set_parts(CUDNN_ATTR_ENGINECFG_ENGINE, &[&engine])?.finish()?)
    }
}

impl Candidate {
    fn new(configuration: Arc<Descriptor>) -> Result<Self> {
        let mut engines =
            configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)?;
        let engine = engines.pop().ok_or_else(|| error!("cuDNN gave settings with no engine"))?;
        let compilation = Behaviour(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION as u32);
        Ok(Self {
            configuration,
            number: engine.get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1)?,
            notes: engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, MAX_NOTES)?,
            is_compiled: engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, MAX_NOTES)?.contains(&compilation),
        })
    }

    /// Whether it sums the given values in float32, in a fixed order. For float32, tensor cores would
    /// round them.
    fn is_faithful(&self, dtype: DType) -> bool {
        let unwanted = [
            CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
            CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
            CUDNN_NUMERICAL_NOTE_FFT,
            CUDNN_NUMERICAL_NOTE_WINOGRAD,
        ];
        let rounds = (dtype == DType::F32).then_some(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
        !unwanted.into_iter().chain(rounds).any(|note| self.notes.contains(&Note(note as u32)))
    }
}
