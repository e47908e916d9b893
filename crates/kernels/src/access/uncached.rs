//! Writing an output that is too large for the cache straight to memory.
//!
//! An ordinary store first reads the line that it overwrites. A streaming store does not.

use bytemuck::Pod;

use crate::runtime::aligned::CACHE_LINE;
use crate::simd::Simd;

/// Traffic that the last-level cache of few CPUs would hold.
const BEYOND_CACHE: usize = 32 << 20;

/// Elements made at a time, few enough to stay in registers.
const BURST: usize = 32;

/// Whether to stream in a kernel that reads and writes this many bytes in all.
pub fn pays(bytes: usize) -> bool {
    bytes >= BEYOND_CACHE
}

/// Writes `target` by calling `fill` with parts of it, or stand-ins for them, and their first indices.
#[inline(always)]
pub fn write<S: Simd, T: Pod>(simd: S, streaming: bool, target: &mut [T], fill: impl Fn(usize, &mut [T])) {
    let len = target.len();
    let head_len = if streaming { target.as_ptr().align_offset(CACHE_LINE).min(len) } else { len };
    let (head, rest) = target.split_at_mut(head_len);
    let (bursts, tail) = rest.as_chunks_mut::<BURST>();
    for (start, part) in [(0, head), (len - tail.len(), tail)] {
        fill(start, part);
    }
    if bursts.is_empty() {
        return;
    }
    for (index, burst) in bursts.iter_mut().enumerate() {
        let mut values = [T::zeroed(); BURST];
        fill(head_len + index * BURST, &mut values);
        let (sources, _) = bytemuck::cast_slice::<T, u8>(&values).as_chunks();
        for (source, target) in sources.iter().zip(bytemuck::cast_slice_mut::<T, u8>(burst).as_chunks_mut().0)
        {
            // SAFETY: the head ends on a cache line, bursts are whole stores, and the fence follows the loop.
            unsafe { simd.stream(*source, target) }
        }
    }
    simd.fence_streams();
}

#[cfg(test)]
mod tests {
    use crate::{AlignedVec, Isa, vectorized};

    #[test]
    fn every_element_is_written_once_from_any_address() {
        let number = |start: usize, part: &mut [u16]| {
            part.iter_mut().zip(start + 1..).for_each(|(out, n)| *out += n as u16)
        };
        for isa in Isa::available() {
            for (offset, len) in (0..=32).flat_map(|offset| (0..=100).map(move |len| (offset, len))) {
                let mut memory = AlignedVec::<u16>::zeroed(200);
                vectorized!(isa, simd => super::write(simd, true, &mut memory[offset..][..len], number));
                let expected =
                    std::iter::repeat_n(0, offset).chain(1..=len as u16).chain(std::iter::repeat(0));
                assert!(memory.iter().copied().eq(expected.take(200)), "{len} from {offset}");
            }
        }
    }
}
