use super::*;
use crate::conv::Filter;
use crate::testing::{Random, cpus};
use crate::window::{Axis, Window};

const TYPE_PAIRS: [[DType; 2]; 2] = [[DType::U8, DType::I8], [DType::I8, DType::U8]];

/// Bytes of one type, and their values.
struct Bytes(DType, Vec<u8>, Vec<i32>);

impl Bytes {
    fn new(dtype: DType, bytes: Vec<u8>) -> Self {
        let value = |&byte: &u8| if dtype == DType::U8 { i32::from(byte) } else { byte.cast_signed().into() };
        let values = bytes.iter().map(value).collect();
        Self(dtype, bytes, values)
    }

    fn draw(random: &mut Random, dtype: DType, len: usize) -> Self {
        Self::new(dtype, (0..len).map(|_| random.bits() as u8).collect())
    }

    fn slice(&self) -> Slice<'_> {
        Slice::from_bytes(self.0, &self.1)
    }
}

fn check_product(left: &Bytes, right: &Bytes, [rows, depth, columns]: [usize; 3], zeros: [&[i32]; 2]) {
    let term = |row: usize, column: usize, level: usize| {
        (left.2[row * depth + level] - parameter(zeros[0], row))
            * (right.2[level * columns + column] - parameter(zeros[1], column))
    };
    let sum = |index: usize| (0..depth).map(|level| term(index / columns, index % columns, level)).sum();
    let expected: Vec<i32> = (0..rows * columns).map(sum).collect();
    for cpu in cpus() {
        let (packed, mut sums) =
            (PackedBytes::matrix(&cpu, right.slice(), depth, columns), vec![-1; rows * columns]);
        Product {
            left: Left::Matrix(left.slice(), rows),
            right: &packed,
            row_zeros: zeros[0],
            column_zeros: zeros[1],
        }
        .run(&cpu, Output::Sums(&mut sums));
        assert_eq!(sums, expected, "{rows} × {depth} × {columns} of {} on {}", left.0, cpu.isa());
    }
}

#[test]
fn products_are_exact_around_every_tile_size() {
    let mut random = Random(1);
    for sizes @ [rows, depth, columns] in
        [[1, 1, 1], [2, 0, 3], [3, 7, 15], [4, 8, 16], [7, 9, 17], [79, 301, 130]]
    {
        for [left, right] in TYPE_PAIRS {
            let [left, right, row_zeros, column_zeros] =
                [(left, rows * depth), (right, depth * columns), (left, rows), (right, columns)]
                    .map(|(dtype, len)| Bytes::draw(&mut random, dtype, len));
            check_product(&left, &right, sizes, [&row_zeros.2, &column_zeros.2]);
        }
    }
}

#[test]
fn no_pair_of_weights_saturates_however_many_are_large() {
    let (mut random, sizes @ [rows, depth, columns]) = (Random(2), [5, 128, 40]);
    let left = Bytes::new(
        DType::U8,
        (0..rows * depth).map(|index| if index < depth { 255 } else { random.bits() as u8 }).collect(),
    );
    // The first two sum to the most that is safe.
    let pairs = [[64, 64], [-128, 0], [64, 65], [-1, -128], [127, 127], [-128i8, -128]];
    for large_pairs in [0, 1, 6, 12, 24, 48, 2000] {
        let mut weights: Vec<i8> = (0..depth * columns).map(|_| random.bits() as i8 / 2).collect();
        for pair in pairs.iter().cycle().take(large_pairs) {
            let place = random.bits() as usize % (depth / 2) * 2 * columns + random.bits() as usize % columns;
            [weights[place], weights[place + columns]] = *pair;
        }
        check_product(&left, &Bytes::new(DType::I8, bytemuck::cast_vec(weights)), sizes, [&[3], &[0]]);
    }
}

#[test]
fn patches_are_padded_with_the_zero_point() {
    let mut random = Random(3);
    for (groups, dilation, [input_type, weight_type]) in
        [(1, 1, TYPE_PAIRS[0]), (1, 2, TYPE_PAIRS[1]), (3, 1, TYPE_PAIRS[1])]
    {
        let output = (9 + 5 - 2 * dilation - 1) / 2 + 1;
        let axis = Axis { input: 9, output, kernel: 3, stride: 2, dilation, padding: [1, 4] };
        let (window, filter) =
            (Window::new(2, &[axis; 2]), Filter { inputs: 6, outputs: 57, groups, taps: 9 });
        let [input, weights, zero] =
            [(input_type, 2 * 81 * 6), (weight_type, 57 * filter.depth()), (input_type, 1)]
                .map(|(dtype, len)| Bytes::draw(&mut random, dtype, len));
        let term = |pixel: usize, channel: usize, step: usize| {
            let (y, x) =
                (axis.source(pixel / output % output, step % 9 / 3)?, axis.source(pixel % output, step % 3)?);
            let source = (pixel / output / output * 81 + y * 9 + x) * 6
                + channel / (57 / groups) * (6 / groups)
                + step / 9;
            Some((input.2[source] - zero.2[0]) * (weights.2[channel * filter.depth() + step] - 7))
        };
        let sum =
            |index: usize| (0..filter.depth()).filter_map(|step| term(index / 57, index % 57, step)).sum();
        let expected: Vec<i32> = (0..window.output_pixels() * 57).map(sum).collect();
        for cpu in cpus() {
            let (packed, mut sums) =
                (PackedBytes::filter(&cpu, weights.slice(), filter), vec![-1; expected.len()]);
            Product {
                left: Left::Patches(input.slice(), &window),
                right: &packed,
                row_zeros: &zero.2,
                column_zeros: &[7],
            }
            .run(&cpu, Output::Sums(&mut sums));
            assert_eq!(sums, expected, "{groups} groups, dilation {dilation} on {}", cpu.isa());
        }
    }
}

#[test]
fn a_fitted_grid_spans_the_values_and_zero() {
    for cpu in cpus() {
        let fit = |first: f32, last: f32| {
            let (mut values, mut bytes) = (vec![first; 20_000], vec![7; 20_000]);
            values[19_999] = last;
            (quantize_to_fit(&cpu, values[..].into(), &mut bytes), [bytes[0], bytes[19_999]])
        };
        assert_eq!(fit(-55.0, 200.0), ([1.0, 55.0], [0, 255]));
        assert_eq!(fit(5.0, 510.0), ([2.0, 0.0], [2, 255]));
        assert_eq!(fit(-510.0, -7.0), ([2.0, 255.0], [0, 251]));
        assert_eq!(fit(0.0, -0.0), ([1.0, 0.0], [0, 0]));
        assert!([f32::NAN, -f32::NAN].iter().all(|&nan| fit(1.0, nan).0[0].is_nan()));
    }
}

#[test]
fn quantizing_rounds_ties_to_even_before_the_zero_point_and_saturates() {
    let values: Vec<f32> = (-600..600).map(|step| step as f32 / 4.0).chain([f32::INFINITY, -1e30]).collect();
    let plan = Broadcast::new(&[&[values.len() / 2, 2], &[2]]).unwrap();
    let grid = Grid { plan: &plan, scales: &[1.0, 0.5], zeros: &[3.0, -20.0] };
    let step = |(index, value): (usize, &f32)| {
        (value / grid.scales[index % 2]).round_ties_even() + grid.zeros[index % 2]
    };
    let expected: Vec<i8> = values.iter().enumerate().map(|entry| step(entry) as i8).collect();
    for cpu in cpus() {
        let (mut integers, mut restored) = (vec![0i8; values.len()], vec![0f32; values.len()]);
        quantize(&cpu, grid, values[..].into(), (&mut integers[..]).into());
        assert_eq!(integers, expected);
        dequantize(&cpu, grid, integers[..].into(), (&mut restored[..]).into());
        assert_eq!(restored[600..604], [0.0, 0.0, 0.0, 1.0]);
        assert_eq!(restored[1200..], [124.0, -54.0]);
    }
}
