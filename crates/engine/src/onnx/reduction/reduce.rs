//! The Reduce operators.

use halfwise_graph::DType;
use halfwise_kernels::reduce::{Pass, Reducer, Reduction};
use halfwise_kernels::{Cpu, Slice, SliceMut, cast, halt};

use crate::Result;
use crate::cpu::numeric::{Numeric, read, with_wide};
use crate::ir::{Op, Reduce};
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Layout, Loader, Operator, Routine, axis_index};

pub fn reduce(node: &mut Loader, reducer: Reducer) -> Result<Operator> {
    let kind = if matches!(reducer, Reducer::Max | Reducer::Min) { Kind::Any } else { Kind::Numbers };
    let dtype = common_dtype(node, 0..1, kind)?;
    let axes = node.setting_or_attribute(1, "axes")?;
    let keeps_axes = node.int("keepdims")? != Some(0);
    let none_means_all = !node.flag("noop_with_empty_axes")?;
    let marked = move |axes: Option<Vec<i64>>, rank: usize| {
        let axes = axes.unwrap_or_default();
        let mut reduced = vec![axes.is_empty() && none_means_all; rank];
        axes.into_iter()
            .try_for_each(|axis| axis_index(axis, rank).map(|axis| reduced[axis] = true))
            .map(|()| reduced)
    };
    if dtype.is_vectorised() {
        return Operator::traced(move |tracer| {
            let (data, reduced) =
                (tracer.input(0), marked(tracer.fixed_per_axis(&axes)?, tracer.shape(0).len())?);
            let Reduced { shape, input_layout: stored, layout } =
                Reduced::new(&data.shape, data.layout, &reduced, keeps_axes);
            let input = tracer.buffer(0, stored)?;
            let reduce = Reduce {
                reducer,
                input,
                shape: stored.arrange(&data.shape),
                reduced: stored.arrange(&reduced),
            };
            tracer.step(Op::Reduce(reduce), &[shape], layout)
        });
    }
    Operator::opaque(move |site| {
        let (input, reduced) = (site.input(0), marked(site.per_axis(&axes)?, site.shape(0).len())?);
        let Reduced { shape, input_layout, layout } =
            Reduced::new(&input.shape, input.layout, &reduced, keeps_axes);
        let Some(reduction) =
            Reduction::new(&input_layout.arrange(&input.shape), &input_layout.arrange(&reduced))
        else {
            bail!("the result {shape:?} is too large")
        };
        let divides_by_zero = reducer == Reducer::Mean && reduction.count() == 0 && !dtype.is_float();
        let routine = Routine::new([shape], move |io| {
            ensure!(!divides_by_zero, "the mean of no integers is undefined");
            run(io.cpu, &reduction, reducer, io.input(0), io.output(0));
            Ok(())
        });
        Ok(Routine { layout, input_layouts: vec![(0, input_layout)], ..routine })
    })
}

/// What is left of an input when some axes are reduced, and the layouts that spare a copy.
pub struct Reduced<T> {
    pub shape: Vec<T>,
    pub input_layout: Layout,
    pub layout: Layout,
}

impl<T: Clone + From<usize>> Reduced<T> {
    pub fn new(input: &[T], input_layout: Layout, reduced: &[bool], keeps_axes: bool) -> Self {
        let remains = |axis: &usize| keeps_axes || !reduced[*axis];
        let axes: Vec<usize> = (0..reduced.len()).filter(remains).collect();
        let shape =
            axes.iter().map(|&axis| if reduced[axis] { 1.into() } else { input[axis].clone() }).collect();
        let stored: Vec<usize> = input_layout.order(reduced.len()).into_iter().filter(remains).collect();
        match [input_layout, Layout::Plain].into_iter().find(|layout| layout.arrange(&axes) == stored) {
            Some(layout) => Self { shape, input_layout, layout },
            None => Self { shape, input_layout: Layout::Plain, layout: Layout::Plain },
        }
    }
}

/// Reduces elements of any type.
pub fn run(cpu: &Cpu, reduction: &Reduction, reducer: Reducer, input: Slice, output: SliceMut) {
    let dtype = input.dtype();
    if dtype.is_vectorised() {
        return reduction.run(cpu, reducer, input, output);
    }
    let mut totals = match reducer {
        Reducer::L2 => plain::<f64>(reduction, Reducer::SumSquare, &read(cpu, input)),
        Reducer::LogSum => plain::<f64>(reduction, Reducer::Sum, &read(cpu, input)),
        Reducer::LogSumExp => log_sum_exp(reduction, &read(cpu, input)),
        // Saturating gives the extreme of no integers its own type's limit.
        _ => {
            let saturate = matches!(reducer, Reducer::Max | Reducer::Min) && dtype != DType::F64;
            return with_wide!(dtype, T => {
                cast::cast(cpu, plain::<T>(reduction, reducer, &read(cpu, input))[..].into(), output, saturate)
            });
        }
    };
    match reducer {
        Reducer::L2 => totals.iter_mut().for_each(|total| *total = total.sqrt()),
        Reducer::LogSum => totals.iter_mut().for_each(|total| *total = total.ln()),
        _ => {}
    }
    cast::cast(cpu, totals[..].into(), output, false);
}

/// The reducers that are exact on integers.
fn plain<T: Numeric>(reduction: &Reduction, reducer: Reducer, values: &[T]) -> Vec<T> {
    let sum_of = |term: fn(T) -> T| {
        fold(reduction, &halt::collected(values.iter().copied().map(term)), T::ZERO, T::plus)
    };
    match reducer {
        Reducer::Max => fold(reduction, values, T::LOWEST, T::greatest),
        Reducer::Min => fold(reduction, values, T::HIGHEST, T::least),
        Reducer::Product => fold(reduction, values, T::ONE, T::times),
        Reducer::Sum => fold(reduction, values, T::ZERO, T::plus),
        Reducer::L1 => sum_of(T::magnitude),
        Reducer::SumSquare => sum_of(|x| x.times(x)),
        Reducer::Mean => {
            let count = cast::scalar(reduction.count() as u64, false);
            plain(reduction, Reducer::Sum, values).into_iter().map(|sum| sum.over(count)).collect()
        }
        Reducer::L2 | Reducer::LogSum | Reducer::LogSumExp => unreachable!("these are computed in float64"),
    }
}

fn log_sum_exp(reduction: &Reduction, values: &[f64]) -> Vec<f64> {
    let maxima = plain(reduction, Reducer::Max, values).into_iter();
    let shifts: Vec<f64> = maxima.map(|max| if max.is_finite() { max } else { 0.0 }).collect();
    let mut terms = halt::collected(values.iter().copied());
    subtract_results(reduction, &shifts, &mut terms);
    // The ones that the maxima give are summed apart, or they would swallow small terms.
    let sum_of =
        |term: fn(&f64) -> f64| plain(reduction, Reducer::Sum, &halt::collected(terms.iter().map(term)));
    let ones = sum_of(|&term| f64::from(term == 0.0));
    let others = sum_of(|&term| if term == 0.0 { 0.0 } else { term.exp() });
    let sums = ones.iter().zip(others).map(|(ones, others)| ones - 1.0 + others);
    sums.zip(shifts).map(|(sum, shift)| sum.ln_1p() + shift).collect()
}

/// Subtracts from each value the result that it goes into.
pub fn subtract_results(reduction: &Reduction, results: &[f64], values: &mut [f64]) {
    reduction.spread().for_each_run::<2>(0..values.len(), |run| {
        for (step, value) in values[run.start..][..run.len].iter_mut().enumerate() {
            *value -= results[run.offsets[1] + step * run.steps[1]];
        }
    });
}

fn fold<T: Copy>(reduction: &Reduction, values: &[T], neutral: T, join: impl Fn(T, T) -> T) -> Vec<T> {
    let fold_once = |pass: Pass, values: &[T]| {
        let mut totals = halt::filled(neutral, pass.output_len());
        for (row, totals) in totals.chunks_mut(pass.inner.max(1)).enumerate() {
            let (start, rows) = pass.source(row);
            for values in values[start..].chunks(pass.inner).take(rows) {
                totals.iter_mut().zip(values).for_each(|(total, &value)| *total = join(*total, value));
            }
        }
        totals
    };
    let passes = reduction.passes();
    passes[1..].iter().fold(fold_once(passes[0], values), |totals, &pass| fold_once(pass, &totals))
}
