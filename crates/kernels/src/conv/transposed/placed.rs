//! Running a part over one size of input, and dealing its results out to their places in the output.

use std::ops::Range;

use super::Part;
use crate::access::strided::Runs;
use crate::access::window::{Axis, Window};
use crate::product::epilogue::Epilogue;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::{Cut, even_part, tasks_wanted};
use crate::{Cpu, Scratch, Slice, SliceMut, with_bits};

/// A band has about this many results, and at least enough pixels to pay for reading the weights.
const BAND_LEN: usize = 1 << 13;
const LEAST_BAND_PIXELS: usize = 120;
/// Fewer might leave threads idle. Such results fit the cache anyway.
const LEAST_BANDS: usize = 16;

/// A part over some of the input. Each of its pixels holds a box of the whole output's pixels.
#[derive(Clone, Copy)]
pub(super) struct Placed<'a> {
    part: &'a Part,
    whole: &'a Window,
    pub window: Window,
    /// The image, and the step along each axis, at which it starts.
    image: usize,
    first: [usize; 3],
    channels: usize,
}

/// How each image is cut along its outermost axis. It does not depend on the thread count.
#[derive(Clone, Copy)]
pub(super) struct Bands {
    axis: usize,
    pub cut: Cut,
}

impl<'a> Placed<'a> {
    pub fn new(part: &'a Part, whole: &'a Window, channels: usize) -> Self {
        let placed = [0, 1, 2].map(|axis| part.phases[axis].place(&whole.axes[axis]));
        let window = Window { batch: whole.batch, axes: placed.map(|(axis, _)| axis) };
        Self { part, whole, window, image: 0, first: placed.map(|(_, first)| first), channels }
    }

    pub fn bands(&self) -> Option<Bands> {
        let axis = self.window.axes.iter().position(|axis| axis.input != 1 || axis.output != 1)?;
        let (along, batch) = (&self.window.axes[axis], self.window.batch);
        let pixels = (BAND_LEN / self.part.pixel_len).max(LEAST_BAND_PIXELS);
        let cut =
            Cut::new(along.output, 1, pixels.div_ceil(self.window.output_pixels() / batch / along.output));
        let all_meet_input =
            self.window.input_pixels() > 0 && along.padding.iter().all(|&len| len < along.extent());
        (all_meet_input && cut.parts > 1 && batch * cut.parts >= LEAST_BANDS).then_some(Bands { axis, cut })
    }

    /// One band, counting through the images, and the input pixels that it reads.
    pub fn band(&self, Bands { axis, cut }: Bands, index: usize) -> (Self, Range<usize>) {
        let (image, steps, along) = (index / cut.parts, cut.part(index % cut.parts), self.window.axes[axis]);
        let (mut band, read) = (Self { image, ..*self }, along.reach(steps.clone()));
        let before = along.padding[0].saturating_sub(steps.start);
        let padding = [before, steps.len() + along.extent() - 1 - before - read.len()];
        band.window.batch = 1;
        band.window.axes[axis] = Axis { input: read.len(), output: steps.len(), padding, ..along };
        band.first[axis] += steps.start;
        let start = (image * along.input + read.start) * (band.window.input_pixels() / read.len());
        (band, start..start + band.window.input_pixels())
    }

    /// The epilogue's residual is shaped like the whole output.
    pub fn run(&self, cpu: &Cpu, input: Slice, epilogue: Epilogue, output: &Disjoint) {
        let len = self.window.output_pixels() * self.part.pixel_len;
        Scratch::with(output.dtype(), if epilogue.residual.is_some() { len } else { 0 }, |mut room| {
            epilogue
                .residual
                .inspect(|&residual| self.collect(cpu, residual, epilogue.residual_gap, room.reborrow()));
            let residual = epilogue.residual.map(|_| room.as_slice());
            let own = Epilogue { residual, output_gap: 0, residual_gap: 0, ..epilogue };
            Scratch::with(output.dtype(), len, |mut results| {
                self.part.convolution.run(cpu, &self.window, input, own, results.reborrow());
                self.deal(cpu, results.as_slice(), output, epilogue.output_gap);
            });
        });
    }

    fn tasks(&self, cpu: &Cpu) -> usize {
        tasks_wanted(cpu.threads(), self.window.output_pixels() * self.part.pixel_len * 4)
    }

    /// Copies the part's share of something shaped like the whole output.
    fn collect(&self, cpu: &Cpu, whole: Slice, gap: usize, share: SliceMut) {
        let pixel_len = self.part.pixel_len;
        let piece_len = self.window.output_pixels().div_ceil(self.tasks(cpu)) * pixel_len;
        cpu.for_each_piece(share, piece_len, |start, mut piece| {
            piece.reborrow().bytes().fill(0);
            self.for_each_stretch(
                start / pixel_len..(start + piece.len()) / pixel_len,
                gap,
                &mut |stretch| {
                    let runs = stretch.runs([self.step_len(gap), pixel_len]);
                    let (source, target) = (
                        whole.range(stretch.whole),
                        piece.range(stretch.own.start - start..stretch.own.end - start),
                    );
                    with_bits!(whole.dtype(), T => runs.copy_between(source.bits::<T>(), target.bits::<T>()));
                },
            );
        });
    }

    fn deal(&self, cpu: &Cpu, results: Slice, output: &Disjoint, gap: usize) {
        let tasks = self.tasks(cpu);
        cpu.for_each(tasks, |task| {
            self.for_each_stretch(even_part(self.window.output_pixels(), tasks, task), gap, &mut |stretch| {
                let (runs, source) = (stretch.runs([self.part.pixel_len, self.step_len(gap)]), results.range(stretch.own));
                // SAFETY: both were sliced for the runs. The boxes of different pixels do not overlap, and
                // each pixel has one task.
                with_bits!(results.dtype(), T => unsafe { runs.copy(source.bits::<T>().as_ptr(), output.pointer::<T>(stretch.whole)) });
            });
        });
    }

    /// The elements of the whole output from one pixel's box to the next.
    fn step_len(&self, gap: usize) -> usize {
        self.whole.axes[2].stride * (self.channels + gap)
    }

    /// The whole output has a `gap` between its pixels.
    fn for_each_stretch(&self, pixels: Range<usize>, gap: usize, visit: &mut dyn FnMut(Stretch)) {
        let [_, rows, columns] = self.part.phases.each_ref().map(|phases| phases.range.len());
        let (channels, pixel_len, width) = (self.channels, self.part.pixel_len, &self.whole.axes[2]);
        for line in self.window.lines(pixels.clone()) {
            let ((skipped_z, zs), (skipped_y, ys)) = (self.span(0, line.z), self.span(1, line.y));
            let mut x = line.xs.start;
            while x < line.xs.end {
                let (skipped, xs) = self.span(2, x);
                // Only the boxes at a line's two ends are cropped.
                let count = if xs.len() == columns {
                    (line.xs.end - x).min((width.input - xs.end) / width.stride + 1)
                } else {
                    1
                };
                let pixel = pixels.start + line.first + x - line.xs.start;
                // A row of a box is one run, unless gaps cut it.
                let joined = if gap == 0 { xs.len().max(1) } else { 1 };
                for (plane, z) in (skipped_z..).zip(zs.clone()) {
                    for (row, y) in (skipped_y..).zip(ys.clone()) {
                        let own = pixel * pixel_len + ((plane * rows + row) * columns + skipped) * channels;
                        let (whole, len) = (
                            self.whole.line_start(self.image + line.image, z, y) + xs.start,
                            joined * channels,
                        );
                        let spanned = |start: usize, stride: usize| start..start + (count - 1) * stride + len;
                        for column in (0..xs.len()).step_by(joined) {
                            let own = spanned(own + column * channels, pixel_len);
                            visit(Stretch {
                                count,
                                len,
                                own,
                                whole: spanned((whole + column) * (channels + gap), self.step_len(gap)),
                            });
                        }
                    }
                }
                x += count;
            }
        }
    }

    /// How many phases at `step` along `axis` are cropped from the front, and the positions of those kept.
    fn span(&self, axis: usize, step: usize) -> (usize, Range<usize>) {
        let Axis { input: len, stride, padding: [cropped, _], .. } = self.whole.axes[axis];
        let (origin, phases) = ((self.first[axis] + step) * stride, &self.part.phases[axis].range);
        let (start, end) = (origin + phases.start, origin + phases.end);
        (cropped.saturating_sub(start), start.saturating_sub(cropped)..end.saturating_sub(cropped).min(len))
    }
}

/// One row of the boxes of neighbouring pixels: `count` runs of `len`.
struct Stretch {
    count: usize,
    len: usize,
    /// From the first run to the last, in the part's results and in the whole output.
    own: Range<usize>,
    whole: Range<usize>,
}

impl Stretch {
    fn runs(&self, [source_stride, target_stride]: [usize; 2]) -> Runs {
        Runs { count: self.count, len: self.len, source_stride: source_stride as isize, target_stride }
    }
}
