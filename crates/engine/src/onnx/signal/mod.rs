//! Operators for spectra.

pub mod fourier;
pub mod tables;

use crate::Result;
use crate::operator::{Setting, Site};

/// A setting that must be one positive integer, unless it is left out.
fn positive(site: &Site, setting: &Setting, name: &str) -> Result<Option<usize>> {
    match site.scalar::<i64>(setting, name)? {
        Some(value @ ..1) => bail!("{name} is {value}, but must be positive"),
        value => Ok(value.map(|value| value as usize)),
    }
}

fn required<T>(value: Option<T>) -> T {
    value.expect("loading checked that required inputs are given")
}
