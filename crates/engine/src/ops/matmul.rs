//! Matrix products.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::binary::{self, Arithmetic, Broadcast};
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{self, Matrix, PackedMatrices, Right, Sizes};
use halfwise_kernels::{Cpu, Slice, SliceMut, cast};

use crate::Result;
use crate::operator::{Io, Loader, Operator, Planned, Setting, Site};

pub fn matmul(node: &mut Loader) -> Result<Operator> {
    let operands = Operands::load(node, [false, false])?;
    Operator::planned(move |site| {
        let multiplication = operands.plan(site)?;
        let columns = multiplication.sizes.columns;
        Ok(multiplication.into_product(1.0, vec![0.0; columns]))
    })
}

pub fn gemm(node: &mut Loader) -> Result<Operator> {
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let transposed = [node.flag("transA")?, node.flag("transB")?];
    let operands = Operands::load(node, transposed)?;
    let is_bias = node.constant(2).is_some_and(|addend| matches!(addend.shape(), [] | [_] | [1, _]));
    let bias = if is_bias { node.setting(2)? } else { Setting::Absent };
    Operator::planned(move |site| {
        let [a, b] = operands.shapes(site);
        ensure!(a.len() == 2 && b.len() == 2, "the inputs {a:?} and {b:?} must be matrices");
        let multiplication = operands.plan(site)?;
        let (shape, columns) = (&multiplication.shape, multiplication.sizes.columns);
        let addend = site
            .tensor(&bias)
            .map(Tensor::shape)
            .or(site.optional(2).map(|addend| &addend.shape[..]))
            .unwrap_or(&[]);
        let Some(walk) = Broadcast::new(&[shape, addend]).filter(|walk| walk.shape() == shape) else {
            bail!("the addend {addend:?} cannot be broadcast to the product {shape:?}")
        };
        if site.optional(2).is_some() && beta != 0.0 {
            return Ok(with_addend(multiplication, alpha, beta, walk));
        }
        let bias = site.values::<f32>(&bias).filter(|_| beta != 0.0).unwrap_or(vec![0.0]);
        Ok(multiplication
            .into_product(alpha, bias.iter().cycle().take(columns).map(|value| beta * value).collect()))
    })
}

/// Adds a matrix, or something known only at run time, before the one rounding.
fn with_addend(multiplication: Multiplication, alpha: f32, beta: f32, walk: Broadcast) -> Planned {
    let columns = multiplication.sizes.columns;
    let (scale, bias) = (vec![alpha; columns], vec![0.0; columns]);
    Planned::run([multiplication.shape.clone()], move |io| {
        let mut product = Tensor::zeros(DType::F32, &multiplication.shape)?;
        let epilogue = Epilogue { scale: &scale, bias: &bias, residual: None, activation: None };
        multiplication.run(io, epilogue, product.data_mut());
        let mut addend = vec![0.0f32; io.input(2).len()];
        cast::cast(io.cpu, io.input(2), (&mut addend[..]).into(), false);
        addend.iter_mut().for_each(|value| *value *= beta);
        binary::arithmetic(
            io.cpu,
            Arithmetic::Add,
            &walk,
            product.data().into(),
            Slice::from(&addend[..]).into(),
            io.output(0),
        );
        Ok(())
    })
}

struct Operands {
    transposed: [bool; 2],
    /// The shape and packed form of a right operand that is a constant matrix.
    weights: Option<(Vec<usize>, Arc<PackedMatrices>)>,
}

impl Operands {
    fn load(node: &mut Loader, transposed: [bool; 2]) -> Result<Self> {
        node.vector_dtype(0)?;
        node.vector_dtype(1)?;
        let is_matrix = node.constant(1).is_some_and(|weights| weights.shape().len() == 2);
        let weights = if is_matrix { node.take_constant(1) } else { None }.map(|weights| {
            let stored = Stored::new(weights.shape(), transposed[1]);
            let [depth, columns] = stored.size;
            let packed = weights.packed(transposed[1], || {
                PackedMatrices::new(
                    node.cpu(),
                    weights.dtype,
                    stored.matrix(weights.source.data(), 0),
                    depth,
                    columns,
                )
            });
            (weights.shape().to_vec(), packed)
        });
        Ok(Self { transposed, weights })
    }

    fn shapes<'a>(&'a self, site: &Site<'a>) -> [&'a [usize]; 2] {
        [site.shape(0), self.weights.as_ref().map_or_else(|| site.shape(1), |(shape, _)| shape)]
    }

    fn plan(&self, site: &Site) -> Result<Multiplication> {
        let [a, b] = self.shapes(site);
        ensure!(!a.is_empty() && !b.is_empty(), "the inputs {a:?} and {b:?} must each have an axis");
        // A vector is one row on the left and one column on the right, and that axis is dropped.
        let mut left =
            if let [len] = *a { Stored::new(&[1, len], false) } else { Stored::new(a, self.transposed[0]) };
        let right =
            if let [len] = *b { Stored::new(&[len, 1], false) } else { Stored::new(b, self.transposed[1]) };
        let ([rows, depth], [right_depth, columns]) = (left.size, right.size);
        ensure!(
            depth == right_depth,
            "{a:?} cannot be multiplied by {b:?}: {depth} columns meet {right_depth} rows"
        );
        let Some(batch) = Broadcast::new(&[&a[..a.len().saturating_sub(2)], &b[..b.len().saturating_sub(2)]])
        else {
            bail!("the leading axes of {a:?} and {b:?} cannot be broadcast together")
        };
        let kept = [(a.len() > 1).then_some(rows), (b.len() > 1).then_some(columns)];
        let shape = batch.shape().iter().copied().chain(kept.into_iter().flatten()).collect();
        // With one right operand for the whole batch, the left ones are one tall matrix.
        let sizes = match batch.operand_len(1) {
            1 => Sizes { products: 1, rows: rows * batch.len(), depth, columns },
            _ => Sizes { products: batch.len(), rows, depth, columns },
        };
        left.size[0] = sizes.rows;
        let weights = self.weights.as_ref().map(|(_, packed)| packed.clone());
        Ok(Multiplication { shape, sizes, batch, stored: [left, right], weights })
    }
}

/// How each matrix of an operand lies in memory.
#[derive(Clone, Copy)]
struct Stored {
    size: [usize; 2],
    transposed: bool,
}

impl Stored {
    fn new(shape: &[usize], transposed: bool) -> Self {
        let [.., rows, columns] = *shape else { unreachable!("a matrix has two axes") };
        Self { size: if transposed { [columns, rows] } else { [rows, columns] }, transposed }
    }

    fn matrix(self, data: Slice<'_>, index: usize) -> Matrix<'_> {
        let [rows, columns] = self.size;
        let first = if self.transposed {
            Matrix::row_major(data, rows).transposed()
        } else {
            Matrix::row_major(data, columns)
        };
        first.offset(index * rows * columns)
    }
}

struct Multiplication {
    shape: Vec<usize>,
    sizes: Sizes,
    batch: Broadcast,
    stored: [Stored; 2],
    weights: Option<Arc<PackedMatrices>>,
}

impl Multiplication {
    fn into_product(self, scale: f32, bias: Vec<f32>) -> Planned {
        Planned::product(
            &self.shape.clone(),
            self.sizes.depth,
            [vec![scale; bias.len()], bias],
            move |io, epilogue| {
                let output = io.output(0);
                self.run(io, epilogue, output);
            },
        )
    }

    fn run(&self, io: &Io, epilogue: Epilogue, output: SliceMut) {
        let (cpu, operands): (&Cpu, _) = (io.cpu, [io.optional_input(0), io.optional_input(1)]);
        let matrix = |operand: usize, product: usize| {
            let mut index = 0;
            self.batch.for_each_run::<2>(product..product + 1, |run| index = run.offsets[operand]);
            self.stored[operand].matrix(operands[operand].expect("only packed weights are left out"), index)
        };
        let plain = |product| matrix(1, product);
        let right = self.weights.as_deref().map_or(Right::Plain(&plain), Right::Packed);
        gemm::matmul(cpu, self.sizes, &|product| matrix(0, product), right, epilogue, output);
    }
}
