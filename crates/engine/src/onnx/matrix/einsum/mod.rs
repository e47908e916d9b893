//! Einsum, as a chain of batched matrix products from left to right.
//!
//! Before a product, each operand is rearranged so that its axes fall into the product's three
//! groups, and is summed over any axis that nothing else needs. What is in order already is not copied.

mod equation;
mod product;

use std::collections::BTreeMap;

use equation::{Equation, Label};
use halfwise_graph::{DType, Tensor, element_count};
use halfwise_kernels::reduce::{Reducer, Reduction};
use halfwise_kernels::strided::{View, dense_strides};
use halfwise_kernels::{Cpu, Slice, cast};
use product::Product;

use crate::Result;
use crate::onnx::reduction::reduce;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::operator::{Io, Loader, Operator, Routine};

pub fn einsum(node: &mut Loader) -> Result<Operator> {
    let count = node.node.inputs.len();
    common_dtype(node, 0..count, Kind::Numbers)?;
    let Some(text) = node.string("equation")? else { bail!("the attribute \"equation\" is missing") };
    let equation = Equation::parse(&text, count)?;
    Operator::opaque(move |site| {
        let shapes: Vec<&[usize]> = (0..count).map(|index| site.shape(index)).collect();
        let fitted = equation.fit(&shapes)?;
        let shape: Vec<usize> = fitted.output.iter().map(|label| fitted.lens[label]).collect();
        if fitted.lens.values().any(|&len| len == 0) {
            return Ok(Routine::new([shape], |io| {
                io.output(0).bytes().fill(0);
                Ok(())
            }));
        }
        let lens: Vec<usize> = fitted.lens.values().copied().collect();
        let operands =
            fitted.inputs.iter().zip(shapes).map(|(labels, shape)| Operand::new(labels, shape)).collect();
        let chain = Planner { lens: &fitted.lens }.chain(operands, &fitted.output);
        let Some(chain) = chain else { bail!("axes of the lengths {lens:?} are too large to combine") };
        Ok(Routine::new([shape], move |io| chain.run(io)))
    })
}

/// The stride of each label. An axis of length 1 is left out, which broadcasts it, and the strides
/// of a repeated label add up to its diagonal.
struct Operand {
    axes: Vec<(Label, usize)>,
    len: usize,
}

impl Operand {
    fn new(labels: &[Label], shape: &[usize]) -> Self {
        let mut axes: Vec<(Label, usize)> = Vec::new();
        for ((&label, stride), _) in
            labels.iter().zip(dense_strides(shape)).zip(shape).filter(|&(_, &len)| len > 1)
        {
            match axes.iter_mut().find(|axis| axis.0 == label) {
                Some(axis) => axis.1 += stride,
                None => axes.push((label, stride)),
            }
        }
        Self { axes, len: shape.iter().product() }
    }

    fn stride(&self, label: Label) -> Option<usize> {
        self.axes.iter().find(|axis| axis.0 == label).map(|axis| axis.1)
    }

    fn has(&self, label: Label) -> bool {
        self.stride(label).is_some()
    }

    fn labels(&self, wanted: impl Fn(Label) -> bool) -> Vec<Label> {
        self.axes.iter().map(|axis| axis.0).filter(|&label| wanted(label)).collect()
    }
}

/// Plans steps. Each method fails if a size overflows.
struct Planner<'a> {
    lens: &'a BTreeMap<Label, usize>,
}

impl Planner<'_> {
    fn chain(&self, operands: Vec<Operand>, output: &[Label]) -> Option<Chain> {
        let (mut links, mut result) = (Vec::new(), None);
        for (index, right) in operands.iter().enumerate().skip(1) {
            let is_needed =
                |label| output.contains(&label) || operands[index + 1..].iter().any(|later| later.has(label));
            let (link, product) = self.link(result.as_ref().unwrap_or(&operands[0]), right, &is_needed)?;
            links.push(link);
            result = Some(product);
        }
        Some(Chain { links, finish: self.arrangement(result.as_ref().unwrap_or(&operands[0]), output)? })
    }

    fn link(
        &self,
        left: &Operand,
        right: &Operand,
        is_needed: &dyn Fn(Label) -> bool,
    ) -> Option<(Link, Operand)> {
        let batch = left.labels(|label| right.has(label) && is_needed(label));
        let depth = left.labels(|label| right.has(label) && !is_needed(label));
        let rows = left.labels(|label| !right.has(label) && is_needed(label));
        let columns = right.labels(|label| !left.has(label) && is_needed(label));
        // The matrix product reads either operand transposed at no cost.
        let arrange = |operand: &Operand, first: &[Label], second: &[Label]| {
            let transposed = self.arrangement(operand, &[&batch[..], second, first].concat())?;
            let upright = self.arrangement(operand, &[&batch[..], first, second].concat())?;
            Some(if transposed.view.is_none() && upright.view.is_some() {
                (transposed, true)
            } else {
                (upright, false)
            })
        };
        let (left, right) = (arrange(left, &rows, &depth)?, arrange(right, &depth, &columns)?);
        let labels = [&batch[..], &rows, &columns].concat();
        self.volume(&labels)?;
        let sizes = [self.volume(&batch)?, self.volume(&rows)?, self.volume(&depth)?, self.volume(&columns)?];
        let product = Product::new(sizes, [left.1, right.1])?;
        Some((Link { operands: [left.0, right.0], product }, Operand::new(&labels, &self.shape(&labels))))
    }

    /// Puts the axes `kept` in that order, and sums over the others.
    fn arrangement(&self, operand: &Operand, kept: &[Label]) -> Option<Arrangement> {
        let mut order = operand.labels(|_| true);
        // Only the kept axes change places, since a sum can be over any axis.
        let mut next_kept = kept.iter().filter(|&&label| operand.has(label));
        for label in order.iter_mut().filter(|label| kept.contains(label)) {
            *label = *next_kept.next()?;
        }
        let axes =
            order.iter().filter_map(|&label| Some((self.lens[&label], operand.stride(label)? as isize)));
        let (view, len) = (View::new(0, axes), self.volume(&order)?);
        let summed: Vec<bool> = order.iter().map(|label| !kept.contains(label)).collect();
        Some(Arrangement {
            view: (!view.is_dense() || len != operand.len).then_some((view, len)),
            sum: Some(Reduction::new(&self.shape(&order), &summed)?).filter(|sum| sum.count() > 1),
        })
    }

    fn shape(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.lens[label]).collect()
    }

    fn volume(&self, labels: &[Label]) -> Option<usize> {
        element_count(&self.shape(labels))
    }
}

struct Chain {
    links: Vec<Link>,
    finish: Arrangement,
}

/// The product of the result so far with the next input.
struct Link {
    operands: [Arrangement; 2],
    product: Product,
}

struct Arrangement {
    /// With the length of what it picks.
    view: Option<(View, usize)>,
    sum: Option<Reduction>,
}

impl Chain {
    fn run(&self, io: &mut Io) -> Result<()> {
        let (cpu, output, mut result) = (io.cpu, io.output(0), None);
        for (index, link) in (1..).zip(&self.links) {
            let inputs = [latest(&result, io.input(0)), io.input(index)];
            let arranged = [link.operands[0].run(cpu, inputs[0])?, link.operands[1].run(cpu, inputs[1])?];
            let operands = [0, 1].map(|side| latest(&arranged[side], inputs[side]));
            if index == self.links.len() && self.finish.view.is_none() {
                return link.product.run(cpu, operands, output);
            }
            let mut product = intermediate(output.dtype(), link.product.output_len())?;
            link.product.run(cpu, operands, product.data_mut())?;
            result = Some(product);
        }
        let result = latest(&result, io.input(0));
        cast::cast(cpu, latest(&self.finish.run(cpu, result)?, result), output, false);
        Ok(())
    }
}

impl Arrangement {
    /// Returns nothing if `input` will do as it is.
    fn run(&self, cpu: &Cpu, input: Slice) -> Result<Option<Tensor>> {
        let mut result = None;
        if let Some((view, len)) = &self.view {
            view.copy(cpu, input, result.insert(Tensor::zeros(input.dtype(), &[*len])?).data_mut());
        }
        let Some(sum) = &self.sum else { return Ok(result) };
        let mut sums = intermediate(input.dtype(), sum.spread().operand_len(1))?;
        reduce::run(cpu, sum, Reducer::Sum, latest(&result, input), sums.data_mut());
        Ok(Some(sums))
    }
}

fn latest<'a>(result: &'a Option<Tensor>, input: Slice<'a>) -> Slice<'a> {
    result.as_ref().map_or(input, Tensor::data)
}

/// Room for values on their way to an output of `dtype`, which alone is rounded to half.
fn intermediate(dtype: DType, len: usize) -> Result<Tensor> {
    Ok(Tensor::zeros(if dtype.is_half() { DType::F32 } else { dtype }, &[len])?)
}
