use fastrand::Rng;

use crate::{assert_near_misses, steps};

const HARD_SWISH: &str =
    "a = Add x 3; c = Clip a 0 6; m = Mul x c; d = Div m 6; s = Mul d 1.5; h = Add s 0.25";

#[test]
fn a_chain_joins_every_kind_of_product() {
    for (product, operator) in [
        ("w = weight f32 24,16,3,3; x = Conv i w", "Conv"),
        ("w = weight f32 24,16,1,2; x = Conv i w", "Conv"),
        ("w = weight f32 24,2,3,3; x = Conv i w group=8", "Conv"),
        ("w = weight f32 16,1,3,3; x = Conv i w group=16", "Conv"),
        ("w = weight f32 16,3,3,2; x = ConvTranspose i w strides=2,2", "ConvTranspose"),
        ("w = weight f32 9,70; x = MatMul i w", "MatMul"),
        ("x = MatMul i i", "MatMul"),
    ] {
        // Winograd's sums differ in their last bits, so small inputs keep them within the tolerance.
        let fused = steps(&format!("i = input f32 2,16,9,9 0.3; {product}; {HARD_SWISH}; y = Identity h"));
        assert!(fused.contains(&format!("{operator}+Add+Clip+Mul+Div+Mul+Add")), "{fused}");
    }
}

#[test]
fn a_tail_takes_tensors_and_constants_for_each_channel() {
    let conv =
        "i = input f16 2,5,6,7; w = weight f16 40,5,1,1; k = weight f16 40,1,1; v = weight f32 40; u = Abs v;
        p = MaxPool i kernel_shape=1,1; x = Conv p w; r = Conv p w; y2 = Identity r; m = input f16 2,1,6,7";
    for (tail, expected) in [
        ("g = Sigmoid x; s = Mul x g; y = Add s r", "Conv+Swish+Add"),
        ("a = Relu x; y = BatchNormalization a v v v u epsilon=0.5", "Conv+Relu+BatchNormalization"),
        ("y = PRelu x k", "Conv+PRelu"),
        ("a = Tanh x; s = Mul a k; t = Add s r; y = Mul t m", "Conv+Tanh+Mul+Add+Mul"),
        ("c = Greater r m; y = Where c x k", "Conv+Greater+Where"),
    ] {
        let fused = steps(&format!("{conv}; {tail}"));
        assert!(fused.contains(expected), "{fused}");
    }
    let up = "i = input f32 1,4,5,5; w = weight f32 4,3,2,2; k = weight f32 3,1,1; x = ConvTranspose i w strides=2,2";
    assert!(steps(&format!("{up}; y = PRelu x k")).contains("ConvTranspose+PRelu"));
    assert!(
        steps(&format!("{up}; r = input f32 1,3,10,10; y = Mul x r")).contains("ConvTranspose Layout Mul")
    );
}

#[test]
fn the_second_product_of_a_gated_layer_takes_the_multiplication() {
    let listing =
        "x = input f16 5,16; u = weight f16 16,72; v = weight f16 16,72; a = MatMul x u; g = Sigmoid a;
        s = Mul a g; b = MatMul x v; y = Mul s b";
    assert_eq!(steps(listing), "MatMul+Swish MatMul+Mul");
}

#[test]
fn a_tail_runs_between_an_expansion_and_its_depthwise_convolution() {
    let listing = format!(
        "i = input f32 2,5,9,8; wide = weight f32 72,5,1,1; each = weight f32 72,1,3,3; k = weight f32 72,1,1;
        x = Conv i wide; {HARD_SWISH}; n = Mul h k; p = PRelu n k; e = Conv p each group=72; y = PRelu e k"
    );
    assert_eq!(steps(&listing), "Layout Conv+Add+Clip+Mul+Div+Mul+Add+Mul+PRelu+Conv+PRelu Layout");
}

#[test]
fn a_chain_ends_where_a_value_is_needed_elsewhere() {
    let listing = format!("x = input f32 6,1 5; {HARD_SWISH}; y = Neg h");
    let changes = [
        ("y = Neg h", "y = Neg h; y2 = Identity m"),
        ("y = Neg h", "y = Neg h; y2 = Softmax c"),
        ("m = Mul x c", "r = Reshape x 1,6; m = Mul r c"),
        ("d = Div m 6", "n = Cast m to=f16; w = Cast n to=f32; d = Div w 6"),
    ];
    assert_near_misses("Add+Clip+Mul+Div", &listing, &changes);
}

#[test]
fn a_half_value_is_rounded_before_a_threshold() {
    let listing = "x = input f16 999, 50; k = Cast 41 to=f16; r = Round x; d = Div r k; y = Floor d";
    assert_eq!(steps(listing), "Round+Div Floor");
    assert_eq!(steps(&listing.replace("f16", "f32")), "Round+Div+Floor");
}

#[test]
fn a_half_relu_and_one_sum_stay_apart() {
    let listing = "a = input f16 40,; b = input f16 40,; s = Add a b; y = Relu s";
    assert_eq!([listing, &listing.replace("f16", "f32")].map(steps), ["Add Relu", "Add+Relu"]);
}

#[test]
fn casts_of_bytes_and_truth_values_join_a_chain() {
    assert_eq!(steps("i = input i32 3,50 99; f = Cast i to=f32; y = Div f 255"), "Div");
    assert_eq!(steps("x = input f32 3,50; c = Less x 0.5; f = Cast c to=f32; y = Mul f x"), "Less+Mul");
}

/// Each value is made of the one before and any other, so all but the inputs are read and some are read twice.
fn random_chain(random: &mut Rng) -> String {
    let mut listing = String::from("v0 = Identity x");
    let count = random.usize(2..12);
    for index in 1..=count {
        let earlier = format!("v{}", random.usize(..index));
        let other = *random
            .choice(&["0.5", "-2", "3", "row", "column", "whole", "wild", &earlier, &earlier])
            .unwrap();
        let last = format!("v{}", index - 1);
        let node = match random.u8(..10) {
            0..3 => format!(
                "{} {last}",
                random.choice(["Relu", "Tanh", "Abs", "Sigmoid", "Neg", "Sqrt"]).unwrap()
            ),
            3 => format!("Clip {last} -0.5 2"),
            4 => {
                listing += &format!("; c{index} = Less whole {other}");
                format!("Where c{index} {last} {other}")
            }
            5 => format!("{} {other} {last}", random.choice(["Sub", "Mul", "Max"]).unwrap()),
            _ => format!("{} {last} {other}", random.choice(["Add", "Sub", "Mul", "Min", "PRelu"]).unwrap()),
        };
        listing += &format!("; v{index} = {node}");
    }
    format!("{listing}; y = Identity v{count}")
}

#[test]
fn random_chains_give_the_results_of_their_nodes() {
    // `wild` has NaN and both infinities.
    let operands =
        "row = weight f32 37,; column = input f32 3,5,1; whole = input f32 3,5,37; a = input f32 5,37 1.2;
        b = Round a; l = Log a; n = Reciprocal b; wild = Add l n; y2 = Identity wild";
    let starts = ["x = input f32 3,5,37", "i = input f32 3,5,4; w = weight f32 4,37; x = MatMul i w"];
    let mut random = Rng::with_seed(16);
    for start in starts.into_iter().cycle().take(120) {
        let listing = format!("{operands}; {start}; {}", random_chain(&mut random));
        let fused = steps(&listing);
        assert!(fused.contains('+'), "{fused}");
    }
}
