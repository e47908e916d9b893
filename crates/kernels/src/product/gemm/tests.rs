mod halves;

use super::*;
use crate::elementwise::activation::Activation;
use crate::testing::{Array, FLOATS, Random, TestEpilogue, affordable, cpus, int16_cpus};
use crate::{DType, Float, Slice};

/// A stack of `[rows, columns]` matrices, stored by rows or by columns.
struct Stack {
    values: Array,
    size: [usize; 2],
    by_columns: bool,
}

impl Stack {
    fn new(random: &mut Random, dtype: DType, count: usize, size: [usize; 2]) -> Self {
        Self {
            values: random.array(dtype, count * size[0] * size[1]),
            size,
            by_columns: random.bits() % 2 == 1,
        }
    }

    fn matrix(&self, index: usize) -> Matrix<'_> {
        let ([rows, columns], data) = (self.size, self.values.slice());
        let first = if self.by_columns {
            Matrix::row_major(data, rows).transposed()
        } else {
            Matrix::row_major(data, columns)
        };
        first.offset(index * rows * columns)
    }

    fn reader(&self) -> impl Fn(usize, usize, usize) -> f64 {
        let (values, Matrix { row_stride, column_stride, .. }) = (self.values.to_f64(), self.matrix(0));
        move |index, row, column| {
            values[index * self.size[0] * self.size[1] + row * row_stride + column * column_stride]
        }
    }
}

fn check(random: &mut Random, dtype: DType, sizes: Sizes) {
    let Sizes { products, rows, depth, columns } = sizes;
    let left = Stack::new(random, dtype, products, [rows, depth]);
    let right = Stack::new(random, dtype, products, [depth, columns]);
    let (a, b) = (left.reader(), right.reader());
    let sums: Vec<(f64, f64)> = (0..products * rows * columns)
        .map(|index| {
            let (product, row, column) = (index / (rows * columns), index / columns % rows, index % columns);
            let terms = (0..depth).map(|k| a(product, row, k) * b(product, k, column));
            terms.fold((0.0, 0.0), |(sum, magnitude), term| (sum + term, magnitude + term.abs()))
        })
        .collect();
    let epilogue = TestEpilogue::new(random, dtype, columns, sums.len());
    let expected = epilogue.expect(&sums, depth as f64 * f64::from(f32::EPSILON));
    for cpu in cpus() {
        let packed = PackedMatrices::new(&cpu, dtype, right.matrix(0), depth, columns);
        let plain = |index| right.matrix(index);
        let operands = [Right::Plain(&plain), Right::Packed(&packed)];
        for right in &operands[..if products == 1 { 2 } else { 1 }] {
            let mut output = Array::unwritten(dtype, sums.len());
            matmul(&cpu, sizes, &|index| left.matrix(index), *right, epilogue.borrow(), output.slice_mut());
            output.assert_close(&expected, &format!("{} {dtype} {sizes:?}", cpu.isa()));
        }
    }
}

#[test]
fn every_tile_edge_matches_float64() {
    let mut random = Random(6);
    for dtype in FLOATS {
        for rows in 0..=13 {
            for &columns in
                affordable(&[0, 1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65][..], &[0, 7, 32, 33])
            {
                for &depth in affordable(&[0, 1, 3, 4, 5, 17][..], &[0, 3, 9]) {
                    check(&mut random, dtype, Sizes { products: 1, rows, depth, columns });
                }
            }
        }
    }
}

#[test]
fn every_block_edge_matches_float64() {
    let mut random = Random(7);
    let sizes = [
        [1, 7, 575, 17],
        [1, 7, 576, 17],
        [1, 7, 577, 70],
        [1, 121, 40, 130],
        affordable([1, 61, 1200, 600], [1, 13, 1200, 70]),
        [5, 9, 33, 20],
        // These are cut along the depth.
        [1, 1, 4700, 61],
        [1, 7, 5000, 33],
    ];
    for dtype in FLOATS {
        for [products, rows, depth, columns] in sizes {
            check(&mut random, dtype, Sizes { products, rows, depth, columns });
        }
    }
}

/// The float32 sums of `left × weights`.
fn sums<T: Float>(cpu: &Cpu, left: &[T], weights: &PackedMatrices) -> Vec<f32> {
    products(
        cpu,
        Matrix::row_major(left.into(), weights.depth()),
        left.len() / weights.depth(),
        weights,
        None,
    )
}

fn products(
    cpu: &Cpu,
    left: Matrix,
    rows: usize,
    weights: &PackedMatrices,
    activation: Option<Activation>,
) -> Vec<f32> {
    let (depth, columns) = (weights.depth(), weights.columns());
    let sizes = Sizes { products: 1, rows, depth, columns };
    let (scale, bias) = (vec![1.0; columns], vec![0.0; columns]);
    let epilogue = Epilogue { activation, ..Epilogue::affine(&scale, &bias) };
    let mut output = Array::unwritten(DType::F32, sizes.rows * columns);
    matmul(cpu, sizes, &|_| left, Right::Packed(weights), epilogue, output.slice_mut());
    output.to_f64().into_iter().map(|sum| sum as f32).collect()
}

#[test]
fn skipping_zeros_changes_no_bit() {
    let mut random = Random(8);
    let sizes = [[9, 1, 64], [9, 7, 65], [25, 128, 64], [10, 129, 130], [8, 577, 64], [50, 70, 192]];
    for (dtype, [rows, depth, columns]) in
        FLOATS.into_iter().flat_map(|dtype| sizes.map(|size| (dtype, size)))
    {
        let mut left = random.values(rows * depth);
        left.iter_mut().for_each(|value| *value = if *value > 0.7 { *value } else { 0.0 * *value });
        left[..depth].fill(0.0);
        left[2 * depth..3 * depth].fill(0.3);
        (left[4 * depth], left[rows * depth - 1]) = (f32::NAN, f32::INFINITY);
        let right = random.values(depth * columns);
        for cpu in cpus() {
            let right = Matrix::row_major(right[..].into(), columns);
            let weights = PackedMatrices::new(&cpu, dtype, right, depth, columns);
            // A lone row never skips them.
            let by_tiles = left.chunks(depth).flat_map(|row| sums(&cpu, row, &weights));
            for (skipping, by_tile) in sums(&cpu, &left, &weights).into_iter().zip(by_tiles) {
                assert!(skipping.to_bits() == by_tile.to_bits() || (skipping.is_nan() && by_tile.is_nan()));
            }
        }
    }
}

#[test]
fn few_rows_have_the_bits_that_they_have_among_many() {
    let mut random = Random(10);
    let sizes = [[5, 100], [70, 130], [600, 900]];
    for cpu in cpus().into_iter().chain(int16_cpus()) {
        for (dtype, &[depth, columns]) in FLOATS
            .into_iter()
            .flat_map(|it| affordable(&sizes[..], &sizes[..2]).iter().map(move |size| (it, size)))
        {
            let (left, right) = (random.values(3 * depth), random.values(depth * columns));
            let weights = PackedMatrices::new(
                &cpu,
                dtype,
                Matrix::row_major(right[..].into(), columns),
                depth,
                columns,
            );
            let among_many = sums(&cpu, &left, &weights);
            for rows in [1, 2] {
                assert_eq!(sums(&cpu, &left[..rows * depth], &weights), among_many[..rows * columns]);
            }
        }
    }
}

#[test]
fn a_column_that_is_read_back_is_the_one_that_products_use() {
    let (depth, columns) = (affordable(301, 41), 100);
    let mut right = Random(11).values(depth * columns);
    // The first panel is too sparse for int16, and the last column of another has a hole.
    right.chunks_mut(columns).skip(3).for_each(|row| row[1] = 0.0);
    right[63] = 0.0;
    let units = Vec::from_iter((0..depth * depth).map(|at| f32::from(at % (depth + 1) == 0)));
    for cpu in cpus().into_iter().chain(int16_cpus().into_iter().map(|cpu| cpu.with_int16_depth(96))) {
        for dtype in FLOATS {
            let right = Matrix::row_major(right[..].into(), columns);
            let weights = PackedMatrices::new(&cpu, dtype, right, depth, columns);
            let (used, mut read) = (sums(&cpu, &units, &weights), vec![f32::NAN; depth]);
            for column in 0..columns {
                weights.read_column(column, &mut read);
                let mut pairs = read.iter().zip(used[column..].iter().step_by(columns));
                assert!(pairs.all(|(read, used)| (read - used).abs() <= 1e-6 * used.abs()));
            }
        }
    }
}

#[test]
fn zero_times_an_infinite_weight_is_nan() {
    let mut right = vec![1.0f32; 8 * 64];
    // It is finite until it is rounded.
    right[3] = 1e5;
    for cpu in cpus() {
        let weights = PackedMatrices::new(&cpu, DType::F16, Matrix::row_major(right[..].into(), 64), 8, 64);
        for (index, sum) in sums(&cpu, &[0f32; 12 * 8], &weights).into_iter().enumerate() {
            assert!(if index % 64 == 3 { sum.is_nan() } else { sum == 0.0 });
        }
    }
}

#[test]
fn weights_need_no_alignment() {
    let values: Vec<f32> = (0..20 * 20).map(|index| index as f32).collect();
    let shifted = [&[0], bytemuck::cast_slice::<f32, u8>(&values)].concat();
    let matrices = [Slice::from(&values[..]), Slice::from_bytes(DType::F32, &shifted[1..])]
        .map(|data| Matrix::row_major(data, 20));
    for cpu in cpus() {
        for [aligned, unaligned] in [matrices, matrices.map(Matrix::transposed)] {
            let [a, b] =
                [aligned, unaligned].map(|matrix| PackedMatrices::new(&cpu, DType::F16, matrix, 20, 20));
            assert_eq!(a.panels(0, 0, 0..20).bytes, b.panels(0, 0, 0..20).bytes);
        }
    }
}
