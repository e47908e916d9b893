//! ONNX Runtime's MatMulNBits: a layer whose weights have a few bits each, and a scale for each block.

use std::sync::Arc;

use halfwise_graph::{DType, ROUNDS_ROWS, Tensor, element_count};
use halfwise_kernels::quantized::{BlockFormat, PackedBlocks};
use halfwise_kernels::{Cpu, Scratch, epilogue, halt};

use super::{block_size, check_among, code_at, code_bits};
use crate::Result;
use crate::cpu::movement::take;
use crate::cpu::numeric::read;
use crate::cpu::weights::Form;
use crate::ir::{Epilogue, MatMul, Op, Weights, fixed};
use crate::onnx::matrix::ProductShape;
use crate::operator::{Io, Layout, Loader, Operator, Outputs, Routine, RoutineFn, Site, Tracer, Unpacked};

/// The inputs that make up the weights: the codes, the scales, the zero points and the block of each step.
const WEIGHTS: [usize; 4] = [1, 2, 3, 4];
const BIAS: usize = 5;

pub fn matmul_nbits(node: &mut Loader) -> Result<Operator> {
    let layer = Layer::read(node)?;
    let constant = layer.pack_constants(node)?;
    let in_file = node.take_streamed(1, |_| true).map(|codes| codes.source.clone());
    let general: Arc<RoutineFn> = Arc::new({
        let constant = constant.clone();
        move |site| layer.routine(site, constant.clone(), in_file.clone())
    });
    Operator::traced(move |tracer| {
        let has_constant_bias = tracer.optional(BIAS).is_none() || tracer.constant(BIAS).is_some();
        match constant.as_deref() {
            Some(Packed { blocks, order: None }) if has_constant_bias => layer.trace(tracer, blocks),
            _ => tracer.opaque(&general),
        }
    })
}

#[derive(Clone, Copy, PartialEq)]
struct Layer {
    format: BlockFormat,
    /// If it is a half type, the rows may be rounded to int16.
    dtype: DType,
    /// Whether its zero points are packed as its codes are.
    packs_zeros: bool,
}

struct Packed {
    blocks: Arc<PackedBlocks>,
    /// The input that each step of the packed depth takes, if they do not go in turn.
    order: Option<Vec<usize>>,
}

impl Layer {
    fn read(node: &mut Loader) -> Result<Self> {
        let mut size = |name: &str| match node.int(name)? {
            Some(len @ 1..) => Ok(len as usize),
            Some(len) => bail!("{name} is {len}, but must be positive"),
            None => bail!("the attribute \"{name}\" is missing"),
        };
        let (depth, columns) = (size("K")?, size("N")?);
        let format = BlockFormat { depth, columns, bits: code_bits(node)?, block: block_size(node, None)? };
        let len = element_count(&[columns, format.blocks(), format.block]);
        ensure!(len.is_some(), "the weights [{depth}, {columns}] are too large");
        let layout = node.int("weight_prepacked")?.unwrap_or(0);
        ensure_supported!(
            layout == 0,
            "weight_prepacked is {layout}, but only the plain layout is supported"
        );
        // It allows the input to be rounded, and it is the session's precision that decides on that.
        node.int("accuracy_level")?;
        check_among("B", node.dtype(1)?, &[DType::U8])?;
        let packs_zeros = node.has_input(3) && node.dtype(3)? == DType::U8;
        for index in [2, 3, BIAS].into_iter().filter(|&it| node.has_input(it) && !(it == 3 && packs_zeros)) {
            node.vector_dtype(index)?;
        }
        if node.has_input(4) {
            check_among("g_idx", node.dtype(4)?, &[DType::I32])?;
        }
        let own = node.vector_dtype(0)?;
        Ok(Self { format, dtype: if node.flag(ROUNDS_ROWS)? { DType::F16 } else { own }, packs_zeros })
    }

    /// Takes and packs the weights, if they are constant and not empty.
    fn pack_constants(self, node: &mut Loader) -> Result<Option<Arc<Packed>>> {
        let are_constant = WEIGHTS.iter().all(|&it| !node.has_input(it) || node.constant(it).is_some());
        let Some(codes) = node.constant(1).filter(|codes| are_constant && !codes.source.is_empty()) else {
            return Ok(None);
        };
        let taken = WEIGHTS.map(|index| node.take_constant(index));
        self.check_weights(taken.map(|it| Some(it?.shape())))?;
        let given = taken.map(|it| it.map(|it| Unpacked { data: it.source.data(), dtype: it.dtype }));
        let order = self.order(node.cpu(), given[3])?;
        let parameters =
            Vec::from_iter(taken[1..].iter().map(|it| it.map(|it| (it.source.clone(), it.dtype))));
        let packed = codes.packed((self, parameters), || self.pack(node.cpu(), given, order));
        taken.iter().flatten().for_each(|it| it.source.release_pages());
        Ok(Some(packed))
    }

    /// The bytes or the floats that one column's zero points take.
    fn zeros_len(self) -> usize {
        if self.packs_zeros {
            (self.format.blocks() * self.format.bits).div_ceil(8)
        } else {
            self.format.blocks()
        }
    }

    /// Exporters have written each of them flat, too.
    fn check_weights(self, shapes: [Option<&[usize]>; 4]) -> Result<()> {
        let (BlockFormat { depth, columns, block, .. }, blocks) = (self.format, self.format.blocks());
        let needed: [(&str, &[usize]); 3] = [
            ("B", &[columns, blocks, self.format.block_bytes()]),
            ("scales", &[columns, blocks]),
            ("zero_points", &[columns, self.zeros_len()]),
        ];
        for ((name, needed), shape) in needed.into_iter().zip(shapes).filter_map(|(a, b)| Some((a, b?))) {
            ensure!(
                element_count(shape) == element_count(needed) && (shape.len() < 2 || shape[0] == columns),
                "{name} is {shape:?}, but weights of [{depth}, {columns}] in blocks of {block} need {needed:?}"
            );
        }
        match shapes[3] {
            Some(shape) if shape != [depth] && shape != [blocks * block] => {
                bail!("g_idx is {shape:?}, but K is {depth}")
            }
            _ => Ok(()),
        }
    }

    fn check_bias(self, shape: &[usize]) -> Result<()> {
        ensure!(shape == [self.format.columns], "the bias is {shape:?}, but N is {}", self.format.columns);
        Ok(())
    }

    /// The steps sorted by their blocks, unless they are so already.
    fn order(self, cpu: &Cpu, blocks: Option<Unpacked>) -> Result<Option<Vec<usize>>> {
        let Some(blocks) = blocks.map(|blocks| blocks.values::<i64>(cpu)) else { return Ok(None) };
        let (mut order, size) = (halt::collected(0..self.format.depth), self.format.block);
        order.sort_by_key(|&step| blocks[step]);
        ensure_supported!(
            order.iter().enumerate().all(|(place, &step)| blocks[step] == (place / size) as i64),
            "g_idx must give {size} inputs to each block in turn, and the rest to the last"
        );
        Ok((!order.is_sorted()).then_some(order))
    }

    fn pack(self, cpu: &Cpu, given: [Option<Unpacked>; 4], order: Option<Vec<usize>>) -> Packed {
        let [Some(codes), Some(scales), zeros, _] = given else { unreachable!("the schema requires them") };
        let (format, codes) = (self.format, codes.data.bytes());
        let zeros = zeros.map(|zeros| match self.packs_zeros {
            true => {
                let mut values = halt::room(format.columns * format.blocks());
                for column in zeros.data.bytes().chunks(self.zeros_len()) {
                    values.extend((0..format.blocks()).map(|it| f32::from(code_at(column, format.bits, it))));
                }
                values
            }
            false => zeros.values(cpu),
        });
        let reordered = order.as_ref().map(|order| reordered(format, codes, order));
        let codes = reordered.as_deref().unwrap_or(codes);
        let blocks = PackedBlocks::new(cpu, self.dtype, format, codes, &scales.values(cpu), zeros.as_deref());
        Packed { blocks: blocks.into(), order }
    }

    /// An ordinary product, which fuses as one.
    fn trace(self, tracer: &mut Tracer, weights: &Arc<PackedBlocks>) -> Result<Outputs> {
        let shapes = [tracer.shape(0), &fixed(&[self.format.depth, self.format.columns])];
        let ProductShape { shape, sizes: [products, rows, depth, columns], matrices } =
            ProductShape::new(tracer.symbols, shapes, [false; 2])?;
        let bias = tracer.constant(BIAS);
        bias.iter().try_for_each(|bias| self.check_bias(bias.shape()))?;
        let bias = bias.map_or(vec![0.0], |bias| read(tracer.cpu, bias.data()).into_owned());
        let epilogue = Epilogue::affine(1.0, bias).for_channels(self.format.columns);
        let (left, right) = (tracer.buffer(0, Layout::Plain)?, Arc::new(Form::Blocks(weights.clone())));
        let product = MatMul {
            left,
            right: Weights::Packed(right),
            products,
            rows,
            depth,
            columns,
            matrices,
            epilogue,
        };
        tracer.step(Op::MatMul(product.into()), &[shape], Layout::Plain)
    }

    /// Packs the weights at each run, unless they are `constant`. Codes that are `in_file` are no input.
    fn routine(self, site: &Site, constant: Option<Arc<Packed>>, in_file: Option<Tensor>) -> Result<Routine> {
        let BlockFormat { depth, columns, .. } = self.format;
        let (shape, _) = ProductShape::fixed([site.shape(0), &[depth, columns]], [false; 2])?;
        site.optional(BIAS).map(|bias| self.check_bias(&bias.shape)).transpose()?;
        // Empty codes stand for a layer that is left out.
        let is_omitted = site.optional(1).is_some_and(|codes| codes.len() == 0);
        if !is_omitted {
            let mut shapes = WEIGHTS.map(|index| Some(&site.optional(index)?.shape[..]));
            shapes[0] = in_file.as_ref().map(Tensor::shape).or(shapes[0]);
            self.check_weights(shapes)?;
        }
        let flops =
            (site.input(0).len() as u64).saturating_mul(if is_omitted { 0 } else { 2 * columns as u64 });
        let routine = Routine::new([shape], move |io| {
            let mut given = WEIGHTS.map(|index| io.optional_input(index));
            given[0] = in_file.as_ref().map(Tensor::data).or(given[0]);
            let given = given.map(|data| data.map(|data| Unpacked { data, dtype: data.dtype() }));
            let packed = match &constant {
                Some(packed) => packed,
                None if is_omitted => {
                    let nothing = BlockFormat { depth: 0, ..self.format };
                    let blocks = PackedBlocks::new(io.cpu, self.dtype, nothing, &[], &[], None).into();
                    &Packed { blocks, order: None }
                }
                None => &self.pack(io.cpu, given, self.order(io.cpu, given[3])?),
            };
            in_file.iter().for_each(Tensor::release_pages);
            packed.multiply(io);
            Ok(())
        });
        Ok(Routine { flops, ..routine })
    }
}

impl Packed {
    fn multiply(&self, io: &mut Io) {
        let (cpu, output, BlockFormat { depth, columns, .. }) = (io.cpu, io.output(0), self.blocks.format());
        let rows = output.len() / columns;
        let bias =
            io.optional_input(BIAS).map_or_else(|| halt::filled(0.0, columns).into(), |it| read(cpu, it));
        let (left, ones) = (io.input(0).range(0..rows * depth), halt::filled(1.0, columns));
        let epilogue = epilogue::Epilogue::affine(&ones, &bias);
        match &self.order {
            None => self.blocks.multiply(cpu, left, rows, epilogue, output),
            Some(order) => Scratch::with(left.dtype(), left.len(), |mut ordered| {
                take(cpu, left, depth, 1, order, ordered.reborrow());
                self.blocks.multiply(cpu, ordered.as_slice(), rows, epilogue, output);
            }),
        }
    }
}

/// The codes with each column's steps in `order`.
fn reordered(format: BlockFormat, codes: &[u8], order: &[usize]) -> Vec<u8> {
    let (mut all, len, bits) = (halt::filled(0, codes.len()), codes.len() / format.columns, format.bits);
    for (target, source) in all.chunks_mut(len).zip(codes.chunks(len)) {
        halt::checkpoint();
        for (place, &step) in order.iter().enumerate() {
            target[place * bits / 8] |= code_at(source, bits, step) << (place * bits % 8);
        }
    }
    all
}
