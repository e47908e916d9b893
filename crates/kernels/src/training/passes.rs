//! The two products with the weights: the layer's output, and the gradient of its input.

use super::{LEAST_INT16_ROWS, Layer, packing_for};
use crate::access::window::{Axis, Window};
use crate::conv::transposed::TransposedConvolution;
use crate::conv::{Algorithm, Convolution, Filter, ReadTap};
use crate::product::epilogue::Epilogue;
use crate::product::gemm::{Matrix, Right, Sizes, matmul};
use crate::runtime::halt;
use crate::{Cpu, Slice, SliceMut};

/// The weights of a group at a tap, with a row for each input and a column for each output.
type Taps<'a, 'b> = dyn Fn(usize, usize) -> Matrix<'b> + Sync + 'a;

impl Layer {
    /// Computes `y`, with a bias for each output channel.
    pub fn forward(&self, cpu: &Cpu, x: Slice, weights: Slice, bias: &[f32], y: SliceMut) {
        self.convolve(cpu, x, &|group, tap| self.tap(weights, group, tap).transposed(), bias, y);
    }

    /// Computes `dx`. Each row of the product is one pixel's, so a quiet sample keeps its bits beside a loud one.
    pub fn input_gradient(&self, cpu: &Cpu, dy: Slice, weights: Slice, dx: SliceMut) {
        if dy.is_empty() || dx.is_empty() {
            return dx.bytes().fill(0);
        }
        let filter = Filter { inputs: self.filter.outputs, outputs: self.filter.inputs, ..self.filter };
        let zeros = halt::filled(0.0, filter.outputs);
        if let [Some(depth), Some(height), Some(width)] = self.window.axes.map(reversed) {
            let backward = Self { filter, window: Window { axes: [depth, height, width], ..self.window } };
            let flipped = |group, tap| self.tap(weights, group, filter.taps - 1 - tap);
            return backward.convolve(cpu, dy, &flipped, &zeros, dx);
        }
        let (cpu, ones) = (&packing_for(cpu, self.window.output_pixels()), halt::filled(1.0, filter.outputs));
        let read: &ReadTap = &|group, tap, columns, target, stride| {
            self.tap(weights, group, tap).read(
                cpu.isa(),
                0..filter.inputs / filter.groups,
                columns,
                target,
                stride,
            )
        };
        let transposed = TransposedConvolution::from_taps(cpu, filter, &self.window, read, dy.dtype());
        transposed.run(cpu, &self.window, dy, Epilogue::affine(&ones, &zeros), dx);
    }

    /// The weights of a group at a tap, with a row for each output.
    fn tap<'a>(&self, weights: Slice<'a>, group: usize, tap: usize) -> Matrix<'a> {
        let (Filter { inputs, outputs, groups, .. }, depth) = (self.filter, self.filter.depth());
        Matrix::row_major(weights, depth).offset(group * (outputs / groups) * depth + tap * (inputs / groups))
    }

    fn convolve(&self, cpu: &Cpu, input: Slice, taps: &Taps, bias: &[f32], output: SliceMut) {
        if output.is_empty() {
            return;
        }
        let Self { filter, ref window } = *self;
        let (rows, ones) = (window.output_pixels(), halt::filled(1.0, filter.outputs));
        let (cpu, epilogue) = (&packing_for(cpu, rows), Epilogue::affine(&ones, bias));
        if rows < LEAST_INT16_ROWS && window.is_pointwise() && filter.groups == 1 {
            // One task takes all the rows, so it can pack the weights as it goes, within its cache.
            let sizes = Sizes { products: 1, rows, depth: filter.inputs, columns: filter.outputs };
            let left = |_| Matrix::row_major(input, filter.inputs);
            return matmul(cpu, sizes, &left, Right::Plain(&|_| taps(0, 0)), epilogue, output);
        }
        let read: &ReadTap = &|group, tap, columns, target, stride| {
            taps(group, tap).read(cpu.isa(), 0..filter.inputs / filter.groups, columns, target, stride)
        };
        Convolution::from_taps(cpu, Algorithm::fastest_once(&filter, window), filter, read, input.dtype())
            .run(cpu, window, input, epilogue, output);
    }
}

/// The axis along which the flipped weights take `dy` to `dx`, if that is an ordinary convolution.
fn reversed(axis: Axis) -> Option<Axis> {
    let [before, after] = axis.padding.map(|padding| (axis.extent() - 1).checked_sub(padding));
    let reversed = Axis { input: axis.output, output: axis.input, padding: [before?, after?], ..axis };
    (axis.stride == 1).then_some(reversed)
}
