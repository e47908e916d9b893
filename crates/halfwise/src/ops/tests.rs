//! What only Rust callers reach. The Python tests cover the numbers and the `…_into` forms.

use super::*;
use crate::{Bool, DType, ErrorKind, Tensor};

fn tensor(dtype: DType, shape: &[usize], values: &[f32]) -> Tensor {
    cast(&Tensor::new(shape, values).unwrap(), dtype).unwrap()
}

#[test]
fn amp_casts_touch_only_the_three_float_types() {
    let xs = [DType::F16, DType::F32, DType::F64, DType::I32].map(|dtype| tensor(dtype, &[1], &[3.0]));
    let types = |xs: Vec<Tensor>| xs.iter().map(Tensor::dtype).collect::<Vec<_>>();
    assert_eq!(
        types(amp_multicast(&xs, Towards::Widest).unwrap()),
        [DType::F32, DType::F32, DType::F64, DType::I32]
    );
    assert_eq!(
        types(amp_multicast(&xs, Towards::Narrowest).unwrap()),
        [DType::F16, DType::F16, DType::F64, DType::I32]
    );
    assert_eq!(amp_cast(&xs[3], DType::F16).unwrap(), xs[3]);
    let narrow = amp_cast(&xs[1], DType::BF16).unwrap();
    assert_eq!(narrow, tensor(DType::BF16, &[1], &[3.0]));
    assert_eq!(amp_backward(&narrow, DType::F32).unwrap(), xs[1]);
}

#[test]
fn binary_operators_broadcast_and_promote() {
    let (column, row) = (tensor(DType::F16, &[2, 1], &[1.0, 4.0]), tensor(DType::BF16, &[2], &[2.0, 8.0]));
    assert_eq!(
        Binary::Divide.apply(&column, &row).unwrap(),
        tensor(DType::F32, &[2, 2], &[0.5, 0.125, 2.0, 0.5])
    );
    assert_eq!(
        Binary::Less.apply(&column, &row).unwrap().as_slice::<Bool>().unwrap(),
        [true, true, false, true].map(Bool::from)
    );
}

#[test]
fn a_comparison_cannot_work_in_place() {
    let b = tensor(DType::F16, &[1], &[1.0]);
    for dtype in [DType::F16, DType::Bool] {
        let error = Binary::Less.apply_into(Input::OUTPUT, &b, &mut tensor(dtype, &[1], &[1.0])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Type);
    }
}

#[test]
fn activations_return_new_tensors() {
    let (x, dy) = (tensor(DType::F16, &[2], &[-4.0, 3.0]), tensor(DType::F16, &[2], &[8.0, 5.0]));
    let leaky = Activation::leaky_relu(0.25);
    assert_eq!(leaky.forward(&x).unwrap(), tensor(DType::F16, &[2], &[-1.0, 3.0]));
    assert_eq!(leaky.backward(&dy, &x).unwrap(), tensor(DType::F16, &[2], &[2.0, 5.0]));
    assert_eq!(Activation::named("leaky_relu", &[]).unwrap_err().kind(), ErrorKind::Value);
}

#[test]
fn frozen_batch_norm_is_a_scaling() {
    let (x, dy) = (tensor(DType::F16, &[2, 1], &[-1.0, 5.0]), tensor(DType::F16, &[2, 1], &[1.0, 2.0]));
    let norm = BatchNorm::new(&[3.0], &[0.0]).eps(0.0).relu(true).frozen(true);
    assert_eq!(norm.infer(&x, &[1.0], &[4.0]).unwrap(), tensor(DType::F16, &[2, 1], &[0.0, 6.0]));
    let (dx, gradients) = norm.backward(&dy, &x, &[1.0], &[4.0]).unwrap();
    assert_eq!(dx, tensor(DType::F16, &[2, 1], &[0.0, 3.0]));
    assert_eq!((gradients.scale, gradients.bias), (vec![4.0], vec![2.0]));
}

#[test]
fn batch_norm_refuses_an_axis_that_is_not_there() {
    let x = tensor(DType::F16, &[1, 1], &[1.0]);
    for axis in [2, -3, isize::MAX, isize::MIN] {
        let error = BatchNorm::new(&[1.0], &[0.0]).axis(axis).train(&x, None).unwrap_err();
        assert_eq!(error.to_string(), format!("x has shape [1, 1], which has no axis {axis}"));
    }
}
