//! NumPy's broadcasting.

use halfwise_kernels::binary::Broadcast;

use crate::Result;
use crate::ir::{Description, IntegerFunction, Len, Lengths, Op, Operand, Symbols, View, examples, fixed};
use crate::operator::{Io, Layout, Operator, Outputs, Routine, Site, Traced, Tracer};

/// Shapes that are broadcast together.
pub struct Aligned {
    pub shape: Vec<Len>,
    /// Each of them with as many axes, and with the very lengths of `shape` where it does not repeat.
    pub own: Vec<Vec<Len>>,
}

impl Aligned {
    pub fn new(symbols: &Symbols, shapes: &[&[Len]]) -> Option<Self> {
        let mut shape = vec![Len::ONE; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
        for own in shapes {
            for (common, len) in shape.iter_mut().rev().zip(own.iter().rev()).filter(|(_, len)| **len != 1) {
                *common = if *common == 1 { len.clone() } else { symbols.unify(common, len)? };
            }
        }
        let padded = |own: &&[Len]| {
            let lens = std::iter::repeat_n(&Len::ONE, shape.len() - own.len()).chain(*own);
            lens.zip(&shape).map(|(len, common)| if *len == 1 { len } else { common }.clone()).collect()
        };
        Some(Self { own: shapes.iter().map(padded).collect(), shape })
    }

    /// The inputs of an elementwise operator, and the layout of the largest.
    fn inputs(symbols: &Symbols, inputs: &[(&[Len], Layout)]) -> Result<(Self, Layout)> {
        let shapes = Vec::from_iter(inputs.iter().map(|input| input.0));
        let Some(aligned) = Self::new(symbols, &shapes) else {
            let shapes = Vec::from_iter(shapes.iter().map(|shape| format!("{shape:?}")));
            bail!("the shapes {} cannot be broadcast together", shapes.join(" and "))
        };
        let size = |(shape, layout): &&(&[Len], Layout)| {
            (shape.len(), shape.iter().filter(|len| **len != 1).count(), *layout == Layout::ChannelsLast)
        };
        Ok((aligned, inputs.iter().max_by_key(size).map_or(Layout::Plain, |input| input.1)))
    }
}

/// Adds the step that `op` makes of `values` as operands and of their common shape in memory.
pub fn elementwise<const N: usize>(
    tracer: &mut Tracer,
    values: [&Traced; N],
    op: impl FnOnce([Operand; N], Vec<Len>) -> Op,
) -> Result<Outputs> {
    let (Aligned { shape, own }, layout) =
        Aligned::inputs(tracer.symbols, &values.map(|it| (&it.shape[..], it.layout)))?;
    let mut buffers = [0; N];
    for (buffer, value) in buffers.iter_mut().zip(values) {
        *buffer = tracer.broadcast_buffer(value, layout, shape.len())?;
    }
    let operands =
        std::array::from_fn(|index| Operand { buffer: buffers[index], shape: layout.arrange(&own[index]) });
    tracer.step(op(operands, layout.arrange(&shape)), &[shape], layout)
}

/// The routine that runs `run` on all of a node's inputs, broadcast together.
pub fn broadcasting(
    site: &Site,
    run: impl Fn(&mut Io, &Broadcast) -> Result<()> + Send + Sync + 'static,
) -> Result<Routine> {
    let (shape, layout, walk) = walk(site)?;
    Ok(Routine::new([shape], move |io| run(io, &walk)).in_layout(layout, 0..site.inputs.len()))
}

/// The output's shape and layout, and where each of its elements finds its inputs.
fn walk(site: &Site) -> Result<(Vec<usize>, Layout, Broadcast)> {
    let inputs =
        Vec::from_iter(site.inputs.iter().flatten().map(|input| (fixed(&input.shape), input.layout)));
    let inputs = Vec::from_iter(inputs.iter().map(|(shape, layout)| (&shape[..], *layout)));
    let (Aligned { shape, own }, layout) = Aligned::inputs(&Symbols::default(), &inputs)?;
    let stored = Vec::from_iter(own.iter().map(|shape| layout.arrange(&examples(shape))));
    let Some(walk) = Broadcast::new(&Vec::from_iter(stored.iter().map(Vec::as_slice))) else {
        bail!("a result of the shape {shape:?} does not fit in memory")
    };
    Ok((examples(&shape), layout, walk))
}

/// An operator whose inputs are all broadcast together.
pub fn broadcast(
    run: impl Fn(&mut Io, &Broadcast) -> Result<()> + Copy + Send + Sync + 'static,
) -> Result<Operator> {
    broadcast_as(None, run)
}

/// A routine whose output has the shape and layout of the first input.
pub fn in_any_layout(site: &Site, run: impl Fn(&mut Io) + Send + Sync + 'static) -> Routine {
    let input = site.input(0);
    Routine::new([&input.shape], move |io| {
        run(io);
        Ok(())
    })
    .in_layout(input.layout, [0])
}

/// Says that an elementwise routine computes `function`, if its inputs are integers or bools.
pub fn on_integers(site: &Site, routine: Routine, function: Option<IntegerFunction>) -> Routine {
    let Some(function) = function.filter(|_| !site.input(0).dtype.is_float()) else { return routine };
    let shapes = Vec::from_iter(site.inputs.iter().flatten().map(|input| input.shape.clone()));
    let (whole, layout) = (routine.shapes[0].clone(), routine.layout);
    routine.described(move || {
        let view = |own: &Vec<usize>| {
            let own = [&vec![1; whole.len() - own.len()][..], own].concat();
            let [own, whole] = [&own, &whole].map(|shape| fixed(&layout.arrange(shape)));
            View::broadcast(&own, &whole).bind(&Lengths::default())
        };
        Description::Elementwise(function, shapes.iter().map(view).collect())
    })
}

/// Like [`broadcast`], for an operator that is `function` [on integers](on_integers).
pub fn broadcast_as(
    function: Option<IntegerFunction>,
    run: impl Fn(&mut Io, &Broadcast) -> Result<()> + Copy + Send + Sync + 'static,
) -> Result<Operator> {
    Operator::opaque(move |site| Ok(on_integers(site, broadcasting(site, run)?, function)))
}

/// How an operand, which `name` is for in an error, is repeated to fill `target`. It is the first of the two.
pub fn broadcast_to(name: &str, shape: &[usize], target: &[usize]) -> Result<Broadcast> {
    match Broadcast::new(&[shape, target]).filter(|walk| walk.shape() == target) {
        Some(walk) => Ok(walk),
        None => bail!("the {name} {shape:?} cannot be broadcast to {target:?}"),
    }
}

/// Fails unless an operand, which `name` is for in an error, can be repeated to fill `target`.
pub fn check_fills(symbols: &Symbols, name: &str, shape: &[Len], target: &[Len]) -> Result<()> {
    let mut pairs = shape.iter().rev().zip(target.iter().rev());
    let fills = shape.len() <= target.len() && pairs.all(|(own, len)| *own == 1 || symbols.equal(own, len));
    ensure!(fills, "the {name} {shape:?} cannot be broadcast to {target:?}");
    Ok(())
}
