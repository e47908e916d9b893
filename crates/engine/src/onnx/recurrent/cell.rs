//! One step of one direction, for a batch of sequences.

use halfwise_kernels::Cpu;

use super::function::Function;
use super::real::{Linear, Real};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Rnn,
    /// The gates are update, reset and candidate.
    Gru {
        linear_before_reset: bool,
    },
    /// The gates are input, output, forget and candidate. A coupled forget gate is one less the input gate.
    Lstm {
        coupled: bool,
    },
}

impl Kind {
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }
}

/// What one direction applies to its state.
pub struct Recurrence<T: Real> {
    pub gates: Linear<T>,
    /// For a GRU that resets its state before it multiplies it. `gates` then lacks the candidate.
    pub candidate: Option<Linear<T>>,
    /// For the input, output and forget gates, or empty.
    pub peepholes: Vec<T>,
}

pub struct Cell<'a, T: Real> {
    pub cpu: &'a Cpu,
    pub kind: Kind,
    pub size: usize,
    pub functions: &'a [Function],
    pub clip: Option<T>,
    pub recurrence: &'a Recurrence<T>,
}

/// A row for each sequence.
pub struct State<T> {
    pub hidden: Vec<T>,
    /// An LSTM's cell state, and working space for a GRU.
    pub memory: Vec<T>,
    pub gates: Vec<T>,
    pub candidates: Vec<T>,
}

impl<T: Real> Cell<'_, T> {
    /// Advances the sequences in `active`, each of which comes with its projected input.
    pub fn step<'x>(&self, state: &mut State<T>, active: impl Iterator<Item = (usize, &'x [T])> + Clone) {
        let (size, width) = (self.size, self.recurrence.gates.outputs());
        self.recurrence.gates.apply(self.cpu, state.hidden[..].into(), &mut state.gates);
        for (row, input) in active.clone() {
            let gates = &mut state.gates[row * width..][..width];
            let (hidden, memory) =
                (&mut state.hidden[row * size..][..size], &mut state.memory[row * size..][..size]);
            match self.kind {
                Kind::Rnn => {
                    self.open(0, gates, input);
                    hidden.copy_from_slice(gates);
                }
                Kind::Gru { .. } => self.reset(gates, input, hidden, memory),
                Kind::Lstm { coupled } => self.lstm(coupled, gates, input, hidden, memory),
            }
        }
        if let Kind::Gru { .. } = self.kind {
            self.update(state, active);
        }
    }

    /// Opens a GRU's gates, and leaves what passes the reset gate in `passed`.
    fn reset(&self, gates: &mut [T], input: &[T], hidden: &[T], passed: &mut [T]) {
        let (gates, multiplied) = gates.split_at_mut(2 * self.size);
        self.open(0, gates, input);
        passed.copy_from_slice(if self.recurrence.candidate.is_some() { hidden } else { multiplied });
        combine(passed, &gates[self.size..], T::mul);
    }

    /// Mixes a GRU's candidate into its state.
    fn update<'x>(&self, state: &mut State<T>, active: impl Iterator<Item = (usize, &'x [T])>) {
        let (size, width) = (self.size, self.recurrence.gates.outputs());
        match &self.recurrence.candidate {
            Some(linear) => linear.apply(self.cpu, state.memory[..].into(), &mut state.candidates),
            None => std::mem::swap(&mut state.memory, &mut state.candidates),
        }
        for (row, input) in active {
            let candidate = &mut state.candidates[row * size..][..size];
            self.open(1, candidate, &input[2 * size..]);
            let fresh = candidate.iter().zip(&state.gates[row * width..]);
            for (hidden, (&candidate, &kept)) in state.hidden[row * size..].iter_mut().zip(fresh) {
                *hidden = (T::ONE - kept) * candidate + kept * *hidden;
            }
        }
    }

    fn lstm(&self, coupled: bool, gates: &mut [T], input: &[T], hidden: &mut [T], memory: &mut [T]) {
        let size = self.size;
        let [admit, emit, keep, candidate] = gates
            .get_disjoint_mut([0, 1, 2, 3].map(|gate| gate * size..(gate + 1) * size))
            .expect("there are four");
        let open = |index: usize, gate: &mut [T], memory: &[T]| {
            let peepholes = self.recurrence.peepholes.get(index * size..).unwrap_or_default();
            gate.iter_mut().zip(peepholes.iter().zip(memory)).for_each(|(sum, (&p, &c))| *sum = *sum + p * c);
            self.open(0, gate, &input[index * size..]);
        };
        open(0, admit, memory);
        if coupled {
            combine(keep, admit, |_, admitted| T::ONE - admitted);
        } else {
            open(2, keep, memory);
        }
        self.open(1, candidate, &input[3 * size..]);
        combine(candidate, admit, T::mul);
        combine(memory, keep, T::mul);
        combine(memory, candidate, T::add);
        open(1, emit, memory);
        hidden.copy_from_slice(memory);
        T::activate(self.cpu.isa(), &self.functions[2], hidden);
        combine(hidden, emit, T::mul);
    }

    /// Adds the input's share to the state's, and applies one of the functions.
    fn open(&self, function: usize, sums: &mut [T], input: &[T]) {
        match self.clip {
            Some(clip) => {
                combine(sums, input, |sum, input| (sum + input).greatest(T::ZERO - clip).least(clip))
            }
            None => combine(sums, input, T::add),
        }
        T::activate(self.cpu.isa(), &self.functions[function], sums);
    }
}

fn combine<T: Copy>(values: &mut [T], others: &[T], operation: impl Fn(T, T) -> T) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = operation(*value, other));
}
