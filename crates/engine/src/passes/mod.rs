//! Steps to steps: merging them, so that values stay in float32 and in cache between them.
//!
//! A pass sees ops and buffers rather than nodes, so it looks through reshapes, and does not care which
//! operator an exporter chose. It changes only how values are rounded: each condition that a formula
//! depends on is checked, and a near miss is left as it is.

mod attention;
mod casts;
mod epilogue;
mod excitation;
mod expansion;
mod flow;
mod gate;
mod links;
mod norm;
mod operands;
mod preactivation;
mod rewrite;
mod rows;
mod scaled_sums;
mod views;

pub(crate) use flow::Context;
use rewrite::rewrite;

use crate::ir::Steps;

pub(crate) type Pass = fn(Context, &mut Steps);

/// In the order in which they run.
pub(crate) const PASSES: &[(&str, Pass)] = &[
    ("norm", |context, steps| rewrite(context, steps, norm::recognise)),
    ("gate", |context, steps| rewrite(context, steps, gate::recognise)),
    ("attention", |context, steps| rewrite(context, steps, attention::recognise)),
    ("rows", rows::keep_only_what_is_kept),
    ("views", |context, steps| rewrite(context, steps, views::absorb_previous)),
    ("scaled sums", |context, steps| rewrite(context, steps, scaled_sums::absorb_following)),
    ("widening", |context, steps| rewrite(context, steps, casts::skip_widening)),
    ("excitation", |context, steps| rewrite(context, steps, excitation::absorb_previous)),
    ("epilogue", |context, steps| rewrite(context, steps, epilogue::absorb_following)),
    ("casts", |context, steps| rewrite(context, steps, casts::absorb_next)),
    ("expansion", |context, steps| rewrite(context, steps, expansion::absorb_previous)),
    ("preactivation", |context, steps| rewrite(context, steps, preactivation::absorb_previous)),
];
