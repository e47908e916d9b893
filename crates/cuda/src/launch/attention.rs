//! Attention in one kernel, which stores no scores.

use halfwise_kernels::attention::{Adjustment, Attention, HeadSizes, Source};

use super::kernel::{BLOCK, Kernel, source};
use super::{Array, Recorder};
use crate::Result;

/// These are as in `attention.cu`.
const TILE: usize = 64;
const LINE: usize = 16;
const MAX_ROWS: usize = 4;
const MAX_SLABS: usize = 2;
const CHANGES: [&str; 6] = ["CHANGE_0", "CHANGE_1", "CHANGE_2", "CHANGE_3", "CHANGE_4", "CHANGE_5"];

pub(crate) const MAX_ADJUSTMENTS: usize = CHANGES.len();
/// With fewer blocks than a large GPU has multiprocessors, each takes fewer queries.
const ENOUGH_BLOCKS: usize = 128;

/// The keys that each query sees.
pub(crate) struct Band {
    /// For each sequence of the batch, the position of its first query and the number of its keys.
    pub sequences: Vec<[usize; 2]>,
    /// Whether a query sees no key after its own position.
    pub is_causal: bool,
    /// The most keys that a query sees, which are the last.
    pub window: Option<usize>,
}

impl Recorder<'_> {
    /// The sources number the `inputs`. Without a band, every key is visible.
    pub fn attention(
        &mut self,
        attention: &Attention,
        band: Option<&Band>,
        inputs: &[Array],
        output: &Array,
    ) -> Result<()> {
        let HeadSizes { heads, queries, keys, depth, value_depth } = attention.sizes;
        let slabs = value_depth.div_ceil(TILE).min(MAX_SLABS);
        let blocks = |rows: usize| heads * queries.div_ceil(LINE * rows) * value_depth.div_ceil(TILE * slabs);
        let rows = if queries > LINE && blocks(MAX_ROWS) >= ENOUGH_BLOCKS { MAX_ROWS } else { 1 };

        let of = |source: &Source| (&inputs[source.input], source.matrices.clone());
        let by_token = |key: &Source| (&inputs[key.input], key.matrices.clone().transposed());
        let past = attention.past.as_ref();
        let mut kernel = Kernel::new(source!("attention.cu"));
        for (name, matrices, columns) in [
            ("QUERY", Some(of(&attention.query)), depth),
            ("KEY", Some(by_token(&attention.key)), depth),
            ("VALUE", Some(of(&attention.value)), value_depth),
            ("PAST_KEY", past.map(|past| by_token(&past.key)), depth),
            ("PAST_VALUE", past.map(|past| of(&past.value)), value_depth),
            ("SINKS", attention.sinks.as_ref().map(of), 1),
            ("OUTPUT", Some((output, attention.output.clone())), 1),
        ] {
            let (with, form) = kernel.matrices(matrices, columns);
            kernel = with.set(name, form);
        }
        for (index, name) in CHANGES.into_iter().enumerate() {
            let (change, mask, constant) = attention.adjustments.get(index).map_or((0, None, 0.0), parts);
            let (with, form) = kernel.matrices(mask.map(of), 1);
            kernel = with.set(name, change | form << 3).float(constant).aligned();
        }

        let table = |band: &Band| Vec::from_iter(band.sequences.as_flattened().iter().map(|&it| it as i32));
        let sequences = band.map(|band| self.upload(table(band)[..].into())).transpose()?;
        let (count, is_causal, window) =
            band.map_or((1, false, None), |band| (band.sequences.len(), band.is_causal, band.window));
        kernel
            .set_count("ROWS", rows)
            .set_count("SLABS", slabs)
            .set("ZEROED", attention.zeroed as i32)
            .pointers([sequences.as_ref()])
            .address(self.alarms)
            .counts([heads / count, queries, keys, past.map_or(0, |past| past.keys), depth, value_depth])
            .counts([is_causal.into(), window.unwrap_or(keys).min(keys)])
            .float(attention.scale as f32)
            .record(self, blocks(rows) * BLOCK)
    }
}

/// Its place in the kernel's `Change`, its mask and its constant.
fn parts(adjustment: &Adjustment) -> (i32, Option<&Source>, f32) {
    match adjustment {
        Adjustment::Scale(factor) => (1, None, *factor as f32),
        Adjustment::Tanh => (2, None, 0.0),
        Adjustment::Add(mask) => (3, Some(mask), 0.0),
        Adjustment::Multiply(mask) => (4, Some(mask), 0.0),
        Adjustment::Replace { mask, when, fill } => (5 + i32::from(*when), Some(mask), *fill),
    }
}
