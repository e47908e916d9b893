use crate::{assert_near_misses, steps};

/// Two sequences of three heads, with 7 queries and 20 keys. `middle` takes the scores `s` to the weights `p`.
fn heads(middle: &str) -> String {
    format!(
        "q0 = input f32 2,7,24; q1 = Reshape q0 2,7,3,8; q = Transpose q1 perm=0,2,1,3;
         k0 = input f32 2,20,24; k1 = Reshape k0 2,20,3,8; k = Transpose k1 perm=0,2,3,1;
         v0 = input f32 2,20,15; v1 = Reshape v0 2,20,3,5; v = Transpose v1 perm=0,2,1,3;
         s = MatMul q k; {middle}; o = MatMul p v; t = Transpose o perm=0,2,1,3; y = Reshape t 2,7,15"
    )
}

#[test]
fn scales_biases_and_masks_of_the_scores() {
    for middle in [
        "p = Softmax s",
        "m = input f32 2,1,1,20; a = Div s 2.83; b = Add m a; p = Softmax b",
        "r = weight f32 3,7,20; m = input f32 2,1,7,1; a = Add s r; b = Mul a 0.5; c = Add b m; p = Softmax c",
        "m = input bool 7,20; a = Where m s -3.4e38; p = Softmax a",
        "m = input bool 2,1,7,1; a = Where m -inf s; p = Softmax a",
        "m = input bool 2,1,1,20; e = Expand m 2,3,7,20; a = Where e -1e4 s; p = Softmax a",
        "m = input f32 7,20; a = Div s 3; b = Tanh a; c = Mul b 3; d = Mul c m; p = Softmax d",
        "m = input bool 3,7,1; a = Where m s -inf; b = Softmax a; n = IsNaN b; p = Where n 0 b",
        "m = input f32 2,1,7,20; a = Reshape s 1,2,3,7,20; b = Add a m; c = Reshape b 42,20; d = Softmax c;
         p = Reshape d 2,3,7,20",
    ] {
        assert_eq!(steps(&heads(middle)), "Attention", "{middle}");
    }
}

#[test]
fn casts_between_half_products_and_a_float32_softmax() {
    let middle = "m = input wide 2,1,1,20; a = Cast s to=wide; b = Add a m; c = Softmax b; p = Cast c to=f16";
    assert_eq!(steps(&heads(middle).replace("f32", "f16").replace("wide", "f32")), "Attention");
}

#[test]
fn scales_on_the_query_and_the_key() {
    let listing =
        heads("p = Softmax s").replace("s = MatMul q k", "a = Mul q 0.6; b = Mul 0.7 k; s = MatMul a b");
    assert_eq!(steps(&listing), "Attention");
    assert_eq!(steps(&listing.replace("q1 = Reshape q0", "c = Div q0 2; q1 = Reshape c")), "Attention");
}

#[test]
fn one_projection_split_three_ways() {
    let listing = "x = input f32 2,9,48; r = Reshape x 2,9,3,4,4; t = Transpose r perm=2,0,3,1,4;
        q k v = Split t; u = Transpose k perm=0,1,2,4,3; s = MatMul q u; p = Softmax s; y = MatMul p v";
    assert_eq!(steps(listing), "Attention");
}

#[test]
fn heads_that_share_keys_and_values() {
    let listing =
        "q = input f32 2,6,5,4; a = input f32 2,2,1,9,4; b = Expand a 2,2,3,9,4; v = Reshape b 2,6,9,4;
        k = Transpose v perm=0,1,3,2; s = MatMul q k; p = Softmax s; y = MatMul p v";
    assert_eq!(steps(listing), "Attention");
    let listing = "q = input f32 2,3,1,4; k = input f32 4,9; v = input f32 3,9,1; s = MatMul q k; p = Softmax s; y = MatMul p v";
    assert_eq!(steps(listing), "Attention");
}

#[test]
fn what_the_kernel_cannot_reach_stays_a_step() {
    let listing = heads("p = Softmax s");
    assert_eq!(steps(&listing.replace("o perm=0,2,1,3", "o perm=0,1,3,2")), "Attention Transpose");
    assert_eq!(steps(&format!("{listing}; y2 = Identity o")), "Attention Transpose");
    assert_eq!(steps(&format!("{listing}; y2 = Identity v")), "Transpose Attention");
}

#[test]
fn near_misses() {
    let listing =
        "q = input f32 2,6,4; k = input f32 2,4,6; v = input f32 2,6,6; m = input f32 6,; s = MatMul q k;
        a = Add s m; b = Softmax a; n = IsNaN b; p = Where n 0 b; y = MatMul p v";
    assert_near_misses(
        "Attention",
        listing,
        &[
            ("Softmax a", "Softmax a axis=1"),
            ("b = Softmax a", "c = Reshape a 2,36; d = Softmax c; b = Reshape d 2,6,6"),
            ("Softmax", "LogSoftmax"),
            ("Add s m", "Sub m s"),
            ("Add s m", "Add s s"),
            ("f32 6,;", "f32 3,1,1,6;"),
            ("n 0 b", "n 1 b"),
            ("n 0 b", "n b 0"),
            ("IsNaN", "IsInf"),
            ("MatMul p v", "MatMul v p"),
            ("f32 2,6,6", "f32 3,2,6,6"),
            ("y = MatMul", "y2 = Identity p; y = MatMul"),
        ],
    );
}
