//! Launching the kernels in `kernels/`: their sources, settings and arguments.

use halfwise_kernels::DType;
use halfwise_kernels::strided::Matrices;

use super::{Array, Operand, Recorder};
use crate::Result;
use crate::gpu::Settings;
use crate::nvidia::Address;
use crate::nvidia::nvrtc::Source;

macro_rules! source {
    ($name:literal) => {
        ($name, include_str!(concat!("../../kernels/", $name)))
    };
}
pub(super) use source;

const HEADERS: &[Source] = &[
    source!("activations.cuh"),
    source!("binary.cuh"),
    source!("common.cuh"),
    source!("epilogue.cuh"),
    source!("integers.cuh"),
    source!("operand.cuh"),
    source!("units.cuh"),
    source!("window.cuh"),
];

/// These four are as in the headers.
pub const BLOCK: usize = 256;
pub const WARP: usize = 32;
pub const LANES: usize = 8;
pub const MAX_RANK: usize = 6;

/// Kernels count in 32 bits, which is much faster than in 64.
pub const MAX_INDEX: usize = i32::MAX as usize;

#[derive(Clone, Copy)]
enum Access {
    Absent,
    Constant,
    Together,
    Repeated,
    Apart,
}

/// A launch in the making. The arguments are added in the order of the kernel's `Args`.
#[must_use]
pub struct Kernel {
    source: Source,
    settings: Settings,
    arguments: Vec<u8>,
    /// The largest count or offset among the arguments, and the most axes.
    largest: usize,
    rank: usize,
}

/// The elements that a thread takes at once, where they come in runs of `len`.
pub fn width(len: usize) -> usize {
    if len.is_multiple_of(LANES) { LANES } else { 1 }
}

impl Kernel {
    pub fn new(source: Source) -> Self {
        Self { source, settings: Vec::new(), arguments: Vec::new(), largest: 0, rank: 0 }
    }

    pub fn set(mut self, name: &'static str, value: impl Into<i32>) -> Self {
        self.settings.push((name, value.into()));
        self
    }

    pub fn set_count(self, name: &'static str, count: usize) -> Self {
        self.set(name, count as i32)
    }

    pub fn set_type(self, name: &'static str, dtype: DType) -> Self {
        self.set(name, dtype as i32)
    }

    /// Adds a value where a C struct would have it.
    pub fn bytes<const N: usize>(mut self, bytes: [u8; N]) -> Self {
        self.arguments.resize(self.arguments.len().next_multiple_of(N), 0);
        self.arguments.extend(bytes);
        self
    }

    pub fn address(self, address: Address) -> Self {
        self.bytes(address.to_ne_bytes())
    }

    /// Adds a pointer to each, or null.
    pub fn pointers<'a>(self, arrays: impl IntoIterator<Item = impl Into<Option<&'a Array>>>) -> Self {
        arrays.into_iter().map(Into::into).fold(self, |mut kernel, array| {
            kernel.largest = kernel.largest.max(array.map_or(0, Array::len));
            kernel.address(array.map_or(0, Array::start))
        })
    }

    pub fn counts(self, counts: impl IntoIterator<Item = usize>) -> Self {
        counts.into_iter().fold(self, |mut kernel, count| {
            kernel.largest = kernel.largest.max(count);
            kernel.bytes((count as u32).to_ne_bytes())
        })
    }

    pub fn float(self, value: f32) -> Self {
        self.bytes(value.to_ne_bytes())
    }

    /// Adds an `Operand`, and sets `name` to its form.
    pub fn operand<'a>(self, name: &'static str, operand: impl Into<Operand<'a>>) -> Self {
        let (kernel, form) = self.unnamed_operand(operand.into());
        kernel.set(name, form)
    }

    /// Adds an `Operand`, and gives its form.
    pub fn unnamed_operand(self, operand: Operand) -> (Self, i32) {
        match operand {
            Operand::Absent => self.strided(Access::Absent, None, 0.0),
            Operand::Constant(value) => self.strided(Access::Constant, None, value),
            Operand::Array(array) => self.strided(access(array), Some(array), 0.0),
        }
    }

    /// Adds the `Matrices` of so many columns that lie in a dense array, and gives their form.
    pub fn matrices(mut self, matrices: Option<(&Array, Matrices)>, columns: usize) -> (Self, i32) {
        let Some((array, matrices)) = matrices else {
            let (kernel, form) = self.strided(Access::Absent, None, 0.0);
            return (kernel.counts([0, 0]), form);
        };
        self.largest = self.largest.max(array.len());
        let is_in_vectors = columns.is_multiple_of(LANES)
            && matches!(access(&array.through(matrices.view(2, columns))), Access::Together);
        let access = if is_in_vectors { Access::Together } else { Access::Apart };
        let (kernel, form) = self.strided(access, Some(&array.through(matrices.origins)), 0.0);
        (kernel.counts([matrices.row_stride, matrices.column_stride]), form)
    }

    fn strided(mut self, access: Access, array: Option<&Array>, constant: f32) -> (Self, i32) {
        let mut axes: Vec<_> = array.iter().flat_map(|array| array.view.axes().rev()).collect();
        let reach =
            axes.iter().map(|&(len, stride)| len.saturating_sub(1).saturating_mul(stride.unsigned_abs()));
        self.largest = self.largest.max(reach.fold(0, usize::saturating_add));
        self.rank = self.rank.max(axes.len());
        let form =
            array.map_or(0, |array| array.dtype as i32) | (access as i32) << 4 | (axes.len() as i32) << 8;
        axes.resize(MAX_RANK, (1, 0));
        self = self.pointers([array]).float(constant);
        for (len, stride) in axes {
            let [magic, shift] = reciprocal(len);
            self = self.counts([len]).bytes(magic.to_ne_bytes()).bytes(shift.to_ne_bytes());
            self = self.bytes((stride as i32).to_ne_bytes());
        }
        (self.aligned(), form)
    }

    /// Ends a struct that holds a pointer.
    pub fn aligned(mut self) -> Self {
        self.arguments.resize(self.arguments.len().next_multiple_of(size_of::<Address>()), 0);
        self
    }

    /// Records the launch, with at least this many threads. With none, it does nothing.
    pub fn record(self, recorder: &mut Recorder, threads: usize) -> Result<()> {
        let Self { source, settings, arguments, largest, rank } = self.aligned();
        let (context, blocks) = (&recorder.gpu.context, threads.div_ceil(BLOCK));
        if threads == 0 {
            return Ok(());
        }
        if largest.max(blocks) > MAX_INDEX {
            return Err(error!(
                "a tensor spans {largest} elements, but the GPU kernels take {MAX_INDEX}; split the batch"
            ));
        }
        if rank > MAX_RANK {
            return Err(error!(
                "a tensor has {rank} axes that cannot be merged, but the GPU kernels take {MAX_RANK}"
            ));
        }
        let function = recorder.gpu.kernel(source, HEADERS, settings)?;
        recorder
            .push(move |stream| context.launch(function, [blocks as u32, BLOCK as u32], &arguments, stream));
        Ok(())
    }
}

/// How the elements from any multiple of [`LANES`] on lie in memory.
fn access(array: &Array) -> Access {
    let mut axes = array.view.axes().rev().peekable();
    let (len, stride) = axes.next().unwrap_or((1, 0));
    let is_aligned = |elements: isize| (elements.unsigned_abs() * array.dtype.size()).is_multiple_of(16);
    match stride {
        _ if axes.peek().is_some() && !len.is_multiple_of(LANES) => Access::Apart,
        0 => Access::Repeated,
        1 if array.dtype.is_vectorised()
            && array.start().is_multiple_of(16)
            && axes.all(|it| is_aligned(it.1)) =>
        {
            Access::Together
        }
        _ => Access::Apart,
    }
}

/// The `magic` and `shift` for which `(high half of n × magic + n) >> shift` is `n / len`, for any `n` below 2³¹.
fn reciprocal(len: usize) -> [u32; 2] {
    let len = len.clamp(1, MAX_INDEX) as u64;
    let shift = len.next_power_of_two().ilog2();
    [(((1 << shift) - len) * (1 << 32) / len + 1) as u32, shift]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reciprocals_divide_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (1..2000).chain([(1 << 30) + 1, MAX_INDEX]) {
            let [magic, shift] = reciprocal(len);
            let last_multiple = MAX_INDEX / len * len;
            for n in [0, len - 1, len, last_multiple - 1, last_multiple, MAX_INDEX, random.usize(..MAX_INDEX)]
            {
                let high = ((n as u64 * u64::from(magic)) >> 32) as u32;
                assert_eq!((high + n as u32) >> shift, (n / len) as u32, "{n} / {len}");
            }
        }
    }
}
