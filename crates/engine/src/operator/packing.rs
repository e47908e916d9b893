//! Inputs that an operator rearranges before it can use them.

use std::sync::Arc;

use halfwise_graph::{DType, Element};
use halfwise_kernels::{Cpu, Scratch, Slice, cast, halt};

use super::loader::Loader;
use crate::Result;
use crate::cpu::{Io, Site};

/// The elements of a weight: perhaps unaligned, and perhaps yet to be rounded to `dtype`.
#[derive(Clone, Copy)]
pub(crate) struct Unpacked<'a> {
    pub data: Slice<'a>,
    pub dtype: DType,
}

impl Unpacked<'_> {
    /// The elements, rounded and then cast to `T`.
    pub fn values<T: Element>(self, cpu: &Cpu) -> Vec<T> {
        let mut values = halt::filled(T::default(), self.data.len());
        Scratch::with(self.dtype, values.len(), |mut rounded| {
            cast::cast(cpu, self.data, rounded.reborrow(), false);
            cast::cast(cpu, rounded.as_slice(), (&mut values[..]).into(), false);
        });
        values
    }
}

type Sizing<S, const N: usize> = dyn Fn([Option<&[usize]>; N]) -> Result<S> + Send + Sync;
type Pack<S, P, const N: usize> = dyn Fn(&Cpu, &S, [Option<Unpacked>; N]) -> P + Send + Sync;

/// Gives a kernel its packed weights.
type Supply<P> = Box<dyn Fn(&Io) -> Arc<P> + Send + Sync>;

/// Some inputs with sizes `S`, packed into a `P`: once if they are all constant, or else at each run.
pub(crate) struct Packing<S, P, const N: usize> {
    inputs: [usize; N],
    measure: Box<Sizing<S, N>>,
    pack: Arc<Pack<S, P, N>>,
    constant: Option<(S, Arc<P>)>,
}

impl<S: Clone + Send + Sync + 'static, P: Send + Sync + 'static, const N: usize> Packing<S, P, N> {
    /// `measure` checks the inputs' shapes, so that `pack` cannot fail.
    pub fn load(
        node: &mut Loader,
        inputs: [usize; N],
        measure: impl Fn([Option<&[usize]>; N]) -> Result<S> + Send + Sync + 'static,
        pack: impl Fn(&Cpu, &S, [Option<Unpacked>; N]) -> P + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut constant = None;
        if inputs.iter().all(|&index| !node.has_input(index) || node.constant(index).is_some()) {
            let taken = inputs.map(|index| node.take_constant(index));
            let sizes = measure(taken.map(|weight| Some(weight?.shape())))?;
            let unpacked =
                taken.map(|weight| weight.map(|it| Unpacked { data: it.source.data(), dtype: it.dtype }));
            let packed = pack(node.cpu(), &sizes, unpacked);
            taken.iter().flatten().for_each(|weight| weight.source.release_pages());
            constant = Some((sizes, Arc::new(packed)));
        }
        Ok(Self { inputs, measure: Box::new(measure), pack: Arc::new(pack), constant })
    }

    pub fn at(&self, site: &Site) -> Result<(S, Supply<P>)> {
        if let Some((sizes, packed)) = self.constant.clone() {
            return Ok((sizes, Box::new(move |_| packed.clone())));
        }
        let (inputs, pack) = (self.inputs, self.pack.clone());
        let sizes = (self.measure)(inputs.map(|index| Some(&site.optional(index)?.shape[..])))?;
        Ok((
            sizes.clone(),
            Box::new(move |io| {
                let given = inputs
                    .map(|index| io.optional_input(index).map(|data| Unpacked { data, dtype: data.dtype() }));
                Arc::new(pack(io.cpu, &sizes, given))
            }),
        ))
    }
}
