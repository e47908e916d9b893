//! Where a depthwise convolution's input lines come from.

use std::ops::Range;

use super::ring::BLOCK;
use crate::access::matrix::Matrix;
use crate::conv::filter::Call;
use crate::product::epilogue::{Destination, Epilogue, Region};
use crate::product::microkernel::{AnyPrepared, Microkernel, Prefetch, Rows, Strip};
use crate::product::packed::PackedMatrices;
use crate::{DType, Isa, Scratch};

/// Short lines are taken together, up to this many pixels.
pub(super) const CHUNK_PIXELS: usize = 56;

/// A 1×1 convolution whose result only a depthwise one reads, and so need never be stored.
#[derive(Clone, Copy, Debug)]
pub struct Expansion<'a> {
    pub(in crate::conv) weights: &'a PackedMatrices,
    pub(in crate::conv) epilogue: Epilogue<'a>,
    /// The type whose precision its result must have. It stays float32 all the same.
    pub(in crate::conv) dtype: DType,
}

impl Expansion<'_> {
    /// Whether a block of channels is whole panels of `weights`, which are one block deep.
    pub(in crate::conv) fn suits(weights: &PackedMatrices) -> bool {
        weights.blocks().count == 1 && BLOCK.is_multiple_of(weights.kernel().geometry().panel_width)
    }
}

/// The input pixels of a band, as the rows of an expansion.
struct Left<'a> {
    weights: &'a PackedMatrices,
    pixels: Matrix<'a>,
    count: usize,
    /// None if the microkernel reads them where they lie.
    widened: Option<Scratch>,
}

impl<'a> Left<'a> {
    fn new(isa: Isa, weights: &'a PackedMatrices, pixels: Matrix<'a>, count: usize) -> Self {
        let is_in_place = pixels.in_place().is_some() && weights.kernel().reads_in_place(pixels.data.dtype());
        let widened = (!is_in_place).then(|| {
            let mut widened = Scratch::new(count * weights.depth());
            pixels.read(isa, 0..count, 0..weights.depth(), &mut widened, weights.depth());
            widened
        });
        Self { weights, pixels, count, widened }
    }

    fn rows(&self) -> Rows<'_> {
        let (depth, balance) = (self.weights.depth(), self.weights.balance(0, 0));
        let (values, stride) = match &self.widened {
            Some(widened) => (widened[..].into(), depth),
            None => (self.pixels.data, self.pixels.row_stride),
        };
        Rows { values, balance, ..Rows::computed(&[], [self.count, depth], stride) }
    }
}

/// The lines of one plane, for one block of channels at a time.
pub(super) struct LineSource<'a> {
    isa: Isa,
    /// A row for each pixel from the plane's first.
    pixels: Matrix<'a>,
    width: usize,
    channels: Range<usize>,
    expanding: Option<Expanding<'a>>,
}

/// An [`Expansion`] at work on a band.
struct Expanding<'a> {
    expansion: Expansion<'a>,
    /// The band's input lines, and their values.
    lines: Range<usize>,
    left: Left<'a>,
    prepared: AnyPrepared,
    /// The lines whose sums are at hand, and those sums.
    ready: Range<usize>,
    sums: Scratch,
    prefetch: Option<Prefetch<'a>>,
}

impl<'a> LineSource<'a> {
    /// Only `lines` will be asked for.
    pub fn new(
        call: Call<'a>,
        expansion: Option<Expansion<'a>>,
        first_pixel: usize,
        lines: Range<usize>,
    ) -> Self {
        let (isa, width) = (call.cpu.isa(), call.window.axes[2].input);
        let pixels = Matrix::row_major(call.input, call.pixel_stride)
            .offset(call.input.len().min(first_pixel * call.pixel_stride));
        let expanding = expansion.filter(|_| !lines.is_empty() && width > 0).map(|expansion| {
            let first = pixels.offset(lines.start * width * pixels.row_stride);
            let left = Left::new(isa, expansion.weights, first, lines.len() * width);
            let prepared = expansion.weights.kernel().prepare(&left.rows());
            let sums = Scratch::new(CHUNK_PIXELS.max(width) * BLOCK);
            Expanding { expansion, lines, left, prepared, ready: 0..0, sums, prefetch: None }
        });
        Self { isa, pixels, width, channels: 0..0, expanding }
    }

    /// Moves on to another block of channels, whose lines are then asked for in order.
    pub fn start(&mut self, channels: Range<usize>) {
        if let Some(expanding) = &mut self.expanding {
            (expanding.ready, expanding.prefetch) = (0..0, None);
        }
        self.channels = channels;
    }

    /// Writes the first pixels of line `y`, as many as `target` has blocks for.
    pub fn write(&mut self, y: usize, target: &mut [f32]) {
        let (isa, width, pixels) = (self.isa, self.width, target.len() / BLOCK);
        let Some(expanding) = self.expanding.as_mut().filter(|_| pixels > 0) else {
            return self.pixels.read(
                isa,
                y * width..y * width + pixels,
                self.channels.clone(),
                target,
                BLOCK,
            );
        };
        if !expanding.ready.contains(&y) {
            expanding.multiply(y, width, self.channels.clone());
        }
        let Expansion { epilogue, dtype, .. } = expanding.expansion;
        let epilogue = epilogue.of_channels(self.channels.clone(), BLOCK);
        let destination = Destination::new(isa, epilogue, target.into()).standing_in_for(dtype);
        let sums = &mut expanding.sums[(y - expanding.ready.start) * width * BLOCK..];
        // SAFETY: no other task has this destination.
        unsafe {
            destination.finish(sums, BLOCK, &Region { rows: 0..pixels, columns: 0..self.channels.len() })
        };
    }
}

impl Expanding<'_> {
    /// Computes the sums of line `y`, and of those after it while they fit in a chunk.
    fn multiply(&mut self, y: usize, width: usize, channels: Range<usize>) {
        let weights = self.expansion.weights;
        let rest = self.lines.end - y;
        self.ready = y..y + rest.div_ceil(rest.div_ceil((CHUNK_PIXELS / width).max(1)));
        let panels = weights.panels(0, 0, channels.clone());
        let prefetch = self.prefetch.get_or_insert_with(|| {
            let next = if channels.end < weights.columns() { channels.end } else { 0 };
            let next = weights.panels(0, 0, next..weights.columns().min(next + BLOCK));
            Prefetch::new(next, panels, (rest * width).div_ceil(weights.kernel().geometry().tile_rows))
        });
        let rows = self.left.rows();
        let mut strip = Strip {
            rows: (self.ready.start - self.lines.start) * width..(self.ready.end - self.lines.start) * width,
            sums: &mut self.sums,
            stride: BLOCK,
            accumulate: false,
        };
        weights.kernel().multiply(&rows, &self.prepared, &panels, &mut strip, prefetch);
    }
}
