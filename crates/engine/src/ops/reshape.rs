//! Operators that read or change a shape, and move no element.

use halfwise_graph::{Tensor, element_count};

use crate::Result;
use crate::operator::{Loader, Operator, Planned, axis_index};

pub fn identity(_: &mut Loader) -> Result<Operator> {
    Operator::planned(|site| Ok(Planned::alias(site.shape(0)).in_layout(site.input(0).layout, [0])))
}

pub fn shape(node: &mut Loader) -> Result<Operator> {
    let bounds = [node.int("start")?.unwrap_or(0), node.int("end")?.unwrap_or(i64::MAX)];
    Operator::planned(move |site| {
        let rank = site.shape(0).len() as i64;
        let [start, end] =
            bounds.map(|bound| if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize);
        let lens: Vec<i64> = site.shape(0)[start..end.max(start)].iter().map(|&len| len as i64).collect();
        Ok(Planned::known(Tensor::vector(&lens)))
    })
}

pub fn flatten(node: &mut Loader) -> Result<Operator> {
    let axis = node.int("axis")?.unwrap_or(1);
    Operator::planned(move |site| {
        let shape = site.shape(0);
        let axis = if axis == shape.len() as i64 { shape.len() } else { axis_index(axis, shape.len())? };
        Ok(Planned::alias(&[shape[..axis].iter().product(), shape[axis..].iter().product()]))
    })
}

pub fn reshape(node: &mut Loader) -> Result<Operator> {
    let zero_copies = !node.flag("allowzero")?;
    let wanted = node.setting(1)?;
    Operator::planned(move |site| {
        let (shape, wanted) = (site.shape(0), site.values::<i64>(&wanted).unwrap_or_default());
        match resolve(shape, &wanted, zero_copies) {
            Some(resolved) => Ok(Planned::alias(&resolved)),
            None => bail!("the input {shape:?} cannot be reshaped to {wanted:?}"),
        }
    })
}

fn resolve(shape: &[usize], wanted: &[i64], zero_copies: bool) -> Option<Vec<usize>> {
    let inferred = wanted.iter().position(|&len| len == -1);
    let given = wanted.iter().enumerate().map(|(axis, &len)| match len {
        0 if zero_copies => shape.get(axis).copied(),
        _ if Some(axis) == inferred => Some(1),
        _ => usize::try_from(len).ok(),
    });
    let mut resolved: Vec<usize> = given.collect::<Option<_>>()?;
    if let Some(axis) = inferred {
        // An empty batch that is copied to the output says nothing, but the other axes still do.
        let copied_empty = |axis: usize| zero_copies && wanted.get(axis) == Some(&0) && shape[axis] == 0;
        let rest = |lens: &[usize]| {
            let kept = (0..lens.len()).filter(|&axis| !copied_empty(axis)).map(|axis| lens[axis]);
            element_count(&kept.collect::<Vec<_>>())
        };
        resolved[axis] = rest(shape)?.checked_div(rest(&resolved)?)?;
    }
    (element_count(&resolved) == element_count(shape)).then_some(resolved)
}
