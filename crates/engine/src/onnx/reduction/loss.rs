//! The classification losses, in float64.

use halfwise_graph::DType;
use halfwise_kernels::reduce::{Reducer, Reduction};
use halfwise_kernels::{Cpu, cast, halt};

use crate::Result;
use crate::cpu::numeric::{copy, read};
use crate::onnx::movement::spliced;
use crate::onnx::reduction::reduce;
use crate::onnx::support::lanes::Lanes;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Io, Loader, Operator, Routine, Site};

pub fn negative_log_likelihood(node: &mut Loader) -> Result<Operator> {
    let loss = Loss::load(node)?;
    Operator::opaque(move |site| {
        let (shape, lanes) = loss.measure(site)?;
        Ok(Routine::new([shape], move |io| loss.run(io, lanes, &read(io.cpu, io.input(0)))))
    })
}

pub fn softmax_cross_entropy(node: &mut Loader) -> Result<Operator> {
    let loss = Loss::load(node)?;
    Operator::opaque(move |site| {
        let (shape, lanes) = loss.measure(site)?;
        let Some(classes) = Reduction::new(&[lanes.outer, lanes.len, lanes.inner], &[false, true, false])
        else {
            bail!("the scores {:?} are too large", site.shape(0))
        };
        Ok(Routine::new([&shape, site.shape(0)], move |io| {
            let mut scores = copy(io.cpu, io.input(0));
            // Taking the maximum off first keeps a small loss beside large scores.
            reduce_and_subtract(io.cpu, &classes, Reducer::Max, &mut scores);
            reduce_and_subtract(io.cpu, &classes, Reducer::LogSumExp, &mut scores);
            if let Some(output) = io.optional_output(1) {
                cast::cast(io.cpu, scores[..].into(), output, false);
            }
            loss.run(io, lanes, &scores)
        }))
    })
}

fn reduce_and_subtract(cpu: &Cpu, reduction: &Reduction, reducer: Reducer, values: &mut [f64]) {
    let mut results = halt::filled(0.0, reduction.spread().operand_len(1));
    reduce::run(cpu, reduction, reducer, (&*values).into(), (&mut results[..]).into());
    reduce::subtract_results(reduction, &results, values);
}

#[derive(Clone, Copy)]
struct Loss {
    /// The sum or the mean, if the samples' losses are combined.
    reducer: Option<Reducer>,
    ignored: Option<i64>,
}

impl Loss {
    fn load(node: &mut Loader) -> Result<Self> {
        common_dtype(node, 0..1, Kind::Floats)?;
        let labels = node.dtype(1)?;
        ensure!(
            matches!(labels, DType::I32 | DType::I64),
            "the labels are {labels}, but must be int32 or int64"
        );
        let reducers = [("mean", Some(Reducer::Mean)), ("sum", Some(Reducer::Sum)), ("none", None)];
        Ok(Self { reducer: node.choice("reduction", &reducers)?, ignored: node.int("ignore_index")? })
    }

    /// The shape of the loss, and each sample's scores.
    fn measure(self, site: &Site) -> Result<(Vec<usize>, Lanes)> {
        let (scores, labels) = (site.shape(0), site.shape(1));
        ensure!(scores.len() >= 2, "the scores {scores:?} must have at least 2 axes");
        let samples = spliced(scores, 1, &[]);
        ensure!(labels == samples, "the labels are {labels:?}, but the scores {scores:?} need {samples:?}");
        if let Some(weights) = site.optional(2).map(|weights| &weights.shape) {
            ensure!(
                *weights == [scores[1]],
                "the weights are {weights:?}, but there are {} classes",
                scores[1]
            );
        }
        Ok((if self.reducer.is_some() { Vec::new() } else { samples }, Lanes::new(scores, 1)))
    }

    fn run(self, io: &mut Io, lanes: Lanes, log_probabilities: &[f64]) -> Result<()> {
        let labels = read::<i64>(io.cpu, io.input(1));
        let weights = io.optional_input(2).map(|weights| read::<f64>(io.cpu, weights));
        let (mut losses, mut total_weight) = (halt::filled(0.0, labels.len()), 0.0);
        for (sample, &label) in labels.iter().enumerate().filter(|&(_, &label)| Some(label) != self.ignored) {
            ensure!(
                (0..lanes.len as i64).contains(&label),
                "label {label} is out of range for {} classes",
                lanes.len
            );
            let weight = weights.as_ref().map_or(1.0, |weights| weights[label as usize]);
            losses[sample] = -weight * log_probabilities[lanes.place(sample, label as usize)];
            total_weight += weight;
        }
        if let Some(reducer) = self.reducer {
            losses =
                vec![losses.iter().sum::<f64>() / if reducer == Reducer::Mean { total_weight } else { 1.0 }];
        }
        cast::cast(io.cpu, losses[..].into(), io.output(0), false);
        Ok(())
    }
}
