//! Whole networks: their results, their graphs, their memory and the overflow guard.

use halfwise_cuda::{RunTensors, Stream};
use halfwise_engine::{Watch, hooked};
use halfwise_graph::Tensor;

use crate::rig::{Loaded, Rig, count, on_each_gpu, tensors};

/// A convolution with batch norm, from `input` to `name`.
fn layer(name: &str, input: &str, [outputs, inputs, side, stride]: [usize; 4]) -> String {
    let (pad, bound) = (side / 2, (6.0 / (inputs * side * side) as f64).sqrt());
    format!(
        "{name}w = weight f16 {outputs},{inputs},{side},{side} {bound};
         {name}c = Conv {input} {name}w strides={stride},{stride} pads={pad},{pad},{pad},{pad};
         {name}b = weight f32 {outputs} 0.2; {name}s = Exp {name}b;
         {name} = BatchNormalization {name}c {name}s {name}b {name}b {name}s;"
    )
}

fn resnet() -> String {
    [
        "image = input f32 2,3,20,20; x = Cast image to=f16;",
        &layer("stem", "x", [8, 3, 7, 2]),
        "r0 = Relu stem; p = MaxPool r0 kernel_shape=3,3 strides=2,2 pads=1,1,1,1;",
        &layer("a", "p", [8, 8, 3, 1]),
        "r1 = Relu a;",
        &layer("b", "r1", [8, 8, 3, 1]),
        "s1 = Add b p; r2 = Relu s1;",
        &layer("c", "r2", [16, 8, 3, 2]),
        "r3 = Relu c;",
        &layer("d", "r3", [16, 16, 1, 1]),
        &layer("skip", "r2", [16, 8, 1, 2]),
        "s2 = Add d skip; r4 = Relu s2; g = GlobalAveragePool r4; f = Flatten g;
         w = weight f16 10,16 0.4; bias = weight f16 10; logits = Gemm f w bias transB=1; y = Cast logits to=f32",
    ]
    .concat()
}

fn transformer() -> String {
    let linear = |name: &str, input: &str, [inputs, outputs]: [usize; 2]| {
        format!(
            "{name}w = weight f16 {inputs},{outputs} 0.3; {name}b = weight f16 {outputs} 0.1; {name}p = MatMul {input} {name}w; {name} = Add {name}p {name}b;"
        )
    };
    let mut listing = "ids = input i64 2,9 30; mask = input bool 2,1,1,9; words = weight f16 30,16; places = weight f16 9,16;
        e = Gather words ids; h0 = Add e places; m = Cast mask to=f16; penalty = Mul m -20;"
        .to_owned();
    for n in 0..2 {
        for (name, order) in [("q", "0,2,1,3"), ("k", "0,2,3,1"), ("v", "0,2,1,3")] {
            listing += &linear(&format!("{name}{n}"), &format!("h{n}"), [16, 16]);
            listing += &format!(
                "{name}r{n} = Reshape {name}{n} 2,9,2,8; {name}t{n} = Transpose {name}r{n} perm={order};"
            );
        }
        listing += &format!(
            "s{n} = MatMul qt{n} kt{n}; d{n} = Div s{n} 2.83; a{n} = Add d{n} penalty; p{n} = Softmax a{n};
             c{n} = MatMul p{n} vt{n}; t{n} = Transpose c{n} perm=0,2,1,3; j{n} = Reshape t{n} 2,9,16; {}
             r{n} = Add o{n} h{n}; g{n} = weight f32 16 2; n{n} = LayerNormalization r{n} g{n}; {} f{n} = Gelu u{n}; {}
             z{n} = Add w{n} n{n}; h{} = LayerNormalization z{n} g{n};",
            linear(&format!("o{n}"), &format!("j{n}"), [16, 16]),
            linear(&format!("u{n}"), &format!("n{n}"), [16, 32]),
            linear(&format!("w{n}"), &format!("f{n}"), [32, 16]),
            n + 1
        );
    }
    listing + "y = Cast h2 to=f32"
}

/// The relative L2 distance of `result` from the float64 one.
pub fn error(rig: &Rig, loaded: &Loaded, result: &Tensor) -> f64 {
    let (got, exact) = (rig.floats(result), rig.floats(&loaded.exact()[0]));
    let distance: f64 = got.iter().zip(&exact).map(|(got, exact)| (got - exact).powi(2)).sum();
    (distance / exact.iter().map(|exact| exact * exact).sum::<f64>()).sqrt()
}

#[test]
fn a_resnet_and_a_transformer_run_whole_in_every_type() {
    on_each_gpu(|rig| {
        for (listing, fused) in [(resnet(), "Conv+BatchNormalization+Add+Relu"), (transformer(), "Attention")]
        {
            for (dtype, tolerance) in [("f16", 5e-3), ("bf16", 4e-2), ("f32", 1e-5)] {
                let loaded = rig.load(&listing.replace("f16", dtype));
                let (results, steps) = loaded.profile().unwrap();
                assert!(
                    steps.iter().all(|step| step.is_offloaded)
                        && steps.iter().any(|step| step.operation == fused)
                );
                let error = error(rig, &loaded, &results[0]);
                println!(
                    "cuda:{}, {fused} in {dtype}: {} steps, error {error:.1e}",
                    rig.ordinal,
                    steps.len()
                );
                assert!(error < tolerance);
                (0..3).for_each(|_| assert_eq!(loaded.run().unwrap(), results));
            }
        }
    });
}

#[test]
fn a_warm_run_is_one_graph_and_one_wait_and_allocates_nothing() {
    let counts = || [c"launches", c"graphs", c"waits", c"allocations"].map(count);
    on_each_gpu(|rig| {
        // The infinities of a mask raise no alarm.
        let masked = "x = input f32 40; a = Add x -1e35; y = Cast a to=f16; b = Mul x x; c = Add b -inf; y2 = Cast c to=f16";
        for listing in [resnet(), transformer(), masked.into()] {
            let loaded = rig.load(&listing);
            let watched = || assert!(hooked(Watch(None), || loaded.run().unwrap()).1.0.is_none());
            (0..2).for_each(|_| watched());
            let before = counts();
            watched();
            assert_eq!(
                counts(),
                [0, 1, 2, 3].map(|index| before[index].map(|count| count + i64::from(index < 3)))
            );
        }
    });
}

#[test]
fn plans_share_weights_and_a_program_gives_its_memory_back() {
    on_each_gpu(|rig| {
        let (start, own) = (count(c"bytes"), Rig::new(rig.ordinal).unwrap());
        let mut loaded = own.load("x = input f16 4,256; w = weight f16 256,256; y = MatMul x w");
        loaded.run().unwrap();
        let before = count(c"bytes");
        loaded.feeds[0] = Tensor::zeros(crate::DType::F16, &[9, 256]).unwrap().into();
        assert_eq!(loaded.run().unwrap()[0].shape(), [9, 256]);
        assert!(count(c"bytes") <= before.map(|bytes| bytes + 256 * 256));
        drop(loaded);
        drop(own);
        assert_eq!(count(c"bytes"), start);
    });
}

#[test]
fn inputs_and_outputs_may_stay_on_the_gpu() {
    on_each_gpu(|rig| {
        let loaded = rig.load(&resnet());
        let image = tensors(&loaded.feeds).remove(0);
        let (input, output) =
            (rig.upload(image.shape(), image.data()), rig.unwritten(image.dtype(), &[10, 2]));
        let whole = loaded.program.whole(&[image.shape()]).unwrap().unwrap();
        let transposed = rig.view(&output.held, 0, &[2, 10], Some(&[1, 2]));
        let given = RunTensors {
            inputs: &[&input.tensor],
            targets: &[&transposed],
            samples: &[input.tensor.thinned(50)],
        };
        let (held, samples) = rig.cuda.run(&whole, given, Stream::DEFAULT).unwrap();
        assert_eq!((held.len(), samples), (0, vec![rig.download(&given.samples[0])]));
        assert_eq!([rig.download(&transposed)], loaded.run().unwrap()[..]);
        let (held, _) = rig.cuda.run(&whole, RunTensors { targets: &[], ..given }, Stream::DEFAULT).unwrap();
        assert_eq!(held[0].download(Stream::DEFAULT).unwrap(), rig.download(&transposed));
    });
}

#[test]
fn a_step_with_no_kernel_runs_on_the_cpu_and_says_so() {
    on_each_gpu(|rig| {
        let loaded = rig.load("x = input f32 1,2,4,4; a = Relu x; b = Tan a; c = Atan b; y = Neg c");
        let (results, steps) = loaded.profile().unwrap();
        assert_eq!(
            steps.iter().map(|step| step.is_offloaded).collect::<Vec<_>>(),
            [true, false, false, true]
        );
        assert!(error(rig, &loaded, &results[0]) < 1e-6);
        (0..3).for_each(|_| assert_eq!(loaded.run().unwrap(), results));
    });
}

#[test]
fn the_watch_names_the_first_step_that_overflows() {
    let cases = [
        ("x = input f32 40 1e6; h = Cast x to=f16; y = Tanh h", Some("Cast")),
        ("x = input i64 40 1e6; y = Cast x to=f16", Some("Cast")),
        ("x = input f16 40 900; a = Abs x; y = Mul a a; y2 = Sqrt y; y3 = Neg a", Some("Mul")),
        ("x = input f16 4,16 900; w = weight f16 16,8 900; p = MatMul x w; y = Softmax p", Some("MatMul")),
        ("x = input f16 1,8,4,4 900; w = weight f16 8,8,1,1 900; c = Conv x w; y = Relu c", Some("Conv")),
        ("x = input f16 1,8,4,4 900; w = weight f16 8,1,1,1 900; y = Conv x w group=8", Some("Conv")),
        ("x = input f16 2,400 9000; y = ReduceL1 x 1,", Some("ReduceL1")),
        ("x = input f16 2,40; s = weight f32 40 1e6; y = LayerNormalization x s", Some("LayerNormalization")),
        ("x = input f16 40 900; a = Tan x; y = Cosh x; y2 = Exp a", Some("Cosh")),
        ("x = input f16 40 900; a = Exp x; b = Mul a x; y = Add b x", Some("Exp")),
        ("x = input f32 40 900; a = Mul x x; b = Max a -inf; c = Neg b; y = Cast c to=f16", Some("Mul")),
        ("x = input f32 40 1e6; b = Max x -inf; y = Cast b to=f16", Some("Max")),
        ("x = input f16 1,2,3 900; w = weight f16 2,2,2 900; y = ConvTranspose x w", Some("ConvTranspose")),
        ("x = input f16 4,8; a = Add x -inf; w = weight f16 8,8; y = MatMul a w", None),
    ];
    on_each_gpu(|rig| {
        for (listing, culprit) in cases {
            let loaded = rig.load(listing);
            for _ in 0..3 {
                let (results, Watch(sighting)) = hooked(Watch(None), || loaded.run().unwrap());
                assert_eq!(sighting.map(|it| it.op_type), culprit, "{listing}");
                assert_eq!(results, loaded.run().unwrap());
            }
        }
    });
}

/// Positive inputs and weights, whose product `c` overflows in a few places.
const OVERFLOWING: &str =
    "i = input f16 1,8,6,6 200; x = Abs i; u = weight f16 32,8,1,1 120; v = Abs u; c = Conv x v;
    w = weight f16 32,32,3,3 0.01; p = Abs w; m = Neg p;";

#[test]
fn no_later_step_hides_an_overflow_in_a_convolution() {
    let endings = [
        // The infinities become NaN.
        "r = Relu c; d = Conv r w; e = Relu d; f = Conv e w; y = Relu f",
        "r = Relu c; d = Conv r m; y = Relu d",
        "r = Relu c; d = MaxPool r kernel_shape=2,2; e = Conv d m; y = Relu e",
        "d = Conv c p; y = Tanh d",
        "d = Conv c w; e = GlobalAveragePool d; y = Less e 0",
        "d = Conv c w; y = Cast d to=f32",
        "d = Conv c w strides=3,3; e = Sigmoid c; y = Conv e w; y2 = Less d 0",
        "d = Atan c; y = Conv d w",
    ];
    let negative =
        "z = weight f16 32,8,1,1 0.01; s = Conv x z; n = Neg v; c = Conv x n; a = Add s c; y = Relu a;";
    let listings = endings.map(|ending| format!("{OVERFLOWING} {ending}"));
    on_each_gpu(|rig| {
        for listing in listings.iter().chain([&OVERFLOWING.replace("c = Conv x v;", negative)]) {
            let loaded = rig.load(listing);
            for _ in 0..3 {
                let (_, Watch(sighting)) = hooked(Watch(None), || loaded.run().unwrap());
                assert_eq!(sighting.as_ref().map(|it| &*it.name), Some("c"), "{listing}");
            }
        }
    });
}

#[test]
fn a_chain_of_convolutions_is_scanned_once() {
    let listing =
        "x = input f16 1,32,6,6; w = weight f16 32,32,3,3 0.1; a = Conv x w pads=1,1,1,1; b = Relu a;
        c = Conv b w pads=1,1,1,1; d = Relu c; e = Conv d w pads=1,1,1,1; f = Add e b; g = Relu f;
        y = GlobalAveragePool g";
    on_each_gpu(|rig| {
        let loaded = rig.load(listing);
        loaded.run().unwrap();
        let before = count(c"halfwise_scan");
        assert!(hooked(Watch(None), || loaded.run().unwrap()).1.0.is_none());
        // The second test GPU has no fused engine, and our own kernels watch as they write.
        assert_eq!(count(c"halfwise_scan"), before.map(|scans| scans + i64::from(rig.ordinal == 0)));
    });
}
