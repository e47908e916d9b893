//! Data that a shared scale is bad for, through whole products.

use super::*;
use crate::Cpu;
use crate::epilogue::Epilogue;
use crate::gemm::{Matrix, PackedMatrices, Right, Sizes, matmul};
use crate::product::microkernel::AnyMicrokernel;
use crate::testing::{Array, Random, affordable, int16_cpus, unit_roundoff};

const ROWS: usize = 13;
const COLUMNS: usize = 70;

/// Operands that their type holds exactly.
struct Case {
    dtype: DType,
    depth: usize,
    left: Vec<f32>,
    right: Vec<f32>,
}

impl Case {
    /// Uniform values, times the given factors of the row and step, and of the step and column.
    fn new(
        seed: u64,
        dtype: DType,
        depth: usize,
        left: impl Fn(usize, usize) -> f32,
        right: impl Fn(usize, usize) -> f32,
    ) -> Self {
        let mut random = Random(seed);
        let mut draw = |[rows, columns]: [usize; 2], factor: &dyn Fn(usize, usize) -> f32| {
            let values = random.values(rows * columns).into_iter().enumerate();
            let values: Vec<f32> =
                values.map(|(at, value)| value * factor(at / columns, at % columns)).collect();
            Array::new(dtype, &values).to_f64().into_iter().map(|value| value as f32).collect()
        };
        Self { dtype, depth, left: draw([ROWS, depth], &left), right: draw([depth, COLUMNS], &right) }
    }

    fn pack(&self, cpu: &Cpu) -> PackedMatrices {
        let weights = Matrix::row_major(self.right[..].into(), COLUMNS);
        let packed = PackedMatrices::new(cpu, self.dtype, weights, self.depth, COLUMNS);
        assert!(matches!(packed.kernel(), AnyMicrokernel::Int16(_)));
        packed
    }

    fn sums(&self, cpu: &Cpu, packed: &PackedMatrices) -> Vec<f64> {
        let (left, mut output) =
            (Array::new(self.dtype, &self.left), Array::unwritten(DType::F32, ROWS * COLUMNS));
        let sizes = Sizes { products: 1, rows: ROWS, depth: self.depth, columns: COLUMNS };
        let (left, epilogue) =
            (Matrix::row_major(left.slice(), self.depth), Epilogue::affine(&[1.0; COLUMNS], &[0.0; COLUMNS]));
        matmul(cpu, sizes, &|_| left, Right::Packed(packed), epilogue, output.slice_mut());
        output.to_f64()
    }

    /// Each sum is within the microkernel's bound for its balanced terms, leaving out the inputs that its column
    /// gives no weight. It returns the forms of the panels.
    fn check(&self, cpu: &Cpu) -> Vec<Form> {
        let packed = self.pack(cpu);
        let (blocks, sums) = (packed.blocks(), self.sums(cpu, &packed));
        for (at, &sum) in sums.iter().enumerate() {
            let (mut exact, mut bound) = (0.0, 0.0);
            for block in 0..blocks.count {
                let terms =
                    blocks.range(block).zip(packed.balance(0, block).unwrap()).map(|(step, &factor)| {
                        let (value, weight) = (
                            self.left[at / COLUMNS * self.depth + step],
                            self.right[step * COLUMNS + at % COLUMNS],
                        );
                        (f64::from(value) * f64::from(factor), f64::from(weight) / f64::from(factor))
                    });
                let (row, column): (Vec<f64>, Vec<f64>) =
                    terms.filter(|(value, weight)| *weight != 0.0 || !value.is_finite()).unzip();
                exact += row.iter().zip(&column).map(|(a, b)| a * b).sum::<f64>();
                bound += packed.kernel().error_bound(&row, &column);
            }
            let is_right = if exact.is_finite() {
                (sum - exact).abs() <= bound
            } else {
                sum == exact || sum.is_nan() && exact.is_nan()
            };
            assert!(
                is_right,
                "{} {} {}: sum {at} is {sum}, not {exact} ± {bound:e}",
                cpu.isa(),
                self.dtype,
                self.depth
            );
        }
        let panels = packed.panels(0, 0, 0..COLUMNS);
        (0..panels.count).map(|index| Form::of(panels.only(index..index + 1).bytes)).collect()
    }
}

/// Runs `test` on each CPU, with seeds and depths of one block and of several.
fn sweep(test: impl Fn(&Cpu, u64, usize)) {
    for cpu in int16_cpus() {
        for (seed, &depth) in affordable(&[64, 147, 256, 601][..], &[147]).iter().enumerate() {
            test(&cpu, seed as u64, depth);
        }
    }
}

fn ones(_: usize, _: usize) -> f32 {
    1.0
}

#[test]
fn ordinary_data_is_as_accurate_as_with_float16_weights() {
    sweep(|cpu, seed, depth| {
        let case = Case::new(seed, DType::F16, depth, ones, ones);
        assert!(!case.check(cpu).contains(&Form::Floats));
        let floats = cpu.clone().without_int16();
        let weights = PackedMatrices::new(
            &floats,
            DType::F32,
            Matrix::row_major(case.right[..].into(), COLUMNS),
            depth,
            COLUMNS,
        );
        let (sums, exact) = (case.sums(cpu, &case.pack(cpu)), case.sums(&floats, &weights));
        let wrong: f64 = sums.iter().zip(&exact).map(|(sum, exact)| (sum - exact).powi(2)).sum();
        let error = (wrong / exact.iter().map(|sum| sum * sum).sum::<f64>()).sqrt();
        // Rounding to float16 costs at least this.
        assert!(error < unit_roundoff(DType::F16) / 8f64.sqrt(), "{error:e}");
    });
}

#[test]
fn outliers_take_no_bits_from_a_column_that_ignores_them() {
    sweep(|cpu, seed, depth| {
        for (outliers, ignoring) in [(1, 1), (3, COLUMNS / 2), (12, 2), (1, COLUMNS)] {
            let is_loud = |step: usize| step % 5 == 2 && step < 5 * outliers;
            let left = |row, step| if is_loud(step) && row != 3 { 6e4 } else { 1.0 };
            let right = |step, column| if is_loud(step) && column < ignoring { 0.0 } else { 1.0 };
            assert_eq!(Case::new(seed, DType::F16, depth, left, right).check(cpu)[0], Form::Holed);
        }
    });
}

#[test]
fn features_in_different_units_are_balanced() {
    sweep(|cpu, seed, depth| {
        let unit = |step: usize| 10f32.powi(step as i32 % 7 - 3);
        let case = Case::new(
            seed,
            DType::BF16,
            depth,
            |_, step| unit(step),
            |step, column| unit(column) / unit(step),
        );
        assert!(!case.check(cpu).contains(&Form::Floats));
        let balance = case.pack(cpu).balance(0, 0).unwrap().to_vec();
        assert!(
            balance
                .iter()
                .enumerate()
                .all(|(step, factor)| (0.1..10.0).contains(&(factor * unit(step) * 1e3)))
        );
    });
}

#[test]
fn weights_with_a_structure_stay_floats() {
    sweep(|cpu, seed, depth| {
        let left = |_, step: usize| if step.is_multiple_of(2) { 3e4 } else { 0.01 };
        let diagonal = |step: usize, column: usize| f32::from(step % 2 == column % 2);
        let one_step =
            |step: usize, column: usize| if step == 8 && column.is_multiple_of(2) { 1e-4 } else { 1.0 };
        for right in [&diagonal as &dyn Fn(usize, usize) -> f32, &one_step] {
            assert_eq!(Case::new(seed, DType::F16, depth, left, right).check(cpu)[..2], [Form::Floats; 2]);
        }
    });
}

#[test]
fn rows_and_columns_may_have_any_size() {
    sweep(|cpu, seed, depth| {
        let size = |index: usize| [0.0, 1e-30, 1e-17, 1e-9, 1.0, 1e9, 1e14, 1e30][index % 8];
        Case::new(seed, DType::BF16, depth, |row, _| size(row), ones).check(cpu);
        Case::new(seed, DType::BF16, depth, ones, |_, column| size(column / 9)).check(cpu);
        Case::new(seed, DType::F16, depth, |row, _| 2f32.powi(15 - 3 * row as i32), ones).check(cpu);
    });
}

#[test]
fn no_sum_overflows() {
    sweep(|cpu, seed, depth| {
        // Every row is parallel to every column, or opposite, and all their integers are rounded alike.
        let mut case = Case::new(seed, DType::F16, depth, ones, ones);
        for (at, value) in case.left.iter_mut().enumerate() {
            *value = if at / depth % 2 == 0 { 65504.0 } else { -1.0 - (at / depth) as f32 };
        }
        case.right.fill(65504.0);
        assert!(case.check(cpu).iter().all(|form| *form == Form::Dense));
    });
}

#[test]
fn infinities_and_nan_reach_only_their_own_sums() {
    sweep(|cpu, seed, depth| {
        let mut case = Case::new(seed, DType::F16, depth, ones, |_, column| f32::from(column != 9));
        case.right
            .iter_mut()
            .filter(|weight| **weight != 0.0)
            .for_each(|weight| *weight = 0.25f32.max(weight.abs()).copysign(*weight));
        for (row, step, value) in
            [(1, 5, f32::INFINITY), (4, 0, f32::NAN), (7, 2, f32::INFINITY), (7, depth - 1, -f32::INFINITY)]
        {
            case.left[row * depth + step] = value;
        }
        case.check(cpu);
        (case.right[3 * COLUMNS + 40], case.right[COLUMNS + 69]) = (f32::INFINITY, f32::NAN);
        assert!(case.check(cpu).contains(&Form::Floats));
    });
}

#[test]
fn neither_threads_nor_skipped_zeros_change_a_bit() {
    sweep(|cpu, seed, depth| {
        let left = |row: usize, step: usize| {
            if step == 7 { 6e4 } else { f32::from((step / 2 + row).is_multiple_of(9)) }
        };
        let mut case =
            Case::new(seed, DType::F16, depth, left, |step, column| f32::from((step, column) != (7, 20)));
        let packed = case.pack(cpu);
        let sums = case.sums(cpu, &packed);
        for threads in [1, 16] {
            let cpu = Cpu::with_isa(cpu.isa(), threads);
            assert_eq!(case.sums(&cpu, &case.pack(&cpu)), sums);
        }
        case.left[depth..].fill(1.0);
        assert_eq!(case.sums(cpu, &packed)[..COLUMNS], sums[..COLUMNS]);
    });
}
