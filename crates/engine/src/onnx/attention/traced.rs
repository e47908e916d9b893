//! Attention as steps, which passes can join to a cache. It is [`heads`](super::heads) for lengths that may vary.

use halfwise_graph::DType;
use halfwise_kernels::attention::Zeroed;

use crate::Result;
use crate::ir::{Adjustment, Attention, BufferId, Layout, Len, Matrices, Op, Source, View};
use crate::onnx::support::parts::cast;
use crate::operator::{Traced, Tracer};

/// A query, a key or a value.
#[derive(Clone)]
pub(super) struct TracedHeads {
    pub buffer: BufferId,
    pub dtype: DType,
    /// `[batch, heads, tokens, depth]`
    pub size: [Len; 4],
    /// Whether it is stored as `[batch, tokens, heads × depth]`, rather than in the order of `size`.
    pub is_joined: bool,
}

impl TracedHeads {
    /// An input of four axes, or else one of three that `count` heads divide.
    pub fn of(tracer: &mut Tracer, index: usize, count: Option<usize>) -> Result<Option<Self>> {
        let (input, symbols) = (tracer.input(index), tracer.symbols);
        let size = match (&input.shape[..], count.map(Len::from)) {
            ([batch, heads, tokens, depth], count)
                if count.as_ref().is_none_or(|it| symbols.equal(it, heads)) =>
            {
                Some([batch.clone(), heads.clone(), tokens.clone(), depth.clone()])
            }
            ([batch, tokens, width], Some(heads)) => {
                let depth = Len::from(symbols.fix(width)).divided_by(&heads);
                depth.map(|depth| [batch.clone(), heads, tokens.clone(), depth])
            }
            _ => None,
        };
        let (buffer, is_joined) = (tracer.buffer(index, Layout::Plain)?, input.shape.len() == 3);
        Ok(size.map(|size| Self { buffer, dtype: input.dtype, size, is_joined }))
    }

    pub fn value(&self) -> Traced {
        let [batch, heads, tokens, depth] = self.size.clone();
        let shape = if self.is_joined { vec![batch, tokens, heads * depth] } else { self.size.to_vec() };
        Traced { buffer: self.buffer, dtype: self.dtype, shape, layout: Layout::Plain }
    }

    /// The same in the order of `size`, and of `dtype`.
    pub fn apart(&self, tracer: &mut Tracer, dtype: DType) -> Result<Self> {
        let (mut value, view) =
            (self.value(), self.source(Len::ONE).matrices.view([&self.size[2], &self.size[3]]));
        if !view.is_dense() {
            value = tracer.intermediate(
                Op::Views { input: self.buffer, views: vec![view] },
                self.dtype,
                &self.size,
            )?;
        }
        Ok(Self { buffer: cast(tracer, &value, dtype)?.buffer, dtype, is_joined: false, ..self.clone() })
    }

    /// Its tokens after those of `past`, which has the same size along the other axes.
    pub fn after(&self, tracer: &mut Tracer, past: &Traced) -> Result<Self> {
        let (new, [batch, heads, tokens, depth]) = (self.apart(tracer, past.dtype)?, self.size.clone());
        let widths = vec![&past.shape[2] * &depth, &tokens * &depth];
        let op = Op::Concat { inputs: vec![past.buffer, new.buffer], widths, rows: &batch * &heads };
        let size = [batch, heads, &past.shape[2] + tokens, depth];
        Ok(Self { buffer: tracer.intermediate(op, past.dtype, &size)?.buffer, size, ..new })
    }

    /// Each head, `repeats` times over, as `[tokens, depth]`.
    fn source(&self, repeats: Len) -> Source {
        let [batch, heads, tokens, depth] = self.size.clone();
        let sequences = (batch, &heads * &tokens * &depth);
        let [between, row_stride] =
            if self.is_joined { [depth.clone(), &heads * depth] } else { [tokens * &depth, depth] };
        let origins = View::new(Len::ZERO, [sequences, (heads, between), (repeats, Len::ZERO)]);
        Source { buffer: self.buffer, matrices: Matrices { origins, row_stride, column_stride: Len::ONE } }
    }
}

/// Attention of operands that fit together, in which each query sees every key, and the shape of its result.
/// That is laid out as the query is. `softcap` bounds the scores, if it is positive.
pub(super) fn attention(
    tracer: &Tracer,
    [query, key, value]: [&TracedHeads; 3],
    scale: Option<f32>,
    softcap: f64,
) -> (Attention, Vec<Len>) {
    let ([batch, heads, queries, depth], symbols) = (query.size.clone(), tracer.symbols);
    let repeats = Len::from(symbols.fix(&heads) / symbols.fix(&key.size[1]));
    let (by_token, value_depth) = (key.source(repeats.clone()), value.size[3].clone());
    let result = TracedHeads {
        size: [batch.clone(), heads.clone(), queries.clone(), value_depth.clone()],
        ..query.clone()
    };
    let rounded =
        |own: &TracedHeads| (own.dtype == DType::F32 && query.dtype.is_half()).then_some(query.dtype);
    let attention = Attention {
        heads: batch * heads,
        queries,
        keys: key.size[2].clone(),
        scale: scale.map_or_else(|| (symbols.fix(&depth) as f64).sqrt().recip(), f64::from),
        depth,
        value_depth,
        query: query.source(Len::ONE),
        key: Source { matrices: by_token.matrices.transposed(), ..by_token },
        value: value.source(repeats),
        past: None,
        rounded: [rounded(key), rounded(value)],
        band: None,
        sinks: None,
        output: result.source(Len::ONE).matrices,
        adjustments: match softcap > 0.0 {
            true => vec![Adjustment::Scale(softcap.recip()), Adjustment::Tanh, Adjustment::Scale(softcap)],
            false => Vec::new(),
        },
        zeroed: Zeroed::WhenMasked,
    };
    (attention, result.value().shape)
}

pub(super) fn plain(tracer: &mut Tracer, index: usize) -> Result<Traced> {
    let buffer = tracer.buffer(index, Layout::Plain)?;
    Ok(Traced { buffer, layout: Layout::Plain, ..tracer.input(index).clone() })
}
