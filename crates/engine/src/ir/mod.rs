//! What a model computes, as data: steps, each with one [`Op`], and the buffers between them.
//!
//! Lengths may be symbols, so one list of steps serves many input shapes.

mod attention;
mod carried;
mod chain;
mod description;
mod layout;
mod len;
mod op;
mod part;
mod print;
mod product;
mod step;
mod symbols;
mod view;
mod window;

pub use attention::{Adjustment, Attention, Band, Past, Source};
pub use carried::Carried;
pub use chain::{Chain, ChainSource};
pub use description::{Description, IntegerFunction, Positions, Rotation};
pub use layout::Layout;
pub use len::{Len, Lengths, examples, fixed, volume};
pub use op::{Op, Operand, Reduce};
pub use part::{Part, Rows};
pub use product::{ByteProduct, Convolution, Epilogue, MatMul, Packed, Prologue, Weights};
pub use step::{Buffer, Origin, Step, Steps};
pub use symbols::{Clause, Symbols};
pub use view::{Matrices, View, dense_strides};
pub use window::{Slide, Window};

/// The place of a buffer in [`Steps::buffers`].
pub type BufferId = usize;
