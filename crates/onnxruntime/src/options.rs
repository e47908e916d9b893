//! A session's options, as provider options spell them.

use std::str::FromStr;

use halfwise::{Error, Limits, Model, ModelBuilder, Result, Session, SessionBuilder};

use crate::NAME;

const KNOWN: &str = "precision, device, threads, guard, accumulate, tolerance and limits.NAME";

/// What a provider makes its sessions with.
#[derive(Debug)]
pub struct Options {
    pub(crate) session: SessionBuilder,
    limits: Vec<(String, usize)>,
}

impl Options {
    /// Fails if a name is unknown or a value is wrong.
    pub fn new(entries: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let (mut session, mut limits) = (Session::builder(), Vec::new());
        for (name, value) in entries {
            session = match (name.as_str(), name.strip_prefix("limits.")) {
                ("precision", _) => session.precision(value.parse()?),
                ("device", _) => session.device(value.parse()?),
                // Zero is the default, as it is in ONNX Runtime.
                ("threads", _) => session.threads(Some(number(&name, &value)?).filter(|&count| count > 0)),
                ("guard", _) => session.guard(value.parse()?),
                ("accumulate", _) => session.accumulate(value.parse()?),
                ("tolerance", _) => session.tolerance(number::<f64>(&name, &value)?),
                (_, Some(limit)) => {
                    limits.push((limit.to_owned(), number(&name, &value)?));
                    session
                }
                _ => {
                    return Err(Error::wrong_value(format!(
                        "there is no option {name:?}; there are {KNOWN}"
                    )));
                }
            };
        }
        let options = Self { session, limits };
        options.session.check()?;
        drop(options.model()?);
        Ok(options)
    }

    /// Finds the provider's options among all the settings of a session.
    pub(crate) fn among(settings: Vec<(String, String)>) -> Result<Self> {
        let prefix = format!("ep.{}.", NAME.to_string_lossy().to_lowercase());
        Self::new(
            settings
                .into_iter()
                .filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.to_owned(), value))),
        )
    }

    /// A program that ran without the provider must run with it, so sizes and loops are unbounded unless the user says.
    pub(crate) fn model(&self) -> Result<ModelBuilder<'static>> {
        let mut limits = Limits::default();
        (limits.tensor_bytes, limits.loop_iterations) = (usize::MAX, usize::MAX);
        self.limits
            .iter()
            .try_fold(Model::builder().limits(limits), |it, (name, value)| it.limit(name, *value))
    }
}

fn number<T: FromStr<Err: std::fmt::Display>>(name: &str, value: &str) -> Result<T> {
    value.parse().map_err(|cause| Error::wrong_value(format!("{name} is {value:?}: {cause}")))
}
