//! Reasoning about strided views, so that a kernel can read or write through one in place of a copy.

use halfwise_kernels::strided;

use super::len::{Len, Lengths, volume};
use super::symbols::Symbols;

/// Where the elements of a dense output are found in an input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    offset: Len,
    /// Each length and stride, outermost first. None is 1 long, and neighbours are merged wherever they can be.
    axes: Vec<(Len, Len)>,
}

/// Where each matrix of a batch lies.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrices {
    /// The first element of each.
    pub origins: View,
    pub row_stride: Len,
    pub column_stride: Len,
}

/// The elements between neighbours along each axis of a row-major array.
pub fn dense_strides(shape: &[Len]) -> Vec<Len> {
    let mut strides = vec![Len::ONE; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * &shape[axis];
    }
    strides
}

impl View {
    /// Takes the first element's index, and the length and input stride of each output axis.
    /// A stride may be zero or negative, but has the same sign in every run.
    pub fn new(offset: Len, axes: impl IntoIterator<Item = (Len, Len)>) -> Self {
        let mut merged: Vec<(Len, Len)> = Vec::new();
        for (len, stride) in axes.into_iter().filter(|(len, _)| *len != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == &stride * &len => *outer = (&outer.0 * len, stride),
                _ => merged.push((len, stride)),
            }
        }
        Self { offset, axes: merged }
    }

    /// The first `len` elements, in order.
    pub fn dense(len: Len) -> Self {
        Self::new(Len::ZERO, [(len, Len::ONE)])
    }

    /// The view that repeats a dense array of `shape` to fill `target`, to which it broadcasts.
    pub fn broadcast(shape: &[Len], target: &[Len]) -> Self {
        let own = shape.iter().zip(dense_strides(shape));
        let own = own.map(|(len, stride)| if *len == 1 { Len::ZERO } else { stride });
        let strides = std::iter::repeat_n(Len::ZERO, target.len() - shape.len()).chain(own);
        Self::new(Len::ZERO, target.iter().cloned().zip(strides))
    }

    pub fn offset(&self) -> &Len {
        &self.offset
    }

    pub fn axes(&self) -> &[(Len, Len)] {
        &self.axes
    }

    /// The number of elements that it picks.
    pub fn volume(&self) -> Len {
        volume(self.axes.iter().map(|(len, _)| len))
    }

    /// Whether it is the start of the input, in order.
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && self.axes.len() <= 1 && self.axes.iter().all(|(_, stride)| *stride == 1)
    }

    /// Whether it picks the same elements as `other`.
    pub fn is(&self, other: &Self, symbols: &Symbols) -> bool {
        let same =
            |(a, b): (&(Len, Len), &(Len, Len))| symbols.equal(&a.1, &b.1) && symbols.equal(&a.0, &b.0);
        self.axes.len() == other.axes.len()
            && symbols.equal(&self.offset, &other.offset)
            && self.axes.iter().zip(&other.axes).all(same)
    }

    pub fn bind(&self, lengths: &Lengths) -> strided::View {
        let axes = self.axes.iter().map(|(len, stride)| (len.bind(lengths), stride.bind(lengths) as isize));
        strided::View::new(self.offset.bind(lengths), axes)
    }

    /// The index of each element that it picks, unless those vary.
    pub(crate) fn picks(&self) -> Option<Vec<usize>> {
        self.axes.iter().try_fold(vec![self.offset.fixed()? as usize], |starts, (len, stride)| {
            let (len, stride) = (len.fixed()?, stride.fixed()?);
            let run = |start: usize| (0..len).map(move |step| (start as i64 + step * stride) as usize);
            Some(starts.into_iter().flat_map(run).collect())
        })
    }

    /// The one view that picks what this one would pick from the output of `source`, if there is one.
    pub fn through(&self, source: &Self, symbols: &Symbols) -> Option<Self> {
        let (own, source) = (self.canonical(symbols), &source.canonical(symbols));
        (own.volume() != 0).then_some(())?;
        // An index into the source's output has a digit for each of its axes. Stepping along one of
        // our axes is a fixed stride in the source's input for as long as no digit carries.
        let spans = source.spans();
        let (mut rest, mut offset, mut greatest) = (own.offset, source.offset.clone(), Vec::new());
        for (span, (_, stride)) in spans.iter().zip(&source.axes) {
            let digit = symbols.quotient(&rest, span);
            (rest, offset) = (rest - &digit * span, offset + &digit * stride);
            greatest.push(digit);
        }
        let mut axes = Vec::new();
        for (mut len, mut stride) in own.axes.into_iter().rev() {
            (stride.example() >= 0).then_some(())?;
            while len != 1 && stride != 0 {
                let (digit, step) =
                    (0..).zip(&spans).find_map(|(at, it)| Some((at, stride.divided_by(it)?)))?;
                let (radix, source_stride) = &source.axes[digit];
                let reach = |taken: &Len| &greatest[digit] + &step * (taken - 1);
                let taken =
                    if symbols.less(&reach(&len), radix) { len.clone() } else { radix.divided_by(&step)? };
                (taken != 1 && symbols.less(&reach(&taken), radix)).then_some(())?;
                greatest[digit] = reach(&taken);
                (len, stride) = (len.divided_by(&taken)?, stride * &taken);
                axes.push((taken, step * source_stride));
            }
            axes.push((len, Len::ZERO));
        }
        Some(Self::new(offset, axes.into_iter().rev()))
    }

    /// Where each input element goes, if the view takes each of the first so many exactly once.
    pub fn inverse(&self) -> Option<Self> {
        let mut axes: Vec<(&(Len, Len), Len)> = self.axes.iter().zip(self.spans()).collect();
        // The example only suggests the order. Being dense in it holds for every run.
        axes.sort_by_key(|((_, stride), _)| std::cmp::Reverse(stride.example()));
        let in_order = Self::new(self.offset.clone(), axes.iter().map(|&(axis, _)| axis.clone()));
        let inverted = axes.into_iter().map(|((len, _), span)| (len.clone(), span));
        in_order.is_dense().then(|| Self::new(Len::ZERO, inverted))
    }

    /// The view's output as a batch of matrices that are not empty, if each has fixed strides.
    pub fn matrices(&self, [rows, columns]: [&Len; 2], symbols: &Symbols) -> Option<Matrices> {
        let mut axes = self.canonical(symbols).axes;
        let mut split_off = |len: &Len| {
            let len = &symbols.canonical(len);
            axes.retain(|(len, _)| *len != 1);
            if *len == 1 {
                return Some(Len::ONE);
            }
            let (whole, stride) = axes.pop().filter(|(_, stride)| stride.example() >= 0)?;
            let rest = whole.divided_by(len).or_else(|| symbols.equal(&whole, len).then_some(Len::ONE))?;
            axes.push((rest, &stride * len));
            Some(stride)
        };
        let (column_stride, row_stride) = (split_off(columns)?, split_off(rows)?);
        Some(Matrices { origins: Self::new(self.offset.clone(), axes), row_stride, column_stride })
    }

    fn canonical(&self, symbols: &Symbols) -> Self {
        let axes = self.axes.iter().map(|(len, stride)| (symbols.canonical(len), symbols.canonical(stride)));
        Self::new(symbols.canonical(&self.offset), axes)
    }

    /// The output elements between neighbours along each axis.
    fn spans(&self) -> Vec<Len> {
        dense_strides(&Vec::from_iter(self.axes.iter().map(|(len, _)| len.clone())))
    }
}

impl Matrices {
    pub fn transposed(&self) -> Self {
        let Self { origins, row_stride, column_stride } = self.clone();
        Self { origins, row_stride: column_stride, column_stride: row_stride }
    }

    /// Whether rows or columns lie together, as the kernels need.
    pub fn has_unit_stride(&self) -> bool {
        self.row_stride == 1 || self.column_stride == 1
    }

    /// Whether the batch repeats one matrix.
    pub fn is_one_matrix(&self) -> bool {
        self.origins.axes.iter().all(|(_, stride)| *stride == 0)
    }

    /// The first of them alone.
    pub fn first(&self) -> Self {
        Self { origins: View::new(self.origins.offset.clone(), []), ..self.clone() }
    }

    /// The view that makes a dense batch of matrices of this size.
    pub fn view(&self, [rows, columns]: [&Len; 2]) -> View {
        let matrix = [(rows.clone(), self.row_stride.clone()), (columns.clone(), self.column_stride.clone())];
        View::new(self.origins.offset.clone(), self.origins.axes.iter().cloned().chain(matrix))
    }

    pub fn bind(&self, lengths: &Lengths) -> strided::Matrices {
        let [row_stride, column_stride] = [&self.row_stride, &self.column_stride].map(|it| it.bind(lengths));
        strided::Matrices { origins: self.origins.bind(lengths), row_stride, column_stride }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Factors `lens` into axes in some order, and then permutes, slices and repeats those.
    fn random_view(random: &mut Rng, mut lens: Vec<Len>) -> (View, Vec<Len>) {
        let (mut offset, mut stride, mut axes) = (Len::ZERO, Len::ONE, Vec::new());
        random.shuffle(&mut lens);
        for whole in lens {
            let start = i32::from(random.u8(..6) == 0);
            axes.insert(random.usize(..=axes.len()), (&whole - start, stride.clone()));
            (offset, stride) = (offset + &stride * start, stride * whole);
        }
        if random.u8(..5) == 0 {
            axes.insert(random.usize(..=axes.len()), (2.into(), Len::ZERO));
        }
        (View::new(offset, axes.clone()), axes.into_iter().map(|(len, _)| len).collect())
    }

    fn picks(view: &View, lengths: &Lengths) -> Vec<usize> {
        let bound = |len: &Len| Len::from(len.bind(lengths));
        View::new(bound(&view.offset), view.axes.iter().map(|(a, b)| (bound(a), bound(b)))).picks().unwrap()
    }

    #[test]
    fn derived_views_pick_the_same_elements_in_every_run_that_they_serve() {
        let (mut random, mut found) = (Rng::with_seed(3), [0; 3]);
        for _ in 0..3000 {
            let symbols = Symbols::default();
            let [a, b] = [3, 4].map(|example| symbols.define(example));
            let (source, lens) = random_view(&mut random, vec![a, b.clone(), 2.into(), 3.into()]);
            let (view, _) = random_view(&mut random, lens);
            let both = view.through(&source, &symbols);
            let matrices = source.matrices([&b, &2.into()], &symbols);
            let mut lengths = Lengths::from(vec![random.i64(3..6), random.i64(3..6)]);
            if !symbols.take_clauses().iter().all(|clause| clause.follow(&mut lengths)) {
                continue;
            }
            let (first, second) = (picks(&source, &lengths), picks(&view, &lengths));
            if let Some(both) = both {
                assert_eq!(picks(&both, &lengths), Vec::from_iter(second.iter().map(|&index| first[index])));
                found[0] += 1;
            }
            if let Some(inverse) = source.inverse() {
                assert!(picks(&inverse, &lengths).into_iter().map(|index| first[index]).eq(0..first.len()));
                found[1] += 1;
            }
            if let Some(matrices) = matrices {
                assert_eq!(picks(&matrices.view([&b, &2.into()]), &lengths), first);
                found[2] += 1;
            }
        }
        assert!(found.iter().all(|&count| count > 100), "{found:?}");
    }
}
