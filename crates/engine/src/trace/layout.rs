//! Moving a value to another layout.
//!
//! That happens only when a kernel asks for it, so convolutions hand channels-last tensors on through
//! everything that does not mind.

use std::sync::Arc;

use super::{Author, Trace, Traced};
use crate::Result;
use crate::ir::{BufferId, Layout, Len, Op, View};

impl Trace<'_> {
    /// A buffer that holds `value` in `layout`, were it broadcast to at least `rank` axes. `reader` names the copy.
    pub(super) fn in_layout(
        &mut self,
        value: &Traced,
        layout: Layout,
        rank: usize,
        reader: &Arc<str>,
    ) -> Result<BufferId> {
        let missing = if layout == Layout::Plain { 0 } else { rank.saturating_sub(value.shape.len()) };
        if layout == value.layout && missing == 0 {
            return Ok(value.buffer);
        }
        let own = value.shape.iter().cloned().zip(value.layout.varying_strides(&value.shape));
        let axes = Vec::from_iter(std::iter::repeat_n((Len::ONE, Len::ZERO), missing).chain(own));
        let key = (value.buffer, View::new(Len::ZERO, layout.arrange(&axes)));
        if key.1.is_dense() {
            return Ok(value.buffer);
        }
        if let Some(&buffer) = self.rearranged.get(&key) {
            return Ok(buffer);
        }
        let folds_up_to = if value.has_fixed_shape() { usize::MAX } else { 0 };
        let author = Author { name: reader, operation: "Layout", folds_up_to };
        let op = Op::Views { input: value.buffer, views: vec![key.1.clone()] };
        let copy = self.step(author, op, vec![Some((value.dtype, value.shape.clone()))])?.remove(0);
        Ok(*self.rearranged.entry(key).or_insert(copy.expect("it has a type").buffer))
    }
}
