//! Normalising over the last axes.

use std::sync::Arc;

use halfwise_graph::{DType, ElemType, Tensor};
use halfwise_kernels::binary::Broadcast;
use halfwise_kernels::row_norm::{Operands, RowNorm};

use super::{Array, reduced};
use crate::Result;
use crate::cpu::norm::normalise_rows;
use crate::ir::{Len, Op, volume};
use crate::onnx::support::broadcast::broadcast_to;
use crate::onnx::support::types::all_vectorised;
use crate::operator::{
    Io, Layout, Loader, Operator, Outputs, Routine, RoutineFn, Site, Traced, Tracer, axis_index,
};

pub fn layer_normalization(node: &mut Loader) -> Result<Operator> {
    let norm = Normalisation::load(node, true)?;
    Operator::traced(move |tracer| norm.trace(tracer))
}

/// RMSNormalization, and ONNX Runtime's SimplifiedLayerNormalization, which may yield the inverse roots too.
pub fn rms_normalization(node: &mut Loader) -> Result<Operator> {
    let norm = Normalisation::load(node, false)?;
    Operator::traced(move |tracer| {
        let dtypes = [tracer.dtypes()[0], None, tracer.dtypes().get(1).copied().flatten()];
        let mut outputs = tracer.part(tracer.inputs, &dtypes, |tracer| norm.trace(tracer))?;
        outputs.remove(1);
        Ok(outputs)
    })
}

/// From the data, a scale and a bias to the result, the means and the inverse deviations.
pub(super) struct Normalisation {
    axis: i64,
    centres: bool,
    epsilon: f32,
    is_vectorised: bool,
    in_any_form: Arc<RoutineFn>,
}

impl Normalisation {
    fn load(node: &mut Loader, centres: bool) -> Result<Self> {
        let (axis, epsilon) = (node.int("axis")?.unwrap_or(-1), node.float("epsilon")?.unwrap_or(1e-5));
        let wants_float64 = node.int("stash_type")? == Some(ElemType::Plain(DType::F64).code().into());
        Ok(Self::new(axis, centres, epsilon, all_vectorised(node)? && !wants_float64))
    }

    pub fn new(axis: i64, centres: bool, epsilon: f32, is_vectorised: bool) -> Self {
        let in_any_form: Arc<RoutineFn> = Arc::new(move |site| {
            let shape = site.shape(0);
            let axis = axis_index(axis, shape.len())?;
            let norm = RowNorm { len: shape[axis..].iter().product(), centres, epsilon };
            let parameters =
                [Parameter::new(site, 1, "scale", axis)?, Parameter::new(site, 2, "bias", axis)?];
            let groups = reduced(shape, |other| other >= axis);
            if !is_vectorised || norm.len == 0 {
                return Ok(plain(site, norm, groups));
            }
            let routine = Routine::new([shape, &groups, &groups], move |io| normalise(io, norm, &parameters));
            Ok(routine.with_any_vector_types())
        });
        Self { axis, centres, epsilon, is_vectorised, in_any_form }
    }

    pub fn trace(&self, tracer: &mut Tracer) -> Result<Outputs> {
        let (&Self { centres, epsilon, .. }, shape) = (self, tracer.shape(0));
        let axis = axis_index(self.axis, shape.len())?;
        let unpadded = |shape: &[Len]| Vec::from_iter(shape.iter().skip_while(|len| **len == 1).cloned());
        let is_one_row = |parameter: &Traced| {
            parameter.shape.len() <= shape.len()
                && tracer.symbols.all_equal(&unpadded(&parameter.shape), &unpadded(&shape[axis..]))
        };
        let len = volume(&shape[axis..]);
        if !self.is_vectorised || len == 0 || !tracer.inputs[1..].iter().flatten().all(is_one_row) {
            return tracer.opaque(&self.in_any_form);
        }
        let (input, scale, bias) =
            (tracer.buffer(0, Layout::Plain)?, tracer.optional_buffer(1)?, tracer.optional_buffer(2)?);
        let (op, groups) = (
            Op::RowNorm { input, scale, bias, copy: None, len, centres, epsilon },
            reduced(shape, |other| other >= axis),
        );
        tracer.step(op, &[shape, &groups, &groups], Layout::Plain)
    }
}

/// A scale or a bias.
struct Parameter {
    input: usize,
    /// How it becomes whole rows, if it is not.
    expansion: Option<Broadcast>,
}

impl Parameter {
    fn new(site: &Site, input: usize, name: &str, axis: usize) -> Result<Self> {
        let Some(fact) = site.optional(input) else { return Ok(Self { input, expansion: None }) };
        let shape = site.shape(0);
        broadcast_to(name, &fact.shape, shape)?;
        let own = &fact.shape[fact.shape.iter().take_while(|&&len| len == 1).count()..];
        let walk = broadcast_to(name, own, &shape[axis.min(shape.len() - own.len())..])?;
        Ok(Self { input, expansion: (walk.len() != fact.len()).then_some(walk) })
    }

    fn expanded(&self, io: &Io) -> Result<Option<Tensor>> {
        let Some(walk) = &self.expansion else { return Ok(None) };
        let mut rows = Tensor::zeros(io.input(self.input).dtype(), walk.shape())?;
        walk.expand(0, io.input(self.input), 0, rows.data_mut());
        Ok(Some(rows))
    }
}

fn normalise(io: &mut Io, norm: RowNorm, parameters: &[Parameter; 2]) -> Result<()> {
    let expanded = [parameters[0].expanded(io)?, parameters[1].expanded(io)?];
    let [scale, bias] = [0, 1].map(|index| {
        expanded[index].as_ref().map(Tensor::data).or(io.optional_input(parameters[index].input))
    });
    normalise_rows(io, norm, Operands { input: io.input(0), scale, bias }, None);
    Ok(())
}

fn plain(site: &Site, norm: RowNorm, groups: Vec<usize>) -> Routine {
    let shapes = [0, 1, 2].map(|index| site.optional(index).map_or(Vec::new(), |input| input.shape.clone()));
    Routine::new([site.shape(0), &groups.clone(), &groups.clone()], move |io| {
        let mut input = Array::read(io.cpu, io.input(0), &shapes[0]);
        let parameters =
            [1, 2].map(|index| Some(Array::read(io.cpu, io.optional_input(index)?, &shapes[index])));
        if norm.centres {
            let mean = input.mean(&groups, |value| value);
            mean.write(io.cpu, io.optional_output(1));
            input = input.zip(&mean, |value, mean| value - mean);
        }
        let variance = input.mean(&groups, |value| value * value);
        input.normalised(&variance, norm.epsilon, parameters).write(io.cpu, io.optional_output(0));
        let inverse = variance.map(|variance| (variance + f64::from(norm.epsilon)).sqrt().recip());
        inverse.write(io.cpu, io.optional_output(2));
        Ok(())
    })
}
