//! MatMul, Gemm, and ONNX Runtime's FusedMatMul.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::binary::{Arithmetic, Broadcast};
use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::{cast, halt};

use super::shape::ProductShape;
use super::single::add_row_product;
use crate::Result;
use crate::backend::Purpose;
use crate::constant::Constant;
use crate::cpu::MatrixProduct;
use crate::cpu::numeric::{Numeric, read, write};
use crate::cpu::weights::Form;
use crate::ir::{Epilogue, Len, MatMul, Op, Operand, Packed, Weights, fixed};
use crate::onnx::elementwise::arithmetic::binary;
use crate::onnx::movement::Selection;
use crate::onnx::support::broadcast::{broadcast_to, check_fills};
use crate::onnx::support::parts::part;
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Io, Layout, Loader, Operator, Outputs, Routine, RoutineFn, Site, Tracer};

pub fn matmul(node: &mut Loader) -> Result<Operator> {
    let multiplication = Multiplication::load(node, [false, false], [1.0, 0.0])?;
    Operator::traced(move |tracer| multiplication.trace(tracer))
}

pub fn gemm(node: &mut Loader) -> Result<Operator> {
    let factors = [node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0)];
    let transposed = [node.flag("transA")?, node.flag("transB")?];
    common_dtype(node, 0..if node.has_input(2) { 3 } else { 2 }, Kind::Numbers)?;
    let (multiplication, takes_any_rank) =
        (Multiplication::load(node, transposed, factors)?, node.opset() >= 29);
    Operator::traced(move |tracer| {
        let [a, b] = multiplication.shapes(tracer);
        ensure!(b.len() == 2, "the second input {b:?} must be a matrix");
        ensure!(a.len() == 2 || takes_any_rank, "the first input {a:?} must be a matrix before opset 29");
        multiplication.trace(tracer)
    })
}

pub fn fused_matmul(node: &mut Loader) -> Result<Operator> {
    let transposed = [node.flag("transA")?, node.flag("transB")?];
    let has_rows_first = [node.flag("transBatchA")?, node.flag("transBatchB")?];
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    let multiplication = Multiplication::load(node, transposed, [alpha, 0.0])?;
    Operator::traced(move |tracer| {
        let mut inputs = tracer.inputs.to_vec();
        for side in (0..2).filter(|&side| has_rows_first[side]) {
            let [a, b] = multiplication.shapes(tracer);
            ensure!(
                a.len() == b.len() && a.len() > 2,
                "transBatchA and transBatchB need inputs of one rank, at least 3, but they are {a:?} and {b:?}"
            );
            let (input, mut selection) = (tracer.input(side), Selection::all(tracer.input(side)));
            selection.axes[..a.len() - 1].rotate_left(1);
            let rotate = |tracer: &mut Tracer| selection.trace(tracer, Layout::Plain);
            inputs[side] = Some(part(tracer, &[Some(input.clone())], input.dtype, rotate)?);
        }
        tracer.part(&inputs, tracer.dtypes(), |tracer| multiplication.trace(tracer))
    })
}

/// `alpha · A B + beta · C`
pub struct Multiplication {
    transposed: [bool; 2],
    factors: [f32; 2],
    /// The shape and the elements of a right operand that is a constant matrix.
    weights: Option<(Vec<Len>, Packed)>,
    plain: Arc<RoutineFn>,
}

impl Multiplication {
    fn load(node: &mut Loader, transposed: [bool; 2], factors: [f32; 2]) -> Result<Self> {
        let is_vectorised = common_dtype(node, 0..2, Kind::Numbers)?.is_vectorised();
        if let Some(packed) = node.take_prepacked(1) {
            let shape = fixed(&[Form::matrix(&packed).depth(), Form::matrix(&packed).columns()]);
            return Ok(Self::new(transposed, factors, Some((shape, packed))));
        }
        let is_packed = is_vectorised && !node.is_in_lookup;
        let matrix = node.constant_shape(1).filter(|shape| is_packed && matches!(shape, [(1..), (1..)]));
        let purpose = Purpose::Matrix { transposed: transposed[1] };
        let weights = matrix.and_then(|shape| Some((fixed(shape), node.take_packed(1, purpose)?)));
        Ok(Self::new(transposed, factors, weights))
    }

    /// By the transpose of a float32 matrix that is not empty and is no input of the node. The back end may
    /// decline to pack it, so it must still be given as the second input.
    pub fn by_rows_of(node: &Loader, matrix: &Tensor) -> Self {
        let purpose = Purpose::Matrix { transposed: true };
        let packed = node.scope.options.backend.pack(&Constant::new(matrix.clone()), purpose);
        Self::new([false, true], [1.0, 1.0], packed.map(|packed| (fixed(matrix.shape()), packed)))
    }

    fn new(transposed: [bool; 2], factors: [f32; 2], weights: Option<(Vec<Len>, Packed)>) -> Self {
        Self { transposed, factors, weights, plain: Arc::new(move |site| plain(site, transposed, factors)) }
    }

    fn shapes<'a>(&'a self, tracer: &Tracer<'a, '_>) -> [&'a [Len]; 2] {
        [tracer.shape(0), self.weights.as_ref().map_or_else(|| tracer.shape(1), |(shape, _)| shape)]
    }

    pub fn trace(&self, tracer: &mut Tracer) -> Result<Outputs> {
        let (shapes, [alpha, beta]) = (self.shapes(tracer), self.factors);
        if !tracer.input(0).dtype.is_vectorised() || shapes[1].contains(&Len::ZERO) {
            return tracer.opaque(&self.plain);
        }
        let ProductShape { shape, sizes: [products, rows, depth, columns], matrices } =
            ProductShape::new(tracer.symbols, shapes, self.transposed)?;
        tracer
            .optional(2)
            .map(|addend| check_fills(tracer.symbols, "addend", &addend.shape, &shape))
            .transpose()?;
        let bias = tracer
            .constant(2)
            .filter(|bias| beta != 0.0 && bias.shape().iter().rev().skip(1).all(|&len| len == 1));
        let addend = tracer.optional(2).filter(|_| beta != 0.0 && bias.is_none());

        let bias = bias.map_or(vec![0.0], |bias| {
            read::<f32>(tracer.cpu, bias.data()).iter().map(|it| beta * it).collect()
        });
        let channels = columns.fixed().map_or(bias.len(), |columns| columns as usize);
        let epilogue = Epilogue::affine(alpha, bias).for_channels(channels);
        let left = tracer.buffer(0, Layout::Plain)?;
        let right = match &self.weights {
            Some((_, packed)) => Weights::Packed(packed.clone()),
            None => Weights::Plain(tracer.buffer(1, Layout::Plain)?),
        };
        let op =
            Op::MatMul(MatMul { left, right, products, rows, depth, columns, matrices, epilogue }.into());
        let Some(mut addend) = addend.cloned() else { return tracer.step(op, &[shape], Layout::Plain) };

        // A matrix, or something known only at run time, is added before the one rounding.
        let product = tracer.intermediate(op, DType::F32, &shape)?;
        if beta != 1.0 {
            let (len, factor) = (vec![addend.volume()], tracer.literal(Tensor::scalar(beta)).buffer);
            let left = Operand { buffer: tracer.buffer(2, Layout::Plain)?, shape: len.clone() };
            let op = Op::Arithmetic {
                op: Arithmetic::Mul,
                left,
                right: Operand { buffer: factor, shape: vec![Len::ONE] },
                shape: len,
            };
            addend = tracer.intermediate(op, DType::F32, &addend.shape)?;
        }
        binary(tracer, Arithmetic::Add, [&addend, &product])
    }
}

/// For float64, integers and empty operands. Integers wrap, unless a factor has a fraction.
fn plain(site: &Site, transposed: [bool; 2], factors: [f32; 2]) -> Result<Routine> {
    let (shape, product) = ProductShape::fixed([site.shape(0), site.shape(1)], transposed)?;
    let addend = site.optional(2).map(|addend| broadcast_to("addend", &addend.shape, &shape)).transpose()?;
    let flops =
        shape.iter().fold(2 * product.sizes.depth as u64, |flops, &len| flops.saturating_mul(len as u64));
    let routine = Routine::new([shape], move |io| {
        let (output, addend) = (io.output(0), addend.as_ref().filter(|_| factors[1] != 0.0));
        match output.dtype().is_float() || factors.iter().any(|factor| factor.fract() != 0.0) {
            true => write(io.cpu, output, |sums| sum_up::<f64>(io, &product, factors, addend, sums)),
            false => write(io.cpu, output, |sums| sum_up::<i64>(io, &product, factors, addend, sums)),
        }
    });
    Ok(Routine { flops, ..routine })
}

fn sum_up<T: Numeric>(
    io: &Io,
    product: &MatrixProduct,
    factors: [f32; 2],
    addend: Option<&Broadcast>,
    sums: &mut [T],
) -> Result<()> {
    let (Sizes { rows, depth, columns, .. }, [alpha, beta]) =
        (product.sizes, factors.map(|factor| cast::scalar(factor, false)));
    let operands = [0, 1].map(|operand| read::<T>(io.cpu, io.input(operand)));
    let addends = addend.map(|walk| (walk, read::<T>(io.cpu, io.input(2))));
    io.cpu.for_each_piece(sums.into(), columns, |start, sums| {
        let (sums, index, row) = (sums.typed::<T>(), start / columns / rows, start / columns % rows);
        let [left, right] = [0, 1].map(|side| product.matrix(side, operands[side][..].into(), index));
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
