//! Attention by cuDNN, whose fused engines use tensor cores.

use halfwise_kernels::attention::{Adjustment, Attention, HeadSizes, Source, Zeroed};
use halfwise_kernels::strided::{Matrices, View};
use halfwise_kernels::{DType, Slice};

use super::choices::{Choice, Problem};
use super::product::narrowed;
use super::{Array, Band, Recorder};
use crate::Result;
use crate::memory::Pool;
use crate::nvidia::Address;
use crate::nvidia::cudnn::{self, Engine, Heads, Port, Tier};

/// An engine is compiled for one shape, which takes about a second. Less work than this many
/// multiplications for each multiprocessor, or fewer queries, would not repay that.
const ENOUGH_PRODUCTS: usize = 1 << 21;
const ENOUGH_QUERIES: usize = 64;
/// The elements of half precision in 16 bytes, of which cuDNN wants a stride to be a multiple.
const ALIGNED: i64 = 8;

/// Attention in cuDNN's terms, and where its tensors are.
struct Flash {
    graph: cudnn::Attention,
    scale: f32,
    /// In the order of the operands, and then the mask.
    addresses: Vec<Address>,
}

impl Recorder<'_> {
    /// Takes what [`attention`](Self::attention) does, and says whether cuDNN has an engine that is right for it.
    pub fn flash_attention(
        &mut self,
        attention: &Attention,
        band: Option<&Band>,
        inputs: &[Array],
        output: &Array,
    ) -> Result<bool> {
        let enough = 2 * ENOUGH_PRODUCTS * self.gpu.context.multiprocessors as usize;
        let is_large = attention.sizes.queries >= ENOUGH_QUERIES && attention.flops() >= enough as u64;
        let Some(flash) = is_large.then(|| Flash::new(attention, band, inputs, output)).flatten() else {
            return Ok(false);
        };
        let zeroes = attention.zeroed != Zeroed::Never;
        let is_right = |choice: &Choice| self.is_right(&choice.engine, flash.graph, zeroes);
        let search = || {
            let engines =
                self.gpu.libraries()?.0.attention(&flash.graph).and_then(|it| it.engines(Tier::Compiled));
            // An older cuDNN does not know the operation.
            let Some(engine) = engines.into_iter().flatten().find_map(Result::ok) else {
                return Ok((None, false));
            };
            let choice = Choice { engine, applies_tail: false };
            Ok(is_right(&choice).map_or((None, false), |is_right| (is_right.then_some(choice), true)))
        };
        let problem = Problem::Attention(flash.graph, zeroes);
        match self.gpu.choose(problem, |choice| is_right(choice).unwrap_or(false), search)? {
            Some(choice) => self.call_flash(&choice.engine, &flash).map(|()| true),
            None => Ok(false),
        }
    }

    fn call_flash(&mut self, engine: &Engine, flash: &Flash) -> Result<()> {
        let ports = cudnn::Attention::PORTS.into_iter().chain([Port::Bias]);
        let tensors = Vec::from_iter(ports.zip(flash.addresses.iter().copied()));
        let mut numbers = vec![(Port::Scale, flash.scale)];
        numbers.extend(flash.graph.is_causal.then_some((Port::Fill, f32::NEG_INFINITY)));
        let call = engine.bind(&tensors, &numbers, self.scratch(DType::U8, engine.workspace)?.start())?;
        self.push(move |stream| call.launch(stream));
        Ok(())
    }

    /// cuDNN does not say what becomes of NaN or of a mask's -∞, so this finds out from the last query.
    fn is_right(&self, engine: &Engine, graph: cudnn::Attention, zeroes: bool) -> Result<bool> {
        let [queries, keys] = [0, 1].map(|operand| graph.operands[operand].shape[2]);
        // What fills the query and the mask, a key that the mask leaves alone, and the result for keys and
        // values that are all one.
        let mut cases = vec![(0.0, 0.0, None, 1.0), (f32::NAN, 0.0, None, f32::NAN)];
        if let Some(mask) = graph.mask {
            let lowest = if mask.dtype == DType::F16 { -65504f32 } else { -3.38e38 };
            let last_key = if graph.is_causal { keys.min(queries) } else { keys } - 1;
            cases.extend([
                (0.0, lowest.max(-1e9), None, 1.0),
                (0.0, lowest, None, 1.0),
                (0.0, f32::NEG_INFINITY, None, if zeroes { 0.0 } else { f32::NAN }),
                // A running softmax may make NaN of the first tile of keys that it meets, if that is all masked.
                (0.0, f32::NEG_INFINITY, Some(0), 1.0),
                (0.0, f32::NEG_INFINITY, Some(last_key), 1.0),
            ]);
        }
        for (query, mask, open_key, expected) in cases {
            let mut scratch = Pool::default();
            let mut recorder = Recorder::new(self.gpu, self.stream, 0, &mut scratch);
            let tensors = graph.operands.into_iter().chain(graph.mask).zip([query, 1.0, 1.0, 7.0, mask]);
            let rows: Vec<_> =
                tensors.map(|(heads, value)| recorder.last_row_of(heads, value)).collect::<Result<_>>()?;
            if let Some(key) = open_key {
                let size = rows[4].dtype.size();
                self.gpu.context.fill(rows[4].start() + key as u64 * size as u64, 0, size, self.stream)?;
            }
            let addresses = rows.iter().map(|row| row.address).collect();
            recorder.call_flash(engine, &Flash { graph, scale: 0.125, addresses })?;
            let launches = recorder.take();
            let result = recorder.first_value(&launches, &rows[3])?;
            if !((result - expected).abs() < 0.02 || result.is_nan() && expected.is_nan()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fills a new tensor with `value`, and gives the last row of its first head.
    fn last_row_of(&mut self, Heads { dtype, shape, strides }: Heads, value: f32) -> Result<Array> {
        let reach = |axis: usize| ((shape[axis] - 1) * strides[axis]) as usize;
        let bytes = narrowed(&[value], dtype).repeat((0..4).map(reach).sum::<usize>() + 1);
        let whole = self.upload(Slice::from_bytes(dtype, &bytes))?;
        Ok(whole.through(View::new(reach(2), [(shape[3] as usize, 1)])))
    }
}

impl Flash {
    fn new(attention: &Attention, band: Option<&Band>, inputs: &[Array], output: &Array) -> Option<Self> {
        let HeadSizes { heads: count, queries, keys, depth, value_depth } = attention.sizes;
        let (mut scale, mut mask) = (attention.scale, None);
        for adjustment in &attention.adjustments {
            match (adjustment, mask) {
                (Adjustment::Scale(factor), None) => scale *= factor,
                (Adjustment::Add(source), None) => mask = Some(source),
                _ => return None,
            }
        }
        let is_whole =
            |band: &Band| band.window.is_none() && band.sequences.iter().all(|&it| it == [0, keys]);
        if attention.past.is_some() || attention.sinks.is_some() || !band.is_none_or(is_whole) || scale <= 0.0
        {
            return None;
        }

        let of = |source: &Source| (&inputs[source.input], source.matrices.clone());
        let key = (&inputs[attention.key.input], attention.key.matrices.clone().transposed());
        let mut tensors = vec![
            (of(&attention.query), [queries, depth]),
            (key, [keys, depth]),
            (of(&attention.value), [keys, value_depth]),
            ((output, attention.output.clone()), [queries, value_depth]),
        ];
        tensors
            .extend(mask.map(|it| (of(it), [if it.matrices.row_stride == 0 { 1 } else { queries }, keys])));
        let starts =
            tensors.iter().map(|((array, matrices), _)| array.through(matrices.origins.clone()).start());
        let addresses: Vec<_> = starts.collect();
        if !output.dtype.is_half() || addresses.iter().any(|address| !address.is_multiple_of(16)) {
            return None;
        }
        // A step does not say how its heads divide into sequences. Any division that fits its strides will do.
        let graph = (1..=count).rev().filter(|heads| count.is_multiple_of(*heads)).find_map(|heads| {
            let divided = tensors.iter().map(|((array, it), size)| divide(array.dtype, it, heads, *size));
            let divided: Vec<Heads> = divided.collect::<Option<_>>()?;
            let (&operands, mask) = divided.split_first_chunk()?;
            let is_causal = band.is_some_and(|band| band.is_causal);
            Some(cudnn::Attention { operands, mask: mask.first().copied(), is_causal })
                .filter(|graph| is_consistent(graph, [count / heads, heads].map(|len| len as i64)))
        })?;
        Some(Self { graph, scale: scale as f32, addresses })
    }
}

/// The matrices as sequences of `heads`. Where they repeat, cuDNN has an axis that is shorter.
fn divide(dtype: DType, matrices: &Matrices, heads: usize, [rows, columns]: [usize; 2]) -> Option<Heads> {
    let (mut outer, mut inner, mut left) = (Vec::new(), Vec::new(), heads);
    for (len, stride) in matrices.origins.axes().rev() {
        let taken = len.min(left);
        if !len.is_multiple_of(taken) || !left.is_multiple_of(taken) {
            return None;
        }
        left /= taken;
        // Only neighbouring heads can share.
        if taken > 1 && (stride != 0 || !inner.is_empty()) {
            inner.push((taken, stride));
        }
        outer.insert(0, (len / taken, stride * taken as isize));
    }
    let single = |axes: Vec<(usize, isize)>| match Vec::from_iter(View::new(0, axes).axes())[..] {
        [] | [(1, _) | (_, 0)] => Some((1, ALIGNED)),
        [(len, stride @ 1..)] => Some((len as i64, stride as i64)),
        _ => None,
    };
    let lines = single(vec![(rows, matrices.row_stride as isize)]).filter(|it| it.0 == rows as i64);
    let axes = [single(outer)?, single(inner.into_iter().rev().collect())?, lines?, (columns as i64, 1)];
    (matrices.column_stride == 1).then(|| Heads {
        dtype,
        shape: axes.map(|it| it.0),
        strides: axes.map(|it| it.1),
    })
}

/// Whether the tensors have types, sequences and heads that cuDNN can pair up.
fn is_consistent(graph: &cudnn::Attention, [batch, heads]: [i64; 2]) -> bool {
    let [query, key, value, _] = graph.operands;
    let is_regular = |it: &Heads| {
        it.dtype == query.dtype
            && it.shape[0] == batch
            && it.strides[..3].iter().all(|stride| stride % ALIGNED == 0)
    };
    graph.operands.iter().all(is_regular)
        && query.shape[1] == heads
        && key.shape[1] == value.shape[1]
        && graph.mask.is_none_or(|mask| mask.dtype.is_vectorised() && [1, heads].contains(&mask.shape[1]))
}
