use super::*;
use crate::testing::{Array, FLOATS, Random, affordable, cpus};

/// Rows of `most` taps or fewer, whose weights' magnitudes sum to at most 1.
fn random_taps(random: &mut Random, len: usize, rows: usize, most: usize) -> Taps {
    let mut taps = Taps::default();
    for _ in 0..rows {
        let count = random.bits() as usize % (most + 1);
        let weight = |value: f32| if most == 1 { 1.0 } else { f64::from(value) / most as f64 };
        let weights = random.values(count);
        taps.push(weights.into_iter().map(|value| (random.bits() as usize % len, weight(value))));
    }
    taps
}

fn along_axis(values: &[f64], len: usize, run: usize, taps: &Taps) -> Vec<f64> {
    let sum = |block: &[f64], at: usize| {
        taps.row(at / run).iter().map(|&(index, weight)| weight * block[index * run + at % run]).sum()
    };
    values.chunks(len * run).flat_map(|block| (0..taps.rows() * run).map(|at| sum(block, at))).collect()
}

fn with_slack(values: Vec<f64>) -> Vec<(f64, f64)> {
    values.into_iter().map(|value| (value, 8.0 * f64::from(f32::EPSILON))).collect()
}

#[test]
fn axes_match_float64() {
    let mut random = Random(1);
    for (case, run) in [1, 3, 7, 8, 9, 31, 32, 33, 70, affordable(600, 17)].into_iter().enumerate() {
        for most in [1, 4] {
            let dtype = FLOATS[(case + most) % 3];
            let input = random.array(dtype, 2 * 5 * 3 * 6 * run);
            let [rows, columns] =
                [(5, [9, 4][case % 2]), (6, 41)].map(|(len, rows)| random_taps(&mut random, len, rows, most));
            let expected = along_axis(&along_axis(&input.to_f64(), 5, 18 * run, &rows), 6, run, &columns);
            let expected = with_slack(expected);
            let axes = vec![(2, None), (5, Some(rows)), (3, None), (6, Some(columns)), (run, None)];
            let separable = Separable::new(axes);
            assert_eq!(separable.only_copies(), most == 1);
            for cpu in cpus() {
                let mut output = Array::unwritten(dtype, expected.len());
                separable.run(&cpu, input.slice(), output.slice_mut());
                output.assert_close(&expected, &format!("{} {dtype} run {run}, {most} taps", cpu.isa()));
            }
        }
    }
}

#[test]
fn points_match_float64() {
    let mut random = Random(2);
    for (case, run) in [1, 5, 8, 43].into_iter().enumerate() {
        let (input, table) =
            (random.array(FLOATS[case % 3], 20 * run), random_taps(&mut random, 20, 3000, 4));
        let expected = with_slack(along_axis(&input.to_f64(), 20, run, &table));
        for cpu in cpus() {
            let mut output = Array::unwritten(FLOATS[(case + 1) % 3], expected.len());
            let locate = |point: usize, taps: &mut Taps| taps.push(table.row(point).iter().copied());
            sample(&cpu, run, input.slice(), output.slice_mut(), &locate);
            output.assert_close(&expected, &format!("{} run {run}", cpu.isa()));
        }
    }
}
