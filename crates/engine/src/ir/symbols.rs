//! Choices that depend on lengths, and what they assume.
//!
//! A question such as "is this axis 1 long?" is answered for the example, and the answer is written down. The
//! steps then serve every run in which all answers are the same. Both yes and no are written down, so a
//! run gets the same steps, and the same bits, whichever shapes came before it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use super::len::{Len, Lengths};

/// Beyond these, multiplying out a shape could take a hostile model's word for how long it takes.
const MAX_COMPLEXITY: usize = 4;
const MAX_VARYING_AXES: usize = 6;

/// One line of what must be done and checked to bind lengths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Clause {
    /// The next symbol is this quotient, rounded down.
    Quotient(Len, Len),
    Equal(Len, Len, bool),
    Less(Len, Len, bool),
}

impl Clause {
    /// Defines its symbol, or checks its assumption. Says whether the run is still like the example.
    pub(crate) fn follow(&self, lengths: &mut Lengths) -> bool {
        let (Self::Quotient(left, right) | Self::Equal(left, right, _) | Self::Less(left, right, _)) = self;
        let values = left.checked(lengths).zip(right.checked(lengths));
        match *self {
            Self::Quotient(..) => {
                lengths.values.push(floor_quotient(left.bind(lengths) as i64, right.bind(lengths) as i64));
                values.is_some()
            }
            Self::Equal(.., answer) => values.is_some_and(|(left, right)| (left == right) == answer),
            Self::Less(.., answer) => values.is_some_and(|(left, right)| (left < right) == answer),
        }
    }
}

fn floor_quotient(dividend: i64, divisor: i64) -> i64 {
    dividend.checked_div_euclid(divisor).unwrap_or(0)
}

/// The symbols of one trace, and the answers that were given about them.
#[derive(Default)]
pub struct Symbols(RefCell<Table>);

#[derive(Default)]
struct Table {
    count: usize,
    /// Those that were not yet taken.
    clauses: Vec<Clause>,
    answered: HashSet<Clause>,
    quotients: HashMap<(Len, Len), Len>,
    /// The symbols that were found to equal a number or an older symbol.
    synonyms: HashMap<u32, Len>,
}

impl Symbols {
    /// A new symbol. Whoever binds lengths must give its value after the clauses so far.
    pub(crate) fn define(&self, example: i64) -> Len {
        let count = &mut self.0.borrow_mut().count;
        *count += 1;
        Len::symbol(*count - 1, example)
    }

    pub(crate) fn take_clauses(&self) -> Vec<Clause> {
        std::mem::take(&mut self.0.borrow_mut().clauses)
    }

    pub fn equal(&self, left: &Len, right: &Len) -> bool {
        let is_equal = self.answer(left, right, left.example() == right.example(), Clause::Equal);
        if is_equal && left != right {
            let mut pair = [left, right].map(|len| self.canonical(len));
            if pair[0].as_symbol() > pair[1].as_symbol() {
                pair.reverse();
            }
            if let Some(newer) = pair[1].as_symbol().filter(|_| pair[0] != pair[1])
                && (pair[0].fixed().is_some() || pair[0].as_symbol().is_some())
            {
                self.0.borrow_mut().synonyms.insert(newer, pair[0].clone());
            }
        }
        is_equal
    }

    /// `len` without the symbols that have turned out to stand for something simpler.
    pub fn canonical(&self, len: &Len) -> Len {
        let synonyms = &self.0.borrow().synonyms;
        let simplest = |symbol| {
            std::iter::successors(synonyms.get(&symbol), |it| synonyms.get(&it.as_symbol()?)).last().cloned()
        };
        len.replacing(simplest)
    }

    pub fn all_equal(&self, left: &[Len], right: &[Len]) -> bool {
        left.len() == right.len() && left.iter().zip(right).all(|(left, right)| self.equal(left, right))
    }

    pub fn less(&self, left: &Len, right: &Len) -> bool {
        self.answer(left, right, left.example() < right.example(), Clause::Less)
    }

    fn answer(&self, left: &Len, right: &Len, answer: bool, clause: fn(Len, Len, bool) -> Clause) -> bool {
        if left != right && (left.fixed().is_none() || right.fixed().is_none()) {
            let (table, clause) = (&mut *self.0.borrow_mut(), clause(left.clone(), right.clone(), answer));
            if table.answered.insert(clause.clone()) {
                table.clauses.push(clause);
            }
        }
        answer
    }

    /// Notes that two lengths that were found equal in the example must be so in every run.
    pub fn assume_equal(&self, left: &Len, right: &Len) {
        assert!(self.equal(left, right));
    }

    /// The value in the example, which is from now on assumed not to vary.
    pub fn fix(&self, len: &Len) -> i64 {
        self.assume_equal(len, &len.example().into());
        len.example()
    }

    pub fn fix_all(&self, lens: &[Len]) -> Vec<usize> {
        lens.iter().map(|len| self.fix(len) as usize).collect()
    }

    /// The simpler of two lengths, if they are equal.
    pub fn unify(&self, left: &Len, right: &Len) -> Option<Len> {
        self.equal(left, right).then(|| if right.fixed().is_some() { right } else { left }.clone())
    }

    /// The first of `known` that `len` equals, or else `len`. Passes see more where equal lengths are one symbol.
    pub(crate) fn recognise<'a>(&self, len: Len, known: impl IntoIterator<Item = &'a Len>) -> Len {
        known.into_iter().find(|other| self.equal(&len, other)).cloned().unwrap_or(len)
    }

    pub fn min(&self, left: &Len, right: &Len) -> Len {
        if self.less(left, right) { left } else { right }.clone()
    }

    pub fn max(&self, left: &Len, right: &Len) -> Len {
        if self.less(left, right) { right } else { left }.clone()
    }

    /// `dividend / divisor` rounded down, for a dividend that is not negative and a positive divisor.
    pub fn quotient(&self, dividend: &Len, divisor: &Len) -> Len {
        match (dividend.divided_by(divisor), dividend.fixed().zip(divisor.fixed())) {
            (Some(exact), _) => exact,
            (_, Some((dividend, divisor))) => floor_quotient(dividend, divisor).into(),
            _ if self.less(dividend, divisor) => Len::ZERO,
            _ => self.named_quotient(dividend, divisor),
        }
    }

    fn named_quotient(&self, dividend: &Len, divisor: &Len) -> Len {
        let key = (dividend.clone(), divisor.clone());
        if let Some(known) = self.0.borrow().quotients.get(&key) {
            return known.clone();
        }
        let symbol = self.define(floor_quotient(dividend.example(), divisor.example()));
        let table = &mut *self.0.borrow_mut();
        table.clauses.push(Clause::Quotient(dividend.clone(), divisor.clone()));
        table.quotients.insert(key, symbol.clone());
        symbol
    }

    /// `len`, under a symbol of its own if it has grown long.
    pub(crate) fn shortened(&self, len: Len) -> Len {
        if len.complexity() > MAX_COMPLEXITY { self.named_quotient(&len, &Len::ONE) } else { len }
    }

    /// `len` as the length of an axis. One that varies is at least 2, so an axis that is empty or
    /// broadcasts can be told by looking at it.
    pub fn length(&self, len: &Len) -> Len {
        if self.less(len, &2.into()) { self.fix(len).into() } else { self.shortened(len.clone()) }
    }

    /// Each as a [length](Self::length). An empty shape does not vary at all.
    pub fn shape(&self, lens: &[Len]) -> Vec<Len> {
        let mut shape: Vec<Len> = lens.iter().map(|len| self.length(len)).collect();
        let may_vary = if shape.contains(&Len::ZERO) { 0 } else { MAX_VARYING_AXES };
        for len in shape.iter_mut().filter(|len| len.fixed().is_none()).skip(may_vary) {
            *len = self.fix(len).into();
        }
        shape
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values from 0 to 19 of a symbol for which `ask` holds as it did with `example`, and what it gave for each.
    fn served(example: i64, ask: fn(&Symbols, &Len) -> Len) -> Vec<(i64, usize)> {
        let symbols = Symbols::default();
        let (answer, clauses) = (ask(&symbols, &symbols.define(example)), symbols.take_clauses());
        let bind = |value| {
            let mut lengths = Lengths::from(vec![value]);
            clauses.iter().all(|clause| clause.follow(&mut lengths)).then(|| (value, answer.bind(&lengths)))
        };
        (0..20).filter_map(bind).collect()
    }

    #[test]
    fn a_result_is_right_in_every_run_that_it_serves() {
        let ask = |symbols: &Symbols, len: &Len| symbols.quotient(&symbols.min(len, &15.into()), &4.into());
        assert_eq!(served(9, ask), Vec::from_iter((4..15).map(|value| (value, value as usize / 4))));
        assert_eq!(served(17, ask), Vec::from_iter((15..20).map(|value| (value, 3))));
        assert_eq!(served(2, ask), Vec::from_iter((0..4).map(|value| (value, 0))));
    }

    #[test]
    fn an_axis_of_one_or_none_does_not_vary() {
        assert_eq!(served(1, Symbols::length), [(1, 1)]);
        assert_eq!(served(5, Symbols::length).len(), 18);
        assert_eq!(served(5, |symbols, len| symbols.shape(&[len.clone(), Len::ZERO]).remove(0)), [(5, 5)]);
    }
}
