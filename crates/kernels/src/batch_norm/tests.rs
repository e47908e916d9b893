use super::*;
use crate::testing::{Array, FLOATS, Random, cpus};

/// Sizes below, at and above a vector, a run, a row and a task.
fn layouts() -> impl Iterator<Item = Layout> {
    let short = [1, 3, 8, 17].into_iter().flat_map(|channels| {
        [1, 2, 7, 31, 32, 33, 49]
            .into_iter()
            .flat_map(move |inner| [1, 5].map(|outer| [outer, channels, inner]))
    });
    let long = [
        [300, 255, 1],
        [129, 256, 1],
        [40, 1025, 1],
        [30_000, 3, 1],
        [2, 2, 40_001],
        [700, 3, 40],
        [9, 300, 9],
    ];
    short.chain(long).map(|[outer, channels, inner]| Layout { outer, channels, inner })
}

fn channel_of(layout: Layout, index: usize) -> usize {
    index / layout.inner % layout.channels
}

#[test]
fn affine_rounds_once_even_far_from_zero() {
    let mut random = Random(1);
    for (layout, dtype) in layouts().flat_map(|layout| FLOATS.map(|dtype| (layout, dtype))) {
        let relu = random.bits().is_multiple_of(2);
        let [scale, bias, mean] = [0.0, 0.0, 1e4].map(|offset| {
            random.values(layout.channels).iter().map(|value| value + offset).collect::<Vec<_>>()
        });
        let var = vec![64.0; layout.channels];
        let values: Vec<_> = random.values(layout.len()).iter().map(|value| 1e4 + 64.0 * value).collect();
        let x = Array::new(dtype, &values);
        let exact = |(index, x): (usize, f64)| {
            let [scale, bias, mean] =
                [&scale, &bias, &mean].map(|values| f64::from(values[channel_of(layout, index)]));
            let scaled = (x - mean) * scale / 64.5f64.sqrt();
            (if relu { (scaled + bias).max(0.0) } else { scaled + bias }, 2e-7 * (scaled.abs() + bias.abs()))
        };
        let expected: Vec<_> = x.to_f64().into_iter().enumerate().map(exact).collect();
        let coefficients = Affine::new(&scale, &bias, &mean, &var, 0.5).with_relu(relu);
        for cpu in cpus() {
            let (mut y, mut in_place) = (Array::unwritten(dtype, layout.len()), Array::new(dtype, &values));
            affine(&cpu, layout, x.slice(), &coefficients, y.slice_mut());
            affine_in_place(&cpu, layout, &coefficients, in_place.slice_mut());
            y.assert_close(&expected, &format!("{layout:?} {dtype} {}", cpu.isa()));
            assert_eq!(y.to_f64(), in_place.to_f64());
        }
    }
}
