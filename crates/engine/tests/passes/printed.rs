//! What each pass makes of a few steps, and what the trace gives them.
//!
//! The inputs declare no shapes, so their lengths are symbols: `s0` is the first axis of the first input.

use halfwise_engine::{Options, Program, Value};
use halfwise_graph::Model;
use halfwise_kernels::Cpu;

use crate::listing::Builder;

#[track_caller]
fn assert_printed(passes: &[&str], listing: &str, expected: &[&str]) {
    let cpu = Cpu::new(Some(1)).unwrap();
    let Builder { graph, feeds, .. } = Builder::new(&cpu, listing);
    let program = Program::new(Model::new(graph, 17), Options::new(&cpu)).unwrap();
    let feeds: Vec<_> = feeds.iter().map(Value::view).collect();
    let printed = program.steps(&feeds, |name| passes.contains(&name)).unwrap()[0].to_string();
    assert!(printed.lines().eq(expected.iter().copied()), "{listing}\ngives\n{printed}\n");
}

#[test]
fn shape_arithmetic_leaves_no_step() {
    let listing = "x = input f32 2,7,24; s = Shape x; lead = Slice s 0, 2,; to = Concat lead -1,8 axis=0;
        r = Reshape x to; y = Transpose r perm=0,2,1,3";
    assert_printed(
        &[],
        listing,
        &["%0: float32[s0, s3, s1, 8] = Views(input: in0, 0+[s0:8*s1*s3, s3:8, s1:8*s3, 8:1])", "return %0"],
    );
    let listing = "x = input f32 5,6; s = Shape x; n = Gather s 1,; m = Mul n 3,; y = Add m 1,";
    assert_printed(&[], listing, &["%0: int64[1] = Lengths([3*s1+1])", "return %0"]);
}

#[test]
fn what_follows_from_fixed_lengths_is_computed() {
    let listing =
        "x = input f32 5,6; w = weight f32 6,16; p = MatMul x w; s = Shape p start=1; f = Cast s to=f32;
        r = Sqrt f; y = Div p r";
    assert_printed(
        &[],
        listing,
        &[
            "%0: float32[s0, 16] = MatMul(left: in0)",
            "%1: float32[s0, 16] = Div(left: %0, right: const[1])",
            "return %1",
        ],
    );
}

#[test]
fn images_change_layout_only_where_a_kernel_asks() {
    let listing = "x = input f16 1,3,9,8; w = weight f16 4,3,3,3; c = Conv x w pads=1,1,1,1; r = Relu c;
        y = MaxPool r kernel_shape=2,2 strides=2,2";
    assert_printed(
        &[],
        listing,
        &[
            "%0: float16[1, s1, s2, s3] = Views(input: in0, 0+[s2*s3:1, s1:s2*s3])",
            "%1: float16[1, 4, s2, s3] = Convolution(input: %0)",
            "%2: float16[1, 4, s2, s3] = Relu(input: %1)",
            "%3: float16[1, 4, s4, s5] = Pool(input: %2, Max)",
            "%4: float16[1, 4, s4, s5] = Views(input: %3, 0+[4:1, s4*s5:4])",
            "return %4",
        ],
    );
}

#[test]
fn a_rare_operator_keeps_the_lengths_that_it_was_given() {
    assert_printed(
        &[],
        "x = input f32 5,6; p = Pad x 0,3,0,-1; y = Atan p",
        &[
            "%0: float32[s0, s3] = OpaquePad(input: in0)",
            "%1: float32[s0, s3] = OpaqueAtan(input: %0)",
            "return %1",
        ],
    );
}

#[test]
fn norm() {
    let listing =
        "x = input f32 3,12; g = weight f32 12,; s = Mul x x; v = ReduceMean s axes=1,; e = Add v 1e-6;
        r = Sqrt e; n = Div x r; y = Mul n g";
    assert_printed(
        &["norm"],
        listing,
        &["%0: float32[s0, 12] = RmsNorm(input: in0, scale: const[12], s1)", "return %0"],
    );
}

#[test]
fn gate() {
    let listing = "x = input f32 9,; a = Mul x 1.5; g = Sigmoid a; y = Mul g x";
    assert_printed(&["gate"], listing, &["%0: float32[s0] = Swish { beta: 1.5 }(input: in0)", "return %0"]);
    assert_printed(
        &["gate"],
        &format!("{listing}; y2 = Identity g"),
        &[
            "%0: float32[s0] = Mul(left: in0, right: const[])",
            "%1: float32[s0] = Sigmoid(input: %0)",
            "%2: float32[s0] = Mul(left: %1, right: in0)",
            "return %2, %1",
        ],
    );
}

#[test]
fn attention() {
    let listing = "q = input f32 2,7,8; k = input f32 2,9,8; m = input f32 9,; t = Transpose k perm=0,2,1;
        s = MatMul q t; a = Mul s 0.25; b = Add a m; p = Softmax b; o = MatMul p k; y = Transpose o perm=1,0,2";
    assert_printed(
        &["attention"],
        listing,
        &[
            "%0: float32[s1, s0, s2] = Attention(query: in0, key: in1, value: in1, add: in2, [s0, s1, s4, s2], scale 0.250)",
            "return %0",
        ],
    );
}

#[test]
fn rows() {
    let listing =
        "x = input f32 2,5,8; w = weight f32 8,3; p = MatMul x w; r = Relu p; y = Slice r -1, 99, 1,";
    assert_printed(
        &["rows"],
        listing,
        &[
            "%0: float32[s0, s2] = Views(input: in0, s1*s2-s2+[s0:s1*s2, s2:1])",
            "%1: float32[s0, 3] = MatMul(left: %0)",
            "%2: float32[s0, 1, 3] = Relu(input: %1)",
            "return %2",
        ],
    );
}

#[test]
fn widening_and_casts() {
    let listing = "x = input f16 9,; w = Cast x to=f32; e = Exp w; h = Cast e to=f16; y = Cast h to=f32";
    assert_printed(
        &["widening"],
        listing,
        &[
            "%0: float32[s0] = Exp(input: in0)",
            "%1: float16[s0] = Cast(input: %0)",
            "%2: float32[s0] = Cast(input: %1)",
            "return %2",
        ],
    );
    assert_printed(
        &["casts"],
        listing,
        &[
            "%0: float32[s0] = Cast(input: in0)",
            "%1: float16[s0] = Exp(input: %0)",
            "%2: float32[s0] = Cast(input: %1)",
            "return %2",
        ],
    );
    let listing = "x = input f32 4,9; g = weight f32 9,; y = LayerNormalization x g; y2 = Cast y to=f16";
    assert_printed(
        &["casts"],
        listing,
        &[
            "%0: float32[s0, s1], %1: float16[s0, s1] = LayerNorm(input: in0, scale: const[9], s1)",
            "return %0, %1",
        ],
    );
}

#[test]
fn epilogue() {
    let listing = "x = input f32 5,16; w = weight f32 16,24; b = weight f32 24,; r = input f32 5,24;
        p = MatMul x w; s = Mul p 2; a = Add b s; c = Add a r; d = Relu c; y = Neg d";
    assert_printed(
        &["epilogue"],
        listing,
        &[
            "%0: float32[s0, 24] = MatMul(left: in0, residual: in1, scale, bias, Relu)",
            "%1: float32[s0, 24] = Neg(input: %0)",
            "return %1",
        ],
    );
}

#[test]
fn tails_and_chains() {
    let listing = "i = input f32 5,16; w = weight f32 16,24; r = input f32 5,1; x = MatMul i w; a = Add x 3;
        c = Clip a 0 6; m = Mul x c; d = Div m 6; y = Sub d r";
    assert_printed(
        &["tails"],
        listing,
        &["%0: float32[s0, 24] = MatMul(left: in0, source: in1, then GatingLine Line Sub)", "return %0"],
    );
    assert_printed(
        &["chains"],
        listing,
        &[
            "%0: float32[s0, 24] = MatMul(left: in0)",
            "%1: float32[s0, 24] = Chain(source: %0, source: in1, GatingLine Div Sub)",
            "return %1",
        ],
    );
}

#[test]
fn concats_and_parts() {
    let listing = "x = input f32 5,3; w = weight f32 3,16; a = MatMul x w; b = MatMul x w; c = MatMul x w;
        d = Concat a b axis=1; e = Exp d; y2 = Neg e; y = Concat a b c axis=1";
    assert_printed(
        &["chains", "concats", "parts"],
        listing,
        &[
            "%0: float32[s0, 16] at %5+0 = MatMul(left: in0)",
            "%1: float32[s0, 16] at %5+16 = MatMul(left: in0)",
            "%2: float32[s0, 16] at %5+32 = MatMul(left: in0)",
            "%3: float32[s0, 32] at %5+0 = Concat(input: %0, input: %1, rows s0)",
            "%4: float32[s0, 32] = Chain(source: %3, Exp Neg)",
            "%5: float32[s0, 48] = Concat(input: %3, input: %2, rows s0)",
            "return %4, %5",
        ],
    );
}

#[test]
fn padding() {
    let listing = "x = input f32 2,1,5,4; w = weight f32 1,1,3,3; p = Pad x 0,0,0,0,0,0,1,1; y = Conv p w";
    assert_printed(
        &["padding"],
        listing,
        &["%0: float32[s0, 1, s2-1, s3-1] = Convolution(input: in0)", "return %0"],
    );
}

#[test]
fn excitation() {
    let listing =
        "x = input f32 2,6,5,4; w = weight f32 6,6,1,1; a = Conv x w; g = GlobalAveragePool a; m = Mul g a;
        c = Conv m w; y = GlobalMaxPool c";
    assert_printed(
        &["excitation"],
        listing,
        &[
            "%0: float32[s0, s1, s2, s3] = Views(input: in0, 0+[s0:s1*s2*s3, s2*s3:1, s1:s2*s3])",
            "%1: float32[s0, 6, s2, s3] = Convolution(input: %0)",
            "%2: float32[s0, 6, 1, 1] = Pool(input: %1, Average { count_padding: false })",
            "%3: float32[s0, 6, s2, s3] = Convolution(input: %1, gate: %2)",
            "%4: float32[s0, 6, 1, 1] = Pool(input: %3, Max)",
            "return %4",
        ],
    );
}

#[test]
fn expansion() {
    let listing =
        "x = input f32 2,5,9,8; wide = weight f32 40,5,1,1; each = weight f32 40,1,3,3; a = Conv x wide;
        b = Relu a; c = Conv b each group=40; y = GlobalMaxPool c";
    assert_printed(
        &["epilogue", "expansion"],
        listing,
        &[
            "%0: float32[s0, s1, s2, s3] = Views(input: in0, 0+[s0:s1*s2*s3, s2*s3:1, s1:s2*s3])",
            "%1: float32[s0, 40, s2-2, s3-2] = Convolution(input: %0, after Convolution(Relu))",
            "%2: float32[s0, 40, 1, 1] = Pool(input: %1, Max)",
            "return %2",
        ],
    );
}

#[test]
fn prologues() {
    let listing =
        "x = input f32 2,7,5,4; w = weight f32 9,7,1,1; k = weight f32 7; v = Abs k; p = GlobalMaxPool x;
        n = BatchNormalization p k k k v; r = Relu n; y = Conv r w";
    assert_printed(
        &["prologues"],
        listing,
        &[
            "%0: float32[s0, s1, s2, s3] = Views(input: in0, 0+[s0:s1*s2*s3, s2*s3:1, s1:s2*s3])",
            "%1: float32[s0, s1, 1, 1] = Pool(input: %0, Max)",
            "%2: float32[s0, 9, 1, 1] = Convolution(input: %1, after Line)",
            "return %2",
        ],
    );
}

#[test]
fn tables() {
    assert_printed(
        &["tables"],
        &crate::tables::BIAS.replace("$N", "7"),
        &[
            "%0: float32[s0, s0, 3] = Views(input: const[64, 64, 3], 0+[s0:192, 3*s0:1])",
            "%1: float32[s0, s0, 3] = Add(left: in0, right: %0)",
            "return %1",
        ],
    );
}
