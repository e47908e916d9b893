//! Conv.

use std::sync::Arc;

use halfwise_kernels::conv::{Algorithm, Convolution, Prologue};
use halfwise_kernels::{DType, halt};

use super::{Geometry, Kernel, float64};
use crate::Result;
use crate::backend::Work;
use crate::operator::{Constant, Layout, Loader, Operator, Planned, Role};

/// The side of the images that weights are packed for when the model leaves it open.
const TYPICAL_SIDE: usize = 28;

pub fn conv(node: &mut Loader) -> Result<Operator> {
    if node.dtype(0)? == DType::F64 {
        return float64::conv(node);
    }
    node.vector_dtype(0)?;
    node.vector_dtype(1)?;
    let geometry = Geometry::read(node)?;
    let constant = if node.scope.options.backend.is_none() { pack(node, &geometry)? } else { None };
    let streamed = node.take_streamed(1, |_| true).cloned();
    let bias = node.setting(2)?;
    Operator::planned(move |site| {
        let (kernel, packed) = match constant.clone() {
            Some((kernel, packed)) => (kernel, Some(packed)),
            None => {
                (geometry.kernel(streamed.as_ref().map_or_else(|| site.shape(1), Constant::shape))?, None)
            }
        };
        let streamed = streamed.clone();
        let (window, shape) = geometry.place(&kernel, site.shape(0))?;
        let (filter, bias) = (kernel.filter, kernel.bias(site, &bias)?);
        let role = Role::Convolution { window: window.into(), filter, packed: packed.clone() };
        let planned = Planned::product(
            &shape,
            filter.depth(),
            [halt::filled(1.0, filter.outputs), bias],
            move |io, epilogue| {
                let convolution = match (&packed, &streamed) {
                    (Some(packed), _) => packed.clone(),
                    (None, Some(weight)) => {
                        let packed = kernel.pack(io.cpu, weight.source.data(), weight.dtype);
                        weight.source.release_pages();
                        packed.into()
                    }
                    (None, None) => kernel.pack(io.cpu, io.input(1), io.input(1).dtype()).into(),
                };
                convolution.run_after(
                    io.cpu,
                    &window,
                    io.input(0),
                    io.optional_input(Role::GATE).map(Prologue::Gate),
                    epilogue,
                    io.output(0),
                );
            },
        );
        Ok(planned
            .in_layout(Layout::ChannelsLast, [0])
            .with_role(role)
            .with_work(Work::Convolution(window, filter)))
    })
}

/// The weight in the form that suits the expected input, if it is constant.
fn pack(node: &mut Loader, geometry: &Geometry) -> Result<Option<(Kernel, Arc<Convolution>)>> {
    let Some(weight) = node.take_constant(1) else { return Ok(None) };
    let kernel = geometry.kernel(weight.shape())?;
    let choose = if node.scope.options.fuse { Algorithm::fastest } else { Algorithm::literal };
    let typical = vec![TYPICAL_SIDE; weight.shape().len()];
    let expected = node.expected_shapes[0].as_ref().unwrap_or(&typical);
    let window = geometry.sliding.place(expected, &weight.shape()[2..]).unwrap_or(kernel.window);
    let algorithm = choose(&kernel.filter, &window);
    let convolution = weight.packed((algorithm, kernel.filter.groups), || {
        Convolution::new(node.cpu(), algorithm, kernel.filter, weight.source.data(), weight.dtype)
    });
    Ok(Some((kernel, convolution)))
}
