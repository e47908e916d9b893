//! Finding a model's files and reading them into a graph.

mod builder;
mod hub;
mod outputs;
mod scores;
mod source;
mod stamp;
mod summary;
mod timm;

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use builder::ModelBuilder;
use halfwise_convert::StoredModel;
use halfwise_graph::text::Vocabulary;
use halfwise_graph::{self as graph, OpenFiles, limits};
use halfwise_report::within_limits;
pub use hub::Download;
pub(crate) use hub::{FileSet, Repository};
use source::Source;
use stamp::Stamp;
pub use summary::Summary;
pub(crate) use timm::{Config, IMAGENET_CLASSES};

use crate::{Error, Limits, Metadata, Result, ValueInfo};

/// Some exporters write a file for each weight, and a process may have only so many open.
const MOST_HELD_FILES: usize = 64;

/// A model that has been found and checked, and can start any number of [`Session`](crate::Session)s.
///
/// It remembers where the weights are, and holds no file open, unless it is a session's. Clones are cheap.
#[derive(Clone)]
pub struct Model(Arc<Opened>, Arc<OpenFiles>);

struct Opened {
    source: Source,
    stamps: Vec<Stamp>,
    from_hub: bool,
    config: Option<Config>,
    limits: Limits,
    metadata: Metadata,
    inputs: Vec<ValueInfo>,
    optional_inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
    yields_probabilities: bool,
    vocabulary: Vocabulary,
}

impl Model {
    fn new(source: Source, from_hub: bool) -> Result<Self> {
        let stamps = source.stamps()?;
        let mut model = source.read(&OpenFiles::default())?;
        graph::inline_functions(&mut model).map_err(|error| source.blame(error.into()))?;
        let (config, graph) = (Config::kept_in(&model).map_err(|error| source.blame(error))?, &model.graph);
        let metadata = Metadata::from(&model);
        let initialized: HashSet<_> = graph.initializers.iter().map(|it| &*it.name).collect();
        let inputs = graph.inputs.iter().map(ValueInfo::from_inner);
        let (optional_inputs, inputs) = inputs.partition(|input| initialized.contains(input.name()));
        let vocabulary = Vocabulary::of(graph).map_err(|error| source.blame(error.into()))?;
        let takes_strings = graph.inputs.iter().any(|input| ValueInfo::from_inner(input).is_strings());
        let outputs = outputs::describe(&model, takes_strings || !vocabulary.is_empty());
        let yields_probabilities = scores::yields_probabilities(graph);
        let limits = limits::current();
        let opened = Opened {
            source,
            stamps,
            from_hub,
            config,
            limits,
            metadata,
            inputs,
            optional_inputs,
            outputs,
            yields_probabilities,
            vocabulary,
        };
        Ok(Self(Arc::new(opened), Arc::default()))
    }

    /// The inputs that must be fed.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.0.inputs
    }

    /// The inputs that have a value in the file, which feeding them replaces.
    pub fn optional_inputs(&self) -> &[ValueInfo] {
        &self.0.optional_inputs
    }

    /// The outputs, in the order that a run returns them.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.0.outputs
    }

    /// What the file says about the model.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// The files that it is read from: an ONNX file and its external data, or timm's two.
    pub fn files(&self) -> Vec<PathBuf> {
        self.0.stamps.iter().map(|stamp| stamp.path.clone()).chain(self.0.source.config_file()).collect()
    }

    pub(crate) fn input(&self, name: &str) -> Option<&ValueInfo> {
        self.inputs().iter().chain(self.optional_inputs()).find(|input| input.name() == name)
    }

    /// Does `work` for this model. Everything public that reads or runs it goes through here.
    pub(crate) fn within_limits<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        within_limits(self.0.limits, work)
    }

    /// The same model with its files open, so that renaming or replacing them changes nothing.
    pub(crate) fn held(&self) -> Result<Self> {
        if !self.1.0.is_empty() {
            return Ok(self.clone());
        }
        let files =
            self.0.stamps.iter().rev().take(MOST_HELD_FILES).map(Stamp::open).collect::<Result<_>>()?;
        Ok(Self(self.0.clone(), Arc::new(OpenFiles(files))))
    }

    /// That of a timm model, or of the one that this was converted from.
    pub(crate) fn config(&self) -> Option<&Config> {
        self.0.config.as_ref()
    }

    pub(crate) fn vocabulary(&self) -> &Vocabulary {
        &self.0.vocabulary
    }

    pub(crate) fn is_from_hub(&self) -> bool {
        self.0.from_hub
    }

    pub(crate) fn yields_probabilities(&self) -> bool {
        self.0.yields_probabilities
    }
}

#[doc(hidden)]
impl StoredModel for Model {
    fn read(&self) -> Result<graph::Model> {
        self.check_unchanged()?;
        self.0.source.read(&self.1)
    }

    fn check_unchanged(&self) -> Result<()> {
        self.0.stamps.iter().try_for_each(|stamp| stamp.check(&self.1))
    }

    fn files(&self) -> Vec<PathBuf> {
        Model::files(self)
    }

    fn limits(&self) -> Limits {
        self.0.limits
    }

    fn blame(&self, error: Error) -> Error {
        self.0.source.blame(error)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs()).field("outputs", &self.outputs()).finish_non_exhaustive()
    }
}
