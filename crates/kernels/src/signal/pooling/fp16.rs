//! Max pooling of float16 values as they are, on ARM CPUs that compute in that type.

use crate::access::window::{Line, Window};
use crate::simd::fp16::Fp16;
use crate::{DType, Isa, Slice, f16};

const LANES: usize = Fp16::LANES;
/// Vectors of channels pooled together, so that their chains of comparisons overlap.
const VECTORS: usize = 4;

pub(super) struct MaxPooler<'a> {
    fp16: Fp16,
    window: &'a Window,
    /// A whole vector or more.
    channels: usize,
    input: &'a [f16],
}

impl<'a> MaxPooler<'a> {
    pub fn new(isa: Isa, window: &'a Window, channels: usize, input: Slice<'a>) -> Option<Self> {
        let suits = input.dtype() == DType::F16 && channels >= LANES;
        isa.fp16().filter(|_| suits).map(|fp16| Self { fp16, window, channels, input: input.typed() })
    }

    pub fn run(&self, first_pixel: usize, output: &mut [f16]) {
        let (channels, block) = (self.channels, VECTORS * LANES);
        let (pixels, whole) =
            (first_pixel..first_pixel + output.len() / channels, channels - channels % block);
        self.fp16.vectorize(
            #[inline(always)]
            || {
                for line in self.window.lines(pixels) {
                    for (x, output) in
                        line.xs.clone().zip(output[line.first * channels..].chunks_mut(channels))
                    {
                        for start in (0..whole).step_by(block) {
                            self.pixel::<VECTORS>(&line, x, start, output);
                        }
                        // The last vector may overlap the one before.
                        for start in (whole..channels).step_by(LANES) {
                            self.pixel::<1>(&line, x, start.min(channels - LANES), output);
                        }
                    }
                }
            },
        );
    }

    /// Pools `N` vectors of one pixel, from channel `start` on.
    #[inline(always)]
    fn pixel<const N: usize>(&self, line: &Line, x: usize, start: usize, output: &mut [f16]) {
        let [depth, height, width] = &self.window.axes;
        let mut greatest = [self.fp16.load(&[f16::NEG_INFINITY; LANES]); N];
        for z in depth.inner_taps(line.z).map(|tap| depth.position(line.z, tap) as usize) {
            for y in height.inner_taps(line.y).map(|tap| height.position(line.y, tap) as usize) {
                let line_start = self.window.line_start(line.image, z, y);
                for pixel in width.inner_taps(x).map(|tap| line_start + width.position(x, tap) as usize) {
                    let (vectors, _) = self.input[pixel * self.channels + start..][..N * LANES].as_chunks();
                    for (greatest, values) in greatest.iter_mut().zip(vectors) {
                        *greatest = greatest.maximum(self.fp16.load(values));
                    }
                }
            }
        }
        for (output, greatest) in output[start..].as_chunks_mut().0.iter_mut().zip(greatest) {
            *output = greatest.to_array();
        }
    }
}
