//! Operators that take many elements along some axes into one, or rank them.

pub mod cumulative;
pub mod loss;
pub mod ranking;
pub mod reduce;
