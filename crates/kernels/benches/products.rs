//! Times convolutions and matrix products of the sizes that real networks have, on two threads.
//!
//! `cargo bench -p halfwise-kernels --bench products [-- FILTER]`. An element is one floating-point
//! operation by the plain definition, so Gelem/s reads as GFLOP/s.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use halfwise_kernels::conv::{Algorithm, Convolution, Filter};
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{Matrix, PackedMatrices, Right, Sizes, matmul};
use halfwise_kernels::window::{Axis, Window};
use halfwise_kernels::{AlignedVec, Cpu, DType, Slice, SliceMut, staging};

/// The type, and the percentage of the input that a ReLU has made zero.
const CASES: [(DType, usize); 4] = [(DType::F16, 0), (DType::F16, 60), (DType::BF16, 0), (DType::F32, 0)];

/// Small values, of which about `zeros` in a hundred are zero.
fn values(cpu: &Cpu, dtype: DType, len: usize, zeros: usize) -> AlignedVec<u8> {
    let value = |index: usize| match index.wrapping_mul(index) % 8191 % 100 < zeros {
        true => 0.0,
        false => (index % 61) as f32 / 300.0 - 0.105,
    };
    let wide: Vec<f32> = (0..len).map(value).collect();
    let mut bytes = AlignedVec::zeroed(len * dtype.size());
    staging::narrow(cpu.isa(), &wide, SliceMut::from_bytes(dtype, &mut bytes));
    bytes
}

/// Times `multiply`, which is given an input, weights and an output of these lengths.
fn time<P>(
    criterion: &mut Criterion,
    name: &str,
    [input, weights, output, channels]: [usize; 4],
    pack: impl Fn(&Cpu, Slice) -> P,
    multiply: impl Fn(&Cpu, &P, Slice, Epilogue, SliceMut),
) {
    let cpu = Cpu::new(Some(2)).expect("HALFWISE_ISA is valid");
    let (scale, bias) = (vec![1.0; channels], vec![0.0; channels]);
    let epilogue = Epilogue::affine(&scale, &bias);
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements((2 * output * weights / channels) as u64));
    for (dtype, zeros) in CASES {
        let input = values(&cpu, dtype, input, zeros);
        let [weights, mut output] = [weights, output].map(|len| values(&cpu, dtype, len, 0));
        let (input, packed) =
            (Slice::from_bytes(dtype, &input), pack(&cpu, Slice::from_bytes(dtype, &weights)));
        group.bench_function(format!("{dtype}, {zeros}% zeros"), |bencher| {
            bencher
                .iter(|| multiply(&cpu, &packed, input, epilogue, SliceMut::from_bytes(dtype, &mut output)));
        });
    }
}

fn convolutions(criterion: &mut Criterion) {
    let layers = [
        [224, 7, 2, 3, 64, 1],
        [56, 1, 1, 64, 256, 1],
        [7, 1, 1, 2048, 512, 1],
        [56, 3, 1, 64, 64, 1],
        [14, 3, 1, 256, 256, 1],
        [7, 3, 1, 512, 512, 1],
        [28, 3, 2, 256, 256, 1],
        [56, 3, 1, 144, 144, 144],
        [14, 5, 1, 672, 672, 672],
    ];
    for [side, kernel, stride, inputs, outputs, groups] in layers {
        let axis = Axis {
            input: side,
            output: side / stride,
            kernel,
            stride,
            dilation: 1,
            padding: [kernel / 2; 2],
        };
        let (window, filter) =
            (Window::new(1, &[axis; 2]), Filter { inputs, outputs, groups, taps: kernel * kernel });
        let algorithm = Algorithm::fastest(&filter, &window);
        time(
            criterion,
            &format!("{algorithm:?} {kernel}x{kernel} stride {stride}, {side}x{side}x{inputs} to {outputs}"),
            [
                window.input_pixels() * inputs,
                outputs * filter.depth(),
                window.output_pixels() * outputs,
                outputs,
            ],
            |cpu, weights| Convolution::new(cpu, algorithm, filter, weights, weights.dtype()),
            |cpu, convolution, input, epilogue, output| {
                convolution.run(cpu, &window, input, epilogue, output)
            },
        );
    }
}

fn matrix_products(criterion: &mut Criterion) {
    for [rows, depth, columns] in [[1, 4096, 4096], [16, 384, 1536], [197, 768, 3072]] {
        let sizes = Sizes { products: 1, rows, depth, columns };
        time(
            criterion,
            &format!("matmul {rows}x{depth}x{columns}"),
            [rows * depth, depth * columns, rows * columns, columns],
            |cpu, weights| {
                PackedMatrices::new(cpu, weights.dtype(), Matrix::row_major(weights, columns), depth, columns)
            },
            |cpu, packed, input, epilogue, output| {
                matmul(
                    cpu,
                    sizes,
                    &|_| Matrix::row_major(input, depth),
                    Right::Packed(packed),
                    epilogue,
                    output,
                );
            },
        );
    }
}

criterion_group!(benches, convolutions, matrix_products);
criterion_main!(benches);
