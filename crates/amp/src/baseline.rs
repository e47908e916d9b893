//! What a model that is already in half precision is measured against.

use std::mem::take;

use halfwise_graph::{Error, Model, ValueInfo};

use crate::widen;

/// The model [widened](widen), outputs and all: rounding those would hide their overflow. Inner values
/// and outputs keep their names. Its functions must have been inlined.
pub fn float32_baseline(mut model: Model) -> Result<Model, Error> {
    let outputs = take(&mut model.graph.outputs);
    let names = outputs.iter().map(|output| ValueInfo::new(&output.name, None)).collect();
    // After an unknown operator, only the declaration tells a value's type.
    model.graph.value_info.extend(outputs);
    let mut widened = widen(model)?;
    widened.graph.outputs = names;
    Ok(widened)
}
