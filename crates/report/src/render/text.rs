//! The report in a terminal, on one screen.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use super::phrases::{basis, compared, outcome, weights};
use super::screen::{Entry, shortened, within};
use crate::{Layer, OutputCheck, Report};

/// With the command's line of error and the prompt, this fills a terminal of 24 lines.
const MOST_LINES: usize = 22;
const OUTPUT_LINES: usize = 4;
/// What the notes may take even if the float32 nodes could use it.
const NOTE_LINES: usize = 5;

/// The verdict, the worst outputs and the main reasons for float32, in at most 22 lines of 100 columns.
/// Names from the model are escaped.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = self.summary();
        let kept = self.reasons();
        let notes: Vec<_> = self.notes.iter().map(|note| Entry::new("note", note)).collect();
        let room = MOST_LINES - summary.len();
        let spare = room.saturating_sub(kept.iter().map(|entry| entry.lines.len()).sum());
        let notes = within(spare.max(NOTE_LINES), notes, "note");
        let kept = within(room - notes.len(), kept, "node");
        f.write_str(&[kept, notes, summary].concat().join("\n"))
    }
}

impl Report {
    fn summary(&self) -> Vec<String> {
        let in_half = self.layers.iter().filter(|layer| layer.dtype == self.half).count();
        let nodes = format!("{in_half} of {} in {}, with {} casts", self.layers.len(), self.half, self.casts);
        let mut lines = Entry::new("nodes", &nodes).lines;
        lines.extend(Entry::new("weights", &weights(self)).lines);
        lines.extend(compared(self).iter().flat_map(|text| Entry::new("compared", text).lines));
        lines.extend(within(OUTPUT_LINES, self.worst_outputs(), "output"));
        if let Some(it) = &self.culprit {
            lines.extend(
                Entry::new("to blame", &format!("{} {}", node(&it.name, &it.op_type), it.description)).lines,
            );
        }
        lines.extend(Entry::new("result", &format!("{} ({})", self.status, basis(self))).lines);
        lines
    }

    /// Failures first, and then by falling error.
    fn worst_outputs(&self) -> Vec<Entry> {
        let mut outputs: Vec<_> = self.outputs.iter().collect();
        let error = |output: &OutputCheck| output.error.unwrap_or(-1.0);
        outputs.sort_by(|a, b| {
            b.failure.is_some().cmp(&a.failure.is_some()).then(error(b).total_cmp(&error(a)))
        });
        let entry =
            |it: &OutputCheck| Entry::new("output", &format!("\"{}\" {}", shortened(&it.name), outcome(it)));
        outputs.into_iter().map(entry).collect()
    }

    /// An entry for each kind of reason to stay in float32, with its first node as the example.
    fn reasons(&self) -> Vec<Entry> {
        let mut kinds = HashMap::new();
        for (index, layer) in self.kept_f32().enumerate() {
            kinds.entry(before_figures(reason(layer))).or_insert((index, layer, 0)).2 += 1;
        }
        // A reason with figures was found in this model's own values, so it says more than a general rule.
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by_key(|&(kind, (index, first, count))| (kind == reason(first), Reverse(count), index));
        let entry = |(_, (_, first, count)): (_, (_, &Layer, usize))| {
            let (example, reason) = (node(&first.name, &first.op_type), reason(first));
            let text = match count {
                1 => format!("{example} {reason}"),
                _ => format!("{count} nodes, for example: {example} {reason}"),
            };
            Entry { count, ..Entry::new("float32", &text) }
        };
        kinds.into_iter().map(entry).collect()
    }
}

fn node(name: &str, op_type: &str) -> String {
    format!("\"{}\" ({})", shortened(name), shortened(op_type))
}

fn reason(layer: &Layer) -> &str {
    layer.reason.as_deref().unwrap_or_default()
}

/// The words up to the first number, which reasons of one kind share.
fn before_figures(reason: &str) -> &str {
    let starts_number = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
    let space = reason.match_indices(' ').find(|(at, _)| starts_number(&reason[at + 1..]));
    space.map_or(reason, |(at, _)| &reason[..at])
}
