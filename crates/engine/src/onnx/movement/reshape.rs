//! Operators that read or change a shape, and move no element.

use halfwise_graph::{Bool, Tensor, Type, element_count};

use crate::Result;
use crate::ir::{Len, Op, Symbols, examples, volume};
use crate::onnx::support::eager;
use crate::operator::{Layout, Loader, Operator, Outputs, Tracer, axis_index, distinct_axes};

pub fn identity(node: &mut Loader) -> Result<Operator> {
    if let Type::Sequence(_) = node.input_type(0)? {
        return Operator::eager(|_, inputs| Ok(vec![eager::value(inputs, 0)?.to_value()]));
    }
    Operator::traced(|tracer| tracer.alias(tracer.shape(0), tracer.input(0).layout))
}

/// Optional values are refused, so an input that is given always holds something.
pub fn optional_has_element(node: &mut Loader) -> Result<Operator> {
    let is_given = node.has_input(0);
    if is_given {
        node.input_type(0)?;
        node.taken.push(0);
    }
    Operator::traced(move |tracer| Ok(vec![Some(tracer.literal(Tensor::scalar(Bool::from(is_given))))]))
}

pub fn shape(node: &mut Loader) -> Result<Operator> {
    let bounds = [node.int("start")?.unwrap_or(0), node.int("end")?.unwrap_or(i64::MAX)];
    Operator::traced(move |tracer| {
        let rank = tracer.shape(0).len() as i64;
        let [start, end] =
            bounds.map(|bound| if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize);
        let lens = &tracer.shape(0)[start..end.max(start)];
        tracer.step(Op::Lengths(lens.to_vec()), &[[lens.len().into()]], Layout::Plain)
    })
}

pub fn size(_: &mut Loader) -> Result<Operator> {
    Operator::traced(|tracer| tracer.step(Op::Lengths(vec![tracer.input(0).volume()]), &[[]], Layout::Plain))
}

pub fn squeeze(node: &mut Loader) -> Result<Operator> {
    let axes = node.setting_or_attribute(1, "axes")?;
    Operator::traced(move |tracer| {
        let shape = tracer.shape(0);
        let axes = match tracer.fixed_per_axis(&axes)?.filter(|axes| !axes.is_empty()) {
            Some(axes) => distinct_axes(&axes, shape.len())?,
            None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
        };
        ensure!(
            axes.iter().all(|&axis| shape[axis] == 1),
            "the axes {axes:?} of {shape:?} are not all 1 long"
        );
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis].clone());
        rename(tracer, &kept.collect::<Vec<_>>())
    })
}

pub fn unsqueeze(node: &mut Loader) -> Result<Operator> {
    let axes = node.setting_or_attribute(1, "axes")?;
    Operator::traced(move |tracer| {
        let (mut shape, axes) = (tracer.shape(0).to_vec(), tracer.fixed_per_axis(&axes)?.unwrap_or_default());
        let mut axes = distinct_axes(&axes, shape.len() + axes.len())?;
        axes.sort_unstable();
        axes.into_iter().for_each(|axis| shape.insert(axis, Len::ONE));
        rename(tracer, &shape)
    })
}

/// The input under another shape. It stays channels-last if only spatial axes change.
fn rename(tracer: &mut Tracer, shape: &[Len]) -> Result<Outputs> {
    let input = tracer.input(0);
    let stays = input.layout != Layout::Plain
        && shape.len() > 2
        && tracer.symbols.all_equal(&shape[..2], &input.shape[..2]);
    tracer.alias(shape, if stays { input.layout } else { Layout::Plain })
}

pub fn flatten(node: &mut Loader) -> Result<Operator> {
    let axis = node.int("axis")?.unwrap_or(1);
    Operator::traced(move |tracer| {
        let shape = tracer.shape(0);
        let axis = if axis == shape.len() as i64 { shape.len() } else { axis_index(axis, shape.len())? };
        tracer.alias(&[volume(&shape[..axis]), volume(&shape[axis..])], Layout::Plain)
    })
}

pub fn reshape(node: &mut Loader) -> Result<Operator> {
    let zero_copies = !node.flag("allowzero")?;
    let wanted = node.setting(1)?;
    Operator::traced(move |tracer| {
        let (shape, wanted) = (tracer.shape(0), tracer.per_axis(&wanted)?.unwrap_or_default());
        match resolve(tracer.symbols, shape, &wanted, zero_copies) {
            Some(resolved) => rename(tracer, &resolved),
            None => bail!("the input {shape:?} cannot be reshaped to {wanted:?}"),
        }
    })
}

fn resolve(symbols: &Symbols, shape: &[Len], wanted: &[Len], zero_copies: bool) -> Option<Vec<Len>> {
    let wanted = Vec::from_iter(wanted.iter().map(|len| symbols.length(len)));
    let inferred = wanted.iter().position(|len| *len == -1);
    let given = wanted.iter().enumerate().map(|(axis, len)| match len.fixed() {
        Some(0) if zero_copies => shape.get(axis).cloned(),
        _ if Some(axis) == inferred => Some(Len::ONE),
        _ => (len.example() >= 0).then(|| len.clone()),
    });
    let mut resolved = symbols.shape(&given.collect::<Option<Vec<_>>>()?);
    let count = |lens: &[Len]| element_count(&examples(lens)).map(|_| volume(lens));
    if let Some(axis) = inferred {
        // An empty batch that is copied to the output says nothing, but the other axes still do.
        let copied_empty =
            |axis: usize| zero_copies && wanted.get(axis) == Some(&Len::ZERO) && shape[axis] == 0;
        let rest = |lens: &[Len]| {
            count(&Vec::from_iter((0..lens.len()).filter(|&it| !copied_empty(it)).map(|it| lens[it].clone())))
        };
        resolved[axis] = symbols.quotient(&rest(shape)?, &rest(&resolved).filter(|rest| *rest != 0)?);
    }
    symbols.equal(&count(&resolved)?, &volume(shape)).then_some(resolved)
}
