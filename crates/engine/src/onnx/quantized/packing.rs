//! Small codes packed tightly into words, least significant bit first.

use halfwise_graph::DType;

use halfwise_kernels::halt;

use crate::Result;
use crate::cpu::loops::fill_with;
use crate::cpu::numeric::read;
use crate::onnx::movement::{lengths, spliced};
use crate::operator::{Loader, Operator, Routine, axis_index};

/// Each `group` codes are the digits of one number in base `radix`, which takes `bits`.
#[derive(Clone, Copy)]
struct Format {
    radix: u64,
    group: usize,
    bits: usize,
    word_bits: usize,
}

pub fn pack(node: &mut Loader) -> Result<Operator> {
    // Type inference has read it.
    node.attribute("output_type");
    let (axis, format) = (node.int("axis")?.unwrap_or(-1), Format::read(node, node.output_dtype(0)?)?);
    Operator::opaque(move |site| {
        let axis = axis_index(axis, site.shape(0).len())?;
        let words = format.words(site.shape(0)[axis]);
        Ok(along(site.shape(0), axis, words, move |codes, words| format.pack(codes, words)))
    })
}

pub fn unpack(node: &mut Loader) -> Result<Operator> {
    let (axis, format) = (node.int("axis")?.unwrap_or(-1), Format::read(node, node.dtype(0)?)?);
    let count = node.setting(1)?;
    Operator::opaque(move |site| {
        let (shape, count) = (site.shape(0), site.scalar(&count, "count")?.unwrap_or_default());
        let (axis, count) = (axis_index(axis, shape.len())?, lengths(&[count], "count")?[0]);
        let words = format.words(count);
        ensure!(
            shape[axis] == words,
            "{count} codes take {words} words, but axis {axis} of {shape:?} differs"
        );
        Ok(along(shape, axis, count, move |words, codes| format.unpack(words, codes)))
    })
}

/// Converts each line of the input along `axis` to a line of `len`, which starts as zeros.
fn along(
    shape: &[usize],
    axis: usize,
    len: usize,
    convert: impl Fn(&[u64], &mut [u64]) -> Result<()> + Send + Sync + 'static,
) -> Routine {
    let (input_len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    Routine::new([spliced(shape, axis, &[len])], move |io| {
        let (input, output) = (read::<u64>(io.cpu, io.input(0)), io.output(0));
        let mut lines = halt::filled(0, output.len());
        for (index, line) in lines.chunks_exact_mut(len).enumerate() {
            let source = input[index / inner * input_len * inner + index % inner..].iter().step_by(inner);
            convert(&source.take(input_len).copied().collect::<Vec<_>>(), line)?;
        }
        let line = |index: usize| index / (len * inner) * inner + index % inner;
        fill_with(io.cpu, output, |index| lines[line(index) * len + index / inner % len]);
        Ok(())
    })
}

impl Format {
    fn read(node: &mut Loader, word: DType) -> Result<Self> {
        ensure!(matches!(word, DType::U8 | DType::U32), "the words are {word}, but must be uint8 or uint32");
        let (radix, group) = match (node.int("bits")?, node.int("radix")?, node.int("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group @ 1..=62))
                if radix.checked_pow(group as u32).is_some() =>
            {
                (radix as u64, group as u32)
            }
            _ => bail!(
                "it needs either bits from 1 to 8, or a radix from 2 to 256 and a group_size that fits int64"
            ),
        };
        let bits = (radix.pow(group) - 1).ilog2() as usize + 1;
        Ok(Self { radix, group: group as usize, bits, word_bits: 8 * word.size() })
    }

    fn words(self, codes: usize) -> usize {
        codes.div_ceil(self.group).saturating_mul(self.bits).div_ceil(self.word_bits)
    }

    /// The word and the place in it of each bit of the group at `index`.
    fn places(self, index: usize) -> impl Iterator<Item = (usize, usize)> {
        (index * self.bits..(index + 1) * self.bits)
            .map(move |bit| (bit / self.word_bits, bit % self.word_bits))
    }

    fn pack(self, codes: &[u64], words: &mut [u64]) -> Result<()> {
        if let Some(code) = codes.iter().find(|&&code| code >= self.radix) {
            bail!("the code {code} is not below {}", self.radix)
        }
        for (index, digits) in codes.chunks(self.group).enumerate() {
            let number = digits.iter().rev().fold(0, |number, digit| number * self.radix + digit);
            for (bit, (word, place)) in self.places(index).enumerate() {
                words[word] |= (number >> bit & 1) << place;
            }
        }
        Ok(())
    }

    fn unpack(self, words: &[u64], codes: &mut [u64]) -> Result<()> {
        for (index, digits) in codes.chunks_mut(self.group).enumerate() {
            let bits =
                self.places(index).enumerate().map(|(bit, (word, place))| (words[word] >> place & 1) << bit);
            let (mut number, Self { radix, group, .. }) = (bits.sum::<u64>(), self);
            ensure!(number < radix.pow(group as u32), "{number} is not {group} digits in base {radix}");
            for digit in digits {
                (*digit, number) = (number % radix, number / radix);
            }
        }
        Ok(())
    }
}
