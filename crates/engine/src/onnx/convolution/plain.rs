//! Conv.

use halfwise_kernels::DType;
use halfwise_kernels::conv::Algorithm;

use super::{Geometry, Kernel, float64};
use crate::Result;
use crate::backend::Purpose;
use crate::ir::{Convolution, Epilogue, Op, Packed, Weights, examples};
use crate::operator::{Layout, Loader, Operator};

/// The side of the images that weights are packed for when the model leaves it open.
const TYPICAL_SIDE: usize = 28;

pub fn conv(node: &mut Loader) -> Result<Operator> {
    if node.dtype(0)? == DType::F64 {
        return float64::conv(node);
    }
    node.vector_dtype(0)?;
    node.vector_dtype(1)?;
    let geometry = Geometry::read(node)?;
    let (constant, bias) = (pack(node, &geometry)?, node.setting(2)?);
    Operator::traced(move |tracer| {
        let (symbols, shape) = (tracer.symbols, tracer.shape(0));
        let (kernel, weights) = match constant.clone() {
            Some((kernel, packed)) => (kernel, Weights::Packed(packed)),
            None => (
                geometry.kernel(&symbols.fix_all(tracer.shape(1)))?,
                Weights::Plain(tracer.buffer(1, Layout::Plain)?),
            ),
        };
        kernel.check_input(&examples(shape))?;
        symbols.fix(&shape[1]);
        let (window, filter) = (geometry.sliding.slide(symbols, shape, &kernel.shape[2..])?, kernel.filter);
        let epilogue = Epilogue::affine(1.0, kernel.bias::<f32>(tracer.values(&bias)?)?);
        let (input, shape) =
            (tracer.buffer(0, Layout::ChannelsLast)?, window.output_shape(filter.outputs.into()));
        let convolution = Convolution { input, prologue: None, weights, filter, window, epilogue };
        tracer.step(Op::Convolution(convolution.into()), &[shape], Layout::ChannelsLast)
    })
}

/// The weight in the form that suits the expected input, if it is constant and the back end has such a form.
fn pack(node: &mut Loader, geometry: &Geometry) -> Result<Option<(Kernel, Packed)>> {
    let Some(shape) = node.constant_shape(1) else { return Ok(None) };
    let kernel = geometry.kernel(shape)?;
    let choose = if node.scope.options.fuse { Algorithm::fastest } else { Algorithm::literal };
    let typical = vec![TYPICAL_SIDE; shape.len()];
    let expected = node.expected_shapes[0].as_ref().unwrap_or(&typical);
    let window = geometry.sliding.place(expected, &shape[2..]).unwrap_or(kernel.window);
    let purpose = Purpose::Filter(kernel.filter, choose(&kernel.filter, &window));
    Ok(node.take_packed(1, purpose).map(|packed| (kernel, packed)))
}
