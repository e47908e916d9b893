//! Products of float16 rows and weights, for which ARM has loops of its own.

use super::*;
use crate::f16;
use crate::testing::unit_roundoff;

fn halves(values: &[f32]) -> Vec<f16> {
    values.iter().copied().map(f16::narrow).collect()
}

fn pack(cpu: &Cpu, weights: &[f16], columns: usize) -> PackedMatrices {
    let matrix = Matrix::row_major(weights.into(), columns);
    PackedMatrices::new(cpu, DType::F16, matrix, weights.len() / columns, columns)
}

/// A CPU for each instruction set, with float16 sums allowed.
fn cpus_with_half_sums() -> impl Iterator<Item = Cpu> {
    cpus().into_iter().map(Cpu::with_half_sums)
}

#[test]
fn float16_rows_give_the_bits_of_widened_ones() {
    let mut random = Random(1);
    for (rows, depth) in (1..=13).flat_map(|rows| [3, 8, 70].map(|depth| (rows, depth))).chain([(5, 600)]) {
        let (left, right) = (halves(&random.values(rows * depth)), halves(&random.values(depth * 9)));
        let widened: Vec<f32> = left.iter().map(|value| value.widen()).collect();
        for cpu in cpus() {
            let weights = pack(&cpu, &right, 9);
            assert_eq!(sums(&cpu, &left, &weights), sums(&cpu, &widened, &weights), "{}", cpu.isa());
        }
    }
}

#[test]
fn half_sums_lose_no_more_than_their_runs_can() {
    let mut random = Random(2);
    let depths = [3, 4, 8, 63, 64, 68, 133];
    for (rows, depth) in (1..=13).flat_map(|rows| depths.map(|depth| (rows, depth))).chain([(25, 1200)]) {
        let (left, right) = (halves(&random.values(rows * depth)), halves(&random.values(depth * 9)));
        for cpu in cpus_with_half_sums() {
            for (index, sum) in sums(&cpu, &left, &pack(&cpu, &right, 9)).into_iter().enumerate() {
                let column = right[index % 9..].iter().step_by(9);
                let terms =
                    left[index / 9 * depth..].iter().zip(column).map(|(a, b)| a.to_f64() * b.to_f64());
                let (exact, magnitude) =
                    terms.fold((0.0, 0.0), |(sum, all), term| (sum + term, all + term.abs()));
                // A term is rounded 32 times at most in its own sum, and once when two sums are joined.
                let roundings = depth.div_ceil(2).min(32) as f64 + 1.0;
                let bound = roundings * (magnitude * unit_roundoff(DType::F16) + 2f64.powi(-25));
                assert!((f64::from(sum) - exact).abs() <= bound, "{sum} is not {exact}: {rows} × {depth}");
            }
        }
    }
}

#[test]
fn only_a_cpu_that_computes_in_float16_sums_in_it() {
    // Float16 has no 2049, so each sum of a run stays at 2048. The second run counts in full.
    let mut left = [f16::ONE; 128];
    left[..2].fill(f16::narrow(2048.0));
    for cpu in cpus_with_half_sums() {
        let is_native = ["neon-fp16", "neon-fmlal"].contains(&cpu.isa().name());
        assert_eq!(cpu.isa().has_half_sums(), is_native);
        let expected = 4096.0 + if is_native { 64.0 } else { 126.0 };
        assert_eq!(sums(&cpu, &left, &pack(&cpu, &[f16::ONE; 128], 1)), [expected]);
    }
}

#[test]
fn a_half_sum_depends_on_neither_its_tile_nor_its_layout() {
    let (mut random, [rows, depth, columns]) = (Random(3), [29, 150, 20]);
    let (mut left, right) = (halves(&random.values(rows * depth)), halves(&random.values(depth * columns)));
    // Some sums of this row overflow, and are made again.
    left[5 * depth..6 * depth].iter_mut().for_each(|value| *value = f16::narrow(value.widen() * 2e4));
    let by_columns: Vec<f16> =
        (0..left.len()).map(|index| left[index % rows * depth + index / rows]).collect();
    for cpu in cpus_with_half_sums() {
        let weights = pack(&cpu, &right, columns);
        let alone: Vec<f32> = left.chunks(depth).flat_map(|row| sums(&cpu, row, &weights)).collect();
        assert_eq!(sums(&cpu, &left, &weights), alone);
        let transposed = Matrix::row_major(by_columns[..].into(), rows).transposed();
        assert_eq!(products(&cpu, transposed, rows, &weights, None), alone);
    }
}

#[test]
fn a_run_that_overflows_gives_the_true_sum_even_before_a_relu() {
    // The first terms reach -80000, which a ReLU would take for a zero.
    let left = halves(&[-4e4, -4e4, -4e4, -4e4, 4e4, 4e4, 4e4, 4e4, 1.0, 2.0, 3.0, 4.0].repeat(13));
    for cpu in cpus_with_half_sums() {
        let (left, weights) = (Matrix::row_major(left[..].into(), 12), pack(&cpu, &[f16::ONE; 12 * 9], 9));
        for activation in [None, Some(Activation::Relu), Some(Activation::Clip { min: 0.0, max: 20.0 })] {
            assert_eq!(products(&cpu, left, 13, &weights, activation), [10.0; 13 * 9]);
        }
    }
}
