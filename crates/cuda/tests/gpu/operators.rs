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
    let patches = "x = input T 2,3,9,11; w = input T 16,3,7,5 0.1; y = Conv x w strides=2,1 pads=3,0,2,4 dilations=1,2;
        v = weight T 24,3,9,11 0.05; y2 = Conv x v; s = input T 3,1,40; u = weight T 8,1,10 0.2; y3 = Conv s u strides=5,";
    check(&listings.chain([fed.into(), patches.into()]).collect::<Vec<_>>(), 1e-5, 0.0);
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

#[test]
fn transposed_convolutions_cover_every_window_and_grouping() {
    let listings = [
        "x = input T 2,8,5,4; w = weight T 8,16,2,2 0.3; b = weight T 16; c = ConvTranspose x w b strides=2,2; y = Relu c",
        "x = input T 1,4,3,5; w = input T 4,3,3,4 0.3;
         y = ConvTranspose x w group=2 strides=2,3 dilations=2,1 pads=1,0,2,3 output_padding=1,2",
        "x = input T 2,3,7; w = weight T 3,1,4; r = input T 2,3,14; p = MaxPool r kernel_shape=1,;
         c = ConvTranspose x w group=3 strides=2, pads=1,1; y = Add c p",
        "x = input T 1,2,2,3,2; w = weight T 2,8,2,1,3; c = ConvTranspose x w strides=3,1,2; y = Cast c to=f32",
    ];
    check(&listings, 1e-5, 0.0);
}

#[test]
fn resizing_blends_and_padding_copies_in_either_layout() {
    let mut listings = Vec::new();
    for start in ["x = input T 2,8,4,5", "z = input T 2,8,4,6; x = MaxPool z kernel_shape=1,2"] {
        let ends = [
            "y = Resize x _ _ 2,8,8,10; y2 = Resize x _ _ 2,8,7,9 mode=linear; y3 = Resize x _ _ 1,3,2,3 mode=cubic antialias=1",
            "r = weight f32 8; y = Resize x r _ 2,8,5,6 mode=linear coordinate_transformation_mode=tf_crop_and_resize extrapolation_value=7.0",
            "y = Pad x 0,0,1,2,0,0,3,0; v = weight T 1; y2 = Pad x 1,2,-1,0,0,1,2,-2 v; y3 = CenterCropPad x 2,8,3,8",
            "y = Pad x 0,0,2,3,0,0,3,1 mode=reflect; y2 = Pad x 0,1,0,2,0,1,0,0 mode=edge; y3 = Pad x 0,0,5,0,0,0,1,0 mode=wrap",
        ];
        listings.extend(ends.map(|end| format!("{start}; {end}")));
    }
    listings.push(
        "x = input i64 3,5 99; y = Pad x 1,0,0,2; y2 = Resize x _ _ 5,2; b = input bool 7; y3 = Pad b 2,3"
            .into(),
    );
    check(&listings, 1e-6, 0.0);
}

#[test]
fn integers_and_bools_are_exact() {
    let binary = "Add Sub Mul Div Min Max Mod PRelu Equal Less LessOrEqual Greater GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor";
    let of_both = String::from_iter(binary.split(' ').map(|op| format!("y{op} = {op} a b;")));
    let of_one = ["Abs", "Neg", "Sign", "BitwiseNot"].map(|op| format!("y{op} = {op} a;")).concat();
    let logic = "z2 = input i32 40 2; m = input i32 9,1 2; n = Neg m; p = Less m n; z = input i32 40 2; q = Equal z z2; y = And p q; y2 = Or p q; y3 = Xor p q; y4 = Not q;
        y5 = Where q z z2; y6 = Where p q y4; x = input f16 50; r = Sqrt x; y7 = IsNaN r";
    on_each_gpu(|rig| {
        for (dtype, bound) in [("i32", "2e9"), ("i64", "9e18"), ("i64", "3")] {
            // The divisor is odd, and so not zero.
            let inputs = format!(
                "a = input {dtype} 9,40 {bound}; c = input {dtype} 40 5; d = Add c c; b = BitwiseNot d;"
            );
            let loaded = rig.load(&format!("{inputs} {of_both} {of_one} y = Mod a b fmod=1"));
            let (results, steps) = loaded.profile().unwrap();
            assert!(steps.iter().all(|step| step.is_offloaded) && results == loaded.exact(), "{dtype}");
        }
        rig.check(logic, 0.0);
    });
}

#[test]
fn a_chain_is_one_kernel() {
    let listings = [
        "x = input T 5,27; a = Add x 3; b = Clip a 0 6; c = Mul x b; y = Div c 6",
        "x = input T 3,5,16; w = weight T 16; g = input T 3,1,16; a = Mul x w; b = Tanh a; c = Sub g b; y = Max c x",
        "x = input f32 4,9; m = input bool 4,1; a = Less x 0.2; b = Exp x; c = Where a b x; d = Where m x c; y = Cast d to=T",
        "i = input i32 70 99; x = Cast i to=f32; a = Mul x 0.1; b = Add a 0.3; y = Sin b",
    ];
    on_each_gpu(|rig| {
        for listing in listings {
            let loaded = rig.load(&listing.replace(" T ", " f16 ").replace("=T", "=f16"));
            assert_eq!(loaded.profile().unwrap().1.len(), 1, "{listing}");
        }
    });
    check(&listings, 2e-6, 0.0);
}

#[test]
fn rotary_embeddings_turn_by_each_kind_of_position() {
    let tables = |shape: &str| format!("c = weight T {shape}; s = weight T {shape}");
    let listings = [
        format!("x = input T 2,3,5,16; i = input i64 2,5 9; {}; y = RotaryEmbedding x c s i", tables("9,8")),
        format!(
            "x = input T 2,5,24; {}; y = RotaryEmbedding x c s num_heads=2 interleaved=1 rotary_embedding_dim=6",
            tables("1,5,3")
        ),
        format!(
            "x = input T 2,5,24; i = input i64 1,5 9; j = Abs i; {}; y = com.microsoft.RotaryEmbedding x j c s;
             y2 = com.microsoft.RotaryEmbedding x 3, c s",
            tables("9,6")
        ),
    ];
    check(&listings, 1e-6, 0.0);
}

#[test]
fn the_norms_of_onnx_runtime_stay_on_the_gpu() {
    let listings = [
        "x = input T 2,3,24; g = weight T 24; y = SimplifiedLayerNormalization x g",
        "x = input T 2,3,24; r = input T 2,3,24; g = weight T 24; y = com.microsoft.SkipLayerNormalization x r g g;
         y2 = com.microsoft.SkipSimplifiedLayerNormalization x r g",
        "z = input i32 2,5 7; i = Abs z; m = Sign i; w = weight T 7,24; g = weight T 24;
         y y2 = com.microsoft.EmbedLayerNormalization i m w w w g g m; y3 y4 = com.microsoft.EmbedLayerNormalization i _ w w _ g g",
    ];
    // The sum before a norm is rounded, and the norm's results are below 3.
    check(&listings, 1e-5, 3.0);
}
