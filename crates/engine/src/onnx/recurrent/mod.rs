//! RNN, GRU and LSTM.
//!
//! The inputs of all steps and directions are projected by one matrix product. Each step then
//! multiplies only the state, which is float32 whatever the weights are, or float64 if they are.

mod cell;
mod function;
mod real;
mod sweep;

use std::sync::Arc;

use cell::{Kind, Recurrence};
use function::Function;
use halfwise_graph::DType;
use halfwise_kernels::Cpu;
use real::{Linear, Real};
use sweep::Sweep;

use crate::Result;
use crate::onnx::support::types;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::size;
use crate::operator::{Loader, Operator, Packing, Routine, Site, Unpacked};

/// W, R, B and P.
const WEIGHTS: [usize; 4] = [1, 2, 3, 7];
const LENGTHS: usize = 4;
/// The first hidden and cell states.
const INITIAL: [usize; 2] = [5, 6];

pub fn rnn(node: &mut Loader) -> Result<Operator> {
    load(node, Kind::Rnn, &["Tanh"])
}

pub fn gru(node: &mut Loader) -> Result<Operator> {
    let linear_before_reset = node.flag("linear_before_reset")?;
    load(node, Kind::Gru { linear_before_reset }, &["Sigmoid", "Tanh"])
}

pub fn lstm(node: &mut Loader) -> Result<Operator> {
    let coupled = node.flag("input_forget")?;
    load(node, Kind::Lstm { coupled }, &["Sigmoid", "Tanh", "Tanh"])
}

/// A node's attributes.
struct Network {
    kind: Kind,
    /// Whether each direction runs backwards.
    directions: &'static [bool],
    functions: Vec<Function>,
    clip: Option<f32>,
    declared_size: Option<usize>,
    /// Whether the batch is the first axis of everything.
    batch_major: bool,
}

/// The lengths of a step's input and of its state.
#[derive(Clone, Copy)]
struct Sizes {
    input: usize,
    state: usize,
}

struct Layers<T: Real> {
    projection: Linear<T>,
    recurrences: Vec<Recurrence<T>>,
}

fn load(node: &mut Loader, kind: Kind, functions: &[&str]) -> Result<Operator> {
    let choices: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (directions, clip) = (node.choice("direction", &choices)?, node.float("clip")?);
    if let Some(clip) = clip.filter(|clip| !(0.0..).contains(clip)) {
        bail!("clip is {clip}, but must not be negative");
    }
    let network = Arc::new(Network {
        kind,
        directions,
        functions: Function::read(node, functions, directions.len())?,
        clip,
        declared_size: size(node, "hidden_size", 1)?,
        batch_major: node.flag("layout")?,
    });
    if node.dtype(0)? == DType::F64 {
        common_dtype(node, 0..3, types::Kind::Floats)?;
        return load_as::<f64>(node, network);
    }
    (0..3).try_for_each(|index| node.vector_dtype(index).map(drop))?;
    load_as::<f32>(node, network)
}

fn load_as<T: Real>(node: &mut Loader, network: Arc<Network>) -> Result<Operator> {
    let (measuring, packing) = (network.clone(), network.clone());
    let weights = Packing::load(
        node,
        WEIGHTS,
        move |shapes| measuring.measure(shapes),
        move |cpu, sizes, weights| packing.pack::<T>(cpu, *sizes, weights),
    )?;
    Operator::opaque(move |site| {
        let (sizes, packed) = weights.at(site)?;
        let (sweep, shapes) = plan(&network, sizes, site)?;
        let depth = 2 * network.kind.gates() * (sizes.input + sizes.state);
        let flops = shapes[0].iter().fold(depth as u64, |flops, &len| flops.saturating_mul(len as u64));
        Ok(Routine { flops, ..Routine::new(shapes, move |io| sweep.run(&packed(io), io)) })
    })
}

/// Also returns the outputs' shapes.
fn plan(network: &Arc<Network>, sizes: Sizes, site: &Site) -> Result<(Sweep, [Vec<usize>; 3])> {
    let (shape, directions, size) = (site.shape(0), network.directions.len(), sizes.state);
    let ([steps, batch], all, last) = match *shape {
        [batch, steps, len] if len == sizes.input && network.batch_major => {
            ([steps, batch], vec![batch, steps, directions, size], vec![batch, directions, size])
        }
        [steps, batch, len] if len == sizes.input => {
            ([steps, batch], vec![steps, directions, batch, size], vec![directions, batch, size])
        }
        _ => {
            bail!("the input {shape:?} must have 3 axes, and the weights expect {} on the last", sizes.input)
        }
    };
    let given = |index: usize| site.optional(index).map(|input| &input.shape[..]);
    check("sequence_lens", given(LENGTHS), &[batch])?;
    check("initial_h", given(INITIAL[0]), &last)?;
    check("initial_c", given(INITIAL[1]), &last)?;
    Ok((Sweep { network: network.clone(), size, steps, batch }, [all, last.clone(), last]))
}

fn check(name: &str, shape: Option<&[usize]>, expected: &[usize]) -> Result<()> {
    let shape = shape.unwrap_or(expected);
    ensure!(shape == expected, "{name} is {shape:?}, but must be {expected:?}");
    Ok(())
}

impl Network {
    fn measure(&self, [w, r, b, p]: [Option<&[usize]>; 4]) -> Result<Sizes> {
        let last = |shape: Option<&[usize]>| shape.and_then(<[usize]>::last).copied().unwrap_or(0);
        let (input, state) = (last(w), self.declared_size.unwrap_or(last(r).max(1)));
        let (directions, rows) = (self.directions.len(), self.kind.gates().saturating_mul(state));
        check("R", r, &[directions, rows, state])?;
        check("W", w, &[directions, rows, input])?;
        check("B", b, &[directions, 2 * rows])?;
        check("P", p, &[directions, 3 * state])?;
        Ok(Sizes { input, state })
    }

    fn pack<T: Real>(&self, cpu: &Cpu, sizes: Sizes, [w, r, b, p]: [Option<Unpacked>; 4]) -> Layers<T> {
        let ([w, r], size) = ([w, r].map(|weights| weights.expect("W and R are required")), sizes.state);
        let (directions, rows) = (self.directions.len(), self.kind.gates() * size);
        // Each direction has the input's biases and then the state's.
        let biases: Vec<T> = b.map_or_else(|| vec![T::ZERO; directions * 2 * rows], |b| b.values(cpu));
        let peepholes: Vec<T> = p.map(|p| p.values(cpu)).unwrap_or_default();
        let split = if self.kind == (Kind::Gru { linear_before_reset: false }) { 2 * size } else { rows };
        let recurrence = |direction: usize| {
            let linear = |start: usize, end: usize| {
                let bias = biases[(2 * direction + 1) * rows..][start..end].to_vec();
                Linear::new(cpu, r, direction * rows + start..direction * rows + end, size, bias)
            };
            Recurrence {
                gates: linear(0, split),
                candidate: (split < rows).then(|| linear(split, rows)),
                peepholes: peepholes.chunks(3 * size).nth(direction).unwrap_or_default().to_vec(),
            }
        };
        let input_bias = biases.chunks(rows).step_by(2).flatten().copied().collect();
        Layers {
            projection: Linear::new(cpu, w, 0..directions * rows, sizes.input, input_bias),
            recurrences: (0..directions).map(recurrence).collect(),
        }
    }
}
