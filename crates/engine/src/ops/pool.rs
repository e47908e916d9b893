//! Pooling.

use halfwise_kernels::pool::{self, Pooling};
use halfwise_kernels::window::{Axis, Window};

use super::window::{Sliding, output_shape};
use crate::Result;
use crate::operator::{Layout, Loader, Operator, Planned};

pub fn max_pool(node: &mut Loader) -> Result<Operator> {
    // It orders the indices, which are refused as an output.
    node.int("storage_order")?;
    sliding(node, Pooling::Max)
}

pub fn average_pool(node: &mut Loader) -> Result<Operator> {
    let count_padding = node.flag("count_include_pad")?;
    sliding(node, Pooling::Average { count_padding })
}

pub fn global_max_pool(node: &mut Loader) -> Result<Operator> {
    global(node, Pooling::Max)
}

pub fn global_average_pool(node: &mut Loader) -> Result<Operator> {
    global(node, Pooling::Average { count_padding: false })
}

fn sliding(node: &mut Loader, pooling: Pooling) -> Result<Operator> {
    node.vector_dtype(0)?;
    let sliding = Sliding { ceil_mode: node.flag("ceil_mode")?, ..Sliding::read(node)? };
    Operator::planned(move |site| {
        let shape = site.shape(0);
        let window = sliding.place(shape, &sliding.kernel)?;
        Ok(plan(pooling, window, &output_shape(&window, shape[1], shape.len())))
    })
}

fn global(node: &mut Loader, pooling: Pooling) -> Result<Operator> {
    node.vector_dtype(0)?;
    Operator::planned(move |site| {
        let shape = site.shape(0);
        let [batch, channels, ref outer @ .., last] = *shape else {
            bail!("the input {shape:?} must have at least 3 axes")
        };
        let whole = |len: usize| Axis { input: len, kernel: len, ..Axis::UNIT };
        let window = Window::new(batch, &[whole(outer.iter().product()), whole(last)]);
        Ok(plan(pooling, window, &[&[batch, channels][..], &vec![1; shape.len() - 2]].concat()))
    })
}

fn plan(pooling: Pooling, window: Window, shape: &[usize]) -> Planned {
    let channels = shape[1];
    Planned::run([shape], move |io| {
        pool::pool(io.cpu, pooling, &window, channels, io.input(0), io.output(0));
        Ok(())
    })
    .in_layout(Layout::ChannelsLast, [0])
}
