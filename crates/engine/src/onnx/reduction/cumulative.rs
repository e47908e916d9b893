//! Running totals along an axis. Floats accumulate in float64, so a long run does not drift.

use std::f64::consts::LN_2;

use halfwise_graph::Tensor;
use halfwise_kernels::{cast, halt};

use crate::Result;
use crate::cpu::movement::for_each_band;
use crate::cpu::numeric::{Numeric, copy, with_wide};
use crate::onnx::support::lanes::Lanes;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Io, Loader, Operator, Routine, Setting, axis_index};

pub fn sum(node: &mut Loader) -> Result<Operator> {
    directed(node, |scan, io| with_wide!(io.input(0).dtype(), T => scan.run(io, T::ZERO, T::plus)))
}

pub fn product(node: &mut Loader) -> Result<Operator> {
    directed(node, |scan, io| with_wide!(io.input(0).dtype(), T => scan.run(io, T::ONE, T::times)))
}

pub fn log_sum_exp(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    let axis = Setting::Fixed(Tensor::scalar(node.int("axis")?.unwrap_or(0)));
    load(axis, [false; 2], |scan, io| scan.run(io, f64::NEG_INFINITY, log_add_exp))
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    // Equal infinities have no difference.
    if a == b { a + LN_2 } else { a.greatest(b) + (-(a - b).abs()).exp().ln_1p() }
}

type Run = fn(Scan, &mut Io);

fn directed(node: &mut Loader, run: Run) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Numbers)?;
    load(node.setting(1)?, [node.flag("exclusive")?, node.flag("reverse")?], run)
}

fn load(axis: Setting, [exclusive, reverse]: [bool; 2], run: Run) -> Result<Operator> {
    Operator::opaque(move |site| {
        let (shape, layout) = (site.shape(0), site.input(0).layout);
        let axis = axis_index(site.scalar(&axis, "axis")?.unwrap_or(0), shape.len())?;
        let lanes = Lanes::new(&layout.arrange(shape), layout.position(axis, shape.len()));
        Ok(Routine::new([shape], move |io| {
            run(Scan { lanes, exclusive, reverse }, io);
            Ok(())
        })
        .in_layout(layout, [0]))
    })
}

#[derive(Clone, Copy)]
struct Scan {
    lanes: Lanes,
    /// Whether a total leaves out the element in its own place.
    exclusive: bool,
    reverse: bool,
}

impl Scan {
    fn run<T: Numeric>(self, io: &mut Io, neutral: T, join: impl Fn(T, T) -> T + Sync) {
        let (cpu, input, Lanes { len, inner, .. }) = (io.cpu, io.input(0), self.lanes);
        let advance = |total: &mut T, value: &mut T| {
            let before = std::mem::replace(total, join(*total, *value));
            *value = if self.exclusive { before } else { *total };
        };
        let place = |step: usize| if self.reverse { len - 1 - step } else { step };
        for_each_band(cpu, io.output(0), len * inner, |first, band| {
            let start = first * len * inner;
            let mut values = copy::<T>(cpu, input.range(start..start + band.len()));
            let mut totals = halt::filled(neutral, inner);
            for plane in values.chunks_mut(len * inner) {
                if inner == 1 {
                    let mut total = neutral;
                    (0..len).for_each(|step| advance(&mut total, &mut plane[place(step)]));
                    continue;
                }
                totals.fill(neutral);
                for step in 0..len {
                    let row = &mut plane[place(step) * inner..];
                    totals.iter_mut().zip(row).for_each(|(total, value)| advance(total, value));
                }
            }
            cast::cast(cpu, values[..].into(), band, false);
        });
    }
}
