//! Which engines the real cuDNN has for the graphs that the back end builds.

use std::ffi::c_long;

use halfwise_graph::Tensor;

use crate::DType;
use crate::networks::error;
use crate::rig::{Rig, count, has_test_device, on_each_gpu};

/// The test GPUs that are described to cuDNN as an A100 and an H100, and compute nothing.
const HOLLOW_GPUS: [(usize, &str); 2] = [(5, "sm_80"), (6, "sm_90")];

/// A network from `x`, which is one image or many, in the type `T`.
#[derive(Default)]
struct Network {
    listing: String,
    convolutions: usize,
}

impl Network {
    /// Adds a convolution with a batch norm or a bias, and names its result.
    fn layer(&mut self, input: &str, [outputs, inputs, side, stride]: [usize; 4], has_norm: bool) -> String {
        let (name, pad) = (format!("c{}", self.convolutions), side / 2);
        let conv = format!("Conv {input} {name}w strides={stride},{stride} pads={pad},{pad},{pad},{pad}");
        self.convolutions += 1;
        self.listing += &format!(
            "{name}r = weight T {inputs},1,1 0.05; {name}w = Expand {name}r {outputs},{inputs},{side},{side};"
        );
        self.listing += &match has_norm {
            true => format!(
                "{name}c = {conv}; {name}b = weight f32 {outputs}; {name}s = Exp {name}b;
                 {name} = BatchNormalization {name}c {name}s {name}b {name}b {name}s;"
            ),
            false => format!("{name}b = weight T {outputs}; {name} = {conv} {name}b;"),
        };
        name
    }

    fn then(&mut self, operator: &str, input: &str, rest: &str) -> String {
        let name = format!("v{}", self.listing.len());
        self.listing += &format!("{name} = {operator} {input} {rest};");
        name
    }

    fn rectified(&mut self, input: &str, sizes: [usize; 4], has_norm: bool) -> String {
        let sums = self.layer(input, sizes, has_norm);
        self.then("Relu", &sums, "")
    }

    fn resnet_50() -> Self {
        let mut net = Self::default();
        let stem = net.rectified("x", [64, 3, 7, 2], true);
        let (mut x, mut inputs) =
            (net.then("MaxPool", &stem, "kernel_shape=3,3 strides=2,2 pads=1,1,1,1"), 64);
        for (blocks, width) in [(3, 64), (4, 128), (6, 256), (3, 512)] {
            for block in 0..blocks {
                let stride = if block == 0 && width > 64 { 2 } else { 1 };
                let narrow = net.rectified(&x, [width, inputs, 1, 1], true);
                let middle = net.rectified(&narrow, [width, width, 3, stride], true);
                let wide = net.layer(&middle, [4 * width, width, 1, 1], true);
                let skip = if block == 0 { net.layer(&x, [4 * width, inputs, 1, stride], true) } else { x };
                let sum = net.then("Add", &wide, &skip);
                (x, inputs) = (net.then("Relu", &sum, ""), 4 * width);
            }
        }
        net.listing += &format!("y = GlobalAveragePool {x}");
        net
    }

    fn vgg_16() -> Self {
        let (mut net, mut x, mut inputs) = (Self::default(), "x".to_owned(), 3);
        for (layers, width) in [(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)] {
            for _ in 0..layers {
                (x, inputs) = (net.rectified(&x, [width, inputs, 3, 1], false), width);
            }
            x = net.then("MaxPool", &x, "kernel_shape=2,2 strides=2,2");
        }
        net.listing += &format!("y = GlobalAveragePool {x}");
        net
    }
}

/// How many convolutions `run` launches with a tail and without one, and how many of all are fallbacks.
fn convolutions(run: impl FnOnce()) -> Option<[c_long; 3]> {
    let counts = || [c"fused convolutions", c"bare convolutions", c"fallback convolutions"].map(count);
    let before = counts();
    run();
    let after = counts();
    before[0].map(|_| [0, 1, 2].map(|index| after[index].unwrap() - before[index].unwrap()))
}

#[test]
fn resnet_50_and_vgg_16_get_fused_engines_that_are_precompiled() {
    let networks = [("ResNet-50", Network::resnet_50(), 53), ("VGG-16", Network::vgg_16(), 13)];
    for (ordinal, gpu) in HOLLOW_GPUS.into_iter().filter(|_| has_test_device()) {
        let rig = Rig::new(ordinal).unwrap();
        for (name, network, total) in &networks {
            for dtype in ["f16", "bf16", "f32"] {
                let listing = format!("image = input f32 1; x = Cast image to={dtype}; {}", network.listing);
                let mut loaded = rig.load(&listing.replace(" T ", &format!(" {dtype} ")));
                for batch in [1, 64] {
                    loaded.feeds[0] = Tensor::zeros(DType::F32, &[batch, 3, 224, 224]).unwrap().into();
                    loaded.run().unwrap();
                    let [fused, bare, fallbacks] = convolutions(|| _ = loaded.run().unwrap()).unwrap();
                    println!(
                        "{gpu}, {name}, {dtype}, batch {batch}: {fused} fused, {bare} bare, {fallbacks} fallbacks"
                    );
                    assert_eq!([fused, bare, fallbacks], [*total, 0, 0]);
                }
            }
        }
    }
    assert_eq!(count(c"compiled engines").unwrap_or(0), 0);
}

#[test]
fn a_scale_is_folded_only_if_the_weights_stay_in_range() {
    // The sizes of the input and the weights, the scale of each channel, and whether it is folded.
    let cases = [
        ("1", "0.1", "s = Exp b", true),
        ("3000", "0.1", "e = Exp b; s = Mul e 1e-5", false),
        ("1e-3", "30", "e = Exp b; s = Mul e 3e3", false),
        // A few channels that are all but dead, as in trained networks.
        ("1", "0.1", "dead = Greater b 0.6; s = Where dead 1e-7 1.0", true),
    ];
    on_each_gpu(|rig| {
        for (input, weights, scale, is_folded) in cases {
            let loaded = rig.load(&format!(
                "x = input f16 1,8,6,6 {input}; w = weight f16 16,8,3,3 {weights}; b = weight f32 16; {scale};
                 m = Mul b 0; v = Exp m; t = Mul b {}; c = Conv x w; y = BatchNormalization c s t m v",
                if is_folded { 1.0 } else { 0.01 }
            ));
            assert!(error(rig, &loaded, &loaded.run().unwrap()[0]) < 6e-4, "{scale}");
            let fused = convolutions(|| _ = loaded.run().unwrap()).map(|counts| counts[0]);
            assert!(fused.is_none_or(|fused| fused == c_long::from(is_folded)), "{scale}");
        }
    });
}

#[test]
fn large_attention_goes_to_cudnn_where_its_engine_is_right() {
    // A real GPU has far more multiprocessors to keep busy.
    let [one, two] = if has_test_device() { [1, 2] } else { [160; 2] };
    let projected = |mask: &str, softmax: &str| {
        format!(
            "x = input T {two},70,3,8,32; q0 k0 v0 = Split x axis=2 num_outputs=3;
             q1 = Squeeze q0 2,; k1 = Squeeze k0 2,; v1 = Squeeze v0 2,; q = Transpose q1 perm=0,2,1,3;
             k = Transpose k1 perm=0,2,3,1; v = Transpose v1 perm=0,2,1,3; p = MatMul q k; s = Div p 5.66;
             {mask}; {softmax}; o = MatMul w v; y = Transpose o perm=0,2,1,3"
        )
    };
    let padding = &format!(
        "b = input bool {two},1,1,70; z = Cast 0 to=T; i = Cast -inf to=T; m = Where b z i; a = Add s m"
    );
    let shared = format!("q = input T {one},8,96,32; k = input T {one},2,96,32; v = input T {one},2,96,32");
    // The test device gives zeros to a query that sees no key, and takes the lowest bfloat16 for -∞. At
    // depth 64 it gives NaN instead, but also to a query whose first keys alone are masked.
    let cases = [
        (projected("", "w = Softmax s"), "bf16", true),
        (projected(padding, "e = Softmax a; n = IsNaN e; w = Where n z e"), "f16", true),
        (projected(padding, "w = Softmax a"), "f16", false),
        (projected(padding, "w = Softmax a").replace(",32;", ",64;"), "f16", false),
        (format!("{shared}; m = input T 96,96; y = Attention q k v m is_causal=1"), "f16", true),
        (format!("{shared}; m = input T 96,96; y = Attention q k v m"), "bf16", false),
        (format!("{shared}; y = Attention q k v softcap=2.0"), "f16", false),
    ];
    on_each_gpu(|rig| {
        // cuDNN has no engine for the second test GPU, which is an sm_75.
        let has_engines = rig.ordinal == 0;
        for (listing, dtype, is_taken) in &cases[..if has_engines { cases.len() } else { 1 }] {
            let loaded =
                rig.load(&listing.replace(" T ", &format!(" {dtype} ")).replace("=T", &format!("={dtype}")));
            let error = error(rig, &loaded, &loaded.run().unwrap()[0]);
            assert!(error < if *dtype == "f16" { 5e-4 } else { 4e-3 }, "{error} in {listing}");
            let before = count(c"attentions");
            loaded.run().unwrap();
            let taken = c_long::from(*is_taken && has_engines);
            assert_eq!(count(c"attentions"), before.map(|count| count + taken), "{listing}");
        }
    });
}
