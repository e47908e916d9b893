//! Activations of half values as maps of their 16 bits, with the results that arithmetic would give.

use half::{bf16, f16};

use super::catalogue::Activation;
use crate::access::operand::{BLOCK, Operand, for_each_piece};
use crate::access::staging::{narrow, widen};
use crate::access::uncached;
use crate::simd::Simd;
use crate::{Cpu, DType, Isa, Scratch, Slice, SliceMut, vectorized};

const PATTERNS: usize = 1 << 16;

/// A function's result for every value of a half type.
pub struct Table(Scratch);

impl Table {
    /// Whether making a table and looking `x` up in it beats computing.
    pub fn pays(activation: Activation, x: Slice) -> bool {
        x.dtype().is_half() && x.len() >= 8 * PATTERNS && !activation.is_cheap()
    }

    /// Tabulates `function`, which works in place on whole vectors, from one type to another.
    pub fn new(isa: Isa, from: DType, to: DType, function: impl Fn(&mut [f32])) -> Self {
        let mut entries = Scratch::new(PATTERNS * to.size() / size_of::<f32>());
        let blocks = bytemuck::cast_slice_mut(&mut entries).chunks_mut(BLOCK * to.size());
        let mut values = [0.0; BLOCK];
        for (first, block) in (0..PATTERNS).step_by(BLOCK).zip(blocks) {
            let patterns: [u16; BLOCK] = std::array::from_fn(|index| (first + index) as u16);
            widen(isa, Slice::from_bytes(from, bytemuck::cast_slice(&patterns)), &mut values);
            function(&mut values);
            narrow(isa, &values, SliceMut::from_bytes(to, block));
        }
        Self(entries)
    }

    fn entries<T: bytemuck::Pod>(&self) -> &[T; PATTERNS] {
        bytemuck::cast_slice(&self.0).try_into().expect("the table was made for this type")
    }

    /// Looks all of `x` up in a table of half values.
    pub fn forward(&self, cpu: &Cpu, x: Operand, y: SliceMut) {
        let entries = self.entries::<u16>();
        map_bits(cpu, x, y, |bits| entries[usize::from(bits)]);
    }

    /// Looks a block up in a table of float32 values.
    pub fn look_up(&self, x: Slice, results: &mut [f32]) {
        let entries = self.entries::<f32>();
        map_run(x.bytes(), results, |bits| entries[usize::from(bits)]);
    }
}

/// ReLU within one half type, on twice the lanes that float32 has and with no conversion.
pub fn relu(cpu: &Cpu, x: Operand, y: SliceMut) {
    let infinity = if y.dtype() == DType::F16 { f16::INFINITY.to_bits() } else { bf16::INFINITY.to_bits() };
    let quiet = 1 << (infinity.trailing_zeros() - 1);
    map_bits(cpu, x, y, move |bits| match (bits & 0x7fff) as i16 {
        size if size > infinity as i16 => bits | quiet,
        size if size > 0 && bits.cast_signed() < 0 => 0,
        _ => bits,
    });
}

fn map_bits(cpu: &Cpu, x: Operand, y: SliceMut, function: impl Fn(u16) -> u16 + Copy + Sync) {
    let streaming = uncached::pays(2 * y.as_slice().bytes().len());
    for_each_piece(cpu, y, |range, y| {
        let x = match x {
            Operand::Slice(x) => Some(x.range(range).bytes()),
            Operand::Output => None,
        };
        vectorized!(cpu.isa(), simd => map_piece(simd, streaming, x, y.bits(), function));
    });
}

#[inline(always)]
fn map_piece(
    simd: impl Simd,
    streaming: bool,
    x: Option<&[u8]>,
    y: &mut [u16],
    function: impl Fn(u16) -> u16 + Copy,
) {
    match x {
        Some(x) => uncached::write(
            simd,
            streaming,
            y,
            #[inline(always)]
            |start, y| map_run(&x[2 * start..][..2 * y.len()], y, function),
        ),
        None => {
            for bits in y {
                *bits = function(*bits);
            }
        }
    }
}

#[inline(always)]
fn map_run<T>(x: &[u8], y: &mut [T], function: impl Fn(u16) -> T) {
    for (y, &bytes) in y.iter_mut().zip(x.as_chunks().0) {
        *y = function(u16::from_ne_bytes(bytes));
    }
}
