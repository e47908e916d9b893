//! Times elementwise kernels on ResNet-50's largest tensor at batch 32, and activations on a cached tile.
//!
//! `cargo bench -p halfwise-kernels --bench elementwise [-- FILTER]`

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use halfwise_kernels::activation::{Activation, backward, forward};
use halfwise_kernels::binary::{Arithmetic, Broadcast, arithmetic};
use halfwise_kernels::cast::cast;
use halfwise_kernels::{AlignedVec, Cpu, DType, Isa, Slice, SliceMut};

const LEN: usize = 32 * 256 * 56 * 56;
const TILE: usize = 384;

/// Roughly normal values, from the sums of a hash's bytes.
fn normal(index: usize) -> f32 {
    let hash = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = (hash ^ (hash >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (0..4).map(|part| f32::from((hash >> (16 * part)) as i16)).sum::<f32>() / 37_837.0
}

fn tensors(criterion: &mut Criterion) {
    let cpu = Cpu::new(Some(2)).expect("HALFWISE_ISA is valid");
    let mut wide = AlignedVec::zeroed(LEN);
    wide.iter_mut().enumerate().for_each(|(index, value)| *value = normal(index));
    for dtype in [DType::F16, DType::BF16] {
        tensors_of(criterion, &cpu, dtype, &mut wide);
    }
}

fn tensors_of(criterion: &mut Criterion, cpu: &Cpu, dtype: DType, wide: &mut [f32]) {
    let [mut x, mut y] = [(); 2].map(|()| AlignedVec::<u8>::zeroed(LEN * dtype.size()));
    cast(cpu, (&*wide).into(), SliceMut::from_bytes(dtype, &mut x), false);
    let (x, mut y) = (Slice::from_bytes(dtype, &x), SliceMut::from_bytes(dtype, &mut y));
    let mut group = criterion.benchmark_group(dtype.name());
    group.throughput(Throughput::Elements(LEN as u64));
    let mut time = |name: &str, work: &mut dyn FnMut()| {
        _ = group.bench_function(name, |bencher| bencher.iter(&mut *work))
    };
    time("copy", &mut || cast(cpu, x, y.reborrow(), false));
    time("cast down", &mut || cast(cpu, (&*wide).into(), y.reborrow(), false));
    time("cast up", &mut || cast(cpu, x, (&mut *wide).into(), false));
    for activation in
        [Activation::Relu, Activation::Sigmoid, Activation::Tanh, Activation::Gelu, Activation::Silu]
    {
        time(activation.name(), &mut || forward(cpu, activation, x.into(), y.reborrow()));
    }
    time("gelu backward", &mut || backward(cpu, Activation::Gelu, x.into(), x.into(), y.reborrow()));
    let shapes: [[&[usize]; 2]; 5] = [
        [&[LEN], &[LEN]],
        [&[LEN], &[]],
        [&[LEN / 16, 16], &[16]],
        [&[LEN / 7, 7], &[7]],
        [&[LEN / 7, 7], &[LEN / 7, 1]],
    ];
    for shapes in shapes {
        let plan = Broadcast::new(&shapes).expect("the shapes fit");
        let other = x.range(0..plan.operand_len(1));
        let name = format!("add {:?}", shapes[1]);
        time(&name, &mut || arithmetic(cpu, Arithmetic::Add, &plan, x.into(), other.into(), y.reborrow()));
    }
}

fn tiles(criterion: &mut Criterion) {
    let isa = Isa::selected().expect("HALFWISE_ISA is valid");
    let (values, mut tile): (Vec<f32>, _) = ((0..TILE).map(normal).collect(), AlignedVec::zeroed(TILE));
    let mut group = criterion.benchmark_group("tile");
    group.throughput(Throughput::Elements(TILE as u64));
    for &activation in Activation::DEFAULTS {
        group.bench_function(activation.name(), |bencher| {
            bencher.iter(|| {
                tile.copy_from_slice(&values);
                activation.apply(isa, black_box(&mut tile));
            });
        });
    }
}

criterion_group!(benches, tiles, tensors);
criterion_main!(benches);
