//! The report as one web page, with no script and nothing to fetch.

use halfwise_graph::Escaped;
use halfwise_kernels::{bf16, f16};
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value as Json, json};

use super::chart::{HEIGHT, Scale, WIDTH, rounded};
use super::phrases::{basis, compared, outcome, weights};
use crate::{DType, Layer, Range, Report, Status};

impl Report {
    /// A self-contained HTML page that draws each layer's range and the growth of the error.
    pub fn to_html(&self) -> String {
        // The name's ending makes the engine escape every value.
        Environment::new()
            .render_named_str("page.html", include_str!("page.html"), Serde(Page::new(self).context()))
            .expect("the template is valid")
    }
}

struct Page<'a> {
    report: &'a Report,
    /// The half type's smallest number, its smallest normal one, and its largest.
    limits: [f64; 3],
    magnitudes: Scale,
    errors: Scale,
}

impl<'a> Page<'a> {
    fn new(report: &'a Report) -> Self {
        let (limits, bounds) = match report.half {
            DType::F16 => {
                ([f16::MIN_POSITIVE_SUBNORMAL, f16::MIN_POSITIVE, f16::MAX].map(f64::from), [-12, 10])
            }
            _ => ([bf16::MIN_POSITIVE_SUBNORMAL, bf16::MIN_POSITIVE, bf16::MAX].map(f64::from), [-42, 40]),
        };
        let ranges = report.layers.iter().filter_map(|layer| layer.range);
        let shown = ranges.flat_map(|range| [range.smallest, range.largest].map(f64::from));
        let magnitudes = Scale::around(shown.chain([limits[0] / 10.0, limits[2] * 10.0]), bounds);
        let errors = report
            .layers
            .iter()
            .filter_map(|layer| layer.error)
            .chain([report.tolerance * 2.0, report.tolerance / 100.0]);
        Self { report, limits, magnitudes, errors: Scale::around(errors, [-6, 2]) }
    }

    fn context(&self) -> Json {
        let Self { report, limits, magnitudes, errors } = *self;
        let outputs = report.outputs.iter().map(|output| {
            json!({ "name": text(&output.name), "outcome": text(&outcome(output)), "fails": output.failure.is_some() })
        });
        json!({
            "status": report.status.to_string(),
            "fails": report.status == Status::ToleranceMissed,
            "basis": basis(report),
            "compared": compared(report),
            "half": report.half.to_string(),
            "weights": weights(report),
            "casts": report.casts,
            "in_half": report.layers.iter().filter(|layer| layer.dtype == report.half).count(),
            "count": report.layers.len(),
            "any_kept": report.kept_f32().next().is_some(),
            "measured": report.layers.iter().any(|layer| layer.range.is_some() || layer.error.is_some()),
            "outputs": outputs.collect::<Json>(),
            "culprit": report.culprit.as_ref().map(|it| json!({ "name": text(&it.name), "op_type": text(&it.op_type), "description": text(&it.description) })),
            "notes": report.notes.iter().map(|note| text(note)).collect::<Json>(),
            "layers": report.layers.iter().enumerate().map(|(index, layer)| self.layer(index, layer)).collect::<Json>(),
            "width": WIDTH,
            "height": HEIGHT,
            "column": WIDTH / report.layers.len().max(1) as f64,
            "magnitude_ticks": magnitudes.ticks(),
            "error_ticks": errors.ticks(),
            "zero_y": magnitudes.y(limits[0]),
            "normal_y": magnitudes.y(limits[1]),
            "largest_y": magnitudes.y(limits[2]),
            "tolerance_y": errors.y(report.tolerance),
        })
    }

    fn layer(&self, index: usize, layer: &Layer) -> Json {
        let is_culprit = self.report.culprit.as_ref().is_some_and(|culprit| culprit.name == layer.name);
        json!({
            "number": index + 1,
            "name": text(&layer.name),
            "op_type": text(&layer.op_type),
            "dtype": layer.dtype.to_string(),
            "kind": if is_culprit { "blamed" } else if layer.dtype == self.report.half { "half" } else { "wide" },
            "reason": layer.reason.as_deref().map(text),
            "x": rounded((index as f64 + 0.5) * WIDTH / self.report.layers.len() as f64),
            "range": layer.range.filter(|range| range.largest > 0.0).map(|range| self.range(range)),
            "error": layer.error.map(|error| json!({ "text": format!("{error:.1e}"), "y": self.errors.y(error) })),
        })
    }

    fn range(&self, Range { smallest, typical, largest, underflow }: Range) -> Json {
        let point =
            |value: f32| json!({ "text": format!("{value:.1e}"), "y": self.magnitudes.y(value.into()) });
        let underflow = format!("{:.1}%", 100.0 * underflow);
        json!({ "smallest": point(smallest), "typical": point(typical), "largest": point(largest), "underflow": underflow })
    }
}

/// Control characters would be invisible in a page, or would reorder it.
fn text(from_model: &str) -> String {
    Escaped(from_model).to_string()
}
