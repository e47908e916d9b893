//! Waiting for an overflow.

use super::{Hook, Sighting};

/// Keeps the first step that makes a float16 infinity or NaN of its own.
#[derive(Debug, Default)]
pub struct Watch(pub Option<Sighting>);

impl Hook for Watch {
    fn awaits_overflow(&self) -> bool {
        self.0.is_none()
    }

    fn overflow(&mut self, sighting: &Sighting) {
        self.0.get_or_insert_with(|| sighting.clone());
    }
}
