//! Window functions and the mel filter bank, in float64.

use std::f64::consts::TAU;

use super::{positive, required};
use crate::Result;
use crate::cpu::numeric::write;
use crate::operator::{Loader, Operator, Routine};

pub fn hann(node: &mut Loader) -> Result<Operator> {
    cosine_sum(node, [0.5, 0.5, 0.0])
}

pub fn hamming(node: &mut Loader) -> Result<Operator> {
    if node.opset() < 29 {
        return cosine_sum(node, [25.0 / 46.0, 21.0 / 46.0, 0.0]);
    }
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(0.54), node.float("beta")?.unwrap_or(0.46));
    cosine_sum(node, [alpha.into(), beta.into(), 0.0])
}

pub fn blackman(node: &mut Loader) -> Result<Operator> {
    cosine_sum(node, [0.42, 0.5, 0.08])
}

fn cosine_sum(node: &mut Loader, [level, first, second]: [f64; 3]) -> Result<Operator> {
    // Type inference has read it.
    node.attribute("output_datatype");
    let (size, symmetric) = (node.setting(0)?, node.int("periodic")? == Some(0));
    Operator::opaque(move |site| {
        let size = required(site.scalar::<i64>(&size, "size")?);
        ensure!(size >= 0, "size is {size}, but must not be negative");
        let period = (size - i64::from(symmetric)) as f64;
        Ok(Routine::new([[size as usize]], move |io| {
            write(io.cpu, io.output(0), |window| {
                for (index, value) in window.iter_mut().enumerate() {
                    let angle = TAU * index as f64 / period;
                    *value = level - first * angle.cos() + second * (2.0 * angle).cos();
                }
                Ok(())
            })
        }))
    })
}

pub fn mel_weight_matrix(node: &mut Loader) -> Result<Operator> {
    node.attribute("output_datatype");
    let settings = (0..5).map(|index| node.setting(index)).collect::<Result<Vec<_>>>()?;
    Operator::opaque(move |site| {
        let count = |index: usize, name| positive(site, &settings[index], name).map(required);
        let (bands, len, rate) =
            (count(0, "num_mel_bins")?, count(1, "dft_length")?, count(2, "sample_rate")?);
        let edge = |index: usize, name| site.scalar::<f64>(&settings[index], name).map(required);
        let (lower, upper) = (edge(3, "lower_edge_hertz")?, edge(4, "upper_edge_hertz")?);
        // Evenly spaced in mels. The standard divides by the number of corners, not of gaps.
        let [first, last] = [lower, upper].map(|hertz| (hertz / 700.0).ln_1p());
        let corner = move |index: usize| {
            let hertz = 700.0 * (first + (last - first) / (bands + 2) as f64 * index as f64).exp_m1();
            ((len + 1) as f64 * hertz / rate as f64) as usize
        };
        let bins = len / 2 + 1;
        ensure!(
            0.0 <= lower
                && lower <= upper
                && upper.is_finite()
                && corner(bands) < bins
                && corner(bands + 1) <= bins,
            "the edges {lower} and {upper} Hz must rise from 0 to at most half the sample rate of {rate}"
        );
        Ok(Routine::new([[bins, bands]], move |io| {
            write(io.cpu, io.output(0), |weights| {
                weights.fill(0.0);
                for band in 0..bands {
                    let [left, peak, right] = [band, band + 1, band + 2].map(corner);
                    for bin in left..right {
                        let foot = if bin < peak { left } else { right };
                        weights[bin * bands + band] = bin.abs_diff(foot) as f64 / peak.abs_diff(foot) as f64;
                    }
                    weights[peak * bands + band] = 1.0;
                }
                Ok(())
            })
        }))
    })
}
