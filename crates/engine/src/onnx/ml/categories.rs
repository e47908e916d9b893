//! Looking up categories and labels, which may be strings.

use std::collections::HashMap;
use std::sync::Arc;

use halfwise_graph::text::DEFAULT_STRING;
use halfwise_graph::{DType, ElemType, Tensor};
use halfwise_kernels::{Cpu, Slice, cast, halt};

use super::list::{List, declared};
use crate::Result;
use crate::cpu::movement::take;
use crate::cpu::numeric::read;
use crate::ir::Len;
use crate::operator::{Layout, Loader, Operator, Routine};

/// The place of each key in its list.
struct Places {
    by_key: HashMap<i64, usize>,
    are_floats: bool,
}

impl Places {
    /// Of two equal keys the first counts, unless the `last_counts`.
    fn new(cpu: &Cpu, keys: &List, last_counts: bool) -> Self {
        let mut places = Self { by_key: HashMap::new(), are_floats: keys.is_float() };
        for (place, key) in places.keys(cpu, keys.values.data()).into_iter().flatten().enumerate() {
            let known = places.by_key.entry(key).or_insert(place);
            *known = if last_counts { place } else { *known };
        }
        places
    }

    fn find(&self, cpu: &Cpu, elements: Slice) -> impl Iterator<Item = Option<usize>> {
        self.keys(cpu, elements).into_iter().map(|key| self.by_key.get(&key?).copied())
    }

    /// Among float keys, all NaNs are one, and so are the two zeros. For integer keys a float loses its
    /// fraction, and NaN is none.
    fn keys(&self, cpu: &Cpu, elements: Slice) -> Vec<Option<i64>> {
        if !elements.dtype().is_float() {
            return halt::collected(read::<i64>(cpu, elements).iter().copied().map(Some));
        }
        halt::collected(read::<f64>(cpu, elements).iter().map(|&value| {
            match (self.are_floats, value.is_nan()) {
                (true, true) => Some(f64::NAN.to_bits() as i64),
                (true, false) => Some((value + 0.0).to_bits() as i64),
                (false, is_nan) => (!is_nan).then_some(value as i64),
            }
        }))
    }
}

pub fn one_hot_encoder(node: &mut Loader) -> Result<Operator> {
    let categories = List::required(node, "categories", &["cats_int64s", "cats_strings"])?;
    let (input, kind) = (declared(node, &node.node.inputs[0])?, categories.elem);
    let fits = (input == ElemType::STRING) == (kind == ElemType::STRING);
    ensure!(fits, "the input is {input}, but the categories are {kind}");
    let (places, count) = (Arc::new(Places::new(node.cpu(), &categories, true)), categories.values.len());
    let allows_unknown = node.int("zeros")?.is_none_or(|zeros| zeros != 0);
    Operator::opaque(move |site| {
        let places = places.clone();
        Ok(Routine::new([[site.shape(0), &[count]].concat()], move |io| {
            let rows = io.output(0).typed::<f32>();
            rows.fill(0.0);
            for (index, place) in places.find(io.cpu, io.input(0)).enumerate() {
                match place {
                    Some(place) => rows[index * count + place] = 1.0,
                    None => ensure!(allows_unknown, "element {index} of the input is of an unknown category"),
                }
            }
            Ok(())
        }))
    })
}

pub fn label_encoder(node: &mut Loader) -> Result<Operator> {
    if node.opset() < 2 {
        let classes = List::required(node, "classes", &["classes_strings"])?;
        let places = List::numbers(Tensor::vector(&Vec::from_iter(0..classes.values.len() as i64)));
        return either_way(node, classes, places);
    }
    let keys = List::required(node, "keys", &["keys_strings", "keys_int64s", "keys_floats", "keys_tensor"])?;
    let names = ["values_strings", "values_int64s", "values_floats", "values_tensor"];
    let (values, last_counts) = (List::required(node, "values", &names)?, node.opset() >= 4);
    translate(node, &keys, &values, last_counts)
}

pub fn category_mapper(node: &mut Loader) -> Result<Operator> {
    let strings = List::required(node, "strings", &["cats_strings"])?;
    let integers = List::required(node, "integers", &["cats_int64s"])?;
    either_way(node, strings, integers)
}

/// From strings to integers or back, as the input's type says.
fn either_way(node: &mut Loader, strings: List, integers: List) -> Result<Operator> {
    match declared(node, &node.node.inputs[0])? {
        ElemType::STRING => translate(node, &strings, &integers, true),
        _ => translate(node, &integers, &strings, true),
    }
}

fn translate(node: &mut Loader, keys: &List, values: &List, last_counts: bool) -> Result<Operator> {
    let (input, count) = (declared(node, &node.node.inputs[0])?, keys.values.len());
    ensure!(input == keys.elem, "the input is {input}, but the keys are {}", keys.elem);
    ensure!(values.values.len() == count, "there are {count} keys, but {} values", values.values.len());
    values.check_as_output(node, "values")?;
    // The value for an unknown key follows the others.
    let mut table = Tensor::zeros(values.values.dtype(), &[count + 1])?;
    let default = default_value(node, values)?;
    cast::cast(node.cpu(), values.values.data(), table.data_mut().range(0..count), false);
    cast::cast(node.cpu(), default.values.data(), table.data_mut().range(count..count + 1), false);
    let places = Arc::new(Places::new(node.cpu(), keys, last_counts));
    Operator::opaque(move |site| {
        let (places, table) = (places.clone(), table.clone());
        Ok(Routine::new([site.shape(0)], move |io| {
            let mut positions = halt::room(io.input(0).len());
            positions.extend(places.find(io.cpu, io.input(0)).map(|place| place.unwrap_or(count)));
            take(io.cpu, table.data(), count + 1, 1, &positions, io.output(0));
            Ok(())
        }))
    })
}

/// A node may have a default for each type, of which that of its `values` counts.
fn default_value(node: &mut Loader, values: &List) -> Result<List> {
    let names = ["default_tensor", "default_string", "default_float", "default_int64"];
    let [tensor, string, float, integer] = names.map(|name| List::read(node, name));
    let (string, float, integer) = (string?, float?, integer?);
    let default = tensor?.unwrap_or_else(|| match values.elem {
        ElemType::STRING => string.unwrap_or_else(|| List::strings([DEFAULT_STRING])),
        _ if values.is_float() => float.unwrap_or_else(|| List::numbers(Tensor::vector(&[-0f32]))),
        _ => integer.unwrap_or_else(|| List::numbers(Tensor::vector(&[-1i64]))),
    });
    let fits =
        default.values.len() == 1 && (default.elem == ElemType::STRING) == (values.elem == ElemType::STRING);
    ensure!(fits, "the default must be one value of the type {}", values.elem);
    Ok(default)
}

/// The engine's maps are a matrix with a row for each. The caller finds their keys in the node.
pub fn zip_map(node: &mut Loader) -> Result<Operator> {
    let labels = List::required(node, "labels", &["classlabels_int64s", "classlabels_strings"])?;
    let (count, dtype) = (Len::from(labels.values.len()), node.dtype(0)?);
    ensure!(dtype == DType::F32, "the input is {dtype}, but must be float32");
    Operator::traced(move |tracer| {
        let (rows, columns) = match tracer.shape(0) {
            [columns] => (&Len::ONE, columns),
            [rows, columns] => (rows, columns),
            shape => bail!("the input {shape:?} must have one axis or two"),
        };
        ensure!(tracer.symbols.equal(columns, &count), "there are {count:?} labels for {columns:?} columns");
        tracer.alias(&[rows.clone(), count.clone()], Layout::Plain)
    })
}
