use crate::{assert_near_misses, steps};

const LAYER: &str = "x = input f32 3,12,12; gain = weight f32 12,; bias = weight f32 12,;
    m = ReduceMean x axes=-1,; d = Sub x m; s = Pow d 2; v = ReduceMean s axes=2,;
    e = Add v 1e-2; r = Sqrt e; n = Div d r; g = Mul n gain; y = Add g bias";

const RMS: &str =
    "x = input f16 5,40; gain = input f16 40,; w = Cast x to=f32; s = Mul w w; v = ReduceMean s axes=1,;
    e = Add 1e-6 v; r = Sqrt e; i = Div 1 r; n = Mul w i; h = Cast n to=f16; y = Mul gain h";

#[test]
fn layer_norm_in_its_several_forms() {
    for (from, to) in [
        ("", ""),
        ("n = Div d r", "c = Sub x m; n = Div c r"),
        ("n = Div d r", "i = Reciprocal r; n = Mul i d"),
        ("r = Sqrt e; n = Div d r", "i = Pow e -0.5; n = Mul d i"),
        ("g = Mul n gain; y = Add g bias", "y = Add bias n"),
    ] {
        assert_eq!(steps(&LAYER.replace(from, to)), "LayerNormalization", "{to}");
    }
    assert_eq!(steps(&LAYER.replace("-1,;", "1,2;").replace("=2,;", "=1,2;")), "LayerNormalization Mul+Add");
    assert_eq!(
        steps(&LAYER.replace("gain = weight f32 12,", "gain = weight f32 12,1")),
        "LayerNormalization Mul+Add"
    );
}

#[test]
fn layer_norm_as_tensorflow_writes_it() {
    let folded = "i = Reciprocal r; f = Mul i gain; a = Mul m f; b = Sub bias a; c = Mul x f; y = Add c b";
    let listing = LAYER.replace("n = Div d r; g = Mul n gain; y = Add g bias", folded);
    assert_eq!(steps(&listing), "LayerNormalization");
    let changes = [
        ("Sub bias a", "Sub a bias"),
        ("Mul x f", "Mul d f"),
        ("Mul m f", "Add m f"),
        ("Add c b", "Add x b"),
    ];
    assert_near_misses("Normalization", &listing, &changes);
}

#[test]
fn casts_around_a_norm_vanish() {
    let half = LAYER.replace("x = input f32 3,12,12", "h = input f16 3,12,12; x = Cast h to=f32");
    assert_eq!(
        steps(&half.replace("y = Add g bias", "a = Add g bias; y = Cast a to=f16")),
        "LayerNormalization+Cast"
    );
    assert_eq!(steps(RMS), "RMSNormalization");
    let whole = "x = input f16 4,9; g = weight f32 9,; w = Cast x to=f32; n = LayerNormalization w g; y = Cast n to=f16";
    assert_eq!(steps(whole), "LayerNormalization+Cast");
}

#[test]
fn a_norm_that_is_wanted_in_two_types_writes_both() {
    assert_eq!(steps(&format!("{LAYER}; y2 = Cast y to=f16")), "LayerNormalization+Cast");
    let whole = "x = input f32 4,9; g = weight f32 9,; y y2 = LayerNormalization x g; y3 = Cast y to=f16";
    assert_eq!(steps(whole), "LayerNormalization+Cast");
}

#[test]
fn channels_after_a_convolution_are_rows() {
    let listing =
        "i = input f32 1,3,5,5; w = weight f32 12,3,1,1; x = Conv i w; m = ReduceMean x axes=1,; d = Sub x m;
        s = Pow d 2; v = ReduceMean s axes=1,; e = Add v 1e-6; r = Sqrt e; y = Div d r";
    assert_eq!(steps(listing), "Layout Conv LayerNormalization Layout");
}

#[test]
fn near_misses() {
    assert_near_misses(
        "Normalization",
        LAYER,
        &[
            ("Pow d 2", "Pow d 4"),
            ("Pow d 2", "Pow x 2"),
            ("axes=2,", "axes=1,"),
            ("e = Add v", "across = Reshape v 3,1,12; e = Add across"),
            ("e = Add v 1e-2; r = Sqrt e", "e = Sqrt v; r = Add e 1e-2"),
            ("Add v 1e-2", "Mul v 1e-2"),
            ("Div d r", "Div r d"),
            ("Div d r", "Mul d r"),
            ("n = Div d r", "i = Div 2 r; n = Mul d i"),
        ],
    );
    let other_means = [("x axes=-1,", "x axes=1,"), ("Sub x m", "Sub m x"), ("ReduceMean x", "ReduceMax x")];
    assert_near_misses("LayerNormalization", LAYER, &other_means);
    assert_near_misses("Normalization", RMS, &[("Mul w w", "Add w w")]);
}
