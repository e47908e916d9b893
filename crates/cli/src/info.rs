//! `halfwise info`

use halfwise::{DType, Dim, Hardware, Model, Summary, ValueInfo};
use indicatif::DecimalBytes;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::args::{Common, InfoArgs};
use crate::terminal::{self, Align};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn info(args: &InfoArgs, common: &Common, hardware: Hardware) -> Result<()> {
    let model = args.model.as_deref().map(|name| terminal::open_model(name, &args.limits)).transpose()?;
    let summary = model.as_ref().map(Model::summary).transpose()?;
    let model = model.as_ref().zip(summary.as_ref());
    if common.json {
        return Ok(terminal::print_json(&as_json(hardware, model))?);
    }
    let rows = [
        ("version", VERSION.to_owned()),
        ("instruction set", hardware.isa.to_owned()),
        ("threads", hardware.threads.to_string()),
    ];
    let rows =
        rows.into_iter().chain(model.into_iter().flat_map(|(model, summary)| model_rows(model, summary)));
    Ok(terminal::print_table([Align::Left; 2], rows.map(|(name, value)| [name.to_owned(), value]))?)
}

fn model_rows(model: &Model, summary: &Summary) -> Vec<(&'static str, String)> {
    let describe = |info: &ValueInfo| format!("{}: {info}", info.name());
    let mut rows: Vec<_> = model.inputs().iter().map(|input| ("input", describe(input))).collect();
    if let count @ 1.. = model.optional_inputs().len() {
        rows.push(("optional inputs", count.to_string()));
    }
    rows.extend(model.outputs().iter().map(|output| ("output", describe(output))));
    rows.push(("nodes", summary.nodes.to_string()));
    let weights = summary.weight_bytes.iter();
    rows.extend(
        weights.map(|(dtype, &bytes)| ("weights", format!("{dtype}: {}", DecimalBytes(bytes as u64)))),
    );
    rows.extend(summary.unsupported.iter().map(|what| ("unsupported", what.clone())));
    rows
}

fn as_json(hardware: Hardware, model: Option<(&Model, &Summary)>) -> Json {
    let mut info = json!({ "version": VERSION, "isa": hardware.isa, "threads": hardware.threads });
    if let Some((model, summary)) = model {
        info["inputs"] = model.inputs().iter().map(value_json).collect();
        info["optional_inputs"] = model.optional_inputs().iter().map(value_json).collect();
        info["outputs"] = model.outputs().iter().map(value_json).collect();
        info["nodes"] = summary.nodes.into();
        info["weight_bytes"] =
            summary.weight_bytes.iter().map(|(dtype, &bytes)| (dtype.name(), bytes)).collect();
        info["unsupported"] = json!(summary.unsupported);
    }
    info
}

fn value_json(info: &ValueInfo) -> Json {
    let axis = |dim: &Dim| match dim {
        Dim::Named(name) => json!(name),
        _ => json!(dim.fixed()),
    };
    json!({
        "name": info.name(),
        "dtype": info.dtype().map(DType::name).or(info.is_strings().then_some("string")),
        "shape": info.shape().map(|shape| shape.iter().map(axis).collect::<Json>()),
        "sequence": info.is_sequence(),
        "maps": info.keys().is_some(),
    })
}
