//! Lengths that may vary from run to run.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

/// An integer that is a polynomial in symbols, such as `768·batch·tokens`.
///
/// It also knows its value in the example: the input shapes with which it was traced. Two are equal if they
/// are the same polynomial. [`Symbols`](super::Symbols) compares their values. Arithmetic wraps, as int64 does.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Len {
    example: i64,
    /// Absent if it is fixed. The term of the highest degree comes last.
    terms: Option<Arc<[Term]>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Term {
    factor: i64,
    /// In order, each as often as its power.
    symbols: SmallVec<[u32; 4]>,
}

/// The value of each symbol in one run.
#[derive(Debug, Default)]
pub struct Lengths {
    pub(crate) values: Vec<i64>,
    was_consulted: AtomicBool,
}

impl Len {
    pub const ZERO: Self = Self { example: 0, terms: None };
    pub const ONE: Self = Self { example: 1, terms: None };

    pub(super) fn symbol(number: usize, example: i64) -> Self {
        Self { example, terms: Some([Term { factor: 1, symbols: [number as u32][..].into() }].into()) }
    }

    /// Its value in the example. A choice that depends on this must be made through `Symbols`.
    pub fn example(&self) -> i64 {
        self.example
    }

    /// Its value, if that is the same in every run.
    pub fn fixed(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.example)
    }

    pub fn bind(&self, lengths: &Lengths) -> usize {
        let Some(terms) = &self.terms else { return self.example as usize };
        let value = |term: &Term| term.values(lengths).fold(term.factor, i64::wrapping_mul);
        terms.iter().map(value).fold(0, i64::wrapping_add) as usize
    }

    /// Its value, unless computing that overflows.
    pub(super) fn checked(&self, lengths: &Lengths) -> Option<i64> {
        let Some(terms) = &self.terms else { return Some(self.example) };
        terms.iter().try_fold(0i64, |sum, term| {
            sum.checked_add(term.values(lengths).try_fold(term.factor, i64::checked_mul)?)
        })
    }

    /// The polynomial that gives `self` when multiplied by `divisor`, if there is one.
    pub fn divided_by(&self, divisor: &Self) -> Option<Self> {
        (self.example.checked_rem(divisor.example)? == 0).then_some(())?;
        let example = self.example / divisor.example;
        if self.terms.is_none() && divisor.terms.is_none() {
            return Some(example.into());
        }
        let (divisor, mut rest, mut quotient) = (divisor.to_terms(), self.to_terms(), Vec::new());
        while let Some(leading) = rest.last() {
            let term = leading.over(divisor.last()?)?;
            let negated = Term { factor: term.factor.checked_neg()?, ..term.clone() };
            rest = collected(rest.into_iter().chain(divisor.iter().map(|it| it.times(&negated))));
            quotient.push(term);
        }
        Some(Self::from_terms(example, quotient))
    }

    /// Its number, if it is a symbol and no more.
    pub(super) fn as_symbol(&self) -> Option<u32> {
        let [Term { factor: 1, symbols }] = self.terms.as_deref()? else { return None };
        if let [symbol] = symbols[..] { Some(symbol) } else { None }
    }

    /// The same with what `replacement` gives in place of some symbols, which it must equal.
    pub(super) fn replacing(&self, replacement: impl Fn(u32) -> Option<Self>) -> Self {
        let Some(terms) = &self.terms else { return self.clone() };
        let factor = |&symbol: &u32| replacement(symbol).unwrap_or_else(|| Self::symbol(symbol as usize, 0));
        let term = |term: &Term| term.symbols.iter().map(factor).fold(Self::from(term.factor), Self::mul);
        Self { example: self.example, ..terms.iter().map(term).fold(Self::ZERO, Self::add) }
    }

    /// How many factors it has when it is written out.
    pub(super) fn complexity(&self) -> usize {
        self.terms.as_deref().unwrap_or_default().iter().map(|term| term.symbols.len().max(1)).sum()
    }

    fn to_terms(&self) -> Vec<Term> {
        match &self.terms {
            Some(terms) => terms.to_vec(),
            None => collected([Term { factor: self.example, symbols: SmallVec::new() }]),
        }
    }

    fn from_terms(example: i64, terms: impl IntoIterator<Item = Term>) -> Self {
        let terms = collected(terms);
        let varies = terms.last().is_some_and(|term| !term.symbols.is_empty());
        Self { example, terms: varies.then(|| terms.into()) }
    }

    #[inline(never)]
    fn plus(&self, other: &Self) -> Self {
        let example = self.example.wrapping_add(other.example);
        match (self.fixed(), other.fixed()) {
            (Some(_), Some(_)) => example.into(),
            (_, Some(0)) => self.clone(),
            _ => Self::from_terms(example, self.to_terms().into_iter().chain(other.to_terms())),
        }
    }

    #[inline(never)]
    fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&Self::from(-1)))
    }

    #[inline(never)]
    fn times(&self, other: &Self) -> Self {
        let example = self.example.wrapping_mul(other.example);
        match (self.fixed(), other.fixed()) {
            (Some(_), Some(_)) => example.into(),
            (_, Some(1)) => self.clone(),
            (Some(1), _) => other.clone(),
            _ => {
                let (left, right) = (self.to_terms(), other.to_terms());
                Self::from_terms(example, left.iter().flat_map(|a| right.iter().map(|b| a.times(b))))
            }
        }
    }
}

/// The terms in order, with like ones added up and zeros left out.
fn collected(terms: impl IntoIterator<Item = Term>) -> Vec<Term> {
    let mut terms: Vec<Term> = terms.into_iter().collect();
    terms.sort_by(|a, b| (a.symbols.len(), &a.symbols).cmp(&(b.symbols.len(), &b.symbols)));
    terms.dedup_by(|next, kept| {
        let is_alike = next.symbols == kept.symbols;
        kept.factor = kept.factor.wrapping_add(if is_alike { next.factor } else { 0 });
        is_alike
    });
    terms.retain(|term| term.factor != 0);
    terms
}

impl Term {
    fn values(&self, lengths: &Lengths) -> impl Iterator<Item = i64> {
        lengths.was_consulted.store(true, Relaxed);
        self.symbols.iter().map(|&symbol| lengths.values[symbol as usize])
    }

    fn times(&self, other: &Self) -> Self {
        let mut symbols: SmallVec<_> = self.symbols.iter().chain(&other.symbols).copied().collect();
        symbols.sort_unstable();
        Self { factor: self.factor.wrapping_mul(other.factor), symbols }
    }

    fn over(&self, divisor: &Self) -> Option<Self> {
        let mut symbols = self.symbols.clone();
        for symbol in &divisor.symbols {
            symbols.remove(symbols.binary_search(symbol).ok()?);
        }
        (self.factor.checked_rem(divisor.factor)? == 0)
            .then(|| Self { factor: self.factor / divisor.factor, symbols })
    }
}

impl From<Vec<i64>> for Lengths {
    fn from(values: Vec<i64>) -> Self {
        Self { values, ..Self::default() }
    }
}

impl Lengths {
    /// Gives every symbol of `lens` the same value, if each of those is a number or just a symbol.
    pub(crate) fn uniform(value: i64, lens: &[Len]) -> Option<Self> {
        let mut varying = lens.iter().filter(|len| len.fixed().is_none());
        let last = varying.try_fold(0, |last, len| Some(len.as_symbol()?.max(last)))?;
        Some(vec![value; last as usize + 1].into())
    }

    /// The result of `work`, and whether that bound a length that varies. No other thread may be binding meanwhile.
    pub(crate) fn noting_use<R>(&self, work: impl FnOnce() -> R) -> (R, bool) {
        self.was_consulted.store(false, Relaxed);
        (work(), self.was_consulted.load(Relaxed))
    }

    pub fn of(&self, lens: &[Len]) -> Vec<usize> {
        lens.iter().map(|len| len.bind(self)).collect()
    }
}

/// The number of elements in a shape.
pub fn volume<'a>(lens: impl IntoIterator<Item = &'a Len>) -> Len {
    lens.into_iter().fold(Len::ONE, |product, len| product.times(len))
}

/// A shape as it is in the example.
pub fn examples(lens: &[Len]) -> Vec<usize> {
    lens.iter().map(|len| len.example as usize).collect()
}

/// A shape that never varies.
pub fn fixed(lens: &[usize]) -> Vec<Len> {
    lens.iter().map(|&len| len.into()).collect()
}

macro_rules! from_integers {
    ($($type:ty),*) => {$(
        impl From<$type> for Len {
            fn from(value: $type) -> Self {
                Self { example: value as i64, terms: None }
            }
        }
    )*};
}

from_integers!(i32, i64, usize);

impl From<&Len> for Len {
    fn from(len: &Len) -> Self {
        len.clone()
    }
}

impl PartialEq<i64> for Len {
    fn eq(&self, value: &i64) -> bool {
        self.fixed() == Some(*value)
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident => $function:ident),*) => {$(
        operators!(Len, $trait::$method => $function);
        operators!(&Len, $trait::$method => $function);
    )*};
    ($left:ty, $trait:ident::$method:ident => $function:ident) => {
        impl<T: Into<Len>> $trait<T> for $left {
            type Output = Len;

            fn $method(self, other: T) -> Len {
                self.$function(&other.into())
            }
        }
    };
}

operators!(Add::add => plus, Sub::sub => minus, Mul::mul => times);

/// The example's value, since an error is about the shapes that were fed.
impl fmt::Debug for Len {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.example.fmt(f)
    }
}

impl fmt::Display for Len {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(terms) = &self.terms else { return self.example.fmt(f) };
        let term = |Term { factor, symbols }: &Term| {
            let factor = (*factor != 1 || symbols.is_empty()).then(|| factor.to_string());
            Vec::from_iter(factor.into_iter().chain(symbols.iter().map(|it| format!("s{it}")))).join("*")
        };
        f.write_str(
            &Vec::from_iter(terms.iter().rev().map(term)).join("+").replace("+-1*", "-").replace("+-", "-"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_polynomials_are_equal_however_they_are_made() {
        let [a, b] = [Len::symbol(0, 5), Len::symbol(1, 7)];
        let product = (&a + 1) * (&b - 2) * 3;
        assert_eq!(product, &b * &a * 3 + &b * 3 - &a * 6 - 6);
        assert_eq!((product.to_string().as_str(), product.example()), ("3*s0*s1+3*s1-6*s0-6", 90));
        assert_eq!(product.bind(&Lengths::from(vec![10, 4])), 66);
        assert_eq!((&a + &b - &a - &b + 4).fixed(), Some(4));
    }

    #[test]
    fn only_what_divides_in_every_run_is_divided() {
        let [a, b] = [Len::symbol(0, 4), Len::symbol(1, 10)];
        assert_eq!(((&a + 1) * &b * 64).divided_by(&(&a * 2 + 2)), Some(&b * 32));
        assert_eq!(Len::ZERO.divided_by(&a), Some(Len::ZERO));
        assert_eq!(
            [a.divided_by(&2.into()), b.divided_by(&(&a + 1)), a.divided_by(&Len::ZERO)],
            [None, None, None]
        );
    }

    #[test]
    fn an_overflow_is_seen() {
        let square = Len::symbol(0, 2) * Len::symbol(0, 2);
        assert_eq!([3, 1 << 32].map(|value| square.checked(&Lengths::from(vec![value]))), [Some(9), None]);
    }
}
