//! What classical machine learning does to its features.

pub mod features;
pub mod ngrams;
