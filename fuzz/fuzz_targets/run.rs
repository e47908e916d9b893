//! A model runs or is refused, at any precision. Planning works out every shape on the way.

#![no_main]

use halfwise::{Precision, Session};
use halfwise_fuzz::{Case, briefly, mutate};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(Case { model, feeds, mut rng }) = Case::new(bytes) else { return };
    let precisions = [Precision::F16, Precision::F16, Precision::BF16, Precision::F32, Precision::Exact];
    let builder = Session::builder().precision(precisions[rng.usize(..precisions.len())]);
    let feeds: Vec<_> = feeds.iter().map(|(name, tensor)| (name.as_str(), tensor.into())).collect();
    briefly(|| builder.threads(1).on_warning(|_| ()).build(&model)?.run(&feeds));
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    mutate(data, len, max_len, seed)
});
