use crate::{assert_near_misses, steps};

const BLOCK: &str = "
    x = input f32 2,5,9,8; wide = weight f32 40,5,1,1; each = weight f32 40,1,3,3; bias = weight f32 40;
    a = Conv x wide bias; b = Relu a;
    c = Conv b each bias group=40 pads=1,1,1,1 strides=2,1; y = Sigmoid c;";

#[test]
fn a_pointwise_convolution_runs_inside_the_depthwise_one_after_it() {
    for listing in [BLOCK, &BLOCK.replace("f32", "f16")] {
        assert_eq!(steps(listing), "Layout Conv+Relu+Conv+Sigmoid Layout");
    }
    assert_near_misses(
        "Relu+Conv",
        BLOCK,
        &[
            ("y = Sigmoid c;", "y = Sigmoid c; y2 = Neg b;"),
            ("a = Conv x wide bias", "a = Conv x wide bias strides=2,2"),
            ("a = Conv x wide bias", "a = Conv x wide bias pads=1,0,0,0"),
            ("40,5,1,1", "40,5,1,2"),
            ("wide = weight", "wide = input"),
            ("b = Relu a;", "r = Conv x wide; n = Neg r; s = Add a n; b = Relu s;"),
        ],
    );
}

#[test]
fn the_depthwise_convolution_keeps_its_residual() {
    let listing = BLOCK.replace("strides=2,1; y = Sigmoid c", "; r = Conv x wide; n = Neg r; y = Add c n");
    assert!(steps(&listing).contains("Conv+Relu+Conv+Add"));
}

const DENSE_LAYER: &str = "
    x = input f32 2,3,5,5; w = weight f32 7,3,1,1; out = weight f32 9,7,1,1; k = weight f32 7; var = Abs k;
    a = Conv x w; y2 = Neg a; n = BatchNormalization a k k k var epsilon=0.5; r = Relu n; y = Conv r out;";

#[test]
fn batch_norm_and_relu_run_inside_the_pointwise_convolution_after_them() {
    for listing in [DENSE_LAYER, &DENSE_LAYER.replace("f32", "f16")] {
        assert!(steps(listing).contains("BatchNormalization+Relu+Conv"));
        assert!(steps(&listing.replace("Relu", "Tanh")).contains("BatchNormalization+Tanh+Conv"));
    }
    assert_near_misses(
        "+Conv",
        DENSE_LAYER,
        &[
            ("r out", "r out pads=1,1,1,1"),
            ("r = Relu n", "m = input f32 2,7,5,5; r = Mul n m"),
            ("Relu n", "Relu n; y3 = Neg r"),
        ],
    );
}

#[test]
fn a_convolution_takes_over_the_zeros_around_its_input() {
    let padded = "i = input f32 2,16,7,6 0.3; x = MaxPool i kernel_shape=1,1; p = Pad x 0,0,0,4,0,0,1,2";
    for convolution in [
        "16,16,3,3; y = Conv p w",
        "16,1,3,3; y = Conv p w group=16 strides=2,2 pads=1,0,0,1",
        "16,16,1,1; y = Conv p w",
    ] {
        let listing = format!("{padded}; w = weight f32 {convolution}");
        let changes =
            [("0,4,0,0,1,2", "0,4,0,0,1,2 0.5"), ("x 0,0,0,4", "x 1,0,0,4"), ("0,0,1,2", "0,0,-1,2")];
        assert_near_misses("Conv+Pad", &listing, &changes);
    }
}
