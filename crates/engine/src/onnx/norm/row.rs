//! Normalising over the last axes.

use std::sync::Arc;

use halfwise_graph::{DType, ElemType, Tensor};
use halfwise_kernels::binary::{self, Arithmetic, Broadcast};
use halfwise_kernels::row_norm::{Operands, RowNorm};
use halfwise_kernels::{Operand, Scratch, Slice, cast};

use super::{Array, reduced};
use crate::Result;
use crate::cpu::norm::normalise_rows;
use crate::ir::{Len, Op, volume};
use crate::onnx::support::broadcast::broadcast_to;
use crate::onnx::support::types::all_vectorised;
use crate::operator::{Io, Layout, Loader, Operator, Routine, RoutineFn, Site, Traced, axis_index};

pub fn layer_normalization(node: &mut Loader) -> Result<Operator> {
    load(node, true)
}

pub fn rms_normalization(node: &mut Loader) -> Result<Operator> {
    load(node, false)
}

fn load(node: &mut Loader, centres: bool) -> Result<Operator> {
    let (axis, epsilon) = (node.int("axis")?.unwrap_or(-1), node.float("epsilon")?.unwrap_or(1e-5));
    let wants_float64 = node.int("stash_type")? == Some(ElemType::Plain(DType::F64).code().into());
    let is_vectorised = all_vectorised(node)? && !wants_float64;
    let in_any_form: Arc<RoutineFn> = Arc::new(move |site| {
        let shape = site.shape(0);
        let axis = axis_index(axis, shape.len())?;
        let norm = RowNorm { len: shape[axis..].iter().product(), centres, epsilon };
        let parameters = [Parameter::new(site, 1, "scale", axis)?, Parameter::new(site, 2, "bias", axis)?];
        let groups = reduced(shape, |other| other >= axis);
        if !is_vectorised || norm.len == 0 {
            return Ok(plain(site, norm, groups));
        }
        let routine =
            Routine::new([shape, &groups, &groups], move |io| normalise(io, norm, io.input(0), &parameters));
        Ok(routine.with_any_vector_types())
    });
    Operator::traced(move |tracer| {
        let shape = tracer.shape(0);
        let axis = axis_index(axis, shape.len())?;
        let unpadded = |shape: &[Len]| Vec::from_iter(shape.iter().skip_while(|len| **len == 1).cloned());
        let is_one_row = |parameter: &Traced| {
            parameter.shape.len() <= shape.len()
                && tracer.symbols.all_equal(&unpadded(&parameter.shape), &unpadded(&shape[axis..]))
        };
        let len = volume(&shape[axis..]);
        if !is_vectorised || len == 0 || !tracer.inputs[1..].iter().flatten().all(is_one_row) {
            return tracer.opaque(&in_any_form);
        }
        let (input, scale, bias) =
            (tracer.buffer(0, Layout::Plain)?, tracer.optional_buffer(1)?, tracer.optional_buffer(2)?);
        let (op, groups) = (
            Op::RowNorm { input, scale, bias, copy: None, len, centres, epsilon },
            reduced(shape, |other| other >= axis),
        );
        tracer.step(op, &[shape, &groups, &groups], Layout::Plain)
    })
}

/// ONNX Runtime's layer normalisation of `input + skip + bias`.
pub fn skip_layer_normalization(node: &mut Loader) -> Result<Operator> {
    ensure!(all_vectorised(node)?, "float64 is not supported");
    let epsilon = node.float("epsilon")?.unwrap_or(1e-12);
    Operator::opaque(move |site| {
        let shape = site.shape(0);
        let axis = axis_index(-1, shape.len())?;
        ensure!(shape[axis] > 0, "the input {shape:?} has no channels");
        let norm = RowNorm { len: shape[axis], centres: true, epsilon };
        let parameters = [Parameter::new(site, 2, "scale", axis)?, Parameter::new(site, 3, "shift", axis)?];
        let skip = broadcast_to("skip", site.shape(1), shape)?;
        let bias = site.optional(4).map(|bias| broadcast_to("bias", &bias.shape, shape)).transpose()?;
        let groups = reduced(shape, |other| other == axis);
        let routine = Routine::new([shape, &groups, &groups, shape], move |io| {
            let mut sum = Scratch::new(skip.len());
            let mut add = |walk, addend: Slice, to| {
                binary::arithmetic(io.cpu, Arithmetic::Add, walk, addend.into(), to, (&mut sum[..]).into());
            };
            add(&skip, io.input(1), io.input(0).into());
            if let Some(bias) = &bias {
                add(bias, io.input(4), Operand::Output);
            }
            if let Some(output) = io.optional_output(3) {
                cast::cast(io.cpu, sum[..].into(), output, false);
            }
            normalise(io, norm, sum[..].into(), &parameters)
        });
        Ok(routine.with_any_vector_types())
    })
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

fn normalise(io: &mut Io, norm: RowNorm, input: Slice, parameters: &[Parameter; 2]) -> Result<()> {
    let expanded = [parameters[0].expanded(io)?, parameters[1].expanded(io)?];
    let [scale, bias] = [0, 1].map(|index| {
        expanded[index].as_ref().map(Tensor::data).or(io.optional_input(parameters[index].input))
    });
    normalise_rows(io, norm, Operands { input, scale, bias }, None);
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
