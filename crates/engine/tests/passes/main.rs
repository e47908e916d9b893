//! Each fusion fires where it should, only there, and leaves the results as they were.

mod attention;
mod chains;
mod convolution;
mod elementwise;
#[path = "../listing/mod.rs"]
mod listing;
mod microsoft;
mod norm;
mod one_hot;
mod parts;
mod printed;
mod rows;
mod tables;

use halfwise_engine::{Options, Program, Value};
use halfwise_graph::{DType, Model};
use halfwise_kernels::Cpu;
use listing::{Builder, converted};

/// Runs a listing with and without fusion, checks that the results agree, and returns the fused steps.
#[track_caller]
fn steps(listing: &str) -> String {
    let cpu = Cpu::new(Some(2)).unwrap();
    let builder = Builder::new(&cpu, listing);
    let feeds: Vec<_> = builder.feeds.iter().map(Value::view).collect();
    let opset = if listing.contains("DeformConv") { 19 } else { 17 };
    let [(fused, profile), (plain, _)] = [true, false].map(|fuse| {
        let mut model = Model::new(builder.graph.clone(), opset);
        model.opsets.insert("com.microsoft".into(), 1);
        Program::new(model, Options { fuse, ..Options::new(&cpu) }).unwrap().profile(&feeds).unwrap()
    });
    // Without fusion, a half value is rounded at every step.
    let tolerance = if listing.contains("f16") { 4e-3 } else { 1e-5 };
    for (fused, plain) in fused.iter().zip(&plain) {
        let (Value::Tensor(fused), Value::Tensor(plain)) = (fused, plain) else {
            panic!("the outputs are tensors")
        };
        assert_eq!((fused.dtype(), fused.shape()), (plain.dtype(), plain.shape()));
        let [fused, plain] =
            [fused, plain].map(|tensor| converted(&cpu, tensor, DType::F64).to_vec::<f64>().unwrap());
        for (fused, plain) in fused.into_iter().zip(plain) {
            let is_close = (fused - plain).abs() <= tolerance * (1.0 + plain.abs());
            assert!(
                is_close || fused == plain || (fused.is_nan() && plain.is_nan()),
                "{fused} is not {plain} in {listing}"
            );
        }
    }
    profile.into_iter().map(|step| step.operation).collect::<Vec<_>>().join(" ")
}

/// Checks that `operation` stops appearing when each of the changes is made to `listing`.
#[track_caller]
fn assert_near_misses(operation: &str, listing: &str, changes: &[(&str, &str)]) {
    assert!(steps(listing).contains(operation));
    for (from, to) in changes {
        assert!(!steps(&listing.replace(from, to)).contains(operation), "fused after {from:?} became {to:?}");
    }
}
