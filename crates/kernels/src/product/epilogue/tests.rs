use super::*;
use crate::f16;
use crate::testing::Array;

#[test]
fn there_is_doubt_wherever_a_result_is_not_finite() {
    let activations = [None, Some(Activation::Relu), Some(Activation::Silu), Some(Activation::Tanh)];
    for (isa, activation) in Isa::available().into_iter().flat_map(|isa| activations.map(|it| (isa, it))) {
        let doubts = |sums: &mut [f32]| {
            let doubt = AtomicBool::new(false);
            let epilogue =
                Epilogue { activation, doubt: Some(&doubt), ..Epilogue::affine(&[1.0; 83], &[0.0; 83]) };
            let mut output = Array::unwritten(DType::F16, 2 * 83);
            let destination = Destination::new(isa, epilogue, output.slice_mut());
            // SAFETY: there is no other task.
            unsafe { destination.finish(sums, 96, &Region { rows: 0..2, columns: 0..83 }) };
            doubt.into_inner()
        };
        // Tanh is not applied in registers, and so vouches for nothing.
        assert_eq!(doubts(&mut [1000.0; 2 * 96]), activation == Some(Activation::Tanh));
        for (place, odd) in (96..96 + 83).flat_map(|at| [65520.0, f32::INFINITY, f32::NAN].map(|it| (at, it)))
        {
            let mut sums = [1.0; 2 * 96];
            sums[place] = odd;
            assert!(doubts(&mut sums), "{isa} {activation:?} {odd} at {place}");
        }
    }
}

#[test]
fn coarse_activations_are_right_at_every_size() {
    let halves = (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32());
    let sums: Vec<f32> = halves.map(|value| if value.abs() < 1e4 { value * 1.0003 } else { value }).collect();
    for activation in [Activation::Silu, Activation::Gelu, Activation::GeluTanh] {
        for isa in Isa::available() {
            let mut precise = sums.clone();
            activation.apply(isa, &mut precise);
            let slack = |y: f64| (y.abs() * 2f64.powi(-11)).max(2f64.powi(-25)) / 50.0;
            let expected: Vec<_> = precise.into_iter().map(f64::from).map(|y| (y, slack(y))).collect();
            let epilogue =
                Epilogue { activation: Some(activation), ..Epilogue::affine(&[1.0; 64], &[0.0; 64]) };
            let mut output = Array::unwritten(DType::F16, sums.len());
            let region = Region { rows: 0..sums.len() / 64, columns: 0..64 };
            let destination = Destination::new(isa, epilogue, output.slice_mut());
            // SAFETY: there is no other task.
            unsafe { destination.finish(&mut sums.clone(), 64, &region) };
            output.assert_close(&expected, &format!("{isa} {activation:?}"));
        }
    }
}
