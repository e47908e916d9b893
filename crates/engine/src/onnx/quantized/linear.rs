//! QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

use std::borrow::Cow;

use halfwise_graph::{DType, ElemType, Tensor};
use halfwise_kernels::binary::{self, Arithmetic, Broadcast};
use halfwise_kernels::quantized::{self, Grid};
use halfwise_kernels::{Cpu, Operand, Slice, SliceMut, cast, halt};

use super::{check_among, check_zero_point};
use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::movement::spliced;
use crate::onnx::support::lanes::Lanes;
use crate::operator::{Layout, Loader, Operator, Routine, Site, axis_index};

const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];

/// The division is in float32 unless `precision` asks for less, as a scale's type does from opset 23 on.
pub fn quantize(node: &mut Loader) -> Result<Operator> {
    check_among("the input", node.dtype(0)?, &[FLOATS, &[DType::I32]].concat())?;
    check_among("the output", node.output_dtype(0)?, &[DType::I8, DType::U8, DType::I16, DType::U16])?;
    check_zero_point(node, 2, node.output_dtype(0)?)?;
    // It concerns only 8-bit floats, which are refused.
    node.attribute("saturate");
    let of_scale = Some(node.dtype(1)?).filter(|dtype| dtype.is_half() && node.opset() >= 23);
    let default = of_scale.map_or(0, |dtype| ElemType::Plain(dtype).code().into());
    let code = node.int("precision")?.filter(|&code| code != 0).unwrap_or(default);
    match i32::try_from(code).map(ElemType::from_code) {
        Ok(ElemType::Plain(half @ (DType::F16 | DType::BF16))) => {
            load(node, move |cpu, grid, input, output| quantize_in_half(cpu, half, grid, input, output))
        }
        _ if !matches!(code, 0 | 1) => {
            bail!("precision {code} is not supported; it may be float32, float16 or bfloat16")
        }
        _ => load(node, |cpu, grid, input, output| {
            quantized::quantize(cpu, grid, input, output);
            Ok(())
        }),
    }
}

fn quantize_in_half(cpu: &Cpu, half: DType, grid: Grid, input: Slice, output: SliceMut) -> Result<()> {
    let rounded = |values: Slice| -> Result<Tensor> {
        let mut rounded = Tensor::zeros(half, &[values.len()])?;
        cast::cast(cpu, values, rounded.data_mut(), false);
        Ok(rounded)
    };
    let (mut steps, scales) = (rounded(input)?, rounded(grid.scales.into())?);
    let in_place = Operand::Output;
    binary::arithmetic(cpu, Arithmetic::Div, grid.plan, in_place, scales.data().into(), steps.data_mut());
    quantized::quantize(cpu, Grid { scales: &vec![1.0; grid.scales.len()], ..grid }, steps.data(), output);
    Ok(())
}

pub fn dequantize(node: &mut Loader) -> Result<Operator> {
    check_among("the input", node.dtype(0)?, &[DType::I8, DType::U8, DType::I16, DType::U16, DType::I32])?;
    check_among("the output", node.output_dtype(0)?, FLOATS)?;
    check_zero_point(node, 2, node.dtype(0)?)?;
    load(node, |cpu, grid, input, output| {
        quantized::dequantize(cpu, grid, input, output);
        Ok(())
    })
}

fn load(
    node: &mut Loader,
    convert: impl Fn(&Cpu, Grid, Slice, SliceMut) -> Result<()> + Copy + Send + Sync + 'static,
) -> Result<Operator> {
    // Type inference has read it.
    node.attribute("output_dtype");
    let (axis, block) = (node.int("axis")?.unwrap_or(1), node.int("block_size")?.unwrap_or(0));
    ensure!(block >= 0, "block_size is {block}, but must not be negative");
    Operator::opaque(move |site| {
        let sharing = Sharing::new(site, axis, block as usize)?;
        let layout = sharing.layout;
        let routine = Routine::new([site.shape(0)], move |io| {
            let scales = sharing.parameters(io.cpu, io.input(1));
            let zeros = io.optional_input(2).map(|zeros| sharing.parameters(io.cpu, zeros));
            let zeros = zeros.unwrap_or_else(|| vec![0.0; scales.len()].into());
            convert(
                io.cpu,
                Grid { plan: &sharing.plan, scales: &scales, zeros: &zeros },
                io.input(0),
                io.output(0),
            )
        });
        Ok(routine.in_layout(layout, [0]))
    })
}

/// Which elements share a scale and a zero point.
struct Sharing {
    plan: Broadcast,
    layout: Layout,
    /// The data and the block size, if the last block is short. Broadcasting cannot say that, so
    /// the parameters are repeated for each element.
    ragged: Option<(Lanes, usize)>,
}

impl Sharing {
    fn new(site: &Site, axis: i64, block: usize) -> Result<Self> {
        let (input, scale) = (site.input(0), site.input(1));
        let (shape, scales) = (&input.shape[..], &scale.shape[..]);
        if let Some(zero) = site.optional(2).filter(|zero| zero.len() != 1 || scale.len() != 1) {
            ensure!(zero.shape == scales, "the zero point is {:?}, but the scale is {scales:?}", zero.shape);
        }
        let sharing = |data: &[usize], parameters: &[usize], layout, ragged| match Broadcast::new(&[
            data, parameters,
        ]) {
            Some(plan) => Ok(Self { plan, layout, ragged }),
            None => bail!("the input {shape:?} is too large"),
        };
        if scale.len() == 1 {
            return sharing(&[input.len()], &[], input.layout, None);
        }
        let axis = axis_index(axis, shape.len())?;
        if block == 0 {
            ensure!(
                scales == [shape[axis]],
                "the scale {scales:?} does not fit axis {axis} of the input {shape:?}"
            );
            let lanes = Lanes::new(&input.layout.arrange(shape), input.layout.position(axis, shape.len()));
            return sharing(&[lanes.outer, lanes.len, lanes.inner], &[lanes.len, 1], input.layout, None);
        }
        let blocks = shape[axis].div_ceil(block);
        let needed = spliced(shape, axis, &[blocks]);
        ensure!(
            scales == needed,
            "the scale is {scales:?}, but {shape:?} in blocks of {block} needs {needed:?}"
        );
        if shape[axis].is_multiple_of(block) {
            let [data, parameters] = [block, 1].map(|len| spliced(shape, axis, &[blocks, len]));
            return sharing(&data, &parameters, Layout::Plain, None);
        }
        sharing(shape, shape, Layout::Plain, Some((Lanes::new(shape, axis), block)))
    }

    fn parameters<'a>(&self, cpu: &Cpu, given: Slice<'a>) -> Cow<'a, [f32]> {
        let values = read::<f32>(cpu, given);
        let Some((Lanes { len, inner, .. }, block)) = self.ragged else { return values };
        let mut repeated = halt::room(self.plan.len());
        for blocks in values.chunks(len.div_ceil(block) * inner) {
            (0..len).for_each(|index| repeated.extend_from_slice(&blocks[index / block * inner..][..inner]));
        }
        repeated.into()
    }
}

pub fn dynamic_quantize(node: &mut Loader) -> Result<Operator> {
    node.vector_dtype(0)?;
    Operator::opaque(|site| {
        let input = site.input(0);
        let routine = Routine::new([&input.shape[..], &[], &[]], |io| {
            let [scale, zero] = quantized::quantize_to_fit(io.cpu, io.input(0), io.output(0).typed());
            cast::cast(io.cpu, [scale][..].into(), io.output(1), false);
            io.output(2).typed()[0] = zero as u8;
            Ok(())
        });
        Ok(routine.in_layout(input.layout, [0]))
    })
}
