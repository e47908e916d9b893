//! The inputs on which a model is measured.

use std::collections::HashSet;
use std::path::PathBuf;

use halfwise_amp::as_f64;
use halfwise_graph as graph;
use halfwise_kernels::{Cpu, Magnitude};
use halfwise_report::{Error, FilesInUse, Result};

use crate::progress::Reporter;
use crate::spool::{NamedTensors, Spool};
use crate::verified::RowRanges;

/// Reads a caller's samples, and makes them fit the model's inputs.
pub trait SampleReader {
    /// The files that will be read.
    fn files(&self) -> Result<Vec<PathBuf>>;
    /// Gives `each` one sample at a time, with the words that name it in a message. It is called once.
    fn read(&mut self, each: &mut dyn FnMut(String, NamedTensors) -> Result<()>) -> Result<()>;
}

/// Where the samples come from.
pub enum Calibration<'a> {
    Given(Box<dyn SampleReader + 'a>),
    /// Inputs that a session has run, which may hold NaN.
    Checked(Vec<NamedTensors>),
}

impl Calibration<'_> {
    pub(crate) fn files_in_use(&self) -> Result<FilesInUse> {
        let Self::Given(reader) = self else { return Ok(FilesInUse::default()) };
        Ok(FilesInUse::default().with("a sample", reader.files()?))
    }
}

/// Samples that have been checked, and can be run any number of times.
pub(crate) struct StoredSamples {
    pub spool: Spool,
    /// How a message names each.
    pub labels: Vec<String>,
    /// The optional inputs that some sample feeds.
    pub fed_defaults: HashSet<String>,
    pub ranges: RowRanges,
}

impl StoredSamples {
    pub fn new(
        samples: Calibration,
        graph: &graph::Graph,
        cpu: &Cpu,
        reporter: &mut Reporter,
    ) -> Result<Self> {
        let mut stored = Self {
            spool: Spool::new()?,
            labels: Vec::new(),
            fed_defaults: HashSet::new(),
            ranges: RowRanges::default(),
        };
        let defaults: HashSet<_> = graph.initializers.iter().map(|it| &*it.name).collect();
        // To such a model, NaN is a value that is missing.
        let fills_gaps = graph.nodes.iter().any(|node| node.op_type == "Imputer");
        match samples {
            Calibration::Given(mut reader) => reader.read(&mut |label, sample| {
                reporter.tell("reading samples", stored.labels.len(), None)?;
                if !fills_gaps {
                    refuse_nan(cpu, &sample).map_err(|error| error.context(&label))?;
                }
                stored.push(label, &sample, &defaults, cpu)
            })?,
            Calibration::Checked(runs) => {
                runs.iter().try_for_each(|run| stored.push("a checked run".into(), run, &defaults, cpu))?;
            }
        }
        reporter.tell("reading samples", stored.labels.len(), Some(stored.labels.len()))?;
        if stored.labels.is_empty() {
            return Err(Error::wrong_value("the set of samples is empty"));
        }
        Ok(stored)
    }

    fn push(
        &mut self,
        label: String,
        record: &NamedTensors,
        defaults: &HashSet<&str>,
        cpu: &Cpu,
    ) -> Result<()> {
        let mut ranges = RowRanges::default();
        for (name, tensor) in record {
            ranges.add(cpu, name, tensor.view(), tensor.shape());
            if defaults.contains(name.as_str()) {
                self.fed_defaults.insert(name.clone());
            }
        }
        self.ranges.widen(&ranges);
        self.labels.push(label);
        self.spool.push(record)
    }
}

fn refuse_nan(cpu: &Cpu, sample: &NamedTensors) -> Result<()> {
    sample.iter().try_for_each(|(name, tensor)| match first_nan(cpu, tensor) {
        Some(index) => Err(Error::wrong_value(format!("input {name:?} holds a NaN at {index:?}"))),
        None => Ok(()),
    })
}

/// An infinity is let through, since masks are made of them.
fn first_nan(cpu: &Cpu, tensor: &graph::Tensor) -> Option<Vec<usize>> {
    let dtype = tensor.dtype();
    if !dtype.is_float() || dtype.is_vectorised() && Magnitude::of(cpu, tensor.data(), 0.0).not_finite == 0 {
        return None;
    }
    let mut place = as_f64(cpu, tensor).position(f64::is_nan)?;
    let mut index = tensor.shape().to_vec();
    for len in index.iter_mut().rev() {
        (place, *len) = (place / *len, place % *len);
    }
    Some(index)
}
