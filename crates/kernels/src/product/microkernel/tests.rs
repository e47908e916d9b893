//! What every declared microkernel must do.

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::panels::{GROUP_COLUMNS, Panels, Prefetch};
use crate::access::matrix::Matrix;
use crate::elementwise::cast::{Number, cast, scalar};
use crate::testing::{Random, affordable, isas};
use crate::{AlignedVec, Cpu, DType, Isa, Slice, SliceMut};

const TYPES: [DType; 5] = [DType::F16, DType::BF16, DType::F32, DType::I8, DType::U8];
/// What sums hold where nothing may be written.
const UNTOUCHED: f64 = 12345.0;

/// Tests `K` on every job that it accepts here, with every form of rows that it takes.
pub(super) fn check<K: Microkernel<Sum: Number>>() {
    let mut sets: Vec<Isa> = isas().into_iter().flat_map(|isa| [isa, isa.with_half_sums()]).collect();
    sets.dedup();
    for (isa, dtype) in sets.into_iter().flat_map(|isa| TYPES.map(|dtype| (isa, dtype))) {
        for job in [true, false].map(|is_constant| Job {
            isa,
            dtype,
            is_constant,
            is_gradient: false,
            int16_sizes: Some([1024; 3]),
            int16_depth: usize::MAX,
        }) {
            let Some(kernel) = K::for_job(job) else { continue };
            let in_place = TYPES.into_iter().filter(|&dtype| kernel.reads_in_place(dtype));
            let gathered = [DType::F32, DType::F16].into_iter().filter(|_| dtype.is_float());
            for [stored, origin] in
                in_place.map(|dtype| [dtype; 2]).chain(gathered.map(|it| [DType::F32, it]))
            {
                Bench { kernel, job, stored, origin }.check();
            }
        }
    }
}

/// A microkernel, and the types in which its rows are stored and from which they came.
struct Bench<K> {
    kernel: K,
    job: Job,
    stored: DType,
    origin: DType,
}

/// The operands of one product, which the types hold exactly.
struct Case {
    /// Row by row, and column by column.
    left: Vec<f64>,
    right: Vec<f64>,
    rows: usize,
    depth: usize,
    columns: usize,
    /// Steps of the weights that are packed but not multiplied, before and after the others.
    skipped: [usize; 2],
}

impl Case {
    fn packed_depth(&self) -> usize {
        self.skipped[0] + self.depth + self.skipped[1]
    }
}

impl<K: Microkernel<Sum: Number>> Bench<K> {
    fn check(&self) {
        let Geometry { tile_rows, panel_width: width, block_depth } = self.kernel.geometry();
        assert!(width.is_power_of_two() && width <= GROUP_COLUMNS);
        let (mut random, depths) = (Random(9), [0, 1, 2, 3, 4, 5, 31, 70]);
        let widths = [1, width / 2, width / 2 + 1, width, width + 1, GROUP_COLUMNS];
        for rows in (1..=2 * tile_rows + 1).step_by(affordable(1, 5)) {
            for (index, depth) in depths.into_iter().enumerate() {
                let skipped = if index % 3 == rows % 3 { [width, 3] } else { [0, 0] };
                self.check_sums(&self.case(&mut random, [rows, depth, widths[(rows + index) % 6]], skipped));
            }
        }
        self.check_sums(&self.case(&mut random, [3, block_depth.min(1000) + 1, width], [0, 0]));
        let mut case = self.case(&mut random, [tile_rows + 9, 37, GROUP_COLUMNS], [0, 0]);
        case.left.iter_mut().filter(|_| random.bits() % 8 > 0).for_each(|value| *value = 0.0);
        self.check_sums(&case);
        if self.job.dtype.is_float() {
            self.check_infinities(case);
        }
    }

    fn case(&self, random: &mut Random, [rows, depth, columns]: [usize; 3], skipped: [usize; 2]) -> Case {
        let mut draw = |dtype: DType, len: usize| {
            let range = if dtype.is_float() { 1.0 } else { 256.0 };
            let values: Vec<f64> =
                random.values(len).into_iter().map(|value| f64::from(value * range)).collect();
            let mut rounded = vec![0.0; len];
            let stored = self.store(dtype, &values);
            cast(&self.cpu(), Slice::from_bytes(dtype, &stored), (&mut rounded[..]).into(), false);
            rounded
        };
        let left = draw(self.origin, rows * depth);
        let right = draw(self.job.dtype, (skipped[0] + depth + skipped[1]) * columns);
        Case { left, right, rows, depth, columns, skipped }
    }

    /// The sums are within the microkernel's bound, and the same when each row is a block by itself.
    fn check_sums(&self, case: &Case) {
        let name = format!(
            "{:?}, {} from {}: {:?}",
            self.job,
            self.stored,
            self.origin,
            [case.rows, case.depth, case.columns]
        );
        let sums = self.sums(case);
        for (index, sums) in sums.chunks(case.columns).enumerate() {
            let row = &case.left[index * case.depth..][..case.depth];
            for (column, sum) in sums.iter().enumerate() {
                let whole = &case.right[column * case.packed_depth()..][..case.packed_depth()];
                // The weights that are not multiplied come last, since they may share a scale with the others.
                let column = &[&whole[case.skipped[0]..], &whole[..case.skipped[0]]].concat();
                let exact: f64 = row.iter().zip(column).map(|(a, b)| a * b).sum();
                assert!(
                    (sum - exact).abs() <= self.kernel.error_bound(row, column),
                    "{name}: {sum} is not {exact}"
                );
            }
            if index % 7 == 0 {
                let alone = Case { left: row.to_vec(), right: case.right.clone(), rows: 1, ..*case };
                assert_eq!(self.sums(&alone), sums, "{name}");
            }
        }
    }

    /// An infinity in a row spoils that row alone, and one among the weights is noticed.
    fn check_infinities(&self, mut case: Case) {
        let before = self.sums(&case);
        case.left[5] = f64::INFINITY;
        let after = self.sums(&case);
        assert!(after[..case.columns].iter().all(|sum| !sum.is_finite()));
        assert_eq!(after[case.columns..], before[case.columns..]);
        let panel_bytes = self.kernel.panel_bytes(case.depth);
        assert!(self.kernel.is_finite(&self.pack(&case)[..panel_bytes]));
        case.right[5] = f64::INFINITY;
        assert!(!self.kernel.is_finite(&self.pack(&case)[..panel_bytes]));
    }

    fn cpu(&self) -> Cpu {
        Cpu::with_isa(self.job.isa, 1)
    }

    fn store(&self, dtype: DType, values: &[f64]) -> AlignedVec<u8> {
        let mut bytes = AlignedVec::zeroed(values.len() * dtype.size());
        cast(&self.cpu(), values.into(), SliceMut::from_bytes(dtype, &mut bytes), false);
        bytes
    }

    fn pack(&self, case: &Case) -> AlignedVec<u8> {
        let (width, depth) = (self.kernel.geometry().panel_width, case.packed_depth());
        let (stored, size) = (self.store(self.job.dtype, &case.right), self.kernel.panel_bytes(depth));
        let weights = Matrix::row_major(Slice::from_bytes(self.job.dtype, &stored), depth).transposed();
        let mut bytes = AlignedVec::zeroed(case.columns.div_ceil(width) * size);
        bytes.fill(0xff);
        for (panel, first) in bytes.chunks_mut(size.max(1)).zip((0..case.columns).step_by(width)) {
            let columns = first..case.columns.min(first + width);
            self.kernel.pack(&PanelSource { weights, steps: 0..depth, columns, balance: None }, panel);
        }
        bytes
    }

    /// The product, made in two strips. It checks that nothing else is written, and that sums accumulate.
    fn sums(&self, case: &Case) -> Vec<f64> {
        let (kernel, &Case { rows: count, depth, columns, .. }) = (self.kernel, case);
        let (width, packed) = (kernel.geometry().panel_width, self.pack(case));
        let padded = columns.next_multiple_of(width);
        let panels = Panels {
            bytes: &packed,
            count: padded / width,
            stride: kernel.panel_bytes(case.packed_depth()),
            first_step: case.skipped[0],
            depth,
            unread_columns: padded - columns,
        };
        let spaced = (0..count).flat_map(|row| [&case.left[row * depth..][..depth], &[f64::NAN]].concat());
        let stored = self.store(self.stored, &spaced.collect::<Vec<_>>());
        let values = Slice::from_bytes(self.stored, &stored);
        let rows = Rows {
            values,
            count,
            depth,
            stride: depth + 1,
            origin: self.origin,
            may_skip_zeros: true,
            balance: None,
        };
        let (prepared, stride) = (kernel.prepare(&rows), padded + 1);
        let mut sums = vec![scalar::<f64, K::Sum>(UNTOUCHED, false); count * stride];
        let [once, twice] = [false, true].map(|accumulate| {
            for part in [0..count / 3, count / 3..count].into_iter().filter(|part| !part.is_empty()) {
                let strip =
                    &mut Strip { sums: &mut sums[part.start * stride..], rows: part, stride, accumulate };
                kernel.multiply(&rows, &prepared, &panels, strip, &mut Prefetch::new(panels, panels, 1));
            }
            let sums: Vec<f64> = sums.iter().map(|&sum| scalar(sum, false)).collect();
            assert!(sums.chunks(stride).all(|row| row[padded] == UNTOUCHED));
            sums.chunks(stride).flat_map(|row| &row[..columns]).copied().collect::<Vec<_>>()
        });
        assert!(once.iter().zip(twice).all(|(once, twice)| 2.0 * once == twice || once.is_nan()));
        once
    }
}
