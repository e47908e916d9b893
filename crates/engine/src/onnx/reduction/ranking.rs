//! Operators that find the greatest or least elements along an axis.

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::rank::{Order, rank};
use halfwise_kernels::with_bits;

use crate::Result;
use crate::cpu::movement::scalar_bits;
use crate::onnx::movement::spliced;
use crate::onnx::reduction::reduce::Reduced;
use crate::onnx::support::lanes::Lanes;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Io, Loader, Operator, Routine, axis_index};

/// ArgMax and ArgMin. NaN beats every number, as it does in ReduceMax and ReduceMin.
pub fn arg_extreme(node: &mut Loader, largest: bool) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Numbers)?;
    let (axis, keeps_axis) = (node.int("axis")?.unwrap_or(0), node.int("keepdims")? != Some(0));
    let order = Order { largest, nan_first: true, last_first: node.flag("select_last_index")? };
    Operator::opaque(move |site| {
        let input = site.shape(0);
        let axis = axis_index(axis, input.len())?;
        ensure!(input[axis] > 0, "axis {axis} of the input {input:?} has no element to choose");
        let reduced: Vec<bool> = (0..input.len()).map(|other| other == axis).collect();
        let Reduced { shape, input_layout, layout } =
            Reduced::new(input, site.input(0).layout, &reduced, keeps_axis);
        let lanes = Lanes::new(&input_layout.arrange(input), input_layout.position(axis, input.len()));
        let routine = Routine::new([shape], move |io| {
            rank(io.cpu, order, [lanes.len, lanes.inner], 1, io.input(0), io.output(0).typed());
            Ok(())
        });
        Ok(Routine { layout, input_layouts: vec![(0, input_layout)], ..routine })
    })
}

pub fn hardmax(node: &mut Loader) -> Result<Operator> {
    let dtype = common_dtype(node, 0..1, Kind::Floats)?;
    // Before opset 13, the axis and all those after it count as one.
    let flattens = node.opset() < 13;
    let axis = node.int("axis")?.unwrap_or(if flattens { 1 } else { -1 });
    Operator::opaque(move |site| {
        let shape = site.shape(0);
        let mut lanes = Lanes::new(shape, axis_index(axis, shape.len())?);
        if flattens {
            lanes = Lanes { len: lanes.len * lanes.inner, inner: 1, ..lanes };
        }
        Ok(Routine::new([shape], move |io| {
            let order = Order { largest: true, nan_first: true, last_first: false };
            let winners = ranked(io, lanes, order, 1)?;
            with_bits!(dtype, T => {
                let (one, output) = (scalar_bits(io.cpu, [1u8][..].into(), dtype), io.output(0).bits::<T>());
                output.fill(0);
                for (lane, &winner) in winners.data().typed::<i64>().iter().enumerate() {
                    output[lanes.place(lane, winner as usize)] = one;
                }
            });
            Ok(())
        }))
    })
}

/// The results are always sorted, equals by their indices. NaN counts as the greatest value.
pub fn top_k(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Numbers)?;
    node.int("sorted")?;
    let (axis, largest) = (node.int("axis")?.unwrap_or(-1), node.int("largest")? != Some(0));
    let (order, k) =
        (Order { largest, nan_first: largest, last_first: false }, node.setting_or_attribute(1, "k")?);
    Operator::opaque(move |site| {
        let (input, Some(k)) = (site.shape(0), site.scalar::<i64>(&k, "k")?) else { bail!("k is missing") };
        let axis = axis_index(axis, input.len())?;
        ensure!(
            (0..=input[axis] as i64).contains(&k),
            "k is {k}, but axis {axis} of {input:?} has {} elements",
            input[axis]
        );
        let (lanes, shape) = (Lanes::new(input, axis), spliced(input, axis, &[k as usize]));
        let kept = Lanes::new(&shape, axis);
        Ok(Routine::new([&shape, &shape], move |io| {
            let (input, ranked) = (io.input(0), ranked(io, lanes, order, kept.len)?);
            let (values, indices) = (io.output(0), io.output(1).typed::<i64>());
            with_bits!(input.dtype(), T => {
                let (input, values) = (input.bits::<T>(), values.bits::<T>());
                for (lane, winners) in ranked.data().typed::<i64>().chunks(kept.len).enumerate() {
                    let places = (kept.place(lane, 0)..).step_by(kept.inner);
                    let source = &input[lanes.place(lane, 0)..];
                    for (&winner, place) in winners.iter().zip(places) {
                        (values[place], indices[place]) = (source[winner as usize * lanes.inner], winner);
                    }
                }
            });
            Ok(())
        }))
    })
}

/// The indices of the first `count` elements of each lane in turn.
fn ranked(io: &Io, lanes: Lanes, order: Order, count: usize) -> Result<Tensor> {
    let mut winners = Tensor::zeros(DType::I64, &[lanes.count(), count])?;
    rank(io.cpu, order, [lanes.len, lanes.inner], count, io.input(0), winners.data_mut().typed());
    Ok(winners)
}
