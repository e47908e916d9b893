//! Chains of elementwise operations, each as one kernel.

use std::sync::LazyLock;

use halfwise_kernels::chain::Link;

use super::kernel::{Kernel, LANES, source};
use super::map::{comparison_number, parameters};
use super::{Array, Operand, Recorder, function_number};
use crate::Result;

/// These two are as in `chain.cu`.
const MAX_LINKS: usize = 64;
const MAX_OPERANDS: usize = 12;

static SETTINGS: LazyLock<[String; MAX_LINKS]> =
    LazyLock::new(|| std::array::from_fn(|place| format!("LINK_{place:03o}")));

/// The kernel's `Link`.
enum Kind {
    Number = 1,
    Operand,
    Activation,
    Binary,
    Selection,
}

pub(crate) fn fits_a_kernel(links: &[Link]) -> bool {
    let is_known = |link: &Link| match link {
        Link::Given => false,
        Link::Activation { function, .. } => function_number(*function).is_some(),
        _ => true,
    };
    let is_read = |link: &&Link| match link {
        Link::Constant(values) => values.len() > 1,
        _ => matches!(link, Link::Source(_)),
    };
    links.len() <= MAX_LINKS
        && links.iter().all(is_known)
        && links.iter().filter(is_read).count() <= MAX_OPERANDS
}

impl Recorder<'_> {
    /// The links [fit a kernel](fits_a_kernel), and each source has an element for each of the output's.
    pub fn chain(&mut self, links: &[Link], sources: &[Array], output: &Array) -> Result<()> {
        let (mut kernel, mut operands) = (Kernel::new(source!("chain.cu")), 0);
        let (mut settings, mut numbers) = ([0; MAX_LINKS], [[0.0; 2]; MAX_LINKS]);
        for (place, link) in links.iter().enumerate() {
            let tensor = match link {
                Link::Source(number) => Some(sources[*number].clone()),
                Link::Constant(values) if values.len() > 1 => {
                    Some(self.upload(values[..].into())?.repeated(output.len(), 1))
                }
                _ => None,
            };
            let Some(tensor) = tensor else {
                (settings[place], numbers[place]) = computed(link);
                continue;
            };
            let form;
            (kernel, form) = kernel.unnamed_operand((&tensor).into());
            settings[place] = setting(Kind::Operand, &[operands, form as usize]);
            operands += 1;
        }
        kernel = (operands..MAX_OPERANDS).fold(kernel, |kernel, _| kernel.unnamed_operand(Operand::Absent).0);
        for ((name, setting), [a, b]) in SETTINGS.iter().zip(settings).zip(numbers) {
            kernel = kernel.set(name, setting).float(a).float(b);
        }
        kernel
            .set_count("LAST", links.len() - 1)
            .set_type("OUTPUT", output.dtype)
            .pointers([output])
            .address(self.alarms)
            .counts([output.len()])
            .record(self, output.len().div_ceil(LANES))
    }
}

/// The setting and the parameters of a link that reads no tensor.
fn computed(link: &Link) -> (i32, [f32; 2]) {
    let plain = |kind, fields: &[usize]| (setting(kind, fields), [0.0; 2]);
    match *link {
        Link::Constant(ref values) => (setting(Kind::Number, &[]), [values[0], 0.0]),
        Link::Activation { function, input, .. } => {
            let number = function_number(function).expect("it fits a kernel");
            (setting(Kind::Activation, &[number, input]), parameters(function))
        }
        Link::Arithmetic { op, left, right, .. } => plain(Kind::Binary, &[op as usize, left, right]),
        Link::Compare { relation, left, right } => {
            plain(Kind::Binary, &[comparison_number(relation) as usize, left, right])
        }
        Link::Select { condition, yes, no } => plain(Kind::Selection, &[0, condition, yes, no]),
        Link::Given | Link::Source(_) => unreachable!("it reads a tensor"),
    }
}

fn setting(kind: Kind, fields: &[usize]) -> i32 {
    fields.iter().rfold(0, |above, &field| above << 6 | field as i32) << 3 | kind as i32
}
