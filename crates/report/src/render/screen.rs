//! Fits labelled text of any length into a few lines of a terminal.

use halfwise_graph::Escaped;
use textwrap::{Options, WordSplitter, wrap};

const COLUMNS: usize = 100;
const LABEL_COLUMNS: usize = 10;
const ENTRY_LINES: usize = 3;
const NAME_CHARS: usize = 48;

/// A label and its text, escaped and wrapped.
pub struct Entry {
    pub lines: Vec<String>,
    /// How many things it stands for.
    pub count: usize,
}

impl Entry {
    pub fn new(label: &str, text: &str) -> Self {
        // A sentence may quote a long name, which would push its cause out of sight.
        let words = text.split(' ').take(ENTRY_LINES * COLUMNS).map(|word| cut_middle(word, NAME_CHARS + 4));
        let text = Escaped(&words.collect::<Vec<_>>().join(" ")).to_string();
        // The last column is kept for the mark of a cut.
        let options = Options::new(COLUMNS - LABEL_COLUMNS - 1).word_splitter(WordSplitter::NoHyphenation);
        let mut lines = wrap(&text, options);
        if lines.len() > ENTRY_LINES {
            lines.truncate(ENTRY_LINES);
            lines[ENTRY_LINES - 1] += "…";
        }
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        Self {
            lines: labels.zip(lines).map(|(label, line)| format!("{label:<LABEL_COLUMNS$}{line}")).collect(),
            count: 1,
        }
    }
}

/// The first entries in at most `room` lines. If some are left out, the last line counts them as `noun`s.
pub fn within(room: usize, entries: Vec<Entry>, noun: &str) -> Vec<String> {
    let all_fit = entries.iter().map(|entry| entry.lines.len()).sum::<usize>() <= room;
    let (mut lines, mut left_out) = (Vec::new(), 0);
    for entry in entries {
        if all_fit || left_out == 0 && lines.len() + entry.lines.len() < room {
            lines.extend(entry.lines);
        } else {
            left_out += entry.count;
        }
    }
    if left_out > 0 {
        let plural = if left_out == 1 { "" } else { "s" };
        lines.extend(
            Entry::new("", &format!("and {left_out} more {noun}{plural}: see the HTML page or the JSON"))
                .lines,
        );
    }
    lines
}

/// A name with its middle left out, if it is long. Its two ends tell it from its neighbours.
pub fn shortened(name: &str) -> String {
    cut_middle(name, NAME_CHARS)
}

fn cut_middle(text: &str, most: usize) -> String {
    let chars: Vec<_> = text.chars().collect();
    if chars.len() <= most {
        return text.to_owned();
    }
    let (start, end) = (most / 2, chars.len() - (most - 1) / 2);
    chars[..start].iter().chain(&['…']).chain(&chars[end..]).collect()
}
