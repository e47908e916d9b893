//! Made-up inputs, for timing a model.

use super::{PhotoOptions, Sample, photos};
use crate::{DType, Dim, Error, Model, Result, Tensor, ValueInfo, ops};

/// For a free axis that is neither the batch nor a side of an image: the length of a short text.
const FREE_LEN: usize = 128;

impl Sample {
    /// Inputs that are the same on every call: floats from -1 to 1, and ones in every other type,
    /// which are valid as token indices, masks and counts alike.
    ///
    /// A free first axis is 1 long, a free side of an image is as for a photo, and any other is 128.
    pub fn seeded(model: &Model, options: &PhotoOptions) -> Result<Self> {
        let tensor = |input: &ValueInfo| Ok((input.name().to_owned(), seeded(model, input, options)?.into()));
        Self::new(model, model.within_limits(|| model.inputs().iter().map(tensor).collect())?)
    }

    /// Repeats or drops rows so that every input whose first axis is free has `batch` of them.
    pub fn with_batch(mut self, model: &Model, batch: usize) -> Result<Self> {
        let mut has_batch = false;
        for (name, value) in &mut self.values {
            let first = model.input(name).and_then(ValueInfo::shape).and_then(<[_]>::first);
            let is_free = first.and_then(Dim::fixed).is_none_or(|len| len == batch);
            let repeat = |tensor: Tensor| {
                let is_batched = is_free && !tensor.shape().is_empty();
                has_batch |= is_batched;
                Ok(vec![if is_batched { with_rows(&tensor, batch)? } else { tensor }])
            };
            let repeated = value.clone().rearranged(repeat);
            *value = repeated.map_err(|error| error.context(format!("input {name:?}")))?.remove(0);
        }
        match model.inputs().first() {
            Some(input) if !has_batch => Err(Error::wrong_value(format!(
                "the batch cannot be {batch}: input {:?} takes {input}",
                input.name()
            ))),
            _ => Ok(self),
        }
    }
}

fn seeded(model: &Model, input: &ValueInfo, options: &PhotoOptions) -> Result<Tensor> {
    let (Some(dtype), Some(dims), false) = (input.dtype(), input.shape(), input.is_sequence()) else {
        let cause =
            format!("input {:?} is declared as {input}, so a sample of it must be given", input.name());
        return Err(Error::wrong_value(cause));
    };
    let mut free = vec![FREE_LEN; dims.len()];
    if let [batch, rest @ ..] = &mut free[..] {
        *batch = 1;
        if rest.len() == 3
            && let Ok(recipe) = photos::recipe(model, input, options)
        {
            rest.copy_from_slice(&recipe.shape());
        }
    }
    let shape: Vec<_> = dims.iter().zip(free).map(|(dim, free)| dim.fixed().unwrap_or(free)).collect();
    let mut tensor = Tensor::zeros(DType::F32, &shape)?;
    let mut state = 1u32;
    tensor.view_mut().into_slice()?.fill_with(|| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        if dtype.inner().is_float() { state as f32 / 2f32.powi(31) - 1.0 } else { 1.0 }
    });
    ops::cast(&tensor, dtype)
}

fn with_rows(tensor: &Tensor, rows: usize) -> Result<Tensor> {
    let mut repeated = Tensor::zeros(tensor.dtype(), &[&[rows], &tensor.shape()[1..]].concat())?;
    let (source, target) = (tensor.view().as_bytes(), repeated.view_mut().into_bytes());
    if source.is_empty() && !target.is_empty() {
        return Err(Error::wrong_value("it has no row to repeat"));
    }
    target.chunks_mut(source.len().max(1)).for_each(|chunk| chunk.copy_from_slice(&source[..chunk.len()]));
    Ok(repeated)
}
