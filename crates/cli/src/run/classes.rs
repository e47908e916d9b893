//! The likeliest classes, with their labels.

use std::io;
use std::num::NonZero;

use halfwise::data::{self, Sample};
use halfwise::{Model, Value};
use serde::Serialize;

use crate::args::RunArgs;
use crate::terminal::{self, Align};
use crate::{Failure, Result};

const DEFAULT_TOP: usize = 5;

#[derive(Serialize)]
pub struct RankedClass {
    index: usize,
    /// The index, if no name is known.
    label: String,
    probability: f32,
}

pub struct Classifier<'a> {
    args: &'a RunArgs,
    /// Those of `--labels`, or else the model's own once they are needed. Empty if it has none.
    labels: Option<Vec<String>>,
}

impl<'a> Classifier<'a> {
    pub fn new(args: &'a RunArgs) -> Result<Self> {
        Ok(Self { args, labels: args.labels.as_ref().map(data::read_labels).transpose()? })
    }

    /// The top classes of each row, if they were asked for or the sample is a photo for a classifier.
    pub fn rank(
        &mut self,
        model: &Model,
        sample: &Sample,
        outputs: &[Value],
    ) -> Result<Option<Vec<Vec<RankedClass>>>> {
        let asked = self.args.top.is_some() || self.args.labels.is_some();
        if !asked && !sample.is_photo() {
            return Ok(None);
        }
        match data::probabilities(model, outputs)? {
            Some(rows) => rows.iter().map(|row| self.top(model, row)).collect::<Result<_>>().map(Some),
            None if asked => {
                Err(Failure::new("--top and --labels need a first output that holds class scores"))
            }
            None => Ok(None),
        }
    }

    fn top(&mut self, model: &Model, probabilities: &[f64]) -> Result<Vec<RankedClass>> {
        let classes = probabilities.len();
        let labels = self.labels.get_or_insert_with(|| own_labels(model, classes));
        if let Some(path) = self.args.labels.as_ref().filter(|_| labels.len() != classes) {
            let (path, count) = (path.display(), labels.len());
            return Err(Failure::new(format!(
                "{path} has {count} labels, but the model has {classes} classes"
            )));
        }
        let mut indices: Vec<_> = (0..classes).collect();
        indices.sort_by(|&a, &b| probabilities[b].total_cmp(&probabilities[a]));
        indices.truncate(self.args.top.map_or(DEFAULT_TOP, NonZero::get));
        let label = |index: usize| labels.get(index).cloned().unwrap_or_else(|| index.to_string());
        let class =
            |index| RankedClass { index, label: label(index), probability: probabilities[index] as f32 };
        Ok(indices.into_iter().map(class).collect())
    }
}

fn own_labels(model: &Model, classes: usize) -> Vec<String> {
    let warn = |error: &_| terminal::say("warning", &format!("classes are shown by number: {error}"));
    data::labels(model, classes).inspect_err(warn).ok().flatten().unwrap_or_default()
}

pub fn print(classes: &[RankedClass]) -> io::Result<()> {
    let rows = classes.iter().map(|RankedClass { index, label, probability }| {
        let label = if *label == index.to_string() { "" } else { label };
        [format!("{:7.2}%", 100.0 * probability), index.to_string(), label.to_owned()]
    });
    terminal::print_table([Align::Right, Align::Right, Align::Left], rows)
}
