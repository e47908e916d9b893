//! Operators that find the greatest or least elements along an axis.

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::{Cpu, Slice, SliceMut, with_bits};

use super::elementwise::{Kind, common_dtype};
use super::lanes::Lanes;
use super::movement::{converted, spliced};
use super::numeric::wide_dtype;
use super::reduce::Reduced;
use crate::Result;
use crate::operator::{Loader, Operator, Planned, axis_index};

/// Elements per task.
const TASK_LEN: usize = 1 << 15;

/// ArgMax and ArgMin. NaN beats every number, as it does in ReduceMax and ReduceMin.
pub fn arg_extreme(node: &mut Loader, largest: bool) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Numbers)?;
    let (axis, keeps_axis) = (node.int("axis")?.unwrap_or(0), node.int("keepdims")? != Some(0));
    let order = Order { largest, nan_first: true, last_first: node.flag("select_last_index")? };
    Operator::planned(move |site| {
        let input = site.shape(0);
        let axis = axis_index(axis, input.len())?;
        ensure!(input[axis] > 0, "axis {axis} of the input {input:?} has no element to choose");
        let reduced: Vec<bool> = (0..input.len()).map(|other| other == axis).collect();
        let Reduced { shape, input_layout, layout } = Reduced::new(site, &reduced, keeps_axis);
        let lanes = Lanes::new(&input_layout.arrange(input), input_layout.position(axis, input.len()));
        let planned = Planned::run([shape], move |io| {
            lanes.rank(io.cpu, order, 1, io.input(0), io.output(0));
            Ok(())
        });
        Ok(Planned { layout, input_layouts: vec![(0, input_layout)], ..planned })
    })
}

pub fn hardmax(node: &mut Loader) -> Result<Operator> {
    let dtype = common_dtype(node, 0..1, Kind::Floats)?;
    // Before opset 13, the axis and all those after it count as one.
    let flattens = node.opset() < 13;
    let axis = node.int("axis")?.unwrap_or(if flattens { 1 } else { -1 });
    Operator::planned(move |site| {
        let shape = site.shape(0);
        let mut lanes = Lanes::new(shape, axis_index(axis, shape.len())?);
        if flattens {
            lanes = Lanes { len: lanes.len * lanes.inner, inner: 1, ..lanes };
        }
        Ok(Planned::run([shape], move |io| {
            let order = Order { largest: true, nan_first: true, last_first: false };
            let winners = lanes.ranked(io.cpu, order, 1, io.input(0))?;
            with_bits!(dtype, T => {
                let (one, output) = (converted(io.cpu, [1u8][..].into(), dtype), io.output(0).bits::<T>());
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
    Operator::planned(move |site| {
        let (input, Some(k)) = (site.shape(0), site.scalar::<i64>(&k, "k")?) else { bail!("k is missing") };
        let axis = axis_index(axis, input.len())?;
        ensure!(
            (0..=input[axis] as i64).contains(&k),
            "k is {k}, but axis {axis} of {input:?} has {} elements",
            input[axis]
        );
        let (lanes, shape) = (Lanes::new(input, axis), spliced(input, axis, &[k as usize]));
        let kept = Lanes::new(&shape, axis);
        Ok(Planned::run([&shape, &shape], move |io| {
            let (input, ranked) = (io.input(0), lanes.ranked(io.cpu, order, kept.len, io.input(0))?);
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

/// Which of two elements comes first.
#[derive(Clone, Copy)]
struct Order {
    largest: bool,
    nan_first: bool,
    /// Among equals.
    last_first: bool,
}

impl Order {
    /// Maps the bits of an element to a number that is lower for an earlier one, so that one loop
    /// serves all types of a width.
    fn key(self, dtype: DType) -> impl Fn(u64) -> u64 + Copy {
        let sign = 1u64 << (8 * dtype.size() - 1);
        let infinity = match dtype {
            DType::F16 => 0x7c00,
            DType::BF16 => 0x7f80,
            DType::F32 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits(),
        };
        let (is_float, bias) = (dtype.is_float(), if wide_dtype(dtype) == DType::I64 { sign } else { 0 });
        let [flip, nan] = [self.largest, !self.nan_first].map(|set| if set { u64::MAX } else { 0 });
        move |bits| {
            if !is_float {
                return bits ^ bias ^ flip;
            }
            let magnitude = bits & !sign;
            let rising =
                std::hint::select_unpredictable(bits == magnitude, sign + magnitude, sign - magnitude);
            if magnitude > infinity { nan } else { rising ^ flip }
        }
    }
}

impl Lanes {
    fn ranked(self, cpu: &Cpu, order: Order, count: usize, input: Slice) -> Result<Tensor> {
        let mut winners = Tensor::zeros(DType::I64, &[self.count(), count])?;
        self.rank(cpu, order, count, input, winners.data_mut());
        Ok(winners)
    }

    /// Writes the indices of the first `count` elements of each lane in turn.
    fn rank(self, cpu: &Cpu, order: Order, count: usize, input: Slice, winners: SliceMut) {
        let key = order.key(input.dtype());
        cpu.for_each_piece(winners, TASK_LEN.div_ceil(self.len) * count, |start, piece| {
            let mut candidates = Vec::new();
            for (lane, winners) in (start / count..).zip(piece.typed::<i64>().chunks_mut(count)) {
                let first = self.place(lane, 0);
                with_bits!(input.dtype(), T => {
                    let elements = &input.bits::<T>()[first..];
                    let keys = (0..self.len).map(|index| key(widened(elements[index * self.inner])));
                    match winners {
                        [winner] => *winner = first_of(keys, order.last_first),
                        _ => first_few_of(keys, &mut candidates, winners),
                    }
                });
            }
        });
    }
}

fn widened(bits: impl Into<u64>) -> u64 {
    bits.into()
}

fn first_of(keys: impl Iterator<Item = u64>, last_first: bool) -> i64 {
    let better = |best: (u64, i64), next: (u64, i64)| {
        std::hint::select_unpredictable((next.0 < best.0) | (last_first & (next.0 == best.0)), next, best)
    };
    keys.zip(0..).fold((u64::MAX, 0), better).1
}

/// Collects what beats the worst winner so far, and thins the collection whenever it has doubled.
fn first_few_of(keys: impl Iterator<Item = u64>, candidates: &mut Vec<(u64, i64)>, winners: &mut [i64]) {
    let (count, mut bar) = (winners.len(), None);
    let thin = |candidates: &mut Vec<(u64, i64)>| {
        let worst = candidates.select_nth_unstable(count - 1).1.0;
        candidates.truncate(count);
        worst
    };
    candidates.clear();
    for (key, index) in keys.zip(0..) {
        if bar.is_none_or(|bar| key < bar) {
            candidates.push((key, index));
            if candidates.len() == 2 * count {
                bar = Some(thin(candidates));
            }
        }
    }
    thin(candidates);
    candidates.sort_unstable();
    winners.iter_mut().zip(candidates).for_each(|(winner, candidate)| *winner = candidate.1);
}
