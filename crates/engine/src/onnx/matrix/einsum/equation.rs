//! Reading an equation, and fitting it to shapes.

use std::collections::BTreeMap;

use halfwise_graph::Escaped;

use crate::Result;

/// An axis's name. An ellipsis's axes sort first, as an implicit output has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// Counted from the end of the ellipsis, in negative numbers.
    Elided(isize),
    Letter(char),
}

/// The letters before and, if there is one, after an ellipsis.
struct Term(String, Option<String>);

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let (before, after) =
            text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
        let valid =
            before.chars().chain(after.unwrap_or("").chars()).all(|letter| letter.is_ascii_alphabetic());
        valid.then(|| Self(before.to_owned(), after.map(str::to_owned)))
    }

    fn letters(&self) -> impl Iterator<Item = char> {
        self.0.chars().chain(self.1.iter().flat_map(|after| after.chars()))
    }

    /// The labels, if an ellipsis stands for `elided` axes.
    fn labels(&self, elided: usize) -> Vec<Label> {
        let mut labels: Vec<Label> = self.letters().map(Label::Letter).collect();
        if self.1.is_some() {
            labels.splice(self.0.len()..self.0.len(), (-(elided as isize)..0).map(Label::Elided));
        }
        labels
    }
}

pub struct Equation {
    inputs: Vec<Term>,
    output: Term,
}

/// An equation with a label for each axis, and a length for each label.
pub struct Fitted {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    pub lens: BTreeMap<Label, usize>,
}

impl Equation {
    pub fn parse(text: &str, input_count: usize) -> Result<Self> {
        let (bare, text) = (text.replace(' ', ""), Escaped(text));
        let (left, right) =
            bare.split_once("->").map_or((&bare[..], None), |(left, right)| (left, Some(right)));
        let term = |term| match Term::parse(term) {
            Some(term) => Ok(term),
            None => bail!("each term of the equation \"{text}\" must be letters and at most one ellipsis"),
        };
        let inputs = left.split(',').map(term).collect::<Result<Vec<_>>>()?;
        let terms = inputs.len();
        ensure!(
            terms == input_count,
            "the equation \"{text}\" has {terms} terms, but there are {input_count} inputs"
        );
        let uses =
            |letter: char| inputs.iter().flat_map(Term::letters).filter(|&used| used == letter).count();
        let single = ('A'..='z').filter(|&letter| uses(letter) == 1);
        let output = right.map_or_else(|| Ok(Term(String::new(), Some(single.collect()))), term)?;
        for letter in output.letters() {
            let is_valid = uses(letter) > 0 && output.letters().filter(|&other| other == letter).count() == 1;
            ensure!(is_valid, "{letter} is repeated in the output of \"{text}\", or is in no input");
        }
        Ok(Self { inputs, output })
    }

    /// An axis of length 1 is broadcast to its namesakes in other inputs.
    pub fn fit(&self, shapes: &[&[usize]]) -> Result<Fitted> {
        let (mut inputs, mut lens) = (Vec::new(), BTreeMap::new());
        for (index, (term, &shape)) in self.inputs.iter().zip(shapes).enumerate() {
            let named = term.letters().count();
            let labels = term.labels(shape.len().saturating_sub(named));
            ensure!(
                labels.len() == shape.len(),
                "input {index} is {shape:?}, but its term names {named} axes"
            );
            let mut own = BTreeMap::new();
            for (&label, &len) in labels.iter().zip(shape) {
                let common = lens.entry(label).or_insert(len);
                let fits = *own.entry(label).or_insert(len) == len && (len == 1 || [1, len].contains(common));
                ensure!(fits, "an axis of input {index} {shape:?} is {len} long, but its namesake is {}", {
                    if own[&label] == len { *common } else { own[&label] }
                });
                *common = if len == 1 { *common } else { len };
            }
            inputs.push(labels);
        }
        let elided = lens.keys().filter(|label| matches!(label, Label::Elided(_))).count();
        Ok(Fitted { inputs, output: self.output.labels(elided), lens })
    }
}
