use crate::{assert_near_misses, steps};

const LINEAR: &str =
    "i = input f32 5,16; w = weight f32 16,24; b = weight f32 24,; s = MatMul i w; x = Add b s";
const ERF: &str = "a = Div x 1.4142135; e = Erf a; g = Add e 1; p = Mul x g; y = Mul p 0.5";
const TANH: &str = "h = Mul x 0.5; c = Pow x 3; d = Mul c 0.044715; e = Add x d; f = Mul e 0.7978846;
    t = Tanh f; g = Add t 1; y = Mul h g";

#[test]
fn gated_activations_join_the_product() {
    for (gate, operation) in [
        (ERF, "Gelu"),
        ("a = Mul 0.70710678 x; e = Erf a; g = Add 1 e; h = Mul g 0.5; y = Mul h x", "Gelu"),
        (TANH, "Gelu"),
        (
            "a = Mul x 0.7978845608; c = Mul x 0.044715; d = Mul c x; e = Add 1 d; f = Mul a e; t = Tanh f;
             g = Add t 1; h = Mul 0.5 x; y = Mul h g",
            "Gelu",
        ),
        ("g = Sigmoid x; y = Mul x g", "Swish"),
        ("a = Mul x 1.702; g = Sigmoid a; y = Mul g x", "Swish"),
        ("a = Softplus x; g = Tanh a; y = Mul x g", "Mish"),
        ("g = HardSigmoid x alpha=0.16666667; y = Mul x g", "HardSwish"),
    ] {
        assert_eq!(steps(&format!("{LINEAR}; {gate}")), format!("MatMul+Add+{operation}"), "{gate}");
    }
}

#[test]
fn casts_in_and_around_a_gate_vanish() {
    let half = LINEAR.replace("f32", "f16").replace("x = Add b s", "n = Add s b; x = Cast n to=f32");
    assert_eq!(
        steps(&format!("{half}; {}; y = Cast z to=f16", TANH.replace("y =", "z ="))),
        "MatMul+Add+Gelu+Cast"
    );
    let listing = "x = input f16 9,; a = Div x 1.4142135; w = Cast a to=f32; e = Erf w; h = Cast e to=f16;
        g = Add h 1; p = Mul x g; y = Mul p 0.5";
    assert_eq!(steps(listing), "Gelu");
}

#[test]
fn near_misses() {
    let erf = [
        ("1.4142135", "1.414"),
        ("Add e 1", "Add e 1.001"),
        ("Add e 1", "Sub 1 e"),
        ("Mul p 0.5", "Mul p 0.6"),
        ("Mul p 0.5", "Add p 0.5"),
        ("Mul x g", "Mul s g"),
        ("Mul x g", "Div x g"),
        ("Div x 1.4142135", "Div 1.4142135 x"),
        ("Erf", "Tanh"),
    ];
    assert_near_misses("Gelu", &format!("{LINEAR}; {ERF}"), &erf);
    let tanh =
        [("0.044715", "0.0447"), ("Pow x 3", "Pow x 2"), ("Pow x 3", "Pow s 3"), ("Add x d", "Sub x d")];
    assert_near_misses("Gelu", &format!("{LINEAR}; {TANH}"), &tanh);
    let silu = "x = input f32 6,1; g = Sigmoid x; y = Mul x g";
    let outer = ("y = Mul x g", "r = Reshape x 1,6; y = Mul r g");
    assert_near_misses("Swish", silu, &[outer, ("g = Sigmoid x", "a = Add x 1; g = Sigmoid a")]);
}

#[test]
fn an_epilogue_takes_constants_a_residual_and_an_activation() {
    let listing = format!("{LINEAR}; r = input f32 5,24; a = Sub 2 x; c = Div a 4; d = Add r c; y = Relu d");
    assert_eq!(steps(&listing), "MatMul+Add+Sub+Div+Add+Relu");
    assert_eq!(steps(&listing.replace("5,24", "5,1")), "MatMul+Add+Sub+Div+Add+Relu");
    assert_eq!(steps(&listing.replace("Div a 4", "Div 4 a")), "MatMul+Add+Sub+Div+Add+Relu");
    assert_eq!(steps(&format!("{LINEAR}; r = weight f32 5,1; y = Mul x r")), "MatMul+Add+Mul");
    assert_eq!(steps(&format!("{LINEAR}; y = Relu x; y2 = Identity s")), "MatMul Add+Relu");
}

#[test]
fn a_half_product_adds_to_a_float32_stream() {
    let half = LINEAR.replace("f32", "f16");
    assert_eq!(
        steps(&format!("{half}; r = input f32 5,24; c = Cast x to=f32; y = Add r c")),
        "MatMul+Add+Add"
    );
}

#[test]
fn a_rounding_that_the_graph_asks_for_stays() {
    let listing = format!("{LINEAR}; h = Cast x to=f16; c = Cast h to=f32");
    assert_eq!(steps(&format!("{listing}; y = Identity c")), "MatMul+Add+Cast Cast");
    assert_eq!(steps(&format!("{listing}; y = Relu c")), "MatMul+Add+Cast Relu");
}

#[test]
fn a_pointwise_convolution_takes_over_the_gate_before_it() {
    let listing = "x = input f16 3,600,5,4; w = weight f16 8,600,1,1; r = input f16 3,8,5,4; p = MaxPool x kernel_shape=1,1,;
                   s = GlobalAveragePool p; g = Sigmoid s; m = Mul g p; c = Conv m w; h = Mul c 0.05; y = Add h r";
    let near_misses = [
        ("Mul g p", "Add g p"),
        ("Conv m w", "Conv m w dilations=2,2, strides=9,9,"),
        ("y = Add", "y2 = Relu m; y = Add"),
    ];
    assert_near_misses("Conv+Gate", listing, &near_misses);
}
