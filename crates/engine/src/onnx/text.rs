//! Keeps strings and maps from the operators that would take them for the numbers that stand for them.

use halfwise_graph::{ElemType, Node, Type, Types};

use crate::Result;

/// Fails unless the node does to [codes](halfwise_graph::text) just what it would do to their strings.
pub fn check_text(node: &Node, types: &Types) -> Result<()> {
    let values = || node.inputs.iter().map(String::as_str).chain(node.writes());
    if let Some(name) = values().find(|name| matches!(types.get(name), Some(Type::Maps(_)))) {
        let makes_them = node.op_type == "ZipMap" && node.input(0) != Some(name);
        ensure_supported!(
            makes_them || node.is("Identity"),
            "\"{name}\" holds maps, which can only be an output"
        );
    }
    let is_text = |name: &&str| types.get(name) == Some(Type::Tensor(ElemType::STRING));
    let Some(name) = values().find(is_text) else { return Ok(()) };
    let has_only_text_from = |first: usize| values().skip(first).all(|name| is_text(&name));
    let has_text_as_data = || node.inputs.iter().skip(1).all(|name| !is_text(&&**name));
    let is_fit = match node.op_type.as_str() {
        "Constant" | "Identity" | "Shape" | "Size" | "If" | "Loop" | "Scan" => true,
        "Reshape"
        | "Flatten"
        | "Squeeze"
        | "Unsqueeze"
        | "Transpose"
        | "Slice"
        | "Split"
        | "Expand"
        | "Tile"
        | "Gather"
        | "GatherElements"
        | "GatherND"
        | "Compress"
        | "ArrayFeatureExtractor" => has_text_as_data(),
        "Cast" | "CastLike" | "Concat" => has_only_text_from(0),
        "Where" => has_only_text_from(1),
        "Equal" => values().take(2).all(|name| is_text(&name)),
        // These see to their own types.
        "CategoryMapper" | "LabelEncoder" | "OneHotEncoder" => true,
        "LinearClassifier" => node.input(0) != Some(name),
        _ => false,
    };
    ensure_supported!(is_fit, "\"{name}\" is string, which is not supported here");
    Ok(())
}
