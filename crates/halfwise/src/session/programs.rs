//! Compiles a model, and compiles it again when optional inputs are fed or an overflow is repaired.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use halfwise_amp::{Decision, Plan, Request, Target, has_half_values, widen};
use halfwise_cuda::Cuda;
use halfwise_engine::{Options, Program};
use halfwise_graph::{self as graph, DType};
use halfwise_kernels::Cpu;

use crate::{Model, Precision, Result, ValueInfo};

/// Each variant has its own copy of the weights, so few are kept.
const MAX_VARIANTS: usize = 4;

pub(super) struct Programs {
    pub model: Model,
    pub compiler: Compiler,
    /// The nodes that the static rules put in half precision, in running order.
    in_half: Vec<String>,
    /// The program in which every optional input is a constant, and the repairs that it has had.
    main: RwLock<(Arc<Program>, Arc<Repairs>)>,
    /// Programs that take some optional inputs, by their names, oldest first. Compiling holds this lock.
    variants: Mutex<Variants>,
}

type Variants = VecDeque<(Vec<String>, Arc<Program>)>;

/// What the overflow guard has changed.
#[derive(Default)]
pub(super) struct Repairs {
    overflowed: HashSet<String>,
    /// Whether the guard ran out of suspects, and moved everything.
    is_total: bool,
    /// The nodes that the static rules put in half precision and that are now in float32.
    promoted: Vec<String>,
}

impl Repairs {
    pub fn is_total(&self) -> bool {
        self.is_total
    }
}

impl Programs {
    pub fn new(model: Model, precision: Precision, cpu: Cpu, cuda: Option<Cuda>) -> Result<Self> {
        let graph = read(&model, &[])?;
        let keeps_its_types = has_half_values(&graph).map_err(|error| model.blame(error.into()))?;
        let compiler = Compiler { precision, cpu, cuda, keeps_its_types };
        let compiled = compiler.compile(graph, &Repairs::default());
        let (program, in_half) = compiled.map_err(|error| model.blame(error))?;
        let main = RwLock::new((program, Arc::default()));
        Ok(Self { model, compiler, in_half, main, variants: Mutex::default() })
    }

    pub fn promoted(&self) -> Vec<String> {
        self.main().1.promoted.clone()
    }

    /// The program that takes the required inputs and then the `optional` ones, which are in the
    /// model's order, with the repairs that it has had.
    pub fn taking(&self, optional: &[&str]) -> Result<(Arc<Program>, Arc<Repairs>)> {
        if optional.is_empty() {
            return Ok(self.main());
        }
        let mut variants = self.variants();
        let (_, repairs) = self.main();
        if let Some((_, program)) = variants.iter().find(|(names, _)| names == optional) {
            return Ok((Arc::clone(program), repairs));
        }
        let (program, _) = self.compiler.compile(read(&self.model, optional)?, &repairs)?;
        if variants.len() == MAX_VARIANTS {
            variants.pop_front();
        }
        variants.push_back((optional.iter().map(|&name| name.to_owned()).collect(), Arc::clone(&program)));
        Ok((program, repairs))
    }

    /// The model in float32 on the CPU with a step for each node, and the nodes that the static rules put in half precision.
    pub fn reference(&self, optional: &[&str]) -> Result<(Arc<Program>, HashSet<&str>)> {
        let exact = Compiler { precision: Precision::Exact, cuda: None, ..self.compiler.clone() };
        let (program, _) = exact.compile(read(&self.model, optional)?, &Repairs::default())?;
        Ok((program, self.in_half.iter().map(String::as_str).collect()))
    }

    /// Moves `nodes` to float32, or everything if they are all there already. It does nothing if
    /// another thread has made a repair since `seen`.
    pub fn repair<'a>(&self, seen: &Arc<Repairs>, nodes: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut variants = self.variants();
        if !Arc::ptr_eq(seen, &self.main().1) {
            return Ok(());
        }
        let overflowed: HashSet<String> =
            seen.overflowed.iter().cloned().chain(nodes.map(str::to_owned)).collect();
        let mut repairs =
            Repairs { is_total: overflowed.len() == seen.overflowed.len(), overflowed, promoted: Vec::new() };
        let (program, still_half) = self.compiler.compile(read(&self.model, &[])?, &repairs)?;
        let still_half: HashSet<String> = still_half.into_iter().collect();
        repairs.promoted = self.in_half.iter().filter(|name| !still_half.contains(*name)).cloned().collect();
        *self.main.write().unwrap_or_else(PoisonError::into_inner) = (program, Arc::new(repairs));
        variants.clear();
        Ok(())
    }

    fn main(&self) -> (Arc<Program>, Arc<Repairs>) {
        self.main.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn variants(&self) -> MutexGuard<'_, Variants> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The model's graph, with its functions inlined and the `optional` inputs made ordinary ones.
fn read(source: &Model, optional: &[&str]) -> Result<graph::Model> {
    let mut model = source.read()?;
    let required: HashSet<_> = source.inputs().iter().map(ValueInfo::name).collect();
    model.graph.initializers.retain(|initializer| !optional.contains(&&*initializer.name));
    model.graph.inputs.retain(|input| required.contains(&*input.name) || optional.contains(&&*input.name));
    model.graph.inputs.sort_by_key(|input| !required.contains(&*input.name));
    source.inlined(model)
}

/// How a session makes programs of its model's graph.
#[derive(Clone)]
pub(super) struct Compiler {
    pub precision: Precision,
    pub cpu: Cpu,
    pub cuda: Option<Cuda>,
    /// Whether the model has half-precision values of its own, so that no rule may change it.
    pub keeps_its_types: bool,
}

impl Compiler {
    /// The program, and the nodes that were put in half precision, in running order.
    fn compile(&self, model: graph::Model, repairs: &Repairs) -> Result<(Arc<Program>, Vec<String>)> {
        let may_narrow = !self.keeps_its_types && !repairs.is_total;
        let (typed, in_half) = match self.precision {
            Precision::F16 if may_narrow => self.narrow(model, DType::F16, repairs)?,
            Precision::BF16 if may_narrow => self.narrow(model, DType::BF16, repairs)?,
            Precision::F32 if self.keeps_its_types => (widen(model)?, Vec::new()),
            _ => (model, Vec::new()),
        };
        let backend = self.cuda.clone().map(|cuda| Arc::new(cuda) as _);
        let options = Options { cpu: self.cpu.clone(), fuse: self.precision != Precision::Exact, backend };
        Ok((Arc::new(Program::new(typed, options)?), in_half))
    }

    fn narrow(
        &self,
        model: graph::Model,
        half: DType,
        repairs: &Repairs,
    ) -> Result<(graph::Model, Vec<String>)> {
        let (overflowed, cpu) = (repairs.overflowed.clone(), Some(self.cpu.clone()));
        let plan = Plan::new(&model, &Request { overflowed, cpu, ..Request::new(half, Target::Session) })?;
        let in_half = plan.decisions().filter(|(_, decision)| *decision == Decision::Half);
        Ok((plan.apply()?, in_half.map(|(node, _)| node.display_name().to_owned()).collect()))
    }
}
