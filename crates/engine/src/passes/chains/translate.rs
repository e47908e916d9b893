//! From a group of steps to a chain.

use std::collections::HashMap;

use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::chain::{Accuracy, Formula, Link};

use super::group::{Group, Read, reads};
use crate::cpu::numeric::copy;
use crate::cpu::overflow::is_tame;
use crate::ir::{BufferId, Chain, ChainSource, Len, Op, Step, volume};
use crate::passes::flow::Flow;
use crate::passes::operands::Side;

/// A longer constant is read like any tensor, rather than copied into the formula as float32.
const MAX_PERIOD: usize = 1 << 14;

/// An input that a product has at hand, a few rows and columns at a time.
pub(super) struct Given {
    pub buffer: BufferId,
    /// The length of its rows.
    pub width: Len,
    /// Whether it is a product's result, whose last bits are a matter of the order of its sums anyway.
    pub is_summed: bool,
    /// What is still to be applied to make it the buffer's value.
    pub activation: Option<Activation>,
}

pub(super) fn translate(flow: Flow, group: &Group, given: Option<Given>) -> Option<Chain> {
    let (links, sources, places) = Default::default();
    let mut translator = Translator { flow, group, given: given.as_ref(), links, sources, places };
    if let Some(&Given { buffer, activation, .. }) = given.as_ref() {
        let (input, accuracy) = (translator.add(Link::Given), translator.accuracy(buffer));
        let place = activation
            .map_or(input, |function| translator.add(Link::Activation { function, input, accuracy }));
        translator.places.insert(buffer, place);
    }
    for step in group.members() {
        let place = translator.step(step)?;
        translator.places.insert(step.output(), place);
    }
    let Translator { links, sources, .. } = translator;
    Some(Chain { formula: Formula::new(&links).into(), links: links.into(), sources })
}

struct Translator<'a> {
    flow: Flow<'a>,
    group: &'a Group<'a>,
    given: Option<&'a Given>,
    links: Vec<Link>,
    sources: Vec<ChainSource>,
    /// The link of each buffer that was read whole or computed.
    places: HashMap<BufferId, usize>,
}

impl Translator<'_> {
    fn add(&mut self, link: Link) -> usize {
        self.links.push(link);
        self.links.len() - 1
    }

    /// Adds a step's links, and gives the place of its result.
    fn step(&mut self, step: &Step) -> Option<usize> {
        let operands = Vec::from_iter(reads(step).into_iter().map(|read| self.operand(read)));
        let accuracy = self.accuracy(step.output());
        let link = match (&step.op, &operands[..]) {
            (Op::Cast { .. }, &[input]) => return Some(input),
            (&Op::Activation { function, .. }, &[input]) => Link::Activation { function, input, accuracy },
            (&Op::Arithmetic { op, .. }, &[left, right]) => Link::Arithmetic { op, left, right, accuracy },
            (&Op::Compare { relation, .. }, &[left, right]) => Link::Compare { relation, left, right },
            (Op::Select { .. }, &[condition, yes, no]) => Link::Select { condition, yes, no },
            (Op::BatchNorm { affine, .. }, &[input]) => {
                let mut parts = [Arithmetic::Sub, Arithmetic::Mul, Arithmetic::Add]
                    .into_iter()
                    .zip(affine.coefficients());
                return parts.try_fold(input, |left, (op, values)| {
                    let right =
                        self.fits_rows(values.len()).then(|| self.add(Link::Constant(values.into())))?;
                    Some(self.add(Link::Arithmetic { op, left, right, accuracy }))
                });
            }
            _ => unreachable!("it is elementwise"),
        };
        Some(self.add(link))
    }

    fn accuracy(&self, result: BufferId) -> Accuracy {
        match self.flow.dtype(result) {
            _ if self.group.is_delicate(result) => Accuracy::Exact,
            DType::F16 => Accuracy::Float16,
            DType::F32 if !self.given.is_some_and(|it| it.is_summed) => Accuracy::Exact,
            _ => Accuracy::Float32,
        }
    }

    fn operand(&mut self, read: Read) -> usize {
        if let Some(values) = self.constant(read) {
            return self.add(Link::Constant(values));
        }
        let source = match read {
            Read::Whole(buffer) if self.places.contains_key(&buffer) => return self.places[&buffer],
            Read::Whole(buffer) => {
                self.places.insert(buffer, self.links.len());
                ChainSource { buffer, broadcast: None }
            }
            Read::Repeated(side) => {
                ChainSource { buffer: side.id, broadcast: Some([side.shape.into(), side.target.into()]) }
            }
        };
        self.sources.push(source);
        self.add(Link::Source(self.sources.len() - 1))
    }

    /// The values of a constant that repeats along the innermost axis. The guard must see masks as tensors.
    fn constant(&self, read: Read) -> Option<Vec<f32>> {
        let (Read::Whole(id) | Read::Repeated(Side { id, .. })) = read;
        let tensor = self.flow.steps.buffers[id].constant().filter(|it| it.len() <= MAX_PERIOD)?;
        let repeats = match read {
            Read::Whole(_) => true,
            Read::Repeated(side) => self.flow.is_per_column(side, &tensor.len().into(), &volume(side.target)),
        };
        let values = (repeats && self.fits_rows(tensor.len()))
            .then(|| copy::<f32>(self.flow.context.cpu, tensor.data()))?;
        values.iter().all(|&value| is_tame(tensor.dtype(), value.into())).then_some(values)
    }

    /// Whether a constant of this length starts afresh in each of the given rows.
    fn fits_rows(&self, len: usize) -> bool {
        let fits = |Given { width, .. }: &Given| match width.fixed() {
            Some(width) => (width as usize).is_multiple_of(len),
            None => len == 1 || self.flow.equal(width, &len.into()),
        };
        len > 0 && self.given.is_none_or(fits)
    }
}
