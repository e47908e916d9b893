//! Attention in its several forms, and what they share: finding heads, masks and the cache.

mod cache;
pub mod flex;
pub mod grouped;
mod heads;
pub mod linear;
pub mod microsoft;
pub mod rotary;
pub mod standard;
mod traced;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::attention::{Attention, HeadSizes, Source, Zeroed};
use halfwise_kernels::strided::{Matrices, dense_strides};
use halfwise_kernels::{Cpu, Slice, cast};
use heads::Heads;

use crate::Result;
use crate::onnx::support::broadcast::broadcast_to;
use crate::operator::Loader;

/// A count of heads, if the attribute `name` gives one.
fn head_count(node: &mut Loader, name: &str) -> Result<Option<usize>> {
    let count = node.int(name)?.filter(|&count| count != 0);
    ensure!(count.is_none_or(|count| count > 0), "{name} is {}, but must be positive", count.unwrap_or(0));
    Ok(count.map(|count| count as usize))
}

fn required_head_count(node: &mut Loader, name: &str) -> Result<usize> {
    let Some(count) = head_count(node, name)? else {
        bail!("the attribute \"{name}\" must give a number of heads")
    };
    Ok(count)
}

/// A copy of `data` in another type, unless it has that type already.
fn converted(cpu: &Cpu, data: Slice, dtype: DType) -> Result<Option<Tensor>> {
    if data.dtype() == dtype {
        return Ok(None);
    }
    let mut copy = Tensor::zeros(dtype, &[data.len()])?;
    cast::cast(cpu, data, copy.data_mut(), false);
    Ok(Some(copy))
}

/// Softmax attention whose kernel reads the query, the key and the value as its first three inputs.
struct Problem {
    kernel: Attention,
    /// `[batch, heads, queries, keys]`
    scores: [usize; 4],
    /// The keys that come from the cache.
    past: usize,
    /// The shapes of all the keys and of all the values, those from the cache included.
    present: [[usize; 4]; 2],
}

impl Problem {
    /// `past` has the shapes of the cached keys and values, to which the new ones are appended.
    /// The output is laid out as `output` makes a tensor of a given size.
    fn new(
        [query, key, value]: [Heads; 3],
        past: Option<[&[usize]; 2]>,
        scale: Option<f32>,
        output: fn([usize; 4]) -> Heads,
    ) -> Result<Self> {
        let ([batch, heads, queries, depth], [_, groups, new, _]) = (query.size, key.size);
        let value_depth = value.size[3];
        ensure!(
            key.size == [batch, groups, new, depth]
                && value.size == [batch, groups, new, value_depth]
                && groups > 0
                && heads.is_multiple_of(groups)
                && depth > 0,
            "as [batch, heads, tokens, depth], the query {:?}, the key {:?} and the value {:?} do not fit together",
            query.size,
            key.size,
            value.size
        );
        let cached = past.and_then(|[key, _]| key.get(2).copied()).unwrap_or(0);
        let of_length = |tokens| [depth, value_depth].map(|depth| [batch, groups, tokens, depth]);
        if let Some(past) = past {
            let wanted = of_length(cached);
            ensure!(past == wanted, "the past keys and values are {past:?}, but must be {wanted:?}");
        }
        let (scores, present) = ([batch, heads, queries, cached + new], of_length(cached + new));
        let result = [batch, heads, queries, value_depth];
        for shape in [scores, result, present[0], present[1]] {
            ensure!(halfwise_graph::element_count(&shape).is_some(), "the sizes {shape:?} are too large");
        }
        let [key, value] = if past.is_some() { present.map(Heads::apart) } else { [key, value] };
        let kernel = Attention {
            sizes: HeadSizes { heads: batch * heads, queries, keys: cached + new, depth, value_depth },
            query: Source { input: 0, matrices: query.matrices(1) },
            key: Source { input: 1, matrices: key.matrices(heads / groups).transposed() },
            value: Source { input: 2, matrices: value.matrices(heads / groups) },
            past: None,
            rounded: [None; 2],
            sinks: None,
            output: output(result).matrices(1),
            scale: scale.map_or((depth as f64).sqrt().recip(), f64::from),
            adjustments: Vec::new(),
            zeroed: Zeroed::WhenMasked,
        };
        Ok(Self { kernel, scores, past: cached, present })
    }

    /// A mask or a bias for the first `keys` keys, as the kernel's input `input`.
    fn mask(&self, input: usize, shape: &[usize], keys: usize) -> Result<Source> {
        let [batch, heads, queries, _] = self.scores;
        broadcast_to("mask", shape, &[batch, heads, queries, keys])?;
        let mut strides = [0; 4];
        for (stride, (&len, own)) in
            strides[4 - shape.len()..].iter_mut().zip(shape.iter().zip(dense_strides(shape)))
        {
            *stride = if len == 1 { 0 } else { own };
        }
        let matrices =
            Matrices::new(0, &[(batch, strides[0]), (heads, strides[1])], [strides[2], strides[3]]);
        Ok(Source { input, matrices })
    }
}
