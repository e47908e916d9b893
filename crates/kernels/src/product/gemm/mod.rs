//! Matrix products: packed, cache-blocked, register-tiled and threaded.
//!
//! A task owns a block of the output. For each block of the depth it gathers its rows of the left
//! operand once, and has a microkernel multiply them by the right operand's panels. Sums leave through
//! the [`Epilogue`] while still in L1.

mod deep;
mod operands;
mod task;
#[cfg(test)]
mod tests;

pub(crate) use operands::{Origin, Products};
pub use operands::{Right, Sizes};
use task::Task;

use super::epilogue::{Destination, Epilogue};
use super::microkernel::{AnyMicrokernel, GROUP_COLUMNS, Geometry, Job, Microkernel};
use super::packed::DepthBlocks;
pub use super::packed::PackedMatrices;
pub use crate::access::matrix::Matrix;
use crate::runtime::split::{Cut, TaskGrid};
use crate::{Cpu, DType, SliceMut};

/// Float32 values of the left operand, and of unfinished sums, that a task keeps in L2.
const LEFT_BUDGET: usize = 32 << 10;
const SUMS_BUDGET: usize = 64 << 10;
const MAX_TASK_ROWS: usize = 120;
/// Fewer rows than this wait for their weights, and take no less time.
const STREAMING_ROWS: usize = 8;
/// The rows and the columns below which a task's share of reading the other operand starts to tell.
pub(crate) const LEAST_TASK: [usize; 2] = [48, 512];

/// Multiplies each matrix that `left` yields by its right operand, into `[products, rows, columns]`.
pub fn matmul<'a>(
    cpu: &Cpu,
    sizes: Sizes,
    left: &(dyn Fn(usize) -> Matrix<'a> + Sync),
    right: Right,
    epilogue: Epilogue,
    output: SliceMut,
) {
    let origin = Origin::Matrices(left);
    let left = |product, rows, depth, target: &mut [f32], stride| {
        left(product).read(cpu.isa(), rows, depth, target, stride);
        true
    };
    Products { sizes, left: &left, origin, right, side_by_side: false }.run(cpu, epilogue, output);
}

/// As many multiply-adds as take the time that these products do.
pub(crate) fn work(Sizes { products, rows, depth, columns }: Sizes) -> usize {
    (products * rows.max(STREAMING_ROWS) * columns).saturating_mul(depth + 16)
}

impl Products<'_, '_, '_> {
    pub(crate) fn run(&self, cpu: &Cpu, epilogue: Epilogue, output: SliceMut) {
        let Sizes { products, rows, depth, columns } = self.sizes;
        assert_eq!(output.len(), epilogue.output_len(if self.side_by_side { rows } else { products * rows }));
        assert_eq!(epilogue.scale.len(), if self.side_by_side { products * columns } else { columns });
        if output.is_empty() {
            return;
        }
        let kernel = match self.right {
            Right::Packed(packed) => {
                assert_eq!((packed.isa(), packed.depth(), packed.columns()), (cpu.isa(), depth, columns));
                packed.kernel()
            }
            Right::Plain(matrices) => {
                let dtypes = [self.origin.dtype(), matrices(0).data.dtype(), output.dtype()];
                AnyMicrokernel::fastest(Job::computed(cpu, dtypes, [rows.min(MAX_TASK_ROWS), depth, columns]))
            }
            Right::Encoded(_) => {
                AnyMicrokernel::fastest(Job::computed(cpu, [DType::F32; 3], [rows, depth, columns]))
            }
        };
        let (blocks, Geometry { tile_rows, panel_width, .. }) =
            (DepthBlocks::new(kernel, depth), kernel.geometry());
        if let Some(parts) = deep::parts(self.sizes, blocks) {
            return deep::run(
                self,
                cpu,
                (kernel, blocks),
                parts,
                &Destination::new(cpu.isa(), epilogue, output),
            );
        }
        let most_rows = (LEFT_BUDGET / blocks.size).min(MAX_TASK_ROWS).next_multiple_of(tile_rows);
        let row_cut = Cut::new(rows, 1, most_rows);
        let most_columns = if blocks.count > 1 { SUMS_BUDGET / row_cut.longest() } else { usize::MAX };
        // Zeros are skipped only in whole groups, and never in a single tile.
        let unit = if columns.is_multiple_of(GROUP_COLUMNS) && rows > tile_rows {
            GROUP_COLUMNS
        } else {
            panel_width
        };
        let column_cut = Cut::new(columns, unit, most_columns);
        let grid = TaskGrid { products, rows: row_cut, columns: column_cut }.refined(
            cpu.threads(),
            work(self.sizes),
            LEAST_TASK,
        );
        let destination = Destination::new(cpu.isa(), epilogue, output);
        cpu.for_each(grid.tasks(), |index| {
            let (product, rows, columns) = grid.task(index);
            Task { products: self, kernel, blocks, own_blocks: 0..blocks.count, product, rows, columns }
                .run(&destination);
        });
    }
}
