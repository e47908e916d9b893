//! What goes wrong is an error that says what to do.

use crate::rig::{Rig, has_test_device, on_each_gpu, spoil_captures};

#[test]
fn an_index_out_of_range_is_named() {
    on_each_gpu(|rig| {
        let loaded = rig.load("t = weight f16 3,8; i = input i64 20 50; y = Gather t i");
        for _ in 0..3 {
            let message = loaded.run().unwrap_err().to_string();
            assert!(
                message.contains("(Gather): index ") && message.ends_with("for a length of 3"),
                "{message}"
            );
        }
    });
}

#[test]
fn a_divisor_of_zero_and_a_position_without_angles_are_named() {
    let cases = [
        ("a = input i64 20 2; y = Div a a", "integer division by zero"),
        (
            "x = input f16 1,5,8; c = weight f16 6,4; y = com.microsoft.RotaryEmbedding x 3, c c",
            "position 6 is beyond",
        ),
    ];
    on_each_gpu(|rig| {
        for (listing, cause) in cases {
            let message = rig.load(listing).run().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    });
}

#[test]
fn a_spoilt_capture_spoils_no_run() {
    on_each_gpu(|rig| {
        spoil_captures(true);
        let loaded = rig.load("x = input f16 1,24,5,5; w = weight f16 40,24,3,3; y = Conv x w");
        let runs = [0; 2].map(|_| loaded.run().unwrap());
        spoil_captures(false);
        assert_eq!(runs, [0; 2].map(|_| loaded.run().unwrap()));
    });
}

#[test]
fn an_unusable_gpu_is_refused() {
    let cases = [
        (
            2,
            "cuda:2: the Old Test GPU is too old: it has compute capability 5.0, and float16 needs 5.3; use a newer GPU",
        ),
        (4, "cuda:4: NVRTC (libnvrtc.so.12) was not found; add its folder to HALFWISE_CUDA_PATH"),
        (7, "cuda:7: there is no such GPU: the driver shows 7, numbered from 0"),
    ];
    for (ordinal, start) in cases.into_iter().filter(|_| has_test_device()) {
        let message = Rig::new(ordinal).err().unwrap().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn too_little_memory_is_an_error_that_the_gpu_recovers_from() {
    if !has_test_device() {
        return;
    }
    let rig = Rig::new(3).unwrap();
    for listing in
        ["x = input f32 300000; y = Relu x", "x = input f32 1,600; w = weight f32 600,600; y = MatMul x w"]
    {
        let message = rig.load(listing).run().unwrap_err().to_string();
        assert!(
            message.contains("too little memory") && message.contains("use a smaller batch"),
            "{message}"
        );
    }
    rig.check("x = input f32 300; y = Relu x", 0.0);
}
