//! Axes as attributes name them.

use crate::Result;

/// Resolves an axis that may count from the end.
pub(crate) fn axis_index(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&index), "axis {axis} is out of range for a tensor of {rank} axes");
    Ok(index as usize)
}

/// Resolves axes that may count from the end, none of which may come twice.
pub(crate) fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut seen = vec![false; rank];
    let resolve = |&axis: &i64| {
        let index = axis_index(axis, rank)?;
        ensure!(!std::mem::replace(&mut seen[index], true), "the axes {axes:?} name axis {index} twice");
        Ok(index)
    };
    axes.iter().map(resolve).collect()
}
