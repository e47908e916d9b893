//! Strings, and the integers that stand for them in a run.
//!
//! Operators only move strings, compare them and look them up. So a run holds each as an int64 *code*, and
//! kernels, checks and the converter need not know of text. A code is a hash, so that a part of a model or
//! a converted copy of it has the same codes as the whole.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use crate::{Attribute, Constant, Error, Graph, Node, Tensor, TensorError, element_count};

/// What `LabelEncoder` and `CategoryMapper` give for an unknown key, unless they name another string.
pub const DEFAULT_STRING: &[u8] = b"_Unused";

/// Codes lie from here up to twice this, so they are exact in float64, and all alike in size.
const LOWEST_CODE: i64 = 1 << 52;

/// The code of a string that a model holds.
pub fn code(string: &[u8]) -> i64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(string);
    as_code(hasher.finish() as i64)
}

fn as_code(bits: i64) -> i64 {
    LOWEST_CODE | bits & (LOWEST_CODE - 1)
}

/// A dense row-major array of strings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strings {
    shape: Vec<usize>,
    elements: Vec<String>,
}

impl Strings {
    /// Fails unless there are as many `elements` as `shape` calls for.
    pub fn new(shape: &[usize], elements: Vec<String>) -> Result<Self, Error> {
        check_count(shape, elements.len())?;
        Ok(Self { shape: shape.to_vec(), elements })
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn elements(&self) -> &[String] {
        &self.elements
    }

    /// The place of each element, as an int64 tensor of its shape.
    pub fn places(&self) -> Result<Tensor, TensorError> {
        Tensor::new(&self.shape, &Vec::from_iter(0..self.elements.len() as i64))
    }

    /// The elements at `places`, which are its [own](Self::places) after they were moved about.
    #[must_use]
    pub fn at(&self, places: &Tensor) -> Self {
        let elements =
            places.data().typed::<i64>().iter().map(|&place| self.elements[place as usize].clone());
        Self { shape: places.shape().to_vec(), elements: elements.collect() }
    }
}

pub(crate) fn check_count(shape: &[usize], count: usize) -> Result<(), Error> {
    match element_count(shape) == Some(count) {
        true => Ok(()),
        false => Err(Error::new(format!("{count} strings do not fill the shape {shape:?}"))),
    }
}

/// A model's strings, by their codes.
#[derive(Debug, Default)]
pub struct Vocabulary(HashMap<i64, Vec<u8>>);

impl Vocabulary {
    /// Fails if two of the strings have one code, which is all but impossible unless they were made to.
    pub fn of(graph: &Graph) -> Result<Self, Error> {
        let mut strings = Vec::new();
        graph.walk(&mut |graph| {
            strings.extend(graph.initializers.iter().flat_map(|initializer| initializer.value.strings()));
            graph.nodes.iter().for_each(|node| add_strings(node, &mut strings));
        });
        let mut known = HashMap::new();
        for string in strings {
            if let Some(other) = known.insert(code(&string), string.clone()).filter(|other| *other != string)
            {
                let [one, other] = [&string, &other].map(|it| String::from_utf8_lossy(it));
                return Err(Error::unsupported(format!(
                    "the strings {one:?} and {other:?} have the same hash"
                )));
            }
        }
        Ok(Self(known))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn add_strings(node: &Node, strings: &mut Vec<Vec<u8>>) {
    if node.domain != "ai.onnx.ml" {
        return strings.extend(node.constant_value().iter().flat_map(Constant::strings));
    }
    strings.push(DEFAULT_STRING.into());
    for attribute in node.attributes.values() {
        match attribute {
            Attribute::String(string) => strings.push(string.clone()),
            Attribute::Strings(list) => strings.extend_from_slice(list),
            Attribute::Tensor(constant) => strings.extend(constant.strings()),
            _ => {}
        }
    }
}

/// The codes of one run: those of the model's strings, and one of its own for each other string that is fed.
pub struct Codebook<'a> {
    stored: &'a Vocabulary,
    fed: HashMap<i64, &'a [u8]>,
}

impl<'a> Codebook<'a> {
    pub fn new(stored: &'a Vocabulary) -> Self {
        Self { stored, fed: HashMap::new() }
    }

    pub fn encode(&mut self, strings: &'a Strings) -> Result<Tensor, Error> {
        let codes = Vec::from_iter(strings.elements.iter().map(|string| self.add(string.as_bytes())));
        Ok(Tensor::new(&strings.shape, &codes)?)
    }

    /// Bytes of the model's that are not UTF-8 become U+FFFD.
    pub fn decode(&self, codes: &Tensor) -> Result<Strings, Error> {
        let string = |code| Some(String::from_utf8_lossy(self.get(code)?).into_owned());
        let elements = codes.to_vec::<i64>().and_then(|codes| codes.into_iter().map(string).collect());
        Strings::new(codes.shape(), elements.ok_or_else(|| Error::new("it mixes numbers with its strings"))?)
    }

    fn get(&self, code: i64) -> Option<&'a [u8]> {
        self.stored.0.get(&code).map(Vec::as_slice).or_else(|| self.fed.get(&code).copied())
    }

    /// A string whose code is another's takes the next that is free.
    fn add(&mut self, string: &'a [u8]) -> i64 {
        let mut code = code(string);
        while let Some(holder) = self.get(code) {
            if holder == string {
                return code;
            }
            code = as_code(code + 1);
        }
        self.fed.insert(code, string);
        code
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fed_string_never_passes_for_another_with_its_hash() {
        let stored = Vocabulary(HashMap::from([(code(b"fed"), b"stored".to_vec())]));
        let fed = Strings::new(&[3], ["fed", "other", "fed"].map(String::from).into()).unwrap();
        let mut book = Codebook::new(&stored);
        let codes = book.encode(&fed).unwrap();
        assert!(!codes.to_vec::<i64>().unwrap().contains(&code(b"fed")));
        assert_eq!(book.decode(&codes).unwrap(), fed);
        assert!(book.decode(&Tensor::scalar(7i64)).is_err());
    }
}
