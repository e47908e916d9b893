//! The report in a terminal.

use std::fmt;

use super::{basis, compared, outcome, weights};
use crate::{Escaped, Layer, Report};

/// A line for each node kept in float32, and then the summary, where a long list cannot scroll it
/// away. Names from the model are escaped.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_half = self.layers.iter().filter(|layer| layer.dtype == self.half).count();
        let node = |name: &str, op_type: &str, what: &str| format!("\"{name}\" ({op_type}) {what}");
        let reason =
            |layer: &Layer| node(&layer.name, &layer.op_type, layer.reason.as_deref().unwrap_or_default());
        let mut lines: Vec<_> = self.kept_f32().map(|layer| ("float32", reason(layer))).collect();
        lines.extend(self.notes.iter().map(|note| ("note", note.clone())));
        lines.push((
            "nodes",
            format!("{in_half} of {} in {}, with {} casts", self.layers.len(), self.half, self.casts),
        ));
        lines.push(("weights", weights(self)));
        lines.extend(compared(self).map(|text| ("compared", text)));
        lines.extend(
            self.outputs.iter().map(|output| ("output", format!("\"{}\" {}", output.name, outcome(output)))),
        );
        lines
            .extend(self.culprit.iter().map(|it| ("to blame", node(&it.name, &it.op_type, &it.description))));
        lines.push(("result", format!("{} ({})", self.status, basis(self))));
        let lines: Vec<String> =
            lines.iter().map(|(label, text)| format!("{label:<9} {}", Escaped(text))).collect();
        f.write_str(&lines.join("\n"))
    }
}
