//! Right operands rearranged into the panels that a microkernel reads: once, or as they are used.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::balance;
use super::microkernel::{AnyMicrokernel, Job, Microkernel, PanelSource, Panels};
use crate::access::matrix::Matrix;
use crate::runtime::arena::Room;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::halt;
use crate::{AlignedVec, Cpu, DType, Isa, Scratch};

/// How a product's depth is cut into blocks. It depends on the depth and the microkernel alone, since
/// it fixes the order of the additions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DepthBlocks {
    depth: usize,
    /// The depth of every block but the last.
    pub size: usize,
    pub count: usize,
}

impl DepthBlocks {
    pub fn new(kernel: AnyMicrokernel, depth: usize) -> Self {
        let count = depth.div_ceil(kernel.geometry().block_depth).max(1);
        let size = depth.div_ceil(count).max(1).next_multiple_of(16);
        Self { depth, size, count: depth.div_ceil(size).max(1) }
    }

    pub fn range(self, index: usize) -> Range<usize> {
        index * self.size..self.depth.min((index + 1) * self.size)
    }
}

/// Matrices of one size, as right operands. Each is cut into depth blocks, and each block into
/// panels a tile wide, padded with zeros.
#[derive(Debug)]
pub struct PackedMatrices {
    isa: Isa,
    places: PanelPlaces,
    bytes: Room,
    /// For each matrix and step of the depth, if the microkernel wants it.
    balance: Option<AlignedVec<f32>>,
    is_finite: bool,
}

/// Where each panel lies: by matrix, then by block, then by its columns.
#[derive(Clone, Copy, Debug)]
struct PanelPlaces {
    kernel: AnyMicrokernel,
    blocks: DepthBlocks,
    columns: usize,
    width: usize,
    /// The panels in a block.
    panels: usize,
    /// The size of a panel in every block but the last, and in the last.
    panel_bytes: [usize; 2],
}

impl PanelPlaces {
    fn new(kernel: AnyMicrokernel, depth: usize, columns: usize) -> Self {
        let (blocks, width) = (DepthBlocks::new(kernel, depth), kernel.geometry().panel_width);
        let panel_bytes = [0, blocks.count - 1].map(|block| kernel.panel_bytes(blocks.range(block).len()));
        Self { kernel, blocks, columns, width, panels: columns.div_ceil(width), panel_bytes }
    }

    fn matrix_bytes(&self) -> usize {
        ((self.blocks.count - 1) * self.panel_bytes[0] + self.panel_bytes[1]) * self.panels
    }

    fn stride(&self, block: usize) -> usize {
        self.panel_bytes[usize::from(block + 1 == self.blocks.count)]
    }

    /// The bytes of some panels in one block of one matrix.
    fn span(&self, matrix: usize, block: usize, panels: Range<usize>) -> Range<usize> {
        let start = matrix * self.matrix_bytes() + block * self.panels * self.panel_bytes[0];
        start + panels.start * self.stride(block)..start + panels.end * self.stride(block)
    }
}

impl PackedMatrices {
    /// Rounds one matrix of `depth` rows to `dtype` and packs it.
    pub fn new(cpu: &Cpu, dtype: DType, source: Matrix, depth: usize, columns: usize) -> Self {
        Self::build(cpu, dtype, [1, depth, columns], &|panel| panel.pack(0, source, panel.columns()))
    }

    /// Packs `count` matrices of [gradients](Job::is_gradient), which lie side by side in `source`.
    pub(crate) fn of_gradients(
        cpu: &Cpu,
        source: Matrix,
        sizes @ [count, depth, columns]: [usize; 3],
    ) -> Self {
        let job = Job { is_gradient: true, ..Job::constant(cpu, source.data.dtype(), [depth, columns]) };
        Self::for_job(cpu, job, sizes, &|panel| {
            (0..count).for_each(|matrix| panel.pack(matrix, source.offset(matrix * columns), panel.columns()))
        })
    }

    /// Packs `count` matrices that `fill` supplies a panel at a time.
    pub(crate) fn build(
        cpu: &Cpu,
        dtype: DType,
        sizes @ [_, depth, columns]: [usize; 3],
        fill: &(dyn Fn(&mut PanelWriter) + Sync),
    ) -> Self {
        Self::for_job(cpu, Job::constant(cpu, dtype, [depth, columns]), sizes, fill)
    }

    fn for_job(
        cpu: &Cpu,
        job: Job,
        [count, depth, columns]: [usize; 3],
        fill: &(dyn Fn(&mut PanelWriter) + Sync),
    ) -> Self {
        let kernel = AnyMicrokernel::fastest(job);
        let places = PanelPlaces::new(kernel, depth, columns);
        let mut bytes = Room::zeroed(count * places.matrix_bytes());
        let (balance, is_finite) =
            (kernel.wants_balance().then(|| sample_balance(cpu, places, count, fill)), AtomicBool::new(true));
        if depth > 0 {
            let output = Disjoint::new((&mut bytes[..]).into());
            let purpose = Purpose::Pack { balance: balance.as_deref(), is_finite: &is_finite };
            cpu.for_each(places.panels, |panel| {
                fill(&mut PanelWriter { places, panel, purpose, output: &output })
            });
        }
        Self { isa: cpu.isa(), places, bytes, balance, is_finite: is_finite.into_inner() }
    }

    pub fn depth(&self) -> usize {
        self.places.blocks.depth
    }

    pub fn columns(&self) -> usize {
        self.places.columns
    }

    /// Reads back one column of the first matrix, as packing has rounded it.
    pub fn read_column(&self, column: usize, weights: &mut [f32]) {
        let PanelPlaces { kernel, blocks, width, .. } = self.places;
        for block in 0..blocks.count {
            let panel = &self.bytes[self.places.span(0, block, column / width..column / width + 1)];
            kernel.unpack(panel, column % width, self.balance(0, block), &mut weights[blocks.range(block)]);
        }
    }

    /// The microkernel that packed them, and so must multiply by them.
    pub(crate) fn kernel(&self) -> AnyMicrokernel {
        self.places.kernel
    }

    pub(crate) fn blocks(&self) -> DepthBlocks {
        self.places.blocks
    }

    /// Whether zero times any weight is zero.
    pub(crate) fn is_finite(&self) -> bool {
        self.is_finite
    }

    pub(crate) fn isa(&self) -> Isa {
        self.isa
    }

    /// What the rows that meet one block of one matrix must [come with](super::microkernel::Rows::balance).
    pub(crate) fn balance(&self, matrix: usize, block: usize) -> Option<&[f32]> {
        Some(&self.balance.as_ref()?[matrix * self.depth()..][self.blocks().range(block)])
    }

    /// The panels that hold `columns`, which start at a panel's edge, in one block of one matrix.
    pub(crate) fn panels(&self, matrix: usize, block: usize, columns: Range<usize>) -> Panels<'_> {
        let PanelPlaces { width, blocks, .. } = self.places;
        let panels = columns.start >> width.ilog2()..(columns.end + width - 1) >> width.ilog2();
        Panels {
            bytes: &self.bytes[self.places.span(matrix, block, panels.clone())],
            count: panels.len(),
            stride: self.places.stride(block),
            first_step: 0,
            depth: blocks.range(block).len(),
            unread_columns: panels.end * width - columns.end,
        }
    }
}

/// The balance of each matrix, judged by a few of its panels.
fn sample_balance(
    cpu: &Cpu,
    places: PanelPlaces,
    count: usize,
    fill: &(dyn Fn(&mut PanelWriter) + Sync),
) -> AlignedVec<f32> {
    let PanelPlaces { blocks, columns, width, .. } = places;
    // Each sample is read twice, and a narrow last panel would be a poor one.
    let (whole, len) = ((columns / width).max(1), count * blocks.depth);
    let samples = ((columns / 4).clamp(32, 64) / width).clamp(1, whole);
    let mut sizes = halt::filled(0.0f32, samples * len);
    let output = Disjoint::new((&mut sizes[..]).into());
    cpu.for_each(samples, |sample| {
        let purpose = Purpose::Measure { isa: cpu.isa(), start: sample * len };
        fill(&mut PanelWriter { places, panel: sample * whole / samples, purpose, output: &output });
    });
    let mut balance = AlignedVec::zeroed(len);
    for sample in sizes.chunks(len) {
        balance.iter_mut().zip(sample).for_each(|(total, size)| *total += size);
    }
    balance
        .chunks_mut(blocks.depth)
        .flat_map(|matrix| matrix.chunks_mut(blocks.size))
        .for_each(balance::normalise);
    balance
}

/// The same panel of each matrix being packed. It may be asked for twice.
pub(crate) struct PanelWriter<'a> {
    places: PanelPlaces,
    panel: usize,
    purpose: Purpose<'a>,
    output: &'a Disjoint<'a>,
}

#[derive(Clone, Copy)]
enum Purpose<'a> {
    /// The sizes of its rows are wanted, from `start` on.
    Measure {
        isa: Isa,
        start: usize,
    },
    Pack {
        balance: Option<&'a [f32]>,
        is_finite: &'a AtomicBool,
    },
}

impl PanelWriter<'_> {
    pub fn width(&self) -> usize {
        self.places.width
    }

    /// The columns that exist. The rest of the panel's width is padding.
    pub fn columns(&self) -> Range<usize> {
        self.panel * self.width()..self.places.columns.min((self.panel + 1) * self.width())
    }

    /// Packs the panel of one matrix, given as rows of the full width.
    pub fn store(&mut self, matrix: usize, values: &[f32]) {
        self.pack(matrix, Matrix::row_major(values.into(), self.width()), 0..self.width());
    }

    fn pack(&mut self, matrix: usize, weights: Matrix, columns: Range<usize>) {
        let PanelPlaces { kernel, blocks, .. } = self.places;
        for (block, steps) in (0..blocks.count).map(|block| (block, blocks.range(block))) {
            let place = matrix * blocks.depth + steps.start..matrix * blocks.depth + steps.end;
            let source = PanelSource { weights, steps, columns: columns.clone(), balance: None };
            match self.purpose {
                Purpose::Measure { isa, start } => {
                    // SAFETY: each sample has one writer.
                    balance::measure(isa, &source, unsafe {
                        self.output.claim(start + place.start..start + place.end)
                    });
                }
                Purpose::Pack { balance, is_finite } => {
                    // SAFETY: each panel has one writer.
                    let panel = unsafe {
                        self.output.claim(self.places.span(matrix, block, self.panel..self.panel + 1))
                    };
                    kernel.pack(&PanelSource { balance: balance.map(|all| &all[place]), ..source }, panel);
                    if !kernel.is_finite(panel) {
                        is_finite.store(false, Relaxed);
                    }
                }
            }
        }
    }
}

/// Working memory in which a task packs one block of a right operand after another.
pub(crate) struct PackingRoom {
    kernel: AnyMicrokernel,
    room: Scratch,
    /// For each step of the block that was last [balanced](Self::balance).
    balance: Option<Scratch>,
}

impl PackingRoom {
    /// For blocks of up to this size.
    pub fn new(kernel: AnyMicrokernel, depth: usize, columns: usize) -> Self {
        let bytes = columns.div_ceil(kernel.geometry().panel_width) * kernel.panel_bytes(depth);
        Self { kernel, room: Scratch::new(bytes.div_ceil(size_of::<f32>())), balance: None }
    }

    /// Has the next block balanced, as judged by its first panel, if the microkernel wants that.
    pub fn balance(&mut self, isa: Isa, weights: Matrix, steps: Range<usize>, columns: Range<usize>) {
        if self.kernel.wants_balance() {
            let columns = columns.start..columns.end.min(columns.start + self.kernel.geometry().panel_width);
            self.balance = None;
            let balance = self.balance.insert(Scratch::new(steps.len()));
            balance::measure(isa, &PanelSource { weights, steps, columns, balance: None }, balance);
            balance::normalise(balance);
        }
    }

    /// Packs a block, and gives its balance too. The sums of its padding are computed too, so that whole vectors can be read.
    pub fn pack(
        &mut self,
        weights: Matrix,
        steps: Range<usize>,
        columns: Range<usize>,
    ) -> (Panels<'_>, Option<&[f32]>) {
        let (width, stride) = (self.kernel.geometry().panel_width, self.kernel.panel_bytes(steps.len()));
        let count = columns.len().div_ceil(width);
        let bytes: &mut [u8] = &mut bytemuck::cast_slice_mut(&mut self.room)[..count * stride];
        for (index, first) in columns.clone().step_by(width).enumerate() {
            let panel = &mut bytes[index * stride..][..stride];
            let (columns, balance) = (first..columns.end.min(first + width), self.balance.as_deref());
            self.kernel.pack(&PanelSource { weights, steps: steps.clone(), columns, balance }, panel);
        }
        (
            Panels { bytes, count, stride, first_step: 0, depth: steps.len(), unread_columns: 0 },
            self.balance.as_deref(),
        )
    }
}
