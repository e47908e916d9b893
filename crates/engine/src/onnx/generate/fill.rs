//! ConstantOfShape and Range.

use std::sync::Arc;

use halfwise_graph::{Attribute, DType, Element, Tensor};
use halfwise_kernels::cast;

use crate::Result;
use crate::cpu::loops::fill_with;
use crate::ir::{Len, Op, View, volume};
use crate::onnx::movement::varying_lengths;
use crate::operator::{Layout, Loader, Operator, Routine, RoutineFn, Setting, Site, Tracer};

pub fn constant_of_shape(node: &mut Loader) -> Result<Operator> {
    let value = match node.attribute("value") {
        None => Tensor::scalar(0f32),
        Some(Attribute::Tensor(value)) => value.to_dense()?.detached(),
        Some(_) => bail!("the attribute \"value\" must be a tensor"),
    };
    ensure!(value.len() == 1, "value must be one value, but has {}", value.len());
    let (shape, mut element) = (node.setting(0)?, Tensor::zeros(node.output_dtype(0)?, &[])?);
    cast::cast(node.cpu(), value.data(), element.data_mut(), false);
    Operator::traced(move |tracer| {
        let shape =
            varying_lengths(tracer.symbols, &tracer.per_axis(&shape)?.unwrap_or_default(), "the shape")?;
        let (input, view) =
            (tracer.literal(element.clone()).buffer, View::new(Len::ZERO, [(volume(&shape), Len::ZERO)]));
        tracer.step(Op::Views { input, views: vec![view] }, &[shape], Layout::Plain)
    })
}

pub fn range(node: &mut Loader) -> Result<Operator> {
    let (dtype, stash) = (node.output_dtype(0)?, node.int("stash_type")?.unwrap_or(1));
    ensure!(stash == 1 || !dtype.is_half(), "stash_type {stash} is not supported; it may be 1");
    let settings = [node.setting(0)?, node.setting(1)?, node.setting(2)?];
    let of_any_kind = any_range(dtype, settings.clone());
    Operator::traced(move |tracer| match consecutive(tracer, dtype, &settings)? {
        Some((first, len)) => tracer.step(Op::Count(first), &[[len]], Layout::Plain),
        None => tracer.opaque(&of_any_kind),
    })
}

/// The first element and the length of a range that counts positions, as nearly all do.
fn consecutive(tracer: &mut Tracer, dtype: DType, settings: &[Setting; 3]) -> Result<Option<(i64, Len)>> {
    if dtype.is_float() || settings.iter().any(|setting| tracer.setting_len(setting) != 1) {
        return Ok(None);
    }
    let (symbols, [start, limit, delta]) = (tracer.symbols, settings);
    let mut scalar = |setting| tracer.lens(setting).map(|lens| lens.expect("it has one value").remove(0));
    let [start, limit, delta] = [scalar(start)?, scalar(limit)?, scalar(delta)?];
    let first = start.fixed().filter(|&first| first >= 0 && delta == 1 && symbols.less(&start, &limit));
    Ok(first.map(|first| (first, limit - start)))
}

fn any_range(dtype: DType, settings: [Setting; 3]) -> Arc<RoutineFn> {
    Arc::new(move |site| {
        if !dtype.is_float() {
            let [start, limit, delta] = bounds::<i64>(site, &settings)?;
            ensure!(delta != 0, "delta must not be zero");
            let len = if (limit > start) == (delta > 0) { limit.abs_diff(start) } else { 0 };
            let len = len.div_ceil(delta.unsigned_abs()) as usize;
            return Ok(counted(len, move |index| start.wrapping_add(delta.wrapping_mul(index as i64))));
        }
        let [start, limit, delta] = bounds::<f64>(site, &settings)?;
        let span = if dtype == DType::F64 { limit - start } else { f64::from((limit - start) as f32) };
        let len = (span / delta).ceil();
        ensure!(len.is_finite(), "there is no range from {start} to {limit} in steps of {delta}");
        Ok(counted(len as usize, move |index| start + delta * index as f64))
    })
}

fn bounds<T: Element>(site: &Site, [start, limit, delta]: &[Setting; 3]) -> Result<[T; 3]> {
    let read = |setting, name| site.scalar(setting, name).map(Option::unwrap_or_default);
    Ok([read(start, "start")?, read(limit, "limit")?, read(delta, "delta")?])
}

/// A vector whose elements are `value` of their indices, cast to its type.
fn counted<T: Element>(len: usize, value: impl Fn(usize) -> T + Send + Sync + 'static) -> Routine {
    Routine::new([[len]], move |io| {
        fill_with(io.cpu, io.output(0), &value);
        Ok(())
    })
}
