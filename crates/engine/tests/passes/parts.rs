use fastrand::Rng;

use crate::steps;

const IMAGE: &str = "i = input f16 2,4,7,6; first = weight f16 32,4,1,1 0.5; x = Conv i first";
const WEIGHTS: &str =
    "point = weight f16 16,32,1,1 0.2; square = weight f16 16,16,3,3 0.1; each = weight f16 16,1,3,3 0.3";

#[track_caller]
fn assert_steps(body: &str, expected: &str) {
    for dtype in ["f16", "f32"] {
        let listing = format!("{IMAGE}; {WEIGHTS}; {body}").replace("f16", dtype);
        assert_eq!(steps(&listing), format!("Layout {expected} Layout"));
    }
}

#[test]
fn branches_write_into_their_concat() {
    assert_steps(
        "a = Conv x point; b = Conv a square pads=1,1,1,1; c = Conv x point; d = Conv c each group=16 pads=1,1,1,1;
         e = Relu d; y = Concat b e x axis=1",
        "Conv Conv Conv Conv+Conv+Relu Concat",
    );
    assert_steps(
        "a = Conv x point; b = Conv x point; r = Relu b; y = Concat a r axis=1",
        "Conv Conv Conv+Relu",
    );
}

#[test]
fn the_concats_of_a_dense_block_are_one_buffer() {
    let layer = |index: usize, channels: usize, pieces: &str| {
        format!(
            "c{index} = Concat {pieces} axis=1; k{index} = weight f32 {channels}; v{index} = Abs k{index};
             n{index} = BatchNormalization c{index} k{index} k{index} k{index} v{index} epsilon=0.5; r{index} = Relu n{index};
             w{index} = weight f16 16,{channels},1,1 0.1; b{index} = Conv r{index} w{index};
             x{index} = Conv b{index} square pads=1,1,1,1;"
        )
    };
    let block = [layer(1, 32, "x"), layer(2, 48, "x x1"), layer(3, 64, "x x1 x2")].concat();
    assert_steps(
        &format!("{block} y = Concat x x1 x2 x3 axis=1").replace("c1 = Concat x axis=1", "c1 = Identity x"),
        &format!("Conv{}", " BatchNormalization+Relu+Conv Conv".repeat(3)),
    );
}

#[test]
fn a_step_does_not_write_into_the_buffer_that_it_reads() {
    // As in YOLO. The residual `q` lies in the result, so the sum `s` is copied there.
    assert_steps(
        "p q = Split x axis=1; a = Conv q square pads=1,1,1,1; b = Conv a square pads=1,1,1,1; t = Tanh b; s = Add t q;
         y = Concat p q s axis=1",
        "Conv Conv Conv+Tanh+Add Concat",
    );
    assert_steps("a = Conv x point; y = Concat a a x axis=1", "Conv Conv Concat");
}

#[test]
fn slices_are_read_where_they_lie() {
    assert_steps("p q = Split x axis=1; t = Tanh p; g = Sigmoid q; y = Mul t g", "Conv Tanh+Sigmoid+Mul");
    assert_steps("p = Slice x 8, 24, 1,; y = Conv p each group=16", "Conv Conv");
    assert_steps("p = Slice x 1, 2, 0,; y = Relu p", "Conv Relu");
    assert_steps("p = Slice x 0, 32, 1, 2,; y = Conv p square", "Conv Slice Conv");
    assert_steps("p q = Split x axis=1; s = Atan p; y = Concat q s axis=1", "Conv Split Atan Concat");
}

#[test]
fn pieces_that_lie_together_come_from_any_step() {
    let listing =
        "x = input f32 3,5; a = Softmax x; b = Atan x; c = Concat a x b axis=0; y = Neg c; y2 = Exp b";
    assert_eq!(steps(listing), "Softmax Atan Concat Neg Exp");
    assert_eq!(steps(&listing.replace("a x b", "a b")), "Softmax Atan Neg Exp");
    let listing = "x = input f32 3,5; w = weight f32 5,16; a = MatMul x w; r = Relu x; b = MatMul r w; y = Concat a b axis=1";
    assert_eq!(steps(listing), "MatMul Relu MatMul");
    assert_eq!(steps(&format!("{listing}; y2 = Identity a")), "MatMul Relu MatMul Concat");
}

#[test]
fn pools_and_rarer_convolutions_reach_into_a_concat() {
    // As in a U-Net.
    assert_steps(
        "p = MaxPool x kernel_shape=2,2 strides=2,2; up = weight f16 32,16,3,2 0.2; u = ConvTranspose p up strides=2,2;
         y = Concat u x axis=1",
        "Conv MaxPool ConvTranspose",
    );
    assert_steps(
        "p q = Split x axis=1; a = AveragePool p kernel_shape=3,3 pads=1,1,1,1; t = ConvTranspose a square pads=1,1,1,1;
         u = Add t q; m = MaxPool q kernel_shape=1,3 pads=0,1,0,1; y = Concat m u axis=1",
        "Conv AveragePool ConvTranspose+Add MaxPool",
    );
    assert_steps(
        "shift = weight f16 2,4,1,1 0.1; o = Conv i shift; d = DeformConv x point o; e = Conv x point; y = Concat d e axis=1",
        "Conv Conv DeformConv Conv",
    );
}

/// Convolutions, pools, chains, splits and joins of whichever images there are so far, each with its channels.
fn random_network(random: &mut Rng) -> String {
    let (mut listing, mut images) = (IMAGE.replace("f16", "f32"), vec![("x".to_owned(), 32)]);
    for index in 0..random.usize(3..12) {
        let pick =
            |random: &mut Rng| images[random.usize(images.len().saturating_sub(4)..images.len())].clone();
        let ((a, channels), (b, others), name) = (pick(random), pick(random), format!("v{index}"));
        let (nodes, channels) = match random.u8(..8) {
            0 | 1 => {
                let (side, pad) = if random.bool() { (1, 0) } else { (3, 1) };
                let weights = format!("w{index} = weight f32 16,{channels},{side},{side} 0.02");
                (format!("{weights}; {name} = Conv {a} w{index} pads={pad},{pad},{pad},{pad}"), 16)
            }
            2 => (format!("{name} = MaxPool {a} kernel_shape=3,1 pads=1,0,1,0"), channels),
            3 if channels == others => (format!("t{index} = Tanh {a}; {name} = Add t{index} {b}"), channels),
            3 | 4 if channels % 32 == 0 => {
                images.push((format!("h{index}"), channels / 2));
                (format!("h{index} {name} = Split {a} axis=1"), channels / 2)
            }
            _ => (format!("{name} = Concat {a} {b} axis=1"), channels + others),
        };
        listing += &format!("; {nodes}");
        images.push((name, channels));
    }
    let last = Vec::from_iter(images.iter().rev().take(3).rev().map(|image| &*image.0));
    format!("{listing}; y = Concat {} axis=1", last.join(" "))
}

#[test]
fn random_networks_give_the_results_of_their_nodes() {
    let mut random = Rng::with_seed(5);
    let copy_nothing = (0..150).filter(|_| !steps(&random_network(&mut random)).contains("Concat")).count();
    assert!(copy_nothing > 0);
}
