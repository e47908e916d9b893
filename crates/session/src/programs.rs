//! A session's programs: one for each set of optional inputs that is fed, all with the same types.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use halfwise_convert::StoredModel;
use halfwise_engine::backend::Backend;
use halfwise_graph as graph;
use halfwise_kernels::fork::{Lock, Turn};
use halfwise_kernels::{Cpu, return_free_memory};
use halfwise_report::Result;

use crate::Precision;
use crate::compiler::{Compiled, Compiler, Typing};
use crate::interface::Interface;

/// Each program has its own copy of the weights, so few are kept.
const MAX_PROGRAMS: usize = 5;

pub struct Programs {
    pub(crate) model: Box<dyn StoredModel>,
    pub(crate) interface: Interface,
    pub(crate) compiler: Compiler,
    /// For compiling and checking, each of which takes much memory.
    pub(crate) turn: Turn,
    state: Lock<Loaded>,
}

#[derive(Default)]
struct Loaded {
    types: Typing,
    promoted: Vec<String>,
    /// By the names of the optional inputs that they take, the most recently used last.
    programs: Vec<(Vec<String>, Arc<Compiled>)>,
}

impl Programs {
    /// `model` should hold its files open, since it is read again for each check.
    pub fn new(
        model: Box<dyn StoredModel>,
        precision: Precision,
        cpu: Cpu,
        backend: Option<Arc<dyn Backend>>,
    ) -> Result<Self> {
        let (stored, blame) = (model.read()?, |error| model.blame(error));
        let interface = Interface::of(&stored.graph);
        let graph = model.inlined(feeding(stored, &[]))?;
        let compiler =
            Compiler::new(&graph, !interface.caches.is_empty(), precision, cpu, backend).map_err(blame)?;
        let main = Arc::new(compiler.compile(graph, &Typing::AsOpened).map_err(blame)?);
        let state = Lock::new(Loaded { programs: vec![(Vec::new(), main)], ..Loaded::default() });
        Ok(Self { model, interface, compiler, turn: Turn::default(), state })
    }

    pub fn precision(&self) -> Precision {
        self.compiler.precision
    }

    pub fn cpu(&self) -> &Cpu {
        &self.compiler.cpu
    }

    pub fn promoted(&self) -> Vec<String> {
        self.state.with(|state| state.promoted.clone())
    }

    /// Whether streams are to keep float32 keys and values in int16: as long as the weights are rounded too.
    pub(crate) fn compacts_caches(&self) -> bool {
        let rounds = |state: &mut Loaded| state.programs.iter().any(|(_, compiled)| compiled.rounds);
        self.compiler.spares_activations && self.state.with(rounds)
    }

    fn types(&self) -> Typing {
        self.state.with(|state| state.types.clone())
    }

    /// The graph of the program that takes the `optional` inputs, with its functions inlined.
    pub(crate) fn read(&self, optional: &[&str]) -> Result<graph::Model> {
        self.model.inlined(feeding(self.model.read()?, optional))
    }

    /// The program that takes the required inputs and then the `optional` ones, which are in the model's order.
    pub fn taking(&self, optional: &[&str]) -> Result<Arc<Compiled>> {
        let cached = || self.state.with(|state| state.find(optional));
        if let Some(compiled) = cached() {
            return Ok(compiled);
        }
        let _turn = self.turn.take();
        if let Some(compiled) = cached() {
            return Ok(compiled);
        }
        let compiled = Arc::new(self.compiler.compile(self.read(optional)?, &self.types())?);
        let _stale = self.state.with(|state| state.add(optional, compiled.clone()));
        Ok(compiled)
    }

    /// Frees the programs to make room for a repair. Other threads then wait for the caller's turn to end,
    /// and if the repair is interrupted, they compile the same types again.
    pub(crate) fn unload(&self) {
        drop(self.state.with(|state| take(&mut state.programs)));
        return_free_memory();
    }

    /// Adopts the types of `after`, which takes the `optional` inputs, and returns the nodes that this
    /// moves to float32. The caller has the turn.
    pub(crate) fn replace(&self, optional: &[&str], before: &[String], after: Compiled) -> Vec<String> {
        let still_half: HashSet<_> = after.in_half.iter().collect();
        let moved: Vec<_> = before.iter().filter(|name| !still_half.contains(name)).cloned().collect();
        let _stale = self.state.with(|state| {
            state.promoted.extend(moved.iter().cloned());
            state.types = match after.rounds {
                true => Typing::Without(state.promoted.iter().cloned().collect()),
                false => Typing::Float32,
            };
            let stale = take(&mut state.programs);
            state.add(optional, Arc::new(after));
            stale
        });
        moved
    }
}

impl Loaded {
    fn find(&mut self, optional: &[&str]) -> Option<Arc<Compiled>> {
        let index = self.programs.iter().position(|(names, _)| names == optional)?;
        self.programs[index..].rotate_left(1);
        self.programs.last().map(|(_, compiled)| compiled.clone())
    }

    /// Returns the program that had to make room.
    fn add(&mut self, optional: &[&str], compiled: Arc<Compiled>) -> Option<Arc<Compiled>> {
        self.programs.push((optional.iter().map(|&name| name.to_owned()).collect(), compiled));
        (self.programs.len() > MAX_PROGRAMS).then(|| self.programs.remove(0).1)
    }
}

/// The model with the `optional` inputs made ordinary ones, and without the other optional ones.
fn feeding(mut model: graph::Model, optional: &[&str]) -> graph::Model {
    let graph::Graph { inputs, initializers, .. } = &mut model.graph;
    let stored: HashSet<_> = initializers.iter().map(|initializer| &*initializer.name).collect();
    let defaulted: Vec<_> = inputs.extract_if(.., |input| stored.contains(&*input.name)).collect();
    inputs.extend(defaulted.into_iter().filter(|input| optional.contains(&&*input.name)));
    initializers.retain(|initializer| !optional.contains(&&*initializer.name));
    model
}
