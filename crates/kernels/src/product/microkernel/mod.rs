//! The inner loops of products, behind one trait: [`Microkernel`].
//!
//! To add one, implement the trait in a file here and name it in the list below. That makes every
//! product use it for the jobs that it accepts, and gives it its tests.

mod declare;
#[cfg(target_arch = "aarch64")]
mod float16;
#[cfg(target_arch = "x86_64")]
mod int16;
mod int8;
mod interface;
mod last_panel;
mod panels;
mod sparse;
#[cfg(test)]
mod tests;
mod tile;
mod widening;

pub use int8::Int8;
pub use interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
pub use panels::{FEW_ROWS, GROUP_COLUMNS, Panels, Prefetch};

declare::microkernels! {
    floats: [
        #[cfg(target_arch = "aarch64")]
        float16::Float16,
        #[cfg(target_arch = "x86_64")]
        int16::Int16,
        widening::Widening,
    ],
    integers: [int8::Int8],
}

impl crate::Cpu {
    /// Whether its large products of half values are made in block-scaled int16.
    pub fn multiplies_in_int16(&self) -> bool {
        AnyMicrokernel::fastest(Job::constant(self, crate::DType::F16, [256; 2])).wants_balance()
    }
}
