use super::*;
use crate::testing::{Array, Random, TestEpilogue, affordable, isas};
use crate::{DType, f16};

struct Weights {
    format: BlockFormat,
    codes: Vec<u8>,
    scales: Vec<f32>,
    zeros: Option<Vec<f32>>,
}

impl Weights {
    fn new(random: &mut Random, format: BlockFormat) -> Self {
        let (count, range) = (format.columns * format.blocks(), (1 << format.bits) as f32);
        let codes = (0..count * format.block_bytes()).map(|_| random.bits() as u8).collect();
        let is_half = random.bits() % 2 == 1;
        let mut draw = |convert: &dyn Fn(f32) -> f32| -> Vec<f32> {
            let values = random.values(count).into_iter().map(convert);
            values.map(|value| if is_half { f16::from_f32(value).to_f32() } else { value }).collect()
        };
        let scales = draw(&|value| value / range);
        let zeros = draw(&|value| (value.abs() * range * 4.0).floor() / 4.0);
        Self { format, codes, scales, zeros: (random.bits() % 2 == 1).then_some(zeros) }
    }

    fn value(&self, step: usize, column: usize) -> f64 {
        let BlockFormat { bits, block, .. } = self.format;
        let index = column * self.format.blocks() * block + step;
        let code = u32::from(self.codes[index * bits / 8]) >> (index * bits % 8) & ((1 << bits) - 1);
        let zero = self.zeros.as_ref().map_or((1 << (bits - 1)) as f32, |zeros| zeros[index / block]);
        (f64::from(code) - f64::from(zero)) * f64::from(self.scales[index / block])
    }

    fn multiply(&self, cpu: &Cpu, left: &Array, rows: usize, epilogue: Epilogue) -> Array {
        let dtype = left.slice().dtype();
        let packed =
            PackedBlocks::new(cpu, dtype, self.format, &self.codes, &self.scales, self.zeros.as_deref());
        let mut output = Array::unwritten(DType::F32, rows * self.format.columns);
        packed.multiply(cpu, left.slice(), rows, epilogue, output.slice_mut());
        output
    }

    /// Rounding to int16 moves a value by at most 2⁻¹⁶ of the greatest in its block.
    fn check(&self, random: &mut Random, left: &Array, rows: usize) {
        let (BlockFormat { depth, columns, block, .. }, values) = (self.format, left.to_f64());
        let loss = (depth + 4) as f64 * f64::from(f32::EPSILON);
        let step = if left.slice().dtype().is_half() { 1.01 * 2f64.powi(-16) } else { 0.0 };
        let sum = |index: usize| {
            let row = &values[index / columns * depth..][..depth];
            (0..).step_by(block).zip(row.chunks(block)).fold((0.0, 0.0), |mut totals, (first, values)| {
                let greatest = values.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
                for (at, value) in (first..).zip(values) {
                    let weight = self.value(at, index % columns);
                    totals.0 += value * weight;
                    totals.1 += weight.abs() * (value.abs() + greatest * step / loss);
                }
                totals
            })
        };
        let sums = Vec::from_iter((0..rows * columns).map(sum));
        let epilogue = TestEpilogue::new(random, DType::F32, columns, sums.len());
        for isa in isas() {
            let [alone, shared] = [1, 3]
                .map(|threads| self.multiply(&Cpu::with_isa(isa, threads), left, rows, epilogue.borrow()));
            let case = format!("{isa}, {rows} rows of {}, {:?}", left.slice().dtype(), self.format);
            shared.assert_close(&epilogue.expect(&sums, loss), &case);
            assert_eq!(alone.slice().bytes(), shared.slice().bytes(), "{case}");
        }
    }
}

#[test]
fn every_edge_of_tiles_and_blocks_matches_float64() {
    let mut random = Random(17);
    let shapes = [[0, 5], [5, 0], [1, 1], [16, 16], [31, 17], [48, 33], [130, 65], [600, 70]];
    for (bits, block) in [(4, 16), (4, 32), (4, 256), (8, 32), (8, 128), (2, 64)] {
        for ([depth, columns], dtype) in
            shapes.into_iter().flat_map(|it| [(it, DType::F16), (it, DType::F32)])
        {
            for &rows in affordable(&[0, 1, 2, 3, 15][..], if depth < 100 { &[1, 15] } else { &[] }) {
                let weights = Weights::new(&mut random, BlockFormat { depth, columns, bits, block });
                let left = random.array(dtype, rows * depth);
                weights.check(&mut random, &left, rows);
            }
        }
    }
}

#[test]
fn work_is_shared_along_rows_columns_and_depth() {
    let mut random = Random(18);
    let sizes = [[1, 200, 1100], [70, 100, 130], [3, 5000, 40]];
    for &[rows, depth, columns] in affordable(&sizes[..], &sizes[..1]) {
        for dtype in [DType::BF16, DType::F32] {
            let weights = Weights::new(&mut random, BlockFormat { depth, columns, bits: 4, block: 32 });
            let left = random.array(dtype, rows * depth);
            weights.check(&mut random, &left, rows);
        }
    }
}

#[test]
fn the_largest_sums_do_not_overflow() {
    let (mut random, format) = (Random(19), BlockFormat { depth: 512, columns: 3, bits: 8, block: 512 });
    for (code, zero) in [(255, 0.0), (0, 255.0)] {
        let weights =
            Weights { format, codes: vec![code; 3 * 512], scales: vec![1.0; 3], zeros: Some(vec![zero; 3]) };
        weights.check(&mut random, &Array::new(DType::F16, &[-3.0; 5 * 512]), 5);
    }
}

#[test]
fn rows_that_no_scale_suits_are_multiplied_as_floats() {
    let (mut random, format) = (Random(20), BlockFormat { depth: 64, columns: 20, bits: 4, block: 32 });
    let (weights, mut values) = (Weights::new(&mut random, format), random.values(5 * 64));
    (values[70], values[130]) = (f32::INFINITY, f32::NAN);
    values[3 * 64..4 * 64].iter_mut().for_each(|value| *value *= 1e-35);
    values[4 * 64..][..32].fill(0.0);
    let left = Array::new(DType::BF16, &values);
    let values = left.to_f64();
    let sum = |index: usize| {
        let terms = (0..64).map(|step| values[index / 20 * 64 + step] * weights.value(step, index % 20));
        (terms.clone().sum(), terms.map(f64::abs).sum::<f64>() * 1e-4)
    };
    let expected = Vec::from_iter((0..5 * 20).map(sum));
    for isa in isas() {
        let output =
            weights.multiply(&Cpu::with_isa(isa, 1), &left, 5, Epilogue::affine(&[1.0; 20], &[0.0; 20]));
        output.assert_close(&expected, isa.name());
    }
}
