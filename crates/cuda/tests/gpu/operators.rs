//! Each kind of step, against the engine's float64 code. `T` stands for each of the three float types.

use halfwise_kernels::DType;
use halfwise_kernels::window::{Axis, Window};

use crate::rig::{count, on_each_gpu};
use crate::testing::{unit_roundoff, windows};

const TYPES: [(&str, DType); 3] = [("f16", DType::F16), ("bf16", DType::BF16), ("f32", DType::F32)];

/// `slack` is for float32's error, and `roundings` for how far a value that is rounded on the way moves the result.
fn check<S: AsRef<str>>(listings: &[S], slack: f64, roundings: f64) {
    on_each_gpu(|rig| {
        for (listing, (name, dtype)) in listings.iter().flat_map(|listing| TYPES.map(|it| (listing, it))) {
            let listing =
                listing.as_ref().replace(" T ", &format!(" {name} ")).replace("=T", &format!("={name}"));
            rig.check(&listing, slack + roundings * unit_roundoff(dtype));
        }
    });
}

fn list(values: impl IntoIterator<Item = usize>) -> String {
    values.into_iter().map(|value| format!("{value},")).collect()
}

/// A window's input lengths, its kernel, and the attributes that place it.
fn describe(window: &Window) -> [String; 3] {
    let axes: Vec<Axis> = window.axes.into_iter().skip_while(|axis| *axis == Axis::UNIT).collect();
    let of = |field: fn(&Axis) -> usize| list(axes.iter().map(field));
    let pads = of(|axis| axis.padding[0]) + &of(|axis| axis.padding[1]);
    let attributes =
        format!("strides={} dilations={} pads={pads}", of(|axis| axis.stride), of(|axis| axis.dilation));
    [of(|axis| axis.input), of(|axis| axis.kernel), attributes]
}

#[test]
fn views_joins_and_gathers_move_the_right_elements() {
    let listings = [
        "x = input T 3,37,50; y = Transpose x perm=0,2,1",
        "x = input T 2,3,4,16; y = Transpose x perm=0,2,1,3; y2 = Transpose x perm=3,0,2,1",
        "x = input T 6,40; y = Slice x 1,8 5,32; y2 = Slice x -1,-1 -9,-99 0,1 -2,-3; y3 y4 = Split x axis=1 num_outputs=2",
        "x = input T 3,1; y = Expand x 2,3,8",
        "x = input i64 18,20 99; y = Transpose x; b = input bool 20,18; y2 = Transpose b",
        "a = input T 3,8; b = input T 3,5; c = weight T 3,16; e = input T 3,0; y = Concat a e c b axis=1; y2 = Concat a a axis=0",
        "t = weight T 9,24; i = input i64 2,5 9; y = Gather t i",
        "t = input T 2,4,3; i = input i32 7 4; y = Gather t i axis=1",
        "m = input bool 5,1; a = input T 5,16; b = input T 16; y = Where m a b; y2 = Less a b",
        "i = input i64 50 999; y = Cast i to=T",
    ];
    check(&listings, 0.0, 0.0);
}

#[test]
fn pools_cover_every_window() {
    let listings = windows().into_iter().enumerate().map(|(index, window)| {
        let ([input, kernel, attributes], channels) = (describe(&window), [8, 3, 16][index % 3]);
        let pool = format!("x kernel_shape={kernel} {attributes}");
        format!("x = input T 2,{channels},{input}; y = MaxPool {pool}; y2 = AveragePool {pool}; y3 = AveragePool {pool} count_include_pad=1")
    });
    let others = [
        "x = input T 2,16,9,9; y = GlobalAveragePool x; y2 = GlobalMaxPool x",
        "x = input T 1,3,6,6; y = AveragePool x kernel_shape=3,3 strides=2,2 pads=1,1,1,1 ceil_mode=1 count_include_pad=1",
        "x = input T 1,8,6,6; a = Sign x; r = Sqrt a; y = MaxPool r kernel_shape=2,1",
    ];
    check(&listings.chain(others.map(String::from)).collect::<Vec<_>>(), 1e-6, 0.0);
}

#[test]
fn reductions_fold_rows_and_columns_of_any_length() {
    let mut listings = Vec::new();
    for (shape, axes) in [
        ("3,40", "1,"),
        ("2,4999", "1,"),
        ("8200,", "0,"),
        ("2,150,16", "1,"),
        ("2,3,30,5", "1,2"),
        ("4,1,6", "1,"),
    ] {
        let outputs = ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare"]
            .map(|it| format!("y{it} = Reduce{it} x {axes};"));
        listings.push(format!("x = input T {shape} 0.1; {}", outputs.concat()));
    }
    listings.push("x = input T 5,6 2; y = ReduceProd x 1,".into());
    check(&listings, 1e-4, 0.0);
}

#[test]
fn softmax_and_the_norms_take_short_and_long_rows() {
    let mut listings = Vec::new();
    for len in [1, 7, 64, 1032, 1500] {
        listings
            .push(format!("x = input T 9,{len} 8; y = Softmax x; y2 = LogSoftmax x; y3 = Softmax x axis=0"));
        listings.push(format!(
            "x = input T 9,{len}; s = weight T {len}; b = weight T {len}; y = LayerNormalization x s b"
        ));
    }
    let others = [
        "x = input f32 3,40; a = Add x 0; s = weight f32 40; y = LayerNormalization a s; y2 = Cast y to=T",
        "x = input T 3,40; q = Mul x x; m = ReduceMean q 1,; e = Add m 1e-5; r = Sqrt e; y = Div x r",
        "x = input T 2,6,5,4; s = weight T 6; b = weight T 6; y = GroupNormalization x s b num_groups=2; y2 = InstanceNormalization x s b",
        "x = input T 2,16,5,4; p = MaxPool x kernel_shape=1,2; s = weight T 16; b = weight T 16;
         y = GroupNormalization p s b num_groups=2; y2 = InstanceNormalization p s b",
        "x = input T 2,5,3,8; s = weight f32 5; b = weight f32 5; v = Abs s; y = BatchNormalization x s b b v",
    ];
    check(&listings.into_iter().chain(others.map(String::from)).collect::<Vec<_>>(), 5e-6, 0.0);
}

#[test]
fn products_take_every_arrangement_and_epilogue() {
    let listings = [
        "a = input T 2,5,16; w = weight T 16,24; b = weight T 24; p = MatMul a w; y = Add p b",
        "a = input T 5,16; w = weight T 16,7; b = weight T 7; r = input T 5,7; p = MatMul a w; q = Add p b; y = Add q r",
        "a = input T 5,16; w = weight T 16,8; b = weight T 8; r = input T 5,8; p = MatMul a w; q = Add p b; y = Add q r",
        "a = input T 5,9; w = weight T 9,8; s = weight T 8; p = MatMul a w; q = Mul p s; y = Gelu q",
        "a = input T 9,5; w = weight T 6,9; c = weight T 6; y = Gemm a w c transA=1 transB=1 alpha=0.5 beta=0.3",
        "a = input T 2,1,5,9; b = input T 3,9,4; y = MatMul a b",
        "a = input T 3,5,9; b = input T 3,9,1; v = input T 9; y = MatMul a b; y2 = MatMul a v; y3 = MatMul v b",
        "a = input T 3,1; b = input T 1,4; p = MatMul a b; y = Cast p to=f32",
        "a = input f32 3,8; b = input f32 8,4; p = MatMul a b; y = Cast p to=T",
    ];
    check(&listings, 1e-5, 0.0);
}

#[test]
fn attention_applies_its_masks() {
    let middles = [
        "p = Softmax s",
        "m = input T 2,1,1,20; a = Div s 2.83; b = Add a m; p = Softmax b",
        "m = input T 7,20; a = Div s 3; b = Tanh a; c = Mul b 3; d = Mul c m; p = Softmax d",
        "m = input bool 2,1,1,20; f = weight T 1; a = Where m f s; p = Softmax a",
        "m = input bool 3,7,1; i = Cast -inf to=T; z = Cast 0 to=T; a = Where m s i; b = Softmax a; n = IsNaN b; p = Where n z b",
    ];
    let listings = middles.map(|middle| {
        format!(
            "q0 = input T 2,7,3,8; q = Transpose q0 perm=0,2,1,3; k0 = input T 2,20,3,8; k = Transpose k0 perm=0,2,3,1;
             v0 = input T 2,20,3,5; v = Transpose v0 perm=0,2,1,3;
             s = MatMul q k; {middle}; o = MatMul p v; y = Transpose o perm=0,2,1,3"
        )
    });
    check(&listings, 1e-5, 0.0);
}

#[test]
fn attention_takes_many_tiles_and_operands_in_any_order() {
    let sizes = [[1, 70, 130, 72, 136], [2, 17, 65, 67, 3], [128, 17, 3, 8, 8]];
    let listings = sizes.map(|[heads, queries, keys, depth, value_depth]| {
        format!(
            "q = input T {heads},{queries},{depth}; k = input T {heads},{depth},{keys}; m = input T {queries},{keys};
             v = input T {heads},{keys},{value_depth}; s = MatMul q k; a = Add s m; p = Softmax a; y = MatMul p v"
        )
    });
    on_each_gpu(|rig| {
        assert_eq!(rig.load(&listings[1].replace(" T ", " f16 ")).profile().unwrap().1.len(), 1)
    });
    check(&listings, 1e-5, 0.0);
}

#[test]
fn the_attention_operator_may_be_causal_and_share_keys() {
    let heads = "q = input T 1,4,70,8; k = input T 1,2,70,8; v = input T 1,2,70,16";
    let listings = [
        format!("{heads}; y = Attention q k v is_causal=1"),
        format!("{heads}; m = input bool 70,70; y = Attention q k v m is_causal=1 softcap=2.0"),
        "q = input T 2,3,32; k = input T 2,3,8; v = input T 2,3,8; m = input T 3,69; p = input T 2,1,66,8;
         y y2 y3 = Attention q k v m p p is_causal=1 q_num_heads=4 kv_num_heads=1"
            .into(),
    ];
    check(&listings, 1e-5, 0.0);
}

#[test]
fn convolutions_cover_every_window_and_grouping() {
    let listings = windows().into_iter().enumerate().map(|(index, window)| {
        let [input, kernel, attributes] = describe(&window);
        let [inputs, outputs, groups] = [[8, 8, 1], [3, 5, 1], [8, 8, 8], [4, 16, 2], [3, 3, 3]][index % 5];
        format!(
            "x = input T 2,{inputs},{input}; w = weight T {outputs},{},{kernel} 0.1; y = Conv x w group={groups} {attributes}",
            inputs / groups
        )
    });
    let fed = "x = input T 1,8,5,5; w = input T 8,8,3,3 0.1; d = input T 8,1,3,3; y = Conv x w; y2 = Conv x d group=8";
    check(&listings.chain([fed.into()]).collect::<Vec<_>>(), 1e-5, 0.0);
}

#[test]
fn convolutions_apply_their_epilogues_and_let_nan_through() {
    let mut listings = Vec::new();
    for weights in ["8,8,3,3 0.1; c = Conv x w b", "8,1,3,3 0.1; c = Conv x w b group=8"] {
        let start = format!("x = input T 2,8,5,6; b = weight T 8 0.3; w = weight T {weights} pads=1,1,1,1");
        let norm = "s = weight f32 8; v = Exp s; n = BatchNormalization c s s s v";
        for end in [
            "y = Relu c",
            "y = Cast c to=f32",
            "y = Clip c 0 0.5",
            &format!("{norm}; a = Add n x; y = Relu a"),
            &format!("{norm}; y = Tanh n"),
        ] {
            listings.push(format!("{start}; {end}"));
        }
    }
    listings.push(
        "z = input T 1,8,4,4; a = Sign z; x = Sqrt a; w = weight T 8,8,1,1; c = Conv x w; y = Relu c".into(),
    );
    let before = count(c"fused convolutions");
    // Where cuDNN leaves the epilogue to us, the sums, which stay below 2 after scaling, are rounded.
    check(&listings, 1e-5, 2.0);
    assert!(before.is_none() || count(c"fused convolutions") > before);
}
