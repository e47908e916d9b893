use crate::{assert_near_misses, steps};

#[test]
fn a_product_of_one_hot_rows_picks_rows() {
    // Some keys are negative, and some too large.
    let keys = "k = input i64 3,9,1 7; j = Sub k 2,; w = weight f16 4,20";
    let listing = format!("{keys}; e = Equal j 0,1,2,3; h = Cast e to=f16; y = MatMul h w");
    assert_eq!(steps(&listing), "Sub Gather");
    let changes = [
        ("0,1,2,3", "0,1,1,3"),
        ("Equal", "Less"),
        ("3,9,1", "3,9,4"),
        ("w = weight", "w = input"),
        ("4,20", "4,20 1e6"),
        ("h = Cast e to=f16", "c = Cast e to=f16; h = Neg c"),
    ];
    assert_near_misses("Gather", &listing, &changes);

    let listing = format!("{keys}; v = Cast 0,1 to=f16; h = OneHot j 4, v; y = MatMul h w");
    assert_near_misses("Gather", &listing, &[("0,1", "1,0"), ("0,1", "0,2")]);
}
