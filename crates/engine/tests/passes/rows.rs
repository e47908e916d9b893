use crate::{assert_near_misses, steps};

const LAST_LAYER: &str = "
    x = input f32 2,5,8; shift = input f32 2,1,8; up = weight f32 8,5; down = weight f32 5,8; gain = weight f32 8;
    n = LayerNormalization x gain; a = MatMul n up; b = Relu a; c = MatMul b down; d = Add c x; e = Add d shift;
    y = Slice e 3, 4, 1,;";

#[test]
fn only_the_row_that_is_kept_is_computed() {
    for listing in [
        LAST_LAYER,
        &LAST_LAYER.replace("3, 4, 1,", "0, 1, -2,"),
        &LAST_LAYER.replace("2,5,8", "5,8").replace("2,1,8", "8").replace("4, 1,", "4, 0,"),
    ] {
        // The row of a lone matrix is read where it lies.
        let fused = steps(listing);
        let is_narrowed = fused.trim_start_matches("Slice ").starts_with("LayerNormalization MatMul+Relu");
        assert!(is_narrowed && fused.ends_with("MatMul+Add+Add"), "{fused}");
    }
}

#[test]
fn a_written_out_norm_is_narrowed_whole() {
    let norm = "s = Mul x x; m = ReduceMean s axes=-1,; v = Add m 0.001; r = Sqrt v; n = Div x r;";
    assert!(
        steps(&LAST_LAYER.replace("n = LayerNormalization x gain;", norm))
            .starts_with("Slice RMSNormalization")
    );
}

#[test]
fn shapes_are_still_those_of_the_whole_values() {
    let listing = format!("{LAST_LAYER} y2 = Shape c; y3 = Shape x;");
    assert!(steps(&listing).starts_with("Slice LayerNormalization"));
}

#[test]
fn rows_that_something_needs_are_computed() {
    assert_near_misses(
        "Slice LayerNormalization",
        LAST_LAYER,
        &[
            ("x gain;", "x gain axis=1;"),
            ("b = Relu a", "b = Softmax a axis=1"),
            ("b = Relu a", "b = Transpose a perm=0,2,1"),
            ("b = Relu a", "m = ReduceMean a axes=1,; b = Sub a m"),
            ("b = Relu a", "w = weight f32 5,5; b = Add a w"),
            ("b = Relu a", "b = MatMul a a"),
            ("b = Relu a", "b = Relu a; y2 = Neg a"),
            ("3, 4, 1,", "3, 5, 1,"),
            ("3, 4, 1,", "3, 4, 2,"),
            ("3, 4, 1,", "1, 2, 0,"),
        ],
    );
}
