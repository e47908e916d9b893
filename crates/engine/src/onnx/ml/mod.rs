//! Classical machine learning: features, categories and linear models.

pub mod categories;
pub mod features;
pub mod linear;
mod list;
pub mod ngrams;
mod transform;
