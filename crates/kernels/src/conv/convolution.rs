//! Choosing an algorithm, packing the weights for it and running it.

use super::depthwise::{self, Depthwise, Expansion};
use super::direct::{Direct, ReadPanel, read_panel, read_taps};
use super::filter::{Call, Filter, ReadTap};
use super::merged;
use super::prologue::Prologue;
use super::winograd::{self, TileSize, Winograd};
use crate::access::matrix::{Matrix, extent};
use crate::access::window::Window;
use crate::product::epilogue::Epilogue;
use crate::runtime::halt;
use crate::{Cpu, DType, Scratch, Slice, SliceMut};

/// What packing a weight costs, in the units of [`Algorithm::cycles`].
const PACKING_CYCLES: f64 = 3.0;

/// A way to compute a convolution. Each packs the weights differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// A matrix product over patches that are gathered block by block. It takes any convolution.
    Direct,
    /// One filter for each channel, in one or two dimensions.
    Depthwise,
    /// Direct, with narrow groups joined so that they fill vectors. The weights between them are zeros,
    /// through which an infinity or NaN reaches the neighbouring groups.
    Merged,
    /// For 3×3 kernels at stride 1, with narrow groups joined too. It rounds transformed weights rather than the weights themselves,
    /// and an infinity or NaN in the input spoils every output of the tiles that it touches.
    Winograd(TileSize),
}

impl Algorithm {
    /// The fastest for windows like this one. It will serve any with the same kernel, strides and
    /// dilations.
    pub fn fastest(filter: &Filter, window: &Window) -> Self {
        Self::cheapest(filter, window, 0.0)
    }

    /// The fastest where the weights are packed for one run alone.
    pub(crate) fn fastest_once(filter: &Filter, window: &Window) -> Self {
        Self::cheapest(filter, window, PACKING_CYCLES)
    }

    /// Whether it packs panels of the filter as that is, with no groups joined.
    fn takes_panels(self, filter: &Filter) -> bool {
        self == Self::Direct || (self != Self::Depthwise && merged::factor(filter) == 1)
    }

    fn cheapest(filter: &Filter, window: &Window, packing: f64) -> Self {
        if Self::literal(filter, window) == Self::Depthwise {
            return Self::Depthwise;
        }
        let direct = if merged::factor(filter) > 1 { Self::Merged } else { Self::Direct };
        let filter = &merged::filter(filter);
        if !winograd::suits(filter, window) {
            return direct;
        }
        let candidates = [direct, Self::Winograd(TileSize::Two), Self::Winograd(TileSize::Four)];
        let cycles = |algorithm: &Self| algorithm.cycles(filter, window, packing);
        candidates.into_iter().min_by(|a, b| cycles(a).total_cmp(&cycles(b))).expect("there are candidates")
    }

    /// The fastest of those that sum exactly the products that define a convolution.
    pub fn literal(filter: &Filter, window: &Window) -> Self {
        if depthwise::suits(filter, window) { Self::Depthwise } else { Self::Direct }
    }

    /// A rough cost of one group on one core, which does 16 multiply-adds or streams two weights in a cycle.
    fn cycles(self, filter: &Filter, window: &Window, packing: f64) -> f64 {
        let [inputs, outputs] = [filter.inputs, filter.outputs].map(|all| (all / filter.groups) as f64);
        let (rows, positions, transforms) = match self {
            Self::Winograd(size) => (size.tiles(window), size.positions(), 0.5 * (inputs + outputs)),
            _ => (window.output_pixels(), filter.taps, inputs / 8.0),
        };
        let rows = rows as f64;
        positions as f64 * (inputs * outputs * ((rows / 16.0).max(0.5) + packing) + rows * transforms)
    }
}

/// Weights packed for one algorithm and instruction set.
#[derive(Debug)]
pub struct Convolution {
    filter: Filter,
    weights: PackedFilter,
}

#[derive(Debug)]
enum PackedFilter {
    Direct(Direct),
    Depthwise(Depthwise),
    Winograd(Winograd),
}

impl Convolution {
    /// Rounds `weights`, which need not be aligned, to `dtype` and packs them.
    pub fn new(cpu: &Cpu, algorithm: Algorithm, filter: Filter, weights: Slice, dtype: DType) -> Self {
        assert_eq!(weights.len(), filter.outputs * filter.depth());
        if algorithm.takes_panels(&filter) {
            let read: &ReadPanel = &|group, panel| read_panel(cpu.isa(), &filter, weights, group, panel);
            Self::from_panels(cpu, algorithm, filter, read, dtype)
        } else if algorithm == Algorithm::Depthwise {
            Self {
                filter,
                weights: PackedFilter::Depthwise(Depthwise::new(cpu.isa(), &filter, weights, dtype)),
            }
        } else {
            let weights = merged::weights(cpu.isa(), &filter, weights);
            Self::new(cpu, algorithm, merged::filter(&filter), weights[..].into(), dtype)
        }
    }

    /// Like [`new`](Self::new), for weights that lie in any other order.
    pub(crate) fn from_taps(
        cpu: &Cpu,
        algorithm: Algorithm,
        filter: Filter,
        read: &ReadTap,
        dtype: DType,
    ) -> Self {
        if algorithm.takes_panels(&filter) {
            let read: &ReadPanel = &|group, panel| read_taps(&filter, read, group, panel);
            return Self::from_panels(cpu, algorithm, filter, read, dtype);
        }
        // The groups are narrow, so the weights are few.
        let [inputs, outputs] = [filter.inputs, filter.outputs].map(|all| all / filter.groups);
        let (mut weights, mut rows) =
            (halt::filled(0.0, filter.outputs * filter.depth()), Scratch::new(inputs * outputs));
        for (group, tap) in (0..filter.groups).flat_map(|group| (0..filter.taps).map(move |tap| (group, tap)))
        {
            read(group, tap, 0..outputs, &mut rows, outputs);
            for (input, row) in rows.chunks_exact(outputs).enumerate() {
                for (output, &weight) in (group * outputs..).zip(row) {
                    weights[(output * inputs + input) * filter.taps + tap] = weight;
                }
            }
        }
        Self::new(cpu, algorithm, filter, weights[..].into(), dtype)
    }

    fn from_panels(cpu: &Cpu, algorithm: Algorithm, filter: Filter, read: &ReadPanel, dtype: DType) -> Self {
        let weights = match algorithm {
            Algorithm::Winograd(size) => {
                PackedFilter::Winograd(Winograd::new(cpu, size, &filter, read, dtype))
            }
            _ => PackedFilter::Direct(Direct::new(cpu, &filter, read, dtype)),
        };
        Self { filter, weights }
    }

    /// Convolves `input` into `output`. Their types may differ from each other and the weights'.
    pub fn run(&self, cpu: &Cpu, window: &Window, input: Slice, epilogue: Epilogue, output: SliceMut) {
        self.run_after(cpu, window, Matrix::row_major(input, self.filter.inputs), None, epilogue, output);
    }

    /// Like [`run`](Self::run), on what `prologue` makes of the input, if it
    /// [takes one](Filter::takes_prologue). The input has a row for each pixel.
    pub fn run_after(
        &self,
        cpu: &Cpu,
        window: &Window,
        input: Matrix,
        prologue: Option<Prologue>,
        epilogue: Epilogue,
        output: SliceMut,
    ) {
        let filter = &self.filter;
        assert!(prologue.is_none() || filter.takes_prologue(window));
        self.check(window, filter.inputs, input, &epilogue, &output);
        if output.is_empty() {
            return;
        }
        let call = Call { cpu, filter, window, input: input.data, pixel_stride: input.row_stride };
        match &self.weights {
            PackedFilter::Direct(weights) => weights.run(call, prologue, epilogue, output),
            PackedFilter::Depthwise(weights) => weights.run(call, None, epilogue, output),
            PackedFilter::Winograd(weights) => weights.run(call, epilogue, output),
        }
    }

    /// Whether this convolution, given a pointwise window, can run inside `next`.
    pub fn can_expand_for(&self, next: &Self) -> bool {
        let Filter { inputs, outputs, groups, taps } = self.filter;
        let are_paired = match (&self.weights, &next.weights) {
            (PackedFilter::Direct(Direct(weights)), PackedFilter::Depthwise(_)) => Expansion::suits(weights),
            _ => false,
        };
        are_paired && (groups, taps) == (1, 1) && inputs > 0 && outputs == next.filter.inputs
    }

    /// This convolution as part of one that it [can expand for](Self::can_expand_for). `epilogue` has
    /// no residual, and `dtype` is the type of the value between the two.
    pub fn expansion<'a>(&'a self, epilogue: Epilogue<'a>, dtype: DType) -> Expansion<'a> {
        let PackedFilter::Direct(Direct(weights)) = &self.weights else { unreachable!("it can expand") };
        assert!(epilogue.residual.is_none());
        Expansion { weights, epilogue, dtype }
    }

    /// Like [`run`](Self::run), on what an [`expansion`](Self::expansion) makes of `input`.
    pub fn run_expanded(
        &self,
        cpu: &Cpu,
        window: &Window,
        input: Matrix,
        expansion: Expansion,
        epilogue: Epilogue,
        output: SliceMut,
    ) {
        let PackedFilter::Depthwise(weights) = &self.weights else { unreachable!("it has an expansion") };
        self.check(window, expansion.weights.depth(), input, &epilogue, &output);
        if !output.is_empty() {
            let call =
                Call { cpu, filter: &self.filter, window, input: input.data, pixel_stride: input.row_stride };
            weights.run(call, Some(expansion), epilogue, output);
        }
    }

    fn check(&self, window: &Window, channels: usize, input: Matrix, epilogue: &Epilogue, output: &SliceMut) {
        assert_eq!((window.taps(), epilogue.scale.len()), (self.filter.taps, self.filter.outputs));
        assert_eq!(input.data.len(), extent(window.input_pixels(), channels, input.row_stride - channels));
        assert_eq!(output.len(), epilogue.output_len(window.output_pixels()));
    }
}
