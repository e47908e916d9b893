//! `halfwise convert` and `halfwise compare`

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use halfwise::{CompareOptions, ConvertOptions, FilesInUse, ProgressHandler, Report, Samples, Status, data};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::args::{Common, CompareArgs, ConvertArgs, Judging};
use crate::{Failure, Result, terminal};

pub fn convert(args: &ConvertArgs, common: &Common) -> Result<()> {
    // What can be refused before a download is refused first.
    let files = FilesInUse::default().with("a sample", data::files(&args.calibration)?);
    files.check_target(&args.output)?;
    let files = files.with("the converted model", [&args.output]);
    args.judging.check_report(&files)?;
    if let Some(report) = args.judging.report.as_ref().filter(|it| it.extension() == Some("data".as_ref())) {
        let cause = "the new weights may need a name that ends in .data";
        return Err(Failure::new(format!("cannot write {}: {cause}", report.display())));
    }
    let model = terminal::open_model(&args.model, &args.judging.limits)?;
    args.judging.check_report(&files.with_model("the source model", &model.files()))?;
    let mut options = ConvertOptions::default();
    options.calibration = (!args.calibration.is_empty()).then(|| args.judging.samples(&args.calibration));
    (options.to, options.tolerance, options.half_io) = (args.to, args.judging.tolerance, args.half_io);
    options.require_verified = args.require_verified;
    (options.keep_f32, options.force_half) = (args.keep_f32.clone(), args.force_half.clone());
    (options.threads, options.progress) = (common.threads, Some(progress()));
    match halfwise::convert(&model, &args.output, options) {
        Ok(report) => args.judging.show(&report, common),
        Err(error) => {
            error.report().map(|report| args.judging.show(report, common)).transpose()?;
            Err(error.into())
        }
    }
}

pub fn compare(args: &CompareArgs, common: &Common) -> Result<()> {
    let files = FilesInUse::default().with("a sample", data::files(&args.inputs)?);
    args.judging.check_report(&files)?;
    let open = |name| terminal::open_model(name, &args.judging.limits);
    let (reference, candidate) = (open(&args.reference)?, open(&args.candidate)?);
    let files = files
        .with_model("the reference model", &reference.files())
        .with_model("the candidate model", &candidate.files());
    args.judging.check_report(&files)?;
    let mut options = CompareOptions::default();
    (options.tolerance, options.threads, options.progress) =
        (args.judging.tolerance, common.threads, Some(progress()));
    let report = halfwise::compare(&reference, &candidate, args.judging.samples(&args.inputs), options)?;
    args.judging.show(&report, common)?;
    match report.status {
        Status::ToleranceMissed => {
            Err(Failure::tolerance(format!("{} misses the tolerance", args.candidate.display())))
        }
        Status::Unverified => Err(Failure::new("nothing could be compared, as the report's notes explain")),
        _ => Ok(()),
    }
}

impl Judging {
    fn check_report(&self, files: &FilesInUse) -> Result<()> {
        Ok(self.report.iter().try_for_each(|path| files.check_page(path))?)
    }

    fn samples(&self, files: &[PathBuf]) -> Samples<'static> {
        Samples::files(files, self.photo.options())
    }

    fn show(&self, report: &Report, common: &Common) -> Result<()> {
        // If the page cannot be written, the findings are still printed.
        let saved = self.report.iter().try_for_each(|path| report.save_html(path));
        match common.json {
            true => terminal::print_json(report)?,
            false => report.to_string().lines().try_for_each(terminal::print_line)?,
        }
        Ok(saved?)
    }
}

/// A spinner on a terminal. A log gets a line for each stage, once the work has proved long.
fn progress() -> ProgressHandler<'static> {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let mut logged = String::new();
    ProgressHandler::new(move |progress| {
        if spinner.is_hidden() && spinner.elapsed() > Duration::from_secs(5) && logged != progress.stage {
            progress.stage.clone_into(&mut logged);
            terminal::say("progress", &logged);
        }
        let total = progress.total.map(|total| format!(" {}/{total}", progress.done));
        spinner.set_message(format!("{}{}", progress.stage, total.unwrap_or_default()));
        ControlFlow::Continue(())
    })
}
