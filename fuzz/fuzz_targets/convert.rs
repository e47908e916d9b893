//! A model is converted or refused. What is written can be read, and compared with its source.

#![no_main]

use halfwise::{CompareOptions, ConvertOptions, DType, Samples, compare, convert};
use halfwise_fuzz::{Case, briefly, mutate, open};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(Case { model, feeds, mut rng }) = Case::new(bytes) else { return };
    let samples = || Samples::arrays([feeds.clone()]);
    let mut options = ConvertOptions::default();
    (options.to, options.half_io) = (if rng.bool() { DType::F16 } else { DType::BF16 }, rng.bool());
    (options.threads, options.calibration) = (Some(1), (rng.u8(..4) > 0).then(samples));
    options.force_half.extend(rng.bool().then(|| "*".to_owned()));
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("half.onnx");
    let Some(report) = briefly(|| convert(&model, &target, options)) else { return };
    assert!(!report.to_string().contains(|it: char| it.is_control() && it != '\n'));

    let converted = open(std::fs::read(target).unwrap()).expect("what was written can be read");
    let mut options = CompareOptions::default();
    options.threads = Some(1);
    briefly(|| compare(&model, &converted, samples(), options));
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    mutate(data, len, max_len, seed)
});
