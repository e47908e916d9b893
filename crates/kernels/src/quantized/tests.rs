use super::*;
use crate::testing::{Random, cpus};

#[test]
fn products_are_exact_around_every_tile_size() {
    let mut random = Random(1);
    let sizes = [[1, 1, 1], [2, 0, 3], [3, 7, 15], [4, 8, 16], [6, 9, 17], [65, 301, 130]];
    let types = [[DType::U8, DType::I8], [DType::I8, DType::U8]];
    for ([rows, depth, columns], types) in sizes.into_iter().flat_map(|size| types.map(|types| (size, types)))
    {
        let mut draw = |len: usize, dtype| -> (Vec<u8>, Vec<i32>) {
            let bytes = (0..len).map(|_| random.bits() as u8);
            bytes
                .map(|byte| (byte, if dtype == DType::U8 { i32::from(byte) } else { (byte as i8).into() }))
                .unzip()
        };
        let (left, right) = (draw(rows * depth, types[0]), draw(depth * columns, types[1]));
        let (row_zeros, column_zeros) = (draw(rows, types[0]).1, draw(columns, types[1]).1);
        let product = |row: usize, column: usize, level: usize| {
            (left.1[row * depth + level] - row_zeros[row])
                * (right.1[level * columns + column] - column_zeros[column])
        };
        let sum =
            |index: usize| (0..depth).map(|level| product(index / columns, index % columns, level)).sum();
        let expected: Vec<i32> = (0..rows * columns).map(sum).collect();
        let packed = PackedBytes::new(Slice::from_bytes(types[1], &right.0), depth, columns);
        for cpu in cpus() {
            let mut output = vec![-1; rows * columns];
            matmul(
                &cpu,
                Slice::from_bytes(types[0], &left.0),
                &packed,
                [&row_zeros, &column_zeros],
                &mut output,
            );
            assert_eq!(output, expected, "{rows} × {depth} × {columns} of {types:?} on {}", cpu.isa());
        }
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
