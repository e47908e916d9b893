//! `halfwise run`

mod classes;
mod profile;
mod save;
mod tensors;

use std::io;

use classes::{Classifier, RankedClass};
use halfwise::Session;
use halfwise::data::{self, Sample};
use profile::Profile;
use serde::Serialize;
use tensors::Preview;

use crate::args::{Common, Decoding, RunArgs};
use crate::decoder::Decoder;
use crate::{Failure, Result, terminal};

/// What is printed for one input, or for one row of it.
#[derive(Serialize)]
struct Printout {
    /// Absent for seeded inputs.
    input: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<usize>,
    #[serde(flatten)]
    answer: Printed,
    #[serde(flatten)]
    profile: Option<Profile>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Printed {
    Top(Vec<RankedClass>),
    Outputs(Vec<Preview>),
}

pub fn run(args: &RunArgs, common: &Common) -> Result<()> {
    let (job, options) = (&args.job, args.job.photo.options());
    save::check_target(args, None)?;
    let mut ranker = Classifier::new(args)?;
    let model = terminal::open_model(&job.model, &job.limits)?;
    save::check_target(args, Some(&model))?;
    let files = data::samples(&model, &job.inputs, &options)?;
    let session = job.builder(common).build(&model)?;
    let seeded = job.inputs.is_empty().then(|| seeded(&session, args)).transpose()?;

    let (mut reports, mut kept) = (Vec::new(), Vec::new());
    for (index, sample) in seeded.map(Ok).into_iter().chain(files).enumerate() {
        let sample = sample?;
        let profiled = args.profile && index == 0;
        let outcome = match args.decoding.tokens {
            Some(tokens) => run_decoder(&session, &sample, &args.decoding, tokens.get()),
            None => run_sample(&session, &sample, &mut ranker, profiled),
        };
        let (outputs, new_reports) = outcome.map_err(|failure| match sample.path() {
            Some(path) => Failure::new(format!("{}: {failure}", path.display())),
            None => failure,
        })?;
        if common.json {
            reports.extend(new_reports);
        } else {
            new_reports.iter().try_for_each(Printout::print)?;
        }
        kept.extend(args.output.is_some().then_some(outputs));
    }
    if let Some(path) = &args.output {
        save::save(path, &kept)?;
    }
    if common.json {
        terminal::print_json(&reports)?;
    }
    Ok(())
}

/// The sample for a run without an INPUT, which makes sense only if the answer does not depend on one.
fn seeded(session: &Session, args: &RunArgs) -> Result<Sample> {
    match session.inputs().first() {
        Some(input) if !args.profile => {
            Err(Failure::new(format!("no INPUT is given, but input {:?} takes {input}", input.name())))
        }
        _ => Ok(Sample::seeded(session.model(), &args.job.photo.options())?),
    }
}

fn run_sample(
    session: &Session,
    sample: &Sample,
    ranker: &mut Classifier,
    profiled: bool,
) -> Result<(tensors::NamedOutputs, Vec<Printout>)> {
    let (values, mut profile) = match profiled {
        true => Profile::of_sample(session, sample).map(|(values, profile)| (values, Some(profile)))?,
        false => (session.run(&sample.feeds())?, None),
    };
    let outputs = tensors::by_name(session.outputs(), &values);
    let answers = match ranker.rank(session.model(), sample, &values)? {
        Some(rows) => rows.into_iter().map(Printed::Top).collect(),
        None => vec![Printed::Outputs(tensors::previews(&outputs)?)],
    };
    let has_rows = answers.len() > 1;
    let reports = answers.into_iter().enumerate().map(|(row, answer)| Printout {
        input: sample.path().map(|path| path.display().to_string()),
        batch: sample.batch(),
        row: has_rows.then_some(row),
        answer,
        profile: profile.take(),
    });
    Ok((outputs, reports.collect()))
}

fn run_decoder(
    session: &Session,
    others: &Sample,
    options: &Decoding,
    tokens: usize,
) -> Result<(tensors::NamedOutputs, Vec<Printout>)> {
    let (outputs, profile) =
        Profile::of_decoder(session, Decoder::new(session, options, others, 1)?, tokens)?;
    let (declared, values): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
    let outputs = tensors::by_name(&declared, &values);
    let answer = Printed::Outputs(tensors::previews(&outputs)?);
    Ok((outputs, vec![Printout { input: None, batch: None, row: None, answer, profile: Some(profile) }]))
}

impl Printout {
    fn print(&self) -> io::Result<()> {
        self.profile.iter().try_for_each(Profile::print)?;
        let [batch, row] = [("batch", self.batch), ("row", self.row)]
            .map(|(part, index)| index.map(|index| format!(", {part} {index}")).unwrap_or_default());
        terminal::print_line(&format!("{}{batch}{row}", self.input.as_deref().unwrap_or("seeded inputs")))?;
        match &self.answer {
            Printed::Top(classes) => classes::print(classes),
            Printed::Outputs(previews) => tensors::print(previews),
        }
    }
}
