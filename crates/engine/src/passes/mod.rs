//! Steps to steps: merging them, so that values stay in float32 and in cache between them.
//!
//! A pass sees ops and buffers rather than nodes, so it looks through reshapes, and does not care which
//! operator an exporter chose. It changes only how values are rounded: each condition that a formula
//! depends on is checked, and a near miss is left as it is.

mod attention;
mod caches;
mod casts;
mod chains;
mod concats;
mod epilogue;
mod excitation;
mod expansion;
mod flow;
mod gate;
mod links;
mod norm;
mod one_hot;
mod operands;
mod padding;
mod parts;
mod rewrite;
mod rows;
mod scaled_sums;
mod tables;
mod views;

pub(crate) use flow::Context;
use rewrite::{rewrite, rewrite_backwards};

use crate::ir::Steps;

pub(crate) type Pass = fn(Context, &mut Steps);

/// In the order in which they run.
pub(crate) const PASSES: &[(&str, Pass)] = &[
    ("one-hot", |context, steps| rewrite(context, steps, one_hot::recognise)),
    ("padding", |context, steps| rewrite(context, steps, padding::absorb_previous)),
    ("norm", |context, steps| rewrite(context, steps, norm::recognise)),
    ("gate", |context, steps| rewrite(context, steps, gate::recognise)),
    ("attention operands", |context, steps| rewrite(context, steps, attention::absorb_previous)),
    ("attention", |context, steps| rewrite(context, steps, attention::recognise)),
    ("caches", caches::hand_on_new_tokens),
    ("rows", rows::keep_only_what_is_kept),
    ("views", |context, steps| rewrite(context, steps, views::absorb_previous)),
    ("scaled sums", |context, steps| rewrite(context, steps, scaled_sums::absorb_following)),
    ("widening", |context, steps| rewrite(context, steps, casts::skip_widening)),
    ("excitation", |context, steps| rewrite(context, steps, excitation::absorb_previous)),
    ("epilogue", |context, steps| rewrite(context, steps, epilogue::absorb_following)),
    ("tails", |context, steps| rewrite_backwards(context, steps, chains::join_product)),
    ("prologues", |context, steps| rewrite(context, steps, chains::join_convolution)),
    ("chains", |context, steps| rewrite_backwards(context, steps, chains::join_each_other)),
    ("casts", |context, steps| rewrite(context, steps, casts::absorb_next)),
    ("tables", tables::crop_from_constants),
    ("expansion", |context, steps| rewrite(context, steps, expansion::absorb_previous)),
    ("concats", |context, steps| rewrite(context, steps, concats::reuse_wholes)),
    ("parts", parts::place_in_wholes),
];
