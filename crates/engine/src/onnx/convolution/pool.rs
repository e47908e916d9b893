//! Pooling, and its inverse.

use halfwise_graph::{DType, element_count};
use halfwise_kernels::pooling::{self, Pooling};
use halfwise_kernels::window::{Axis, Window};
use halfwise_kernels::{Cpu, Slice, SliceMut, with_bits};

use crate::Result;
use crate::cpu::numeric::{Numeric, read, write, write_runs};
use crate::ir::{self, Len, Op, Slide, volume};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::{Sliding, for_each_source, locate, output_shape, per_axis, size, spatial};
use crate::operator::{Layout, Loader, Operator, Outputs, Routine, Tracer};

#[derive(Clone, Copy)]
enum Reducing {
    /// The indices of the maxima, if they are wanted, count the first spatial axis fastest or the last.
    Max {
        column_major: bool,
    },
    Average {
        count_padding: bool,
    },
    Norm {
        power: i32,
    },
}

pub fn max_pool(node: &mut Loader) -> Result<Operator> {
    let column_major = node.flag("storage_order")?;
    sliding(node, Reducing::Max { column_major })
}

pub fn average_pool(node: &mut Loader) -> Result<Operator> {
    let count_padding = node.flag("count_include_pad")?;
    sliding(node, Reducing::Average { count_padding })
}

pub fn lp_pool(node: &mut Loader) -> Result<Operator> {
    let norm = norm(node)?;
    sliding(node, norm)
}

pub fn global_max_pool(node: &mut Loader) -> Result<Operator> {
    global(node, Reducing::Max { column_major: false })
}

pub fn global_average_pool(node: &mut Loader) -> Result<Operator> {
    global(node, Reducing::Average { count_padding: false })
}

pub fn global_lp_pool(node: &mut Loader) -> Result<Operator> {
    let norm = norm(node)?;
    global(node, norm)
}

fn norm(node: &mut Loader) -> Result<Reducing> {
    Ok(Reducing::Norm { power: size(node, "p", 1)?.unwrap_or(2) as i32 })
}

fn sliding(node: &mut Loader, reducing: Reducing) -> Result<Operator> {
    if !matches!((reducing, node.dtype(0)?), (Reducing::Max { .. }, DType::I8 | DType::U8)) {
        common_dtype(node, 0..1, Kind::Floats)?;
    }
    let sliding = Sliding { ceil_mode: node.flag("ceil_mode")?, ..Sliding::read(node)? };
    let may_be_refused = matches!(reducing, Reducing::Average { count_padding: true })
        && sliding.dilations.iter().any(|&it| it > 1);
    if let Some(pooling) = reducing.kernel(node)?.filter(|_| !(may_be_refused && sliding.ceil_mode)) {
        return Operator::traced(move |tracer| {
            let window = sliding.slide(tracer.symbols, tracer.shape(0), &sliding.kernel)?;
            let shape = window.output_shape(tracer.shape(0)[1].clone());
            step(tracer, pooling, window, &shape)
        });
    }
    Operator::opaque(move |site| {
        let shape = site.shape(0);
        let window = sliding.place(shape, &sliding.kernel)?;
        if let Reducing::Average { count_padding: true } = reducing {
            window.axes.iter().try_for_each(check_divisor)?;
        }
        Ok(routine(reducing, window, &output_shape(&window, shape[1], shape.len())))
    })
}

/// ONNX's reference counts the taps that `ceil_mode` leaves beyond the padding, and ONNX Runtime does
/// not. PyTorch, which such models come from, settles it against counting, but has no dilation.
fn check_divisor(axis: &Axis) -> Result<()> {
    ensure_supported!(
        axis.dilation == 1 || axis.padded_taps(axis.output.saturating_sub(1)) == axis.kernel,
        "count_include_pad is not supported where ceil_mode leaves a dilated window beyond the padding: \
         engines disagree on the divisor"
    );
    Ok(())
}

fn global(node: &mut Loader, reducing: Reducing) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    if let Some(pooling) = reducing.kernel(node)? {
        return Operator::traced(move |tracer| {
            let (window, shape) = whole_images(tracer.shape(0))?;
            step(tracer, pooling, window, &shape)
        });
    }
    Operator::opaque(move |site| {
        let (window, shape) = whole_images(&ir::fixed(site.shape(0)))?;
        Ok(routine(reducing, window.bind(&ir::Lengths::default()), &ir::examples(&shape)))
    })
}

/// The window that covers each image, and the shape of what it yields.
fn whole_images(shape: &[Len]) -> Result<(ir::Window, Vec<Len>)> {
    let [batch, channels, outer @ .., last] = shape else {
        bail!("the input {shape:?} must have at least 3 axes")
    };
    let whole = |len: Len| Slide {
        input: len.clone(),
        output: Len::ONE,
        kernel: len,
        stride: 1,
        dilation: 1,
        padding: [Len::ZERO; 2],
    };
    let window = ir::Window { batch: batch.clone(), axes: vec![whole(volume(outer)), whole(last.clone())] };
    Ok((window, [vec![batch.clone(), channels.clone()], vec![Len::ONE; shape.len() - 2]].concat()))
}

fn step(tracer: &mut Tracer, pooling: Pooling, window: ir::Window, shape: &[Len]) -> Result<Outputs> {
    let input = tracer.buffer(0, Layout::ChannelsLast)?;
    tracer.step(
        Op::Pool { pooling, input, window, channels: shape[1].clone() },
        &[shape],
        Layout::ChannelsLast,
    )
}

/// For other types, for norms, and where the indices of the maxima are wanted.
fn routine(reducing: Reducing, window: Window, shape: &[usize]) -> Routine {
    let channels = shape[1];
    Routine::new([shape, shape], move |io| {
        let pooler = Pooler { cpu: io.cpu, window: &window, channels, input: io.input(0) };
        if let (Reducing::Max { column_major }, Some(indices)) = (reducing, io.optional_output(1)) {
            pooler.indices(column_major, indices);
        }
        pooler.values(reducing, io.output(0))
    })
    .in_layout(Layout::ChannelsLast, [0])
}

struct Pooler<'a> {
    cpu: &'a Cpu,
    window: &'a Window,
    channels: usize,
    input: Slice<'a>,
}

impl Pooler<'_> {
    fn values(&self, reducing: Reducing, output: SliceMut) -> Result<()> {
        let Self { cpu, window, channels, input } = *self;
        let Some(pooling) = reducing.pooling().filter(|_| input.dtype() != DType::F64) else {
            let input = read::<f64>(cpu, input);
            write_runs(cpu, output, channels, &|pixel, totals| reducing.pixel(window, pixel, &input, totals));
            return Ok(());
        };
        if input.dtype().is_vectorised() {
            pooling::pool(cpu, pooling, window, channels, input, output);
            return Ok(());
        }
        write(cpu, output, |output: &mut [f32]| {
            pooling::pool(cpu, pooling, window, channels, read::<f32>(cpu, input)[..].into(), output.into());
            Ok(())
        })
    }

    /// Each window's first maximum or NaN, as an index into the plain input. It is -1 if all is padding.
    fn indices(&self, column_major: bool, output: SliceMut) {
        let Self { cpu, window, channels, .. } = *self;
        let (input, [depth, height, width]) =
            (read::<f64>(cpu, self.input), window.axes.map(|axis| axis.input));
        let volume = depth * height * width;
        write_runs(cpu, output, channels, &|pixel, indices| {
            for (channel, index) in indices.iter_mut().enumerate() {
                let mut best: Option<(usize, f64)> = None;
                for_each_source(window, pixel, |_, source| {
                    let value = input[source * channels + channel];
                    if best.is_none_or(|(_, best)| !best.is_nan() && (value > best || value.is_nan())) {
                        best = Some((source, value));
                    }
                });
                *index = best.map_or(-1.0, |(source, _)| {
                    let (image, at) = (source / volume, source % volume);
                    let at = match column_major {
                        true => (at % width * height + at / width % height) * depth + at / (width * height),
                        false => at,
                    };
                    ((image * channels + channel) * volume + at) as f64
                });
            }
        });
    }
}

impl Reducing {
    /// The vector kernel that does all that a node asks, if there is one.
    fn kernel(self, node: &Loader) -> Result<Option<Pooling>> {
        let suits = node.dtype(0)?.is_vectorised() && !node.has_output(1);
        Ok(self.pooling().filter(|_| suits))
    }

    fn pooling(self) -> Option<Pooling> {
        match self {
            Self::Max { .. } => Some(Pooling::Max),
            Self::Average { count_padding } => Some(Pooling::Average { count_padding }),
            Self::Norm { .. } => None,
        }
    }

    fn pixel(self, window: &Window, pixel: usize, input: &[f64], totals: &mut [f64]) {
        if let Self::Max { .. } = self {
            totals.fill(f64::NEG_INFINITY);
        }
        let mut count = 0;
        for_each_source(window, pixel, |_, source| {
            let values = &input[source * totals.len()..];
            let pairs = totals.iter_mut().zip(values);
            match self {
                Self::Max { .. } => pairs.for_each(|(total, &value)| *total = total.greatest(value)),
                Self::Average { .. } => pairs.for_each(|(total, value)| *total += value),
                Self::Norm { power } => pairs.for_each(|(total, value)| *total += value.abs().powi(power)),
            }
            count += 1;
        });
        if let Self::Average { count_padding: true } = self {
            count = window
                .axes
                .iter()
                .zip(locate(window, pixel).1)
                .map(|(axis, at)| axis.padded_taps(at))
                .product();
        }
        for total in totals {
            *total = match self {
                Self::Max { .. } => *total,
                Self::Average { .. } => *total / count as f64,
                Self::Norm { power: 2 } => total.sqrt(),
                Self::Norm { power } => total.powf(f64::from(power).recip()),
            };
        }
    }
}

pub fn max_unpool(node: &mut Loader) -> Result<Operator> {
    common_dtype(node, 0..1, Kind::Floats)?;
    common_dtype(node, 1..2, Kind::Integers)?;
    let (sliding, wanted) = (Sliding::read(node)?, node.setting(2)?);
    Operator::opaque(move |site| {
        let (shape, indices) = (site.shape(0), site.shape(1));
        ensure!(shape == indices, "the input {shape:?} and its indices {indices:?} must have one shape");
        let (lens, kernel) = (spatial(shape, &sliding.kernel)?, &sliding.kernel);
        let strides = per_axis("strides", &sliding.strides, lens.len(), 1)?;
        let pads = per_axis("pads", &sliding.pads, 2 * lens.len(), 0)?;
        let unpooled = (0..lens.len()).map(|axis| {
            let padded = (lens[axis] as i128 - 1) * strides[axis] as i128 + kernel[axis] as i128;
            padded - (pads[axis] + pads[lens.len() + axis]) as i128
        });
        let wanted: Vec<i128> = match site.per_axis(&wanted)? {
            Some(wanted) => wanted.into_iter().map(i128::from).collect(),
            None => shape[..2].iter().map(|&len| len as i128).chain(unpooled).collect(),
        };
        let output: Option<Vec<usize>> = wanted.iter().map(|&len| len.try_into().ok()).collect();
        let Some(output) = output.filter(|lens| lens.len() == shape.len() && element_count(lens).is_some())
        else {
            bail!("the input {shape:?} cannot be unpooled to {wanted:?}")
        };
        Ok(Routine::new([output], |io| scatter(io.input(0), &read(io.cpu, io.input(1)), io.output(0))))
    })
}

fn scatter(values: Slice, indices: &[i64], output: SliceMut) -> Result<()> {
    let len = output.len();
    if let Some(index) = indices.iter().find(|&&index| !(0..len as i64).contains(&index)) {
        bail!("the index {index} is out of range for an output of {len} elements")
    }
    with_bits!(values.dtype(), T => {
        let output = output.bits::<T>();
        output.fill(0);
        indices.iter().zip(values.bits::<T>()).for_each(|(&index, &value)| output[index as usize] = value);
    });
    Ok(())
}
