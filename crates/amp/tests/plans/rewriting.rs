//! Where the casts go.

use halfwise_amp::{PrecisionPlan, Request, Target};
use halfwise_graph::DType::{BF16, Bool, F16, F32, I64};
use halfwise_graph::{Model, ValueInfo, check_types, infer_types, validate};

use crate::net::*;

fn rewritten(text: &str) -> Vec<String> {
    listing(&session(&net(nodes(text)), F16).graph)
}

#[test]
fn a_convolutional_block_is_cast_in_and_out_and_keeps_its_parameters() {
    let block = "c = Conv x w b; n = BatchNormalization c b b b b; r = Clip n _ two; a = Add b r; y = Relu a";
    let expected = [
        "x_float16 = Cast x",
        "w_float16 = Cast w",
        "c = Conv x_float16 w_float16 b",
        "n = BatchNormalization c b b b b",
        "r = Clip n  two",
        "a = Add r b",
        "y_float16 = Relu a",
        "y = Cast y_float16",
    ];
    assert_eq!(rewritten(block), expected);
}

#[test]
fn weights_are_shared_and_never_converted() {
    let model = net(nodes("y = Gather table ids"));
    let result = session(&model, BF16);
    let address =
        |model: &Model| model.graph.initializers[0].value.to_dense().unwrap().data().bytes().as_ptr();
    assert_eq!(address(&result), address(&model));
    assert_eq!(infer_types(&result).unwrap().get("y_bfloat16"), Some(BF16.into()));
    assert_eq!(result.graph.nodes[1].display_name(), "y");
}

#[test]
fn nothing_is_cast_for_no_gain() {
    assert_eq!(rewritten("a = Relu x; y = Add a x"), ["a = Relu x", "y = Add a x"]);
    assert_eq!(halved(&net(nodes("a = Mul x two; h = MatMul a w; y = Softmax h"))), "h");
    assert_eq!(halved(&net(nodes("p q = Split x; c = MatMul p w; d = MatMul q w; y = Add c d"))), "c d y");
}

#[test]
fn an_output_is_also_used_in_half_and_names_do_not_clash() {
    let lines = rewritten("y = MatMul x w; y_float16 = MatMul y w; s = Shape y_float16");
    assert_eq!(lines[2..4], ["y_float16_1 = MatMul x_float16 w_float16", "y = Cast y_float16_1"]);
    assert_eq!(lines[4..], ["y_float16 = MatMul y_float16_1 w_float16", "s = Shape y_float16"]);
}

#[test]
fn unknown_operators_and_sequences_keep_float32() {
    let lines = rewritten(
        "h = MatMul x w; u = Mystery h; m = MatMul u w; s = SplitToSequence m; y = SequenceAt s ids",
    );
    assert_eq!(
        lines[3..7],
        [
            "h_float32 = Cast h",
            "u = Mystery h_float32",
            "u_float16 = Cast u",
            "m = MatMul u_float16 w_float16"
        ]
    );
    assert_eq!(lines[7..9], ["m_float32 = Cast m", "s = SplitToSequence m_float32"]);
}

#[test]
fn a_loop_casts_what_it_captures_once_and_outside() {
    let inputs = [("i", I64), ("go", Bool), ("x", F32)];
    let step = body(&inputs, nodes("next = MatMul x w"), &[("go", Bool), ("next", F32)]);
    let result = session(&net(vec![node("y = Loop ids flag x").with("body", step)]), F16);
    assert_eq!(listing(&result.graph), ["w_float16 = Cast w", "y = Loop ids flag x"]);
    let inside =
        ["x_float16 = Cast x", "next_float16 = MatMul x_float16 w_float16", "next = Cast next_float16"];
    assert_eq!(listing(result.graph.nodes[1].subgraphs().next().unwrap().1), inside);
}

#[test]
fn a_file_keeps_to_the_schema_of_an_input_that_only_lends_its_shape() {
    let model = net(vec![node("h = MatMul x w"), node("y = EyeLike h").with("dtype", F32)]);
    for (half, input) in [(F16, "h"), (BF16, "h_float32")] {
        let file = PrecisionPlan::new(&model, &Request::new(half, Target::File)).unwrap().apply().unwrap();
        assert_eq!(file.graph.nodes.last().unwrap().inputs, [input]);
    }
}

#[test]
fn random_graphs_stay_valid() {
    const CALLS: &str = "MatMul @ w,MatMul @ @,Gemm @ w b,Conv @ w b,Add @ @,Add b @,Sub two @,Mul @ lowest,Div @ @,\
        Pow @ two,Exp @,Log @,Relu @,Clip @ eps,Softmax @,ReduceSum @,Where flag @ @,CastLike ids @,CastLike @ @,\
        Resize @ _ b,LayerNormalization @ b b,BatchNormalization @ b b b b,Gather table ids,EyeLike @,Celu @";
    let calls: Vec<_> = CALLS.split(',').collect();
    let mut state = 7u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    for round in 0..300 {
        let mut lines = vec!["v0 = Identity x".to_owned()];
        for index in 1..12 {
            let call = calls[below(calls.len())].split(' ');
            let words = call.map(|word| if word == "@" { format!("v{}", below(index)) } else { word.into() });
            lines.push(format!("v{index} = {}", words.collect::<Vec<_>>().join(" ")));
        }
        let mut model = net(nodes(&format!("{}; y = Identity v11", lines.join(";"))));
        model.graph.outputs.push(ValueInfo::new(format!("v{}", below(12)), Some(F32.into())));
        model.graph.value_info =
            (0..12).map(|index| ValueInfo::new(format!("v{index}"), Some(F32.into()))).collect();
        session(&model, F16);
        let mut file = PrecisionPlan::new(&model, &Request::new([F16, BF16][round % 2], Target::File))
            .unwrap()
            .apply()
            .unwrap();
        validate(&mut file)
            .and_then(|()| check_types(&file))
            .unwrap_or_else(|error| panic!("{error} in {lines:?}"));
        check_types(&session(&file, F32)).unwrap();
    }
}

#[test]
fn where_activations_are_spared_only_weights_are_cast() {
    let model =
        net(nodes("e = Gather table ids; q = MatMul e w; s = MatMul q x; r = Relu s; y = Gemm r w q"));
    let request = Request { spares_activations: true, ..Request::new(F16, Target::Session) };
    let typed = PrecisionPlan::new(&model, &request).unwrap().apply().unwrap();
    let expected = "w_float16 = Cast w; table_float16 = Cast table; e = Gather table_float16 ids; e_float32 = Cast e; \
        q = MatMul e_float32 w_float16; s = MatMul q x; r = Relu s; y = Gemm r w_float16 q";
    assert_eq!(listing(&typed.graph).join("; "), expected);
}
