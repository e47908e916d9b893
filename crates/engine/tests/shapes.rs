//! Steps that were made for one shape serve others, and give the very bits that a fresh program gives.

mod listing;

use halfwise_engine::{Options, Program, Value};
use halfwise_graph::{Dim, Model};
use halfwise_kernels::Cpu;
use listing::Builder;

/// Runs a listing with each set of values for its `A`, `B` and `C`. Returns how often it had to be optimised.
#[track_caller]
fn templates(listing: &str, lengths: impl IntoIterator<Item = [usize; 3]>) -> usize {
    let (cpu, mut kept) = (Cpu::new(Some(1)).unwrap(), None);
    for [a, b, c] in lengths {
        let filled = [("$A", a), ("$B", b), ("$C", c), ("$S", a + b)];
        let text =
            filled.iter().fold(listing.to_owned(), |text, (name, len)| text.replace(name, &len.to_string()));
        // Weights are listed first, so that they are the same whatever the inputs' sizes.
        let Builder { graph, feeds, .. } = Builder::new(&cpu, &text);
        let load = || Program::new(Model::new(graph.clone(), 17), Options::new(&cpu)).unwrap();
        let run = |program: &Program| {
            let outputs =
                program.run(&Vec::from_iter(feeds.iter().map(Value::view))).map_err(|it| it.to_string())?;
            let tensors = outputs.iter().flat_map(Value::tensors);
            Ok::<_, String>(Vec::from_iter(
                tensors.map(|it| (it.shape().to_vec(), it.data().bytes().to_vec())),
            ))
        };
        assert!(run(kept.get_or_insert_with(load)) == run(&load()), "{text}");
    }
    kept.unwrap().template_count()
}

/// Small ones, which are often 0, 1, equal to each other or too short for the model.
fn awkward() -> impl Iterator<Item = [usize; 3]> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..150).map(move |_| [(); 3].map(|()| random.usize(..10)))
}

const ENCODER: &str = "
    table = weight f32 40,12; wq = weight f32 12,12; wk = weight f32 12,12; x = input f32 $A,$B,12; mask = input f32 $A,$B;
    s = Shape x; n = Slice s 1, 2,; lead = Slice s 0, 2,; heads = Concat lead -1,4 axis=0;
    positions = Slice table 0, n; h = Add x positions;
    q0 = MatMul h wq; q1 = Reshape q0 heads; q = Transpose q1 perm=0,2,1,3;
    k0 = MatMul h wk; k1 = Reshape k0 heads; k = Transpose k1 perm=0,2,3,1; v = Transpose k1 perm=0,2,1,3;
    m = Unsqueeze mask 1,2; a = MatMul q k; b = Add a m; p = Softmax b; o = MatMul p v;
    t = Transpose o perm=0,2,1,3; r = Reshape t s; f = MatMul r wq; y = Slice f -1, 99, 1,";

const DECODER: &str = "
    q = input f32 1,6,$B,4; new = input f32 1,2,$B,4; past = input f32 1,2,$A,4; mask = input f32 1,$S;
    y2 = Concat past new axis=2; s = Shape y2; total = Slice s 2, 3,; wide = Concat 1,2,3 total 4, axis=0;
    u = Unsqueeze y2 2,; e = Expand u wide; v = Reshape e 1,6,-1,4; k = Transpose v perm=0,1,3,2;
    a = MatMul q k; b = Add mask a; p = Softmax b; y = MatMul p v";

const PYRAMID: &str = "
    w = weight f32 4,3,3,3; up = weight f32 4,3,2,2; x = input f32 $C,3,$A,$B;
    c = Conv x w strides=2,2 pads=1,1,1,1; r = Relu c; t = ConvTranspose r up strides=2,2; a = Add t x;
    y = AveragePool a kernel_shape=3,3 strides=2,2 ceil_mode=1; y2 = GlobalAveragePool t";

/// No polynomial can follow these lengths.
const ROUNDED: &str = "
    x = input f32 $A,$B; s = Shape x; f = Cast s to=f32; h = Mul f 0.6; g = Ceil h; ends = Cast g to=7;
    y = Slice x 0,0 ends; m = Mod s 4,3; y2 = ConstantOfShape m; y3 = Tile x m";

#[test]
fn results_do_not_depend_on_the_shapes_that_came_before() {
    for listing in [
        ENCODER,
        DECODER,
        PYRAMID,
        ROUNDED,
        "x = input f32 $A,$B; z = input f32 $C,$B; y = Add x z; y2 = Squeeze y",
        "x = input f32 $A,$B; s = Shape x; a = Slice s 0, 1,; b = Slice s 1, 2,; y = Range 2, a 1,; y2 = Range a b 1,",
        "x = input f32 $A,$B,$C; r = Reshape x 0,-1,2; y y2 = Split r axis=1",
        "x = input f32 $A,$B; y = Slice x 7,-3 1,99 0,1 -2,3",
        "x = input f32 $A,$B; z = input f32 $C,3; w = input f32 3; y = Gemm x z w beta=0.5",
        "x = input f32 $A,$B; p = Pad x 0,-1,2,0; n = NonZero p; s = Shape n; y = Expand x s",
    ] {
        templates(listing, awkward());
    }
}

#[test]
fn a_model_is_optimised_once_for_all_its_ordinary_shapes() {
    assert_eq!(templates(ENCODER, (13..39).map(|tokens| [2 + tokens % 3, tokens, 0])), 1);
    assert_eq!(templates(DECODER, (7..60).map(|past| [past, 1, 0])), 1);
    assert_eq!(templates(PYRAMID, (10..20).map(|half| [2 * half, 4 * half + 6, 1])), 1);
    assert_eq!(templates(ROUNDED, (1..9).map(|n| [12 * n + 3, 12 * n + 8, 0])), 1);
}

#[test]
fn shape_arithmetic_that_fails_is_blamed_on_its_own_node() {
    let listing =
        "x = input f32 1,6; s = Shape x; z = Sub s 1,; bad = Div s z; y = Tile x bad; y2 = Expand x bad";
    let cpu = Cpu::new(Some(1)).unwrap();
    let Builder { mut graph, feeds, .. } = Builder::new(&cpu, listing);
    // With a declared shape, loading already meets the failure, and must get past it.
    graph.inputs[0].shape = Some(vec![Dim::Fixed(1), Dim::Fixed(6)]);
    let program = Program::new(Model::new(graph, 17), Options::new(&cpu)).unwrap();
    let error = program.run(&[feeds[0].view()]).unwrap_err().to_string();
    assert_eq!(error, "node \"bad\" (Div): integer division by zero: the int64 divisor holds a 0");
}
