//! Words that the text and the page share.

use crate::{Baseline, OutputCheck, Report};

/// Such as `102.0 MB → 51.1 MB (50%)`.
pub fn weights(report: &Report) -> String {
    let (before, after) = (report.before.weight_bytes, report.after.weight_bytes);
    let (unit, name) = if before < 1_000_000 { (1e3, "kB") } else { (1e6, "MB") };
    let share = 100.0 * after.max(1) as f64 / before.max(1) as f64;
    format!("{:.1} {name} → {:.1} {name} ({share:.0}%)", before as f64 / unit, after as f64 / unit)
}

/// What the status rests on.
pub fn basis(report: &Report) -> String {
    match report.samples {
        0 => "no samples were run".to_owned(),
        1 => format!("1 sample, tolerance {:.1e}", report.tolerance),
        samples => format!("{samples} samples, tolerance {:.1e}", report.tolerance),
    }
}

/// What was compared with what, if anything was.
pub fn compared(report: &Report) -> Option<String> {
    let [measured, original] = report.sides;
    report.reference.map(|reference| match reference {
        Baseline::Original => format!("the {measured} with the float32 {original}"),
        Baseline::Widened => format!("the {measured} with the half-precision {original}, widened to float32"),
    })
}

/// Words that follow an output's name.
pub fn outcome(output: &OutputCheck) -> String {
    match (&output.failure, output.error) {
        (Some(failure), _) => failure.clone(),
        (None, Some(0.0)) => "is equal".to_owned(),
        (None, Some(error)) => format!("has error {error:.1e}"),
        (None, None) => "was not measured".to_owned(),
    }
}
