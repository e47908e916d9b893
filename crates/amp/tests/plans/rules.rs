//! Which nodes stay in float32, and why.

use halfwise_amp::{PrecisionPlan, Reason, Request, Target};
use halfwise_graph::DType::{BF16, F16, F32, I64};
use halfwise_graph::{DType, Initializer, Model};

use crate::net::*;

/// The nodes of `text`, between a product that gives `h` and one that takes `z`.
fn between_products(text: &str) -> Model {
    let mut model = net(nodes(&format!("h = MatMul x w; {text}; y = MatMul z w")));
    for node in model.graph.nodes.iter_mut().filter(|node| node.is("Cast")) {
        node.attributes.insert("to".into(), if node.outputs[0] == "int" { I64 } else { F32 }.into());
    }
    model
}

fn names(pins: Vec<(String, Reason)>) -> String {
    pins.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_pins(half: DType, text: &str, expected: &str) {
    assert_eq!(names(pinned(&between_products(text), &Request::new(half, Target::Session))), expected);
}

#[test]
fn ordinary_arithmetic_between_products_is_half() {
    let model =
        between_products("a = Div h two; e = Erf a; c = Cast e; m = Mul h c; s = Softmax m; z = Add s h");
    assert_eq!(halved(&model), "h a e c m s z y");
}

#[test]
fn a_mask_is_followed_to_its_softmax() {
    for half in [F16, BF16] {
        assert_pins(half, "k = Sub two x; m = Mul k lowest; s = Add h m; z = Softmax s", "k m s z");
        assert_pins(half, "l = Identity lowest; s = Where flag h l; z = Softmax s", "l s z");
    }
}

#[test]
fn a_huge_bound_does_not_make_huge_results() {
    assert_pins(F16, "z = Max h lowest", "z");
    assert_pins(F16, "z = Clip h lowest two", "");
}

#[test]
fn weights_that_vanish_stay_wide_in_float16_only() {
    assert_pins(F16, "z = MatMul h faint", "z");
    assert_pins(BF16, "z = MatMul h faint", "");
    assert_pins(F16, "a = Add h faint_b; z = Gemm a w faint_b", "");
}

#[test]
fn an_epsilon_is_followed_to_its_division() {
    assert_pins(F16, "a = Abs h; d = Add a eps; q = Div h d; z = Neg q", "d q");
    assert_pins(F16, "d = Clip h eps; z = Div h d", "d z");
}

#[test]
fn written_out_norms_stay_whole() {
    let layer_norm = "m = ReduceMean h; c = Sub h m; p = Pow c two; v = ReduceMean p; s = Sqrt v; n = Div c s; z = Mul n b";
    assert_pins(F16, layer_norm, "m c p v s n");
    assert_eq!(halved(&between_products(layer_norm)), "h y");
    assert_pins(
        F16,
        "p = Mul h h; v = ReduceMean p; s = Sqrt v; r = Div two s; n = Mul h r; z = Neg n",
        "p v s r n",
    );
}

#[test]
fn exp_log_and_sums_stay_wide() {
    assert_pins(F16, "e = Exp h; a = Add e two; l = Log a; z = Neg l", "h e a l");
    assert_pins(F16, "e = Exp h; s = ReduceSum e; z = Div e s", "e s z");
    assert_pins(F16, "s = Softmax h; z = Log s", "h s z");
    assert_pins(F16, "s = ReduceSum h; z = Div s two", "s z");
}

#[test]
fn sizes_and_positions_stay_exact() {
    assert_pins(F16, "s = Shape h; f = Cast s; m = Mul f two; int = Cast m; z = Reshape h int", "f m");
    assert_pins(F16, "p = Cast ids; a = MatMul p b; s = Sin a; z = Add h s", "p a s");
    assert_pins(F16, "s = Shape h; f = Cast s; r = Sqrt f; z = Div h r", "f r");
    assert_pins(F16, "f = Cast flag; z = Add h f", "");
}

#[test]
fn the_need_for_bits_takes_in_a_product_or_a_residual_sum() {
    assert_pins(F16, "s = Sigmoid h; v i = TopK s ids; z = Gather s i", "h s v");
    assert_pins(F16, "a = Tanh h; r = Add a h; i = ArgMax r; z = Gather a i", "r i");
    assert_pins(F16, "g = Tanh h; z = GridSample h g", "h g");
}

#[test]
fn a_batch_norm_tells_the_size_of_its_input() {
    for (variance, expected) in [(1e6, ""), (1e10, "h z"), (1e-9, "h z")] {
        let mut model = between_products("z = BatchNormalization h b b b variance");
        model.graph.nodes[1].attributes.insert("epsilon".into(), 1e-12.into());
        model.graph.initializers.push(Initializer::new("variance", filled(&[4], variance)));
        assert_eq!(names(pinned(&model, &Request::new(F16, Target::Session))), expected);
    }
}

#[test]
fn hazards_cross_the_edge_of_a_subgraph() {
    let branch = || body(&[], nodes("m = Mul x lowest"), &[("m", F32)]);
    let choice = node("mask = If flag").with("then_branch", branch()).with("else_branch", branch());
    let model =
        net([vec![choice], nodes("h = MatMul x w; s = Add h mask; p = Softmax s; y = MatMul p w")].concat());
    assert_eq!(names(pinned(&model, &Request::new(F16, Target::Session))), "m m mask s p");
}

#[test]
fn a_raw_input_is_not_rounded_before_the_first_product() {
    let mut model =
        net(nodes("c = Cast x; s = Sub c b; d = Div s two; h = MatMul d w; r = Add h c; y = MatMul r w"));
    model.graph.nodes[0].attributes.insert("to".into(), F32.into());
    for input in [F32, DType::F64, DType::U8] {
        model.graph.inputs[0].ty = Some(input.into());
        assert_eq!(halved(&model), "h y");
    }
}

#[test]
fn a_difference_of_activations_keeps_its_bits() {
    assert_pins(F16, "g = MatMul x w; z = Sub h g", "h g z");
    assert_pins(F16, "m = ReduceMax h; s = Sub h m; z = Sub s two", "");
}

#[test]
fn what_is_too_small_to_gain_stays_in_float32() {
    assert_eq!(halved(&net(nodes("a = MatMul x narrow; h = MatMul a w; y = MatMul h narrow"))), "h");
    assert_eq!(halved(&between_products("z = MatMul h narrow")), "h z y");
    assert_eq!(halved(&net(nodes("h = Conv x filter; y = Conv h filter"))), "");
    assert_eq!(halved(&net(nodes("h = Conv x filter; y = MatMul h w"))), "h y");
}

#[test]
fn a_node_may_be_asked_to_stay() {
    let request = Request { keep_f32: ["h".into()].into(), ..Request::new(F16, Target::Session) };
    assert_eq!(pinned(&between_products("z = Neg h"), &request), [("h".into(), Reason::Requested)]);
}

#[test]
fn reasons_are_plain_words() {
    let pins = pinned(&between_products("z = Min h lowest"), &Request::new(F16, Target::Session));
    assert_eq!(pins[0].1.to_string(), "works with a constant that reaches 3.4e38; float16 ends at 65504");
    let pins = pinned(&net(nodes("y = Conv x w")), &Request::new(BF16, Target::File));
    assert_eq!(pins[0].1.to_string(), "has no bfloat16 form at this opset");
}

#[test]
fn a_repair_of_a_file_gives_up_many_small_layers_sooner_than_most_of_its_bytes() {
    let layers = String::from_iter((0..30).map(|layer| format!("h{} = MatMul h{layer} narrow;", layer + 1)));
    let model = net(nodes(&format!("e = Gather table ids; h0 = Tanh e; {layers} y = MatMul h30 narrow")));
    let gain = |kept: &[String]| {
        let request = Request { keep_f32: kept.iter().cloned().collect(), ..Request::new(F16, Target::File) };
        PrecisionPlan::new(&model, &request).unwrap().gain()
    };
    let names = Vec::from_iter((1..=30).map(|layer| format!("h{layer}")));
    assert!(gain(&["e".into()]) < gain(&names));
}
