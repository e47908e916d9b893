//! Running each direction along the sequences, and gathering the outputs.

use std::sync::{Arc, Mutex};

use halfwise_graph::Tensor;
use halfwise_kernels::{Cpu, Slice, halt};

use super::cell::{Cell, State};
use super::real::Real;
use super::{INITIAL, LENGTHS, Layers, Network};
use crate::Result;
use crate::cpu::numeric::{read, write};
use crate::operator::Io;

pub struct Sweep {
    pub(super) network: Arc<Network>,
    pub size: usize,
    pub steps: usize,
    pub batch: usize,
}

/// One direction's state, and every hidden state that it has had, as `[steps, batch, size]`.
struct Progress<T> {
    state: State<T>,
    history: Tensor,
}

impl Sweep {
    pub(super) fn run<T: Real>(&self, layers: &Layers<T>, io: &mut Io) -> Result<()> {
        let (cpu, lengths) = (io.cpu, self.lengths(io)?);
        let mut projected = Tensor::zeros(T::DTYPE, &[self.steps, self.batch, layers.projection.outputs()])?;
        layers.projection.apply(cpu, io.input(0), projected.data_mut().typed());
        let start = |direction| Ok(Mutex::new(self.start(io, layers, direction, &lengths)?));
        let progress: Vec<Mutex<Progress<T>>> =
            (0..layers.recurrences.len()).map(start).collect::<Result<_>>()?;
        // Two directions on two threads never wait for each other, as two halves of a step would.
        let serial = (progress.len() >= cpu.threads()).then(|| cpu.alone());
        cpu.for_each(progress.len(), |direction| {
            let mut progress = progress[direction].lock().expect("each has one task");
            let cell = self.cell(serial.as_ref().unwrap_or(cpu), layers, direction);
            self.advance(&cell, direction, projected.data().typed(), &lengths, &mut progress);
        });
        let progress: Vec<_> =
            progress.into_iter().map(|it| it.into_inner().expect("no task panicked")).collect();
        self.store(io, 0, self.steps, |direction| progress[direction].history.data().typed::<T>())?;
        self.store(io, 1, 1, |direction| &progress[direction].state.hidden)?;
        self.store(io, 2, 1, |direction| &progress[direction].state.memory)
    }

    fn lengths(&self, io: &Io) -> Result<Vec<usize>> {
        let Some(lengths) = io.optional_input(LENGTHS) else {
            return Ok(halt::filled(self.steps, self.batch));
        };
        let checked = |&len: &i64| match usize::try_from(len) {
            Ok(len) if len <= self.steps => Ok(len),
            _ => bail!("the sequence length {len} is out of range for an input of {} steps", self.steps),
        };
        read::<i64>(io.cpu, lengths).iter().map(checked).collect()
    }

    /// Where one direction's row for one sequence and step is, in an array of `steps` steps.
    fn offset(&self, steps: usize, [step, direction, sequence]: [usize; 3]) -> usize {
        let directions = self.network.directions.len();
        let row = match self.network.batch_major {
            true => (sequence * steps + step) * directions + direction,
            false => (step * directions + direction) * self.batch + sequence,
        };
        row * self.size
    }

    /// An empty sequence ends in a state of zeros, as it does in ONNX Runtime.
    fn start<T: Real>(
        &self,
        io: &Io,
        layers: &Layers<T>,
        direction: usize,
        lengths: &[usize],
    ) -> Result<Progress<T>> {
        let zeros = |width: usize| halt::filled(T::ZERO, self.batch * width);
        let initial = |given: Option<Slice>| {
            let (mut state, given) = (zeros(self.size), given.map(|given| read::<T>(io.cpu, given)));
            for (sequence, row) in state.chunks_exact_mut(self.size).enumerate() {
                if let Some(given) = given.as_ref().filter(|_| lengths[sequence] > 0) {
                    row.copy_from_slice(&given[self.offset(1, [0, direction, sequence])..][..self.size]);
                }
            }
            state
        };
        let [hidden, memory] = INITIAL.map(|index| initial(io.optional_input(index)));
        let (gates, candidates) = (zeros(layers.recurrences[direction].gates.outputs()), zeros(self.size));
        let history = Tensor::zeros(T::DTYPE, &[self.steps, self.batch, self.size])?;
        Ok(Progress { state: State { hidden, memory, gates, candidates }, history })
    }

    fn cell<'a, T: Real>(&'a self, cpu: &'a Cpu, layers: &'a Layers<T>, direction: usize) -> Cell<'a, T> {
        let Network { kind, directions, ref functions, clip, .. } = *self.network;
        let functions = &functions[direction * functions.len() / directions.len()..];
        Cell {
            cpu,
            kind,
            size: self.size,
            functions,
            clip: clip.map(T::from),
            recurrence: &layers.recurrences[direction],
        }
    }

    fn advance<T: Real>(
        &self,
        cell: &Cell<T>,
        direction: usize,
        projected: &[T],
        lengths: &[usize],
        Progress { state, history }: &mut Progress<T>,
    ) {
        let Self { ref network, size, steps, batch } = *self;
        let (history, width) = (history.data_mut().typed::<T>(), network.kind.gates() * size);
        let input = |(sequence, step): (usize, usize)| {
            let row = if network.batch_major { sequence * steps + step } else { step * batch + sequence };
            (sequence, &projected[(row * network.directions.len() + direction) * width..][..width])
        };
        for done in 0..lengths.iter().copied().max().unwrap_or(0) {
            let active = lengths.iter().enumerate().filter(|&(_, &len)| done < len).map(|(sequence, len)| {
                (sequence, if network.directions[direction] { len - 1 - done } else { done })
            });
            halt::checkpoint();
            cell.step(state, active.clone().map(input));
            for (sequence, step) in active {
                history[(step * batch + sequence) * size..][..size]
                    .copy_from_slice(&state.hidden[sequence * size..][..size]);
            }
        }
    }

    /// Writes an output, if it is wanted, from each direction's `[steps, batch, size]`.
    fn store<'a, T: Real>(
        &self,
        io: &mut Io,
        index: usize,
        steps: usize,
        rows: impl Fn(usize) -> &'a [T],
    ) -> Result<()> {
        let Some(output) = io.optional_output(index) else { return Ok(()) };
        write(io.cpu, output, |output| {
            for direction in 0..self.network.directions.len() {
                for (row, values) in rows(direction).chunks_exact(self.size).enumerate() {
                    let offset = self.offset(steps, [row / self.batch, direction, row % self.batch]);
                    output[offset..][..self.size].copy_from_slice(values);
                }
            }
            Ok(())
        })
    }
}
