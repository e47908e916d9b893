//! Rotary embedding.

use halfwise_engine::ir::Rotation;
use halfwise_kernels::DType;

use super::kernel::{Kernel, source, width};
use super::{Array, Recorder};
use crate::Result;

impl Recorder<'_> {
    pub fn rotate(
        &mut self,
        rotation: Rotation,
        [input, cosines, sines]: [&Array; 3],
        ids: Option<&Array>,
        output: &Array,
    ) -> Result<()> {
        let Rotation { tokens, depth, strides, pairs, is_interleaved, angles, positions } = rotation;
        let width = if is_interleaved { 1 } else { width(pairs).min(width(depth)) };
        Kernel::new(source!("rotate.cu"))
            .set("POSITIONS", positions as i32)
            .set("IS_INTERLEAVED", is_interleaved)
            .set_count("WIDTH", width)
            .set_type("INPUT", input.dtype)
            .set_type("COSINES", cosines.dtype)
            .set_type("SINES", sines.dtype)
            .set_type("IDS", ids.map_or(DType::I64, |ids| ids.dtype))
            .set_type("OUTPUT", output.dtype)
            .pointers([Some(input), Some(cosines), Some(sines), ids, Some(output)])
            .address(self.alarms)
            .counts([
                output.len(),
                ids.map_or(0, Array::len),
                tokens,
                depth,
                strides[0],
                strides[1],
                pairs,
                angles,
            ])
            .record(self, output.len() / width)
    }
}
