//! Local response normalisation.

use halfwise_kernels::halt;

use crate::Result;
use crate::cpu::numeric::{read, write_runs};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::size;
use crate::operator::{Layout, Loader, Operator, Routine};

pub fn lrn(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    let Some(size) = size(node, "size", 1)? else { bail!("the attribute \"size\" is missing") };
    let factor = f64::from(node.float("alpha")?.unwrap_or(1e-4)) / size as f64;
    let power = f64::from(node.float("beta")?.unwrap_or(0.75));
    let bias = f64::from(node.float("bias")?.unwrap_or(1.0));
    Operator::opaque(move |site| {
        let shape = site.shape(0);
        let [_, channels, ..] = *shape else { bail!("the input {shape:?} must have at least 2 axes") };
        let routine = Routine::new([shape], move |io| {
            let input = read::<f64>(io.cpu, io.input(0));
            write_runs(io.cpu, io.output(0), channels, &|pixel, output| {
                let values = &input[pixel * channels..][..channels];
                add_squares(values, size, output);
                let pairs =
                    output.iter_mut().zip(values).map(|(out, value)| (bias + factor * *out, value, out));
                // Nearly every network has this power, which two square roots make far cheaper.
                if power == 0.75 {
                    pairs.for_each(|(base, value, out)| *out = value / (base * base.sqrt()).sqrt());
                } else {
                    pairs.for_each(|(base, value, out)| *out = value / base.powf(power));
                }
            });
            Ok(())
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0]))
    })
}

/// Adds the squares of the `size` values around each to its sum.
fn add_squares(values: &[f64], size: usize, sums: &mut [f64]) {
    let add = |sums: &mut [f64], values: &[f64]| {
        halt::checkpoint();
        sums.iter_mut().zip(values).for_each(|(sum, x)| *sum += x * x);
    };
    (1..values.len().min(size.div_ceil(2))).for_each(|before| add(&mut sums[before..], values));
    (0..values.len().min(size / 2 + 1)).for_each(|after| add(sums, &values[after..]));
}
