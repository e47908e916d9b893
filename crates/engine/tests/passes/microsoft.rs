//! ONNX Runtime's operators of several parts take no more steps than their plain forms.

use crate::steps;

/// `expected` lists the first operator of each step.
#[track_caller]
fn assert_steps(listing: &str, expected: &str) {
    for listing in [listing, &listing.replace("f32", "f16")] {
        let steps = steps(listing);
        assert_eq!(
            Vec::from_iter(steps.split(' ').flat_map(|step| step.split('+').next())).join(" "),
            expected
        );
    }
}

#[test]
fn a_product_keeps_its_residual_and_its_activation() {
    assert_steps(
        "x = input f32 2,5,6,6; w = weight f32 5,5,1,1; b = weight f32 5;
        a = com.microsoft.FusedConv x w b activation=Tanh; y = com.microsoft.FusedConv a w b a activation=Relu;",
        "Layout FusedConv FusedConv Layout",
    );
    assert_steps(
        "x = input f32 3,8; w = weight f32 8,8; b = weight f32 8; a = com.microsoft.FusedGemm x w b activation=Elu;
        m = com.microsoft.FusedMatMul a w alpha=0.5 transB=1; s = Add m b; y = com.microsoft.QuickGelu s;",
        "FusedGemm FusedMatMul",
    );
}

#[test]
fn a_skip_joins_the_product_before_it() {
    assert_steps(
        "x = input f32 3,8; w = weight f32 8,8; g = weight f32 8; a = MatMul x w;
        y = com.microsoft.SkipSimplifiedLayerNormalization x a g g;",
        "MatMul SkipSimplifiedLayerNormalization",
    );
}

#[test]
fn attention_is_recognised_round_a_scaled_product() {
    assert_steps(
        "q = input f32 2,3,4,8; k = input f32 2,3,5,8; s = com.microsoft.FusedMatMul q k alpha=0.25 transB=1;
        p = Softmax s; y = MatMul p k;",
        "Attention",
    );
}
