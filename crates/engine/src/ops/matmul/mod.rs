//! Matrix products.

mod shape;
mod unplanned;

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::binary::{self, Arithmetic, Broadcast};
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::gemm::{self, Matrix, PackedMatrices, Right, Sizes};
use halfwise_kernels::strided::{Matrices, View, dense_strides};
use halfwise_kernels::{Slice, SliceMut, cast, halt};
pub use shape::{ProductShape, leading};
pub use unplanned::{add_row_product, multiply};

use super::elementwise::{Kind, broadcast_to, common_dtype};
use super::numeric::{Numeric, read, write};
use crate::Result;
use crate::backend::Work;
use crate::operator::{Constant, Io, Loader, Operator, Planned, Role, Site};

pub fn matmul(node: &mut Loader) -> Result<Operator> {
    let operands = Operands::load(node, [false, false])?;
    Operator::planned(move |site| {
        let multiplication = operands.plan(site)?;
        if !multiplication.is_vectorised {
            return Ok(plain(multiplication, [1.0, 0.0], None));
        }
        let role = multiplication.role(operands.shapes(site));
        Ok(multiplication.into_product(1.0, &[0.0]).with_role(role))
    })
}

pub fn gemm(node: &mut Loader) -> Result<Operator> {
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let transposed = [node.flag("transA")?, node.flag("transB")?];
    common_dtype(node, 0..if node.has_input(2) { 3 } else { 2 }, Kind::Numbers)?;
    let (operands, takes_any_rank) = (Operands::load(node, transposed)?, node.opset() >= 29);
    Operator::planned(move |site| {
        let [a, b] = operands.shapes(site);
        ensure!(b.len() == 2, "the second input {b:?} must be a matrix");
        ensure!(a.len() == 2 || takes_any_rank, "the first input {a:?} must be a matrix before opset 29");
        let (multiplication, addend) = (operands.plan(site)?, site.optional(2));
        let walk =
            addend.map(|addend| broadcast_to("addend", &addend.shape, &multiplication.shape)).transpose()?;
        let bias = addend.and_then(|addend| addend.known.as_ref());
        let bias = bias.filter(|bias| bias.shape().iter().rev().skip(1).all(|&len| len == 1));
        Ok(match (walk.filter(|_| beta != 0.0), bias) {
            (walk, _) if !multiplication.is_vectorised => plain(multiplication, [alpha, beta], walk),
            (None, _) => multiplication.into_product(alpha, &[0.0]),
            (Some(_), Some(bias)) => {
                let bias: Vec<f32> = site.elements::<f32>(bias).iter().map(|value| beta * value).collect();
                multiplication.into_product(alpha, &bias)
            }
            (Some(walk), None) => with_addend(multiplication, [alpha, beta], walk),
        })
    })
}

/// Adds a matrix, or something known only at run time, before the one rounding.
fn with_addend(multiplication: Multiplication, [alpha, beta]: [f32; 2], walk: Broadcast) -> Planned {
    let (columns, flops) = (multiplication.sizes.columns, multiplication.flops());
    let planned = Planned::run([multiplication.shape.clone()], move |io| {
        let mut product = Tensor::zeros(DType::F32, &multiplication.shape)?;
        let (scale, bias) = (halt::filled(alpha, columns), halt::filled(0.0, columns));
        let epilogue = Epilogue { scale: &scale, bias: &bias, residual: None, activation: None };
        multiplication.run(io, epilogue, product.data_mut());
        let addend = halt::collected(read::<f32>(io.cpu, io.input(2)).iter().map(|value| beta * value));
        let addend = Slice::from(&addend[..]).into();
        binary::arithmetic(io.cpu, Arithmetic::Add, &walk, addend, product.data().into(), io.output(0));
        Ok(())
    });
    Planned { flops, ..planned.with_role(Role::AnyTypes) }
}

/// For float64, integers and empty operands. Integers wrap, unless a factor has a fraction.
fn plain(multiplication: Multiplication, factors: [f32; 2], addend: Option<Broadcast>) -> Planned {
    let flops = multiplication.flops();
    let planned = Planned::run([multiplication.shape.clone()], move |io| {
        let (output, addend) = (io.output(0), addend.as_ref());
        match output.dtype().is_float() || factors.iter().any(|factor| factor.fract() != 0.0) {
            true => write(io.cpu, output, |sums| multiplication.run_plain::<f64>(io, factors, addend, sums)),
            false => write(io.cpu, output, |sums| multiplication.run_plain::<i64>(io, factors, addend, sums)),
        }
    });
    Planned { flops, ..planned }
}

/// The first two inputs of a node.
pub struct Operands {
    transposed: [bool; 2],
    /// The shape and the elements of a right operand that is a constant matrix.
    weights: Option<(Vec<usize>, ConstantMatrix)>,
}

#[derive(Clone)]
enum ConstantMatrix {
    Packed(Arc<PackedMatrices>),
    /// Read from its file at each run.
    Streamed(Tensor),
}

impl Operands {
    pub fn load(node: &mut Loader, transposed: [bool; 2]) -> Result<Self> {
        let is_vectorised = common_dtype(node, 0..2, Kind::Numbers)?.is_vectorised();
        let is_matrix = node.constant(1).is_some_and(|weights| matches!(weights.shape(), [(1..), (1..)]));
        let packs = is_vectorised && is_matrix && node.scope.options.backend.is_none();
        let weights = if packs { node.take_constant(1) } else { None }.map(|weights| {
            let stored = Stored::new(weights.shape(), transposed[1]);
            let ([depth, columns], matrix) = (stored.size, stored.matrix(weights.source.data(), 0));
            let pack = || PackedMatrices::new(node.cpu(), weights.dtype, matrix, depth, columns);
            (weights.shape().to_vec(), ConstantMatrix::Packed(weights.packed(transposed[1], pack)))
        });
        let can_stream =
            |weights: &Constant| is_vectorised && weights.shape().len() == 2 && weights.is_unrounded();
        let streamed = node.take_streamed(1, can_stream).map(|weights| weights.source.clone());
        let weights = weights.or(streamed.map(|it| (it.shape().to_vec(), ConstantMatrix::Streamed(it))));
        Ok(Self { transposed, weights })
    }

    pub fn shapes<'a>(&'a self, site: &Site<'a>) -> [&'a [usize]; 2] {
        [site.shape(0), self.weights.as_ref().map_or_else(|| site.shape(1), |(shape, _)| shape)]
    }

    pub fn plan(&self, site: &Site) -> Result<Multiplication> {
        let [a, b] = self.shapes(site);
        let ProductShape { shape, sizes, batch, stored: [left, right] } =
            ProductShape::new([a, b], self.transposed)?;
        let factors =
            || [left.matrices(leading(a), batch.shape()), right.matrices(leading(b), batch.shape())];
        Ok(Multiplication {
            work: (self.weights.is_none() && !shape.contains(&0)).then(|| Work::MatMul(sizes, factors())),
            shape,
            sizes,
            batch,
            stored: [left, right],
            weights: self.weights.as_ref().map(|(_, weights)| weights.clone()),
            is_vectorised: site.input(0).dtype.is_vectorised() && !b.contains(&0),
        })
    }
}

/// How each matrix of an operand lies in memory.
#[derive(Clone, Copy)]
pub struct Stored {
    pub size: [usize; 2],
    transposed: bool,
}

impl Stored {
    pub fn new(shape: &[usize], transposed: bool) -> Self {
        let [.., rows, columns] = *shape else { unreachable!("a matrix has two axes") };
        Self { size: if transposed { [columns, rows] } else { [rows, columns] }, transposed }
    }

    pub fn matrix(self, data: Slice<'_>, index: usize) -> Matrix<'_> {
        let [rows, columns] = self.size;
        let first = if self.transposed {
            Matrix::row_major(data, rows).transposed()
        } else {
            Matrix::row_major(data, columns)
        };
        first.offset(index * rows * columns)
    }

    /// Where the matrices are when the axes that count them, `leading`, are broadcast to `batch`.
    fn matrices(self, leading: &[usize], batch: &[usize]) -> Matrices {
        let [rows, columns] = self.size;
        let own = leading.iter().zip(dense_strides(leading));
        let own = own.map(|(&len, stride)| if len == 1 { 0 } else { stride * rows * columns });
        let strides = std::iter::repeat_n(0, batch.len() - leading.len()).chain(own);
        let batch: Vec<_> = batch.iter().copied().zip(strides).collect();
        Matrices::new(0, &batch, if self.transposed { [1, rows] } else { [columns, 1] })
    }
}

pub struct Multiplication {
    shape: Vec<usize>,
    sizes: Sizes,
    batch: Broadcast,
    stored: [Stored; 2],
    weights: Option<ConstantMatrix>,
    is_vectorised: bool,
    work: Option<Work>,
}

impl Multiplication {
    pub fn flops(&self) -> u64 {
        self.shape.iter().fold(2 * self.sizes.depth as u64, |flops, &len| flops.saturating_mul(len as u64))
    }

    fn role(&self, shapes: [&[usize]; 2]) -> Role {
        if self.weights.is_some() || self.shape.contains(&0) {
            return Role::AnyTypes;
        }
        let view = |operand: usize| {
            let size = &self.stored[operand].size[..];
            View::broadcast(&[leading(shapes[operand]), size].concat(), &[self.batch.shape(), size].concat())
        };
        Role::MatMul(self.sizes, [0, 1].map(view))
    }

    /// `bias` has one value, or one for each column.
    fn into_product(mut self, scale: f32, bias: &[f32]) -> Planned {
        let (Sizes { depth, columns, .. }, work) = (self.sizes, self.work.take());
        let affine =
            [halt::filled(scale, columns), halt::collected(bias.iter().copied().cycle().take(columns))];
        let planned = Planned::product(&self.shape.clone(), depth, affine, move |io, epilogue| {
            let output = io.output(0);
            self.run(io, epilogue, output);
        });
        planned.with_role(Role::AnyTypes).with_work(work)
    }

    /// An operand's matrix in one of the products, given all its elements.
    fn matrix<'a>(&self, operand: usize, data: Slice<'a>, product: usize) -> Matrix<'a> {
        let mut index = 0;
        self.batch.for_each_run::<2>(product..product + 1, |run| index = run.offsets[operand]);
        self.stored[operand].matrix(data, index)
    }

    pub fn run(&self, io: &Io, epilogue: Epilogue, mut output: SliceMut) {
        let Sizes { products, rows, .. } = self.sizes;
        // With one right operand for the whole batch, the left ones are one tall matrix, unless transposed.
        let (calls, sizes) = match (self.batch.operand_len(1), self.stored[0].transposed) {
            (1, false) => (1, Sizes { products: 1, rows: rows * products, ..self.sizes }),
            (1, true) => (products, Sizes { products: 1, ..self.sizes }),
            _ => (1, self.sizes),
        };
        let elements = |operand| match (operand, &self.weights) {
            (1, Some(ConstantMatrix::Streamed(weights))) => weights.data(),
            _ => io.input(operand),
        };
        for call in 0..calls {
            let [left, right] =
                [0, 1].map(|operand| move |product| self.matrix(operand, elements(operand), call + product));
            let right = match &self.weights {
                Some(ConstantMatrix::Packed(packed)) => Right::Packed(packed),
                _ => Right::Plain(&right),
            };
            let span = output.len() / calls * call..output.len() / calls * (call + 1);
            let residual = epilogue.residual.map(|residual| residual.range(span.clone()));
            gemm::matmul(io.cpu, sizes, &left, right, Epilogue { residual, ..epilogue }, output.range(span));
        }
        if let Some(ConstantMatrix::Streamed(weights)) = &self.weights {
            weights.release_pages();
        }
    }

    fn run_plain<T: Numeric>(
        &self,
        io: &Io,
        factors: [f32; 2],
        addend: Option<&Broadcast>,
        sums: &mut [T],
    ) -> Result<()> {
        let (Sizes { rows, depth, columns, .. }, [alpha, beta]) =
            (self.sizes, factors.map(|factor| cast::scalar(factor, false)));
        let operands = [0, 1].map(|operand| read::<T>(io.cpu, io.input(operand)));
        let addends = addend.map(|walk| (walk, read::<T>(io.cpu, io.input(2))));
        io.cpu.for_each_piece(sums.into(), columns, |start, sums| {
            let (sums, product, row) = (sums.typed::<T>(), start / columns / rows, start / columns % rows);
            let [left, right] =
                [0, 1].map(|operand| self.matrix(operand, operands[operand][..].into(), product));
            sums.fill(T::ZERO);
            add_row_product(left, row, right, depth, sums);
            sums.iter_mut().for_each(|sum| *sum = sum.times(alpha));
            if let Some((walk, addends)) = &addends {
                let mut row = halt::filled(T::ZERO, columns);
                walk.expand(0, addends[..].into(), start, (&mut row[..]).into());
                sums.iter_mut().zip(row).for_each(|(sum, addend)| *sum = sum.plus(addend.times(beta)));
            }
        });
        Ok(())
    }
}
