//! Functions of positions.

use crate::steps;

/// A bias for each pair of `$N` tokens, by their distance.
pub const BIAS: &str = "w = weight f32 8,3; x = input f32 $N,$N,3; s = Shape x; n = Slice s 0, 1,; i = Range 0, n 1,;
    column = Unsqueeze i 1,; d = Sub i column; far = Abs d; ahead = Greater d 0,; near = Less far 3,;
    both = And ahead near; f = Cast far to=f32; r = Sqrt f; k = Cast r to=7; m = Min k 7,; bucket = Where both far m;
    b = Gather w bucket; y = Add x b";

#[test]
fn a_corner_of_the_table_is_what_the_steps_give() {
    for tokens in [1, 2, 7, 63, 64, 65] {
        steps(&BIAS.replace("$N", &tokens.to_string()));
    }
}

#[test]
fn what_depends_on_a_length_is_computed_for_that_length() {
    for (from, to) in [
        ("far = Abs d", "e = Add d n; far = Abs e"),
        (
            "far = Abs d",
            "flat = Reshape d -1,; t = Mul n n; j = Range 0, t 1,; e = Add flat j;
            square = Concat n n axis=0; g = Reshape e square; far = Abs g",
        ),
        ("far = Abs d", "e = Slice d -1, -99, 0, -1,; far = Abs e"),
        ("far = Abs d", "e = Gather i -1,; g = Add d e; far = Abs g"),
        ("far = Abs d", "e = Slice d 1,1 2,2; square = Concat n n axis=0; far = Expand e square"),
        ("y = Add x b", "to = Concat 3, n n axis=0; c = Reshape b to; y = Add c c"),
        // Longer inputs would be out of the weights' range.
        ("m = Min k 7,", "m = Min far 99,"),
    ] {
        steps(&BIAS.replace("$N", "7").replace(from, to));
    }
}
