//! Trying cuDNN's engines for a convolution, to find the fastest that is right.
//!
//! The trials have a stream and memory of their own, so sessions keep running meanwhile.

use std::time::Duration;

use halfwise_kernels::{Float, SliceMut, with_float};

use super::choices::Choice;
use super::{Array, Convolution, Epilogue, Launch, Recorder, queue};
use crate::memory::{Memory, Pool};
use crate::nvidia::cudnn::{Engine, Tier};
use crate::nvidia::driver::OwnStream;
use crate::{Gpu, Result, lock};

/// An engine is timed in a graph that repeats it, until that has about this many multiplications.
const TIMED_PRODUCTS: usize = 1 << 32;
const MAX_REPEATS: usize = 8;
/// An engine's workspace may be this much larger than its tensors, which some copy into another layout.
const SPARE_WORKSPACE: usize = 256 << 20;

pub(super) struct Trials<'a> {
    pub gpu: &'static Gpu,
    pub conv: Convolution<'a>,
    pub weights: &'a Array,
}

impl Trials<'_> {
    /// Also says whether every engine that works was timed.
    pub fn fastest(&self) -> Result<(Option<Choice>, bool)> {
        let cudnn = &self.gpu.libraries()?.0;
        let (mut times, mut failure) = (Vec::new(), error!("cuDNN has no engine for this convolution"));
        let fused = self.conv.tail().map(|tail| (Some(tail), Tier::Suggested, 8));
        let bare = [(None, Tier::Suggested, 8), (None, Tier::Fallback, 3), (None, Tier::Compiled, 1)];
        for (tail, tier, count) in fused.into_iter().chain(bare) {
            let engines =
                cudnn.convolution(&self.conv.for_cudnn(), tail).and_then(|graph| graph.engines(tier));
            let Ok(engines) = engines.map_err(|error| failure = error) else { continue };
            let built = engines.filter_map(|engine| engine.map_err(|error| failure = error).ok());
            for engine in Vec::from_iter(built.filter(|engine| self.fits(engine)).take(count)) {
                let choice = Choice { engine, applies_tail: tail.is_some() };
                match self.run(&choice, |launches, stream| self.time(launches, stream).ok()) {
                    Ok(time) => times.push((time, choice)),
                    Err(error) => failure = error,
                }
            }
            if tail.is_none() && !times.is_empty() {
                break;
            }
        }
        // An engine that has run serves even if another thread spoilt the capture that times it.
        let is_sure = times.iter().all(|(time, _)| time.is_some());
        let fastest = times.into_iter().min_by_key(|(time, _)| (time.is_none(), *time));
        fastest.map(|(_, choice)| (Some(choice), is_sure)).ok_or(failure)
    }

    pub fn passes(&self, choice: &Choice) -> bool {
        self.run(choice, |_, _| ()).is_ok()
    }

    fn fits(&self, engine: &Engine) -> bool {
        let tensors = [self.conv.input, self.weights, self.conv.output];
        engine.workspace <= SPARE_WORKSPACE + tensors.map(Array::bytes).iter().sum::<usize>()
    }

    /// Runs an engine on zeros, and then hands on its launches. cuDNN does not say whether a tail lets
    /// infinity and NaN through, so the bias first holds each of them.
    fn run<T>(&self, choice: &Choice, then: impl FnOnce(&[Launch], &OwnStream) -> T) -> Result<T> {
        let (gpu, Convolution { input, output, epilogue, filter, .. }) = (self.gpu, self.conv);
        let stream = OwnStream::new(&gpu.context)?;
        let zeros = Memory::new(
            gpu,
            [input, self.weights, output].map(Array::bytes).into_iter().fold(0, usize::max),
        )?;
        gpu.context.fill(zeros.address, 0, zeros.bytes, stream.1)?;
        let (results, alarms) = (Memory::new(gpu, output.bytes())?, Memory::new(gpu, 256)?);
        let at = |memory: &Memory, array: &Array| Array::dense(memory.address, array.dtype, array.len());
        let (input, weights, output) = (&at(&zeros, input), &at(&zeros, self.weights), &at(&results, output));
        let residual = epilogue.residual.map(|residual| at(&zeros, residual));

        let mut scratch = Pool::default();
        let mut recorder = Recorder::new(gpu, stream.1, alarms.address, &mut scratch);
        // An engine may load its code when it first runs, which a capture does not allow.
        let mut run_with = |bias: &[f32]| {
            let epilogue = Epilogue { bias, residual: residual.as_ref(), ..epilogue };
            recorder.call(choice, &Convolution { input, output, epilogue, ..self.conv }, weights)?;
            let launches = recorder.take();
            recorder.first_value(&launches, output).map(|first| (first, launches))
        };
        for shift in [f32::INFINITY, f32::NAN].into_iter().filter(|_| choice.applies_tail) {
            let (first, _) = run_with(&vec![shift; filter.outputs])?;
            if first != shift && !(first.is_nan() && shift.is_nan()) {
                return Err(error!("cuDNN's engine turns {shift} into {first}"));
            }
        }
        let (_, launches) = run_with(epilogue.bias)?;
        Ok(then(&launches, &stream))
    }

    /// In a graph, the host's cost of each launch does not count, as it will not in a run.
    fn time(&self, launches: &[Launch], stream: &OwnStream) -> Result<Duration> {
        let products = self.conv.window.output_pixels().saturating_mul(self.weights.len());
        let repeats = (TIMED_PRODUCTS / products.max(1)).clamp(1, MAX_REPEATS);
        let repeated = |stream| (0..repeats).try_for_each(|_| queue(launches, false, stream));
        let mut graph = {
            let _turn = lock(&self.gpu.queueing);
            stream.capture(repeated)?
        };
        stream.time(&mut graph)
    }
}

impl Recorder<'_> {
    /// Runs launches now, and returns the first element of their output.
    pub(super) fn first_value(&self, launches: &[Launch], output: &Array) -> Result<f32> {
        let queued = {
            let _turn = lock(&self.gpu.queueing);
            queue(launches, true, self.stream)
        };
        with_float!(output.dtype, T => {
            let mut first = [T::narrow(0.0)];
            let bytes = SliceMut::from(&mut first[..]).bytes();
            queued.and(self.gpu.context.download(output.start(), bytes, self.stream)).map(|()| first[0].widen())
        })
    }
}
