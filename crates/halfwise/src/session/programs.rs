//! Compiles a model, and compiles it again when optional inputs are fed.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use halfwise_engine::{Options, Program};
use halfwise_graph as graph;
use halfwise_kernels::Cpu;

use crate::{Model, Precision, Result, ValueInfo};

/// Each variant has its own copy of the weights, so few are kept.
const MAX_VARIANTS: usize = 4;

pub(super) struct Programs {
    pub model: Model,
    pub precision: Precision,
    pub cpu: Cpu,
    /// The program in which every optional input is a constant.
    main: Arc<Program>,
    /// Programs that take some optional inputs, by their names, oldest first.
    variants: Mutex<VecDeque<(Vec<String>, Arc<Program>)>>,
}

impl Programs {
    pub fn new(model: Model, precision: Precision, cpu: Cpu) -> Result<Self> {
        let main = compile(&model, &[], precision, &cpu)?;
        Ok(Self { model, precision, cpu, main, variants: Mutex::default() })
    }

    /// The program that takes the required inputs and then the `optional` ones, which are in the model's order.
    pub fn taking(&self, optional: &[&str]) -> Result<Arc<Program>> {
        if optional.is_empty() {
            return Ok(Arc::clone(&self.main));
        }
        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, program)) = variants.iter().find(|(names, _)| names == optional) {
            return Ok(Arc::clone(program));
        }
        let program = compile(&self.model, optional, self.precision, &self.cpu)?;
        if variants.len() == MAX_VARIANTS {
            variants.pop_front();
        }
        variants.push_back((optional.iter().map(|&name| name.to_owned()).collect(), Arc::clone(&program)));
        Ok(program)
    }
}

fn compile(source: &Model, optional: &[&str], precision: Precision, cpu: &Cpu) -> Result<Arc<Program>> {
    let mut model = source.read()?;
    let required: HashSet<_> = source.inputs().iter().map(ValueInfo::name).collect();
    model.graph.initializers.retain(|initializer| !optional.contains(&&*initializer.name));
    model.graph.inputs.retain(|input| required.contains(&*input.name) || optional.contains(&&*input.name));
    model.graph.inputs.sort_by_key(|input| !required.contains(&*input.name));
    lower(model, precision, cpu).map(Arc::new).map_err(|error| source.blame(error))
}

fn lower(mut model: graph::Model, precision: Precision, cpu: &Cpu) -> Result<Program> {
    graph::inline_functions(&mut model)?;
    let model = halfwise_amp::for_session(model, precision.inner())?;
    let options = Options { cpu: cpu.clone(), fuse: precision != Precision::Exact };
    Ok(Program::new(model, options)?)
}
