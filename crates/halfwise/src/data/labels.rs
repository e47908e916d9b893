//! The names of a classifier's classes.

use std::collections::BTreeMap;
use std::path::Path;

use halfwise_formats::text::{decode_text, read_text};
use halfwise_graph::map_file;
use serde::Deserialize;

use crate::model::{FileSet, IMAGENET_CLASSES, Repository};
use crate::{Error, Model, Result};

/// Reads one label from each line of a text file.
pub fn read_labels(path: impl AsRef<Path>) -> Result<Vec<String>> {
    let path = path.as_ref();
    let text = read_text(path).map_err(|error| Error::io(path, &error))?.replace("\r\n", "\n");
    let labels: Vec<_> = text.trim_end().split(['\n', '\r']).map(|line| line.trim().to_owned()).collect();
    match labels.iter().position(String::is_empty) {
        None => Ok(labels),
        Some(_) if labels.len() == 1 => Err(Error::wrong_value("it holds no labels").context(path.display())),
        Some(index) => {
            let cause = format!("line {} is blank, but each line must name one class", index + 1);
            Err(Error::wrong_value(cause).context(path.display()))
        }
    }
}

/// The names of `classes` classes: those in the model's config, or ImageNet's if there are 1,000.
///
/// ImageNet's are downloaded for a model from the hub. For any other they are used only if cached.
pub fn labels(model: &Model, classes: usize) -> Result<Option<Vec<String>>> {
    match model.config().and_then(|config| config.labels.clone()).filter(|it| it.len() == classes) {
        None if classes == IMAGENET_CLASSES => imagenet_labels(model.is_from_hub()),
        labels => Ok(labels),
    }
}

fn imagenet_labels(may_download: bool) -> Result<Option<Vec<String>>> {
    const FILE: &str = "config.json";
    let repository = Repository::new("microsoft/resnet-50", None)?;
    let contents = FileSet::File(FILE, |file| id2label(&file).map(drop));
    let folder = if may_download {
        Some(repository.fetch(contents, &mut |_| ())?)
    } else {
        repository.cached(contents)
    };
    let Some(path) = folder.map(|folder| folder.join(FILE)) else { return Ok(None) };
    id2label(&map_file(&path)?).map(Some).map_err(|cause| Error::wrong_value(cause).context(path.display()))
}

fn id2label(file: &[u8]) -> Result<Vec<String>, String> {
    #[derive(Deserialize)]
    struct LabelsFile {
        id2label: BTreeMap<usize, String>,
    }

    let text = decode_text(file).map_err(|error| error.to_string())?;
    let LabelsFile { id2label } = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    if !id2label.keys().copied().eq(0..IMAGENET_CLASSES) {
        return Err(format!("id2label does not name {IMAGENET_CLASSES} classes"));
    }
    Ok(id2label.into_values().collect())
}
