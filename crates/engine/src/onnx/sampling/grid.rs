//! GridSample and AffineGrid. A grid runs from -1 to 1 across an image, and lists the last axis first.

use halfwise_kernels::resample::{self, Taps};

use super::{Footprint, Stencil, as_floats};
use crate::Result;
use crate::cpu::numeric::{read, write_runs};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::checked_sizes;
use crate::operator::{Layout, Loader, Operator, Routine};

/// A cubic sample of this many axes has 4,096 taps.
const MAX_AXES: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampling {
    mode: Mode,
    padding: Padding,
    /// Whether -1 and 1 are the centres of the outermost pixels rather than their outer edges.
    align_corners: bool,
}

pub fn grid_sample(node: &mut Loader) -> Result<Operator> {
    use Mode::*;
    use Padding::*;
    common_dtype(node, 1..2, Kind::Floats)?;
    let modes = match node.opset() {
        ..20 => [("bilinear", Linear), ("nearest", Nearest), ("bicubic", Cubic)],
        _ => [("linear", Linear), ("nearest", Nearest), ("cubic", Cubic)],
    };
    let sampling = Sampling {
        mode: node.choice("mode", &modes)?,
        padding: node
            .choice("padding_mode", &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)])?,
        align_corners: node.flag("align_corners")?,
    };
    Operator::opaque(move |site| {
        let (shape, grid) = (site.shape(0).to_vec(), site.shape(1));
        let rank = shape.len().saturating_sub(2);
        ensure!((1..=MAX_AXES).contains(&rank), "the input {shape:?} must have 3 to {} axes", MAX_AXES + 2);
        ensure!(
            grid.len() == shape.len() && grid[0] == shape[0] && grid[rank + 1] == rank,
            "the grid {grid:?} does not suit the input {shape:?}"
        );
        let (output, points) =
            ([&shape[..2], &grid[1..=rank]].concat(), grid[1..=rank].iter().product::<usize>());
        let routine = Routine::new([output], move |io| {
            let (cpu, input, grid) = (io.cpu, io.input(0), read::<f64>(io.cpu, io.input(1)));
            ensure!(!input.is_empty(), "the input {shape:?} has nothing to sample");
            let locate = |point: usize, taps: &mut Taps| {
                sampling.locate(point / points, &shape[2..], &grid[point * rank..][..rank], taps);
            };
            if sampling.mode == Nearest {
                resample::sample(cpu, shape[1], input, io.output(0), &locate);
                return Ok(());
            }
            as_floats(cpu, input, io.output(0), |input, output| {
                resample::sample(cpu, shape[1], input, output, &locate)
            })
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0]))
    })
}

impl Sampling {
    fn locate(self, image: usize, lens: &[usize], point: &[f64], taps: &mut Taps) {
        let mut footprint = Footprint::new(image, 1.0);
        for (&len, &coordinate) in lens.iter().zip(point.iter().rev()) {
            let position = match self.align_corners {
                true => (coordinate + 1.0) * (len - 1) as f64 / 2.0,
                false => ((coordinate + 1.0) * len as f64 - 1.0) / 2.0,
            };
            let stencil = match self.mode {
                Mode::Linear => Stencil::linear(position),
                Mode::Nearest => Stencil::nearest(self.fold(position, len)),
                Mode::Cubic => Stencil::cubic(position),
            };
            match self.padding {
                Padding::Zeros => footprint.cross(len, stencil.inside(len)),
                _ => footprint.cross(
                    len,
                    stencil.pixels().map(|(at, weight)| (self.fold(at as f64, len) as usize, weight)),
                ),
            }
        }
        taps.push(footprint.taps());
    }

    /// The position whose value the padding repeats at `position`.
    fn fold(self, position: f64, len: usize) -> f64 {
        let last = (len - 1) as f64;
        match self.padding {
            Padding::Zeros => position,
            _ if (0.0..=last).contains(&position) => position,
            Padding::Border => position.clamp(0.0, last),
            Padding::Reflection => {
                let margin = if self.align_corners { 0.0 } else { 0.5 };
                let span = last + 2.0 * margin;
                let reflected = span - ((position + margin).rem_euclid(2.0 * span) - span).abs();
                (reflected - margin).max(0.0).min(last)
            }
        }
    }
}

pub fn affine_grid(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    let (align_corners, size) = (node.flag("align_corners")?, node.setting(1)?);
    Operator::opaque(move |site| {
        let (theta, size) =
            (site.shape(0), checked_sizes("size", &site.per_axis(&size)?.unwrap_or_default(), 0)?);
        ensure!(matches!(size.len(), 4 | 5), "size {size:?} must have 4 or 5 values");
        let (lens, rank) = (size[2..].to_vec(), size.len() - 2);
        ensure!(theta == [size[0], rank, rank + 1], "theta {theta:?} does not suit the size {size:?}");
        let coordinate = move |index: usize, len: usize| match align_corners {
            true => (2 * index) as f64 / (len - 1).max(1) as f64 - 1.0,
            false => (2 * index + 1) as f64 / len as f64 - 1.0,
        };
        Ok(Routine::new([[&size[..1], &lens, &[rank]].concat()], move |io| {
            let theta = read::<f64>(io.cpu, io.input(0));
            write_runs(io.cpu, io.output(0), rank, &|mut rest, point| {
                let mut source = [1.0; 4];
                for (source, &len) in source.iter_mut().zip(lens.iter().rev()) {
                    (*source, rest) = (coordinate(rest % len, len), rest / len);
                }
                for (value, row) in point.iter_mut().zip(theta[rest * rank * (rank + 1)..].chunks(rank + 1)) {
                    *value = row.iter().zip(source).map(|(factor, source)| factor * source).sum();
                }
            });
            Ok(())
        }))
    })
}
