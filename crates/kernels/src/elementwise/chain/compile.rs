//! From links to instructions: merging links into lines, and giving each value a register.

use super::Formula;
use super::block::{Action, Instruction};
use super::line::{Line, Table};
use super::link::{Accuracy, Link};
use crate::elementwise::activation::Activation;
use crate::elementwise::binary::Arithmetic;

impl Formula {
    /// The result is the last of the `links`, each of which it must depend on.
    pub fn new(links: &[Link]) -> Self {
        let mut values = Values { links, lines: vec![None; links.len()], reads: vec![0; links.len()] };
        links.iter().flat_map(operands).for_each(|operand| values.reads[operand] += 1);
        (0..links.len()).for_each(|place| values.merge(place));

        let given = |link: &Link| matches!(link, Link::Given).then_some(0);
        let homes = Vec::from_iter(links.iter().map(given));
        let is_taken = vec![homes.contains(&Some(0))];
        let mut compiler = Compiler { values, homes, is_taken, instructions: Vec::new() };
        compiler.values.reads[links.len() - 1] += 1;
        (0..links.len()).for_each(|place| compiler.compute(place));
        let result = compiler.register(links.len() - 1);
        let period = |link: &Link| if let Link::Constant(values) = link { Some(values.len()) } else { None };
        let periods = links.iter().filter_map(period).collect();
        Self { instructions: compiler.instructions, registers: compiler.is_taken.len(), result, periods }
    }
}

fn operands(link: &Link) -> Vec<usize> {
    match *link {
        Link::Given | Link::Source(_) | Link::Constant(_) => Vec::new(),
        Link::Activation { input, .. } => vec![input],
        Link::Arithmetic { left, right, .. } | Link::Compare { left, right, .. } => vec![left, right],
        Link::Select { condition, yes, no } => vec![condition, yes, no],
    }
}

struct Values<'a> {
    links: &'a [Link],
    /// For each link that is a line, that line and its input.
    lines: Vec<Option<(Line, usize)>>,
    /// How often each link is still to be read. It is zero for one that is merged into a later line.
    reads: Vec<usize>,
}

impl Values<'_> {
    /// Makes a line of a link if it can, taking in the line before it if that can be done too.
    fn merge(&mut self, place: usize) {
        self.lines[place] = match self.links[place] {
            Link::Activation { function, input, .. } => self.extend(input, |line| line.activated(function)),
            Link::Arithmetic { op, left, right, accuracy } => {
                [(left, right, false), (right, left, true)].into_iter().find_map(|(own, other, leads)| {
                    let Link::Constant(constant) = &self.links[other] else {
                        return (op == Arithmetic::Mul).then(|| self.gate(own, other))?;
                    };
                    let line = self.extend(own, |line| line.then(op, constant, leads, accuracy))?;
                    self.reads[other] -= 1;
                    Some(line)
                })
            }
            _ => None,
        };
    }

    fn extend(&mut self, input: usize, extend: impl Fn(Line) -> Option<Line>) -> Option<(Line, usize)> {
        match self.private_line(input).and_then(|(line, start)| Some((extend(line)?, start))) {
            None => Some((extend(Line::identity())?, input)),
            longer => {
                self.reads[input] = 0;
                longer
            }
        }
    }

    /// The line for `gate · x`, if the gate is a line of `x`.
    fn gate(&mut self, gate: usize, x: usize) -> Option<(Line, usize)> {
        let line = self.private_line(gate).filter(|&(_, start)| start == x)?.0.gating()?;
        (self.reads[gate], self.reads[x]) = (0, self.reads[x] - 1);
        Some((line, x))
    }

    fn private_line(&self, place: usize) -> Option<(Line, usize)> {
        self.lines[place].clone().filter(|_| self.reads[place] == 1)
    }
}

struct Compiler<'a> {
    values: Values<'a>,
    /// The register of each link that is in one. Sources and constants are put there when first read.
    homes: Vec<Option<usize>>,
    is_taken: Vec<bool>,
    instructions: Vec<Instruction>,
}

impl Compiler<'_> {
    fn compute(&mut self, place: usize) {
        if self.values.reads[place] == 0 {
            return;
        }
        if let Some((line, input)) = self.values.lines[place].take() {
            return self.emit(place, input, [], |[]| Action::Line(line.into_loop()));
        }
        match self.values.links[place] {
            Link::Given | Link::Source(_) | Link::Constant(_) => {}
            Link::Activation { function, input, accuracy } => self.emit(place, input, [], |[]| {
                Action::Activate { function, is_coarse: accuracy == Accuracy::Float16 }
            }),
            Link::Arithmetic { op: Arithmetic::Mul, left, right, .. } if left == right => {
                self.values.reads[left] -= 1;
                self.emit(place, left, [], |[]| Action::Activate {
                    function: Activation::Square,
                    is_coarse: false,
                })
            }
            Link::Arithmetic { op: op @ (Arithmetic::Add | Arithmetic::Mul), left, right, .. } => {
                // The left operand is overwritten, so it should be one that is at hand and not needed again.
                let rank = |link: usize| (self.unloaded(link).is_none(), self.values.reads[link] == 1);
                let (left, right) = if rank(right) > rank(left) { (right, left) } else { (left, right) };
                match self.unloaded(right) {
                    Some(source) => self.emit(place, left, [], |[]| Action::Absorb { op, source }),
                    None => self.emit(place, left, [right], |[right]| Action::Arithmetic { op, right }),
                }
            }
            Link::Arithmetic { op, left, right, .. } => match (op, &self.values.links[right]) {
                (Arithmetic::PRelu, Link::Constant(slopes)) if left != right => {
                    self.emit(place, left, [], |[]| Action::Leak(Table::new(slopes, slopes.len())))
                }
                _ => self.emit(place, left, [right], |[right]| Action::Arithmetic { op, right }),
            },
            Link::Compare { relation, left, right } => {
                self.emit(place, left, [right], |[right]| Action::Compare { relation, right })
            }
            Link::Select { condition, yes, no } => {
                self.emit(place, condition, [yes, no], |[yes, no]| Action::Select { yes, no })
            }
        }
    }

    /// The number of a source that is in no register and is read only once.
    fn unloaded(&self, link: usize) -> Option<usize> {
        let Link::Source(source) = self.values.links[link] else { return None };
        (self.homes[link].is_none() && self.values.reads[link] == 1).then_some(source)
    }

    /// Adds the instruction that turns `input` into the link at `place`, given the registers of the `others`.
    fn emit<const N: usize>(
        &mut self,
        place: usize,
        input: usize,
        others: [usize; N],
        action: impl FnOnce([usize; N]) -> Action,
    ) {
        let (from, registers) = (self.register(input), others.map(|other| self.register(other)));
        self.values.reads[input] -= 1;
        let target = if self.values.reads[input] == 0 { from } else { self.start(Action::Copy { from }) };
        self.instructions.push(Instruction { target, action: action(registers) });
        self.homes[place] = Some(target);
        for (other, register) in others.into_iter().zip(registers) {
            self.values.reads[other] -= 1;
            self.is_taken[register] = self.values.reads[other] > 0;
        }
    }

    fn register(&mut self, link: usize) -> usize {
        let register = match (self.homes[link], &self.values.links[link]) {
            (Some(register), _) => register,
            (None, &Link::Source(source)) => self.start(Action::Load { source }),
            (None, Link::Constant(values)) => self.start(Action::Fill(Table::new(values, values.len()))),
            (None, _) => unreachable!("a link is computed before it is read"),
        };
        *self.homes[link].insert(register)
    }

    /// Fills a free register.
    fn start(&mut self, action: Action) -> usize {
        let target = self.is_taken.iter().position(|is_taken| !is_taken).unwrap_or(self.is_taken.len());
        self.is_taken.resize(self.is_taken.len().max(target + 1), true);
        self.is_taken[target] = true;
        self.instructions.push(Instruction { target, action });
        target
    }
}
