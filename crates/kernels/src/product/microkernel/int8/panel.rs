//! How a panel of int8 weights is laid out.
//!
//! A *line* has a quad of neighbouring steps for each column. A panel is a header, a line for each quad
//! of the depth, and on CPUs that saturate, room for some extra lines and the quad that each belongs to.
//!
//! Two weights times bytes of up to 255 fit 16 bits if their sum is within ±128. Trained weights seldom
//! sum to more. Where they do, the second moves to an extra line, which meets the same quad of each row.
//! A panel with too many such lines is left as it is, for a slower loop that cannot saturate.

use std::ops::Range;

use crate::access::matrix::Matrix;
use crate::product::microkernel::interface::PanelSource;
use crate::runtime::aligned::CACHE_LINE;

pub const QUAD: usize = 4;
/// With one extra line for every so many, the two loops take about equally long.
const LINES_FOR_EACH_EXTRA: usize = 4;
/// In place of the number of extra lines.
const NOT_SPLIT: u32 = u32::MAX;

type Quad = [i8; QUAD];

#[derive(Clone, Copy)]
pub struct Layout {
    pub width: usize,
    pub splits_pairs: bool,
}

/// Some of a panel's depth.
pub struct Weights<'a> {
    pub lines: &'a [u8],
    pub extra_lines: &'a [u8],
    /// For each extra line, its quad in the whole panel, where `lines` start at `first_quad`.
    pub extra_quads: &'a [u32],
    pub first_quad: usize,
    pub cannot_saturate: bool,
}

impl Layout {
    pub fn panel_bytes(self, depth: usize) -> usize {
        let lines = depth.div_ceil(QUAD);
        (self.header_bytes(lines) + (lines + self.room(lines)) * self.line_bytes())
            .next_multiple_of(CACHE_LINE)
    }

    fn line_bytes(self) -> usize {
        self.width * QUAD
    }

    fn room(self, lines: usize) -> usize {
        if self.splits_pairs { lines / LINES_FOR_EACH_EXTRA } else { 0 }
    }

    /// The number of lines, that of the extra ones, and their quads.
    fn header_bytes(self, lines: usize) -> usize {
        ((2 + self.room(lines)) * size_of::<u32>()).next_multiple_of(CACHE_LINE)
    }

    pub fn pack(self, PanelSource { weights, steps, columns, .. }: &PanelSource, panel: &mut [u8]) {
        let count = steps.len().div_ceil(QUAD);
        let (header, body) = panel.split_at_mut(self.header_bytes(count));
        let (lines, extra_lines) = bytemuck::cast_slice_mut::<_, Quad>(body).split_at_mut(count * self.width);
        for (line, first) in lines.chunks_mut(self.width).zip(steps.clone().step_by(QUAD)) {
            interleave(*weights, first..steps.end.min(first + QUAD), columns.clone(), line);
        }
        let (counts, extra_quads) = bytemuck::cast_slice_mut::<_, u32>(header).split_at_mut(2);
        counts.copy_from_slice(&[u32::try_from(count).expect("the depth fits in memory"), NOT_SPLIT]);
        let is_risky = |line: &[Quad]| {
            line.as_flattened().as_chunks().0.iter().fold(false, |any, pair| any | could_saturate(pair))
        };
        if !self.splits_pairs
            || lines.chunks(self.width).filter(|line| is_risky(line)).count() > self.room(count)
        {
            return;
        }
        counts[1] = 0;
        let risky = (0..).zip(lines.chunks_mut(self.width)).filter(|(_, line)| is_risky(line));
        for ((quad, line), extra) in risky.zip(extra_lines.chunks_mut(self.width)) {
            let [pairs, extra_pairs] =
                [line, extra].map(|line| line.as_flattened_mut().as_chunks_mut::<2>().0);
            for (pair, extra) in pairs.iter_mut().zip(extra_pairs) {
                *extra = [0, if could_saturate(pair) { std::mem::take(&mut pair[1]) } else { 0 }];
            }
            extra_quads[counts[1] as usize] = quad;
            counts[1] += 1;
        }
    }

    #[inline]
    pub fn read(self, panel: &[u8], quads: Range<usize>) -> Weights<'_> {
        let header: &[u32] = bytemuck::cast_slice(panel);
        let (count, cannot_saturate) = (header[0] as usize, header[1] != NOT_SPLIT);
        let extra_quads = if cannot_saturate { &header[2..][..header[1] as usize] } else { &[] };
        let [from, to] =
            [quads.start, quads.end].map(|end| extra_quads.partition_point(|&quad| (quad as usize) < end));
        let body = &panel[self.header_bytes(count)..];
        let lines =
            |range: Range<usize>| &body[range.start * self.line_bytes()..range.end * self.line_bytes()];
        Weights {
            first_quad: quads.start,
            lines: lines(quads),
            extra_lines: lines(count + from..count + to),
            extra_quads: &extra_quads[from..to],
            cannot_saturate,
        }
    }
}

#[inline]
fn could_saturate(&[first, second]: &[i8; 2]) -> bool {
    (i16::from(first) + i16::from(second)).abs() > 128
}

/// Makes a line of up to a quad of `steps`, with zeros for what is missing.
fn interleave(weights: Matrix, steps: Range<usize>, columns: Range<usize>, line: &mut [Quad]) {
    let values = weights.data.typed::<i8>();
    let row = |step: usize| {
        &values[(steps.start + step) * weights.row_stride + columns.start * weights.column_stride..]
    };
    if steps.len() == QUAD && columns.len() == line.len() && weights.column_stride == 1 {
        // In this form it compiles to a few shuffles.
        let [a, b, c, d] = [0, 1, 2, 3].map(|step| &row(step)[..line.len()]);
        return (0..line.len())
            .for_each(|column| line[column] = [a[column], b[column], c[column], d[column]]);
    }
    line.fill([0; QUAD]);
    for step in 0..steps.len() {
        let row = row(step).iter().step_by(weights.column_stride.max(1));
        line[..columns.len()].iter_mut().zip(row).for_each(|(quad, &weight)| quad[step] = weight);
    }
}
