//! The back end on the test device in `../device`, or with `HALFWISE_TEST_DEVICE=gpu` on a real GPU.

#[path = "../../../engine/tests/listing/mod.rs"]
mod listing;
#[path = "../../../kernels/src/elementwise/activation/reference.rs"]
mod reference;
#[expect(dead_code, reason = "these helpers are the CPU kernels' own")]
#[path = "../../../kernels/src/testing.rs"]
mod testing;

mod batch_norm;
mod elementwise;
mod engines;
mod failures;
mod networks;
mod operators;
mod rig;
mod starting;

// The shared files look for these here.
use halfwise_kernels::activation::Activation;
use halfwise_kernels::*;
