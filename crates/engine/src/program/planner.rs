//! From a stage's instructions to a plan for the inputs at hand, by the least work that will do.

use std::sync::Arc;

use halfwise_graph::TensorView;

use super::carry::Link;
use super::instruction::{Instruction, Register};
use super::tracing::Tracing;
use crate::backend::Prepared;
use crate::cpu::{Binding, Fact};
use crate::ir::{Steps, Symbols};
use crate::passes::{Context, PASSES, Pass};
use crate::plan::{Blueprint, Plan, Prelude};
use crate::recent::Recent;
use crate::trace::Trace;
use crate::{Options, Overhead, Result};

/// A register that earlier stages fill.
pub(super) struct StageInput {
    pub register: Register,
    /// Whether settings depend on its contents.
    pub has_settings: bool,
    /// The length that the model declares for each axis, if any.
    pub declared: Vec<Option<usize>>,
}

pub(super) struct Planner {
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<StageInput>,
    pub outputs: Vec<Register>,
    /// Most stages need one. Another is made where an axis is 1 long, say, or two lengths happen to be equal.
    templates: Recent<Template>,
    /// Each with the inputs that it is for.
    plans: Recent<(Vec<Fact>, Vec<Link>, Arc<Prepared>)>,
}

/// Optimised steps, for all the inputs that their prelude accepts.
struct Template {
    links: Vec<Link>,
    prelude: Prelude,
    blueprint: Arc<Blueprint>,
}

impl Planner {
    pub fn new(instructions: Vec<Instruction>, inputs: Vec<StageInput>, outputs: Vec<Register>) -> Self {
        Self { instructions, inputs, outputs, templates: Recent::default(), plans: Recent::default() }
    }

    pub fn plan(&self, options: &Options, inputs: &[TensorView], links: &[Link]) -> Result<Arc<Prepared>> {
        let is_like = |(fact, input): (&Fact, &TensorView)| {
            fact.shape == input.shape()
                && fact.contents.as_ref().is_none_or(|it| it.data().bytes() == input.data().bytes())
        };
        self.cached(options, links, |facts| facts.iter().zip(inputs).all(is_like), || self.facts(inputs))
    }

    /// Like [`plan`](Self::plan), if no input's contents matter.
    pub fn plan_for_shapes(&self, options: &Options, inputs: Vec<Fact>) -> Result<Arc<Prepared>> {
        let shapes = || inputs.iter().map(|input| &input.shape);
        self.cached(
            options,
            &[],
            |facts| facts.iter().map(|fact| &fact.shape).eq(shapes()),
            || inputs.clone(),
        )
    }

    /// The steps for inputs like these, after only the given passes.
    pub fn steps(&self, options: &Options, inputs: &[TensorView], passes: &[(&str, Pass)]) -> Result<Steps> {
        Ok(self.optimise(options, &self.facts(inputs), &[], passes)?.0)
    }

    /// How often it has had to optimise, among those times that it remembers.
    pub fn template_count(&self) -> usize {
        self.templates.len()
    }

    fn facts(&self, inputs: &[TensorView]) -> Vec<Fact> {
        let fact = |(input, tensor): (&StageInput, &TensorView)| Fact {
            contents: input.has_settings.then(|| tensor.to_tensor()),
            ..Fact::new(tensor.dtype(), tensor.shape())
        };
        self.inputs.iter().zip(inputs).map(fact).collect()
    }

    fn cached(
        &self,
        options: &Options,
        links: &[Link],
        serves: impl Fn(&[Fact]) -> bool,
        facts: impl FnOnce() -> Vec<Fact>,
    ) -> Result<Arc<Prepared>> {
        if let Some(known) = self.plans.find(|known| serves(&known.0) && known.1 == links) {
            return Ok(known.2.clone());
        }
        Overhead::Planning.timed(|| {
            let facts = facts();
            let (blueprint, binding) = self.bind(options, &facts, links)?;
            let plan = Plan::new(&options.cpu, blueprint, binding)?;
            let prepared = Prepared { executable: options.backend.prepare(&plan)?, plan };
            Ok(self.plans.insert((facts, links.to_vec(), prepared.into())).2.clone())
        })
    }

    fn bind(&self, options: &Options, inputs: &[Fact], links: &[Link]) -> Result<(Arc<Blueprint>, Binding)> {
        let bind = |it: &Template| {
            (it.links == links).then_some(())?;
            it.prelude.bind(&options.cpu, inputs).map(|binding| (it.blueprint.clone(), binding))
        };
        if let Some(bound) = self.templates.find_map(bind) {
            return Ok(bound);
        }
        let (steps, prelude, binding) =
            self.optimise(options, inputs, links, if options.fuse { PASSES } else { &[] })?;
        let template =
            Template { links: links.to_vec(), prelude, blueprint: Blueprint::new(steps, &binding).into() };
        Ok((self.templates.insert(template).blueprint.clone(), binding))
    }

    fn optimise(
        &self,
        options: &Options,
        inputs: &[Fact],
        links: &[Link],
        passes: &[(&str, Pass)],
    ) -> Result<(Steps, Prelude, Binding)> {
        let (cpu, symbols) = (&options.cpu, &Symbols::default());
        let declared = |input: usize, axis: usize| {
            let link = links.iter().find(|link| link.input == input);
            *self.inputs[input].declared.get(link.map_or(axis, |link| link.declared_axis(axis)))?
        };
        let (mut trace, mut fed) = Trace::new(cpu, symbols, inputs, declared);
        links.iter().try_for_each(|link| link.enter(&mut trace, &mut fed))?;
        let mut tracing = Tracing::new((trace, fed), self.inputs.iter().map(|it| it.register));
        self.instructions.iter().try_for_each(|instruction| tracing.add(instruction))?;
        let (mut steps, example) = tracing.finish(&self.outputs)?;
        passes
            .iter()
            .for_each(|(_, pass)| pass(Context { cpu, symbols, backend: &*options.backend }, &mut steps));
        steps.prune();
        let (prelude, binding) = example.finish();
        Ok((steps, prelude, binding))
    }
}
