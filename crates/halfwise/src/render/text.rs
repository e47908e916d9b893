//! The report in a terminal.

use std::fmt;

use super::{basis, outcome, weights};
use crate::{Escaped, Report};

/// A few lines, and one more for each node kept in float32. Names from the model are escaped.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_half = self.layers.iter().filter(|layer| layer.dtype == self.half).count();
        let mut lines = vec![
            ("result", format!("{} ({})", self.status, basis(self))),
            ("weights", weights(self)),
            (
                "nodes",
                format!("{in_half} of {} in {}, with {} casts", self.layers.len(), self.half, self.casts),
            ),
        ];
        lines.extend(
            self.outputs.iter().map(|output| ("output", format!("\"{}\" {}", output.name, outcome(output)))),
        );
        let node = |name: &str, op_type: &str, what: &str| format!("\"{name}\" ({op_type}) {what}");
        for layer in self.kept_f32() {
            lines.push((
                "float32",
                node(&layer.name, &layer.op_type, layer.reason.as_deref().unwrap_or_default()),
            ));
        }
        lines
            .extend(self.culprit.iter().map(|it| ("to blame", node(&it.name, &it.op_type, &it.description))));
        lines.extend(self.notes.iter().map(|note| ("note", note.clone())));
        let lines: Vec<String> =
            lines.iter().map(|(label, text)| format!("{label:<9} {}", Escaped(text))).collect();
        f.write_str(&lines.join("\n"))
    }
}
