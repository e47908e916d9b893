use super::*;
use crate::elementwise::activation::Activation;
use crate::elementwise::binary::{Arithmetic, Broadcast, Comparison};
use crate::product::epilogue::{Destination, Epilogue, Region, Tail};
use crate::testing::{Array, FLOATS, Random, affordable, cpus, trusted};
use crate::{DType, Isa, f16};

/// A chain on rows, and each link's values as its own kernel computes them.
struct Case {
    links: Vec<Link>,
    /// Each with the shape that it has, as rows and columns.
    sources: Vec<(Array, [usize; 2])>,
    given: Vec<f32>,
    size: [usize; 2],
}

fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.bits() as usize % choices.len()]
}

fn awkward(random: &mut Random, len: usize) -> Vec<f32> {
    let special = [0.0, -0.0, 0.5, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let values = random.values(len).into_iter();
    values.map(|value| special.get(random.bits() as usize % 40).copied().unwrap_or(4.0 * value)).collect()
}

impl Case {
    fn new(random: &mut Random, size: [usize; 2], is_given: bool, has_sources: bool) -> Self {
        let given = awkward(random, size[0] * size[1]);
        let mut case = Self { links: Vec::new(), sources: Vec::new(), given, size };
        if is_given {
            case.links.push(Link::Given)
        } else {
            case.add_source(random)
        }
        let accuracy = Accuracy::Exact;
        for _ in 0..=random.bits() % 8 {
            let last = case.links.len() - 1;
            let mut other = |random: &mut Random| {
                match random.bits() % 5 {
                    0 | 1 => return random.bits() as usize % case.links.len(),
                    2 if has_sources => case.add_source(random),
                    _ => {
                        let len = pick(random, &[1, 1, size[1]]);
                        case.links.push(Link::Constant(awkward(random, len)));
                    }
                }
                case.links.len() - 1
            };
            let link = match random.bits() % 10 {
                0 | 1 => {
                    let clip = Activation::Clip { min: -1.0, max: 2.0 };
                    let function =
                        pick(random, &[Activation::Relu, clip, Activation::Tanh, Activation::Floor]);
                    Link::Activation { function, input: last, accuracy }
                }
                2 => {
                    use Comparison::*;
                    let relation = pick(random, &[Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual]);
                    Link::Compare { relation, left: last, right: other(random) }
                }
                3 => Link::Select { condition: other(random), yes: last, no: other(random) },
                _ => {
                    use Arithmetic::*;
                    let op = pick(random, &[Add, Add, Sub, Mul, Mul, Div, PRelu, Min, Max]);
                    let other = other(random);
                    let leads = random.bits() % 2 == 1;
                    let (left, right) = if leads { (other, last) } else { (last, other) };
                    Link::Arithmetic { op, left, right, accuracy }
                }
            };
            case.links.push(link);
        }
        case
    }

    fn add_source(&mut self, random: &mut Random) {
        let [rows, columns] = self.size;
        let shape = pick(random, &[self.size, self.size, [1, columns], [rows, 1]]);
        self.links.push(Link::Source(self.sources.len()));
        self.sources.push((Array::new(pick(random, &FLOATS), &awkward(random, shape[0] * shape[1])), shape));
    }

    fn expected(&self, isa: Isa) -> Vec<f32> {
        let (indices, columns) = (0..self.given.len(), self.size[1]);
        let mut all: Vec<Vec<f32>> = Vec::new();
        for link in &self.links {
            let each = |value: &dyn Fn(usize) -> f32| Vec::from_iter(indices.clone().map(value));
            let values = match *link {
                Link::Given => self.given.clone(),
                Link::Source(source) => {
                    let (values, [rows, len]) = (self.sources[source].0.to_f64(), self.sources[source].1);
                    each(&|at| values[at / columns % rows * len + at % len] as f32)
                }
                Link::Constant(ref values) => each(&|at| values[at % values.len()]),
                Link::Activation { function, input, .. } => {
                    let mut values = all[input].clone();
                    function.apply(isa, &mut values);
                    values
                }
                Link::Arithmetic { op, left, right, .. } => {
                    let mut values = all[left].clone();
                    op.apply(isa, &mut values, &all[right]);
                    values
                }
                Link::Compare { relation, left, right } => each(&|at| {
                    let (a, b) = (all[left][at], all[right][at]);
                    u8::from([a == b, a != b, a < b, a <= b, a > b, a >= b][relation as usize]).into()
                }),
                Link::Select { condition, yes, no } => {
                    each(&|at| all[if all[condition][at] == 0.0 { no } else { yes }][at])
                }
            };
            all.push(values);
        }
        all.pop().unwrap()
    }

    /// Checks the bits of an output that `run` writes. The output and the whole sources have a `gap`.
    fn check(&self, dtype: DType, gap: usize, run: impl Fn(&Cpu, &Formula, &[Source], SliceMut)) {
        let (formula, [rows, width]) = (Formula::new(&self.links), self.size);
        let prepare = |(array, shape): &(Array, [usize; 2])| match *shape == self.size {
            true => (array.with_gaps(width, gap), None),
            false => (array.with_gaps(width, 0), Broadcast::new(&[shape, &self.size])),
        };
        let prepared = Vec::from_iter(self.sources.iter().map(prepare));
        let sources = Vec::from_iter(prepared.iter().map(|(array, walk)| match walk {
            Some(walk) => Source::Repeated { data: array.slice(), walk },
            None => Source::Whole { data: array.slice(), gap },
        }));
        let bits = |array: Array| {
            let bits = |value: f64| match dtype {
                DType::F16 => trusted(dtype, f16::from_f64(value).to_bits()).into(),
                _ => value.to_bits(),
            };
            Vec::from_iter(array.to_f64().into_iter().map(|it| (!it.is_nan()).then(|| bits(it))))
        };
        for cpu in cpus() {
            let mut output = Array::unwritten(dtype, extent(rows, width, gap));
            run(&cpu, &formula, &sources, output.slice_mut());
            let expected = Array::new(dtype, &self.expected(cpu.isa())).with_gaps(width, gap);
            let difference =
                bits(output).into_iter().zip(bits(expected)).enumerate().find(|(_, (a, b))| a != b);
            assert_eq!(difference, None, "{} {dtype} {:?} {formula}", cpu.isa(), self.size);
        }
    }
}

fn sizes() -> impl Iterator<Item = [usize; 2]> {
    let sizes = [[1, 1], [3, 7], [4, 16], [5, 33], [70, 40], [800, 3], [2, 300], [2, 2060]];
    sizes.into_iter().cycle().take(affordable(240, 24))
}

#[test]
fn an_exact_chain_gives_the_bits_of_its_links() {
    let mut random = Random(1);
    for size in sizes() {
        let (case, dtype) = (Case::new(&mut random, size, false, true), pick(&mut random, &FLOATS));
        case.check(dtype, 0, |cpu, formula, sources, output| formula.run(cpu, sources, output));
        case.check(dtype, 3, |cpu, formula, sources, output| {
            formula.run_rows(cpu, sources, [size[1], 3], output)
        });
    }
}

#[test]
fn a_chain_finishes_the_sums_of_a_product() {
    let mut random = Random(2);
    for size @ [rows, width] in sizes() {
        let (case, gap) = (Case::new(&mut random, size, true, true), pick(&mut random, &[0, 5]));
        case.check(pick(&mut random, &FLOATS), gap, |cpu, formula, sources, output| {
            let (scale, bias) = (vec![1.0; width], vec![-0.0; width]);
            let tail = Some(Tail::new(formula, sources));
            let epilogue = Epilogue { tail, output_gap: gap, ..Epilogue::affine(&scale, &bias) };
            let destination = Destination::new(cpu.isa(), epilogue, output);
            for rows in even_parts(rows, 60) {
                for columns in even_parts(width, 37) {
                    let mut sums = vec![0.0; rows.len() * 48];
                    for (sums, row) in sums.chunks_mut(48).zip(rows.clone()) {
                        sums[..columns.len()].copy_from_slice(&case.given[row * width..][columns.clone()]);
                    }
                    // SAFETY: there is no other task.
                    unsafe { destination.finish(&mut sums, 48, &Region { rows: rows.clone(), columns }) };
                }
            }
        });
    }
}

#[test]
fn a_chain_changes_values_in_place() {
    let mut random = Random(3);
    for size @ [rows, width] in sizes() {
        let case = Case::new(&mut random, size, true, false);
        case.check(DType::F32, 0, |cpu, formula, _, output| {
            let values = output.typed::<f32>();
            values.copy_from_slice(&case.given);
            formula.apply(
                cpu.isa(),
                &Block { rows: 0..rows, columns: 0..width, width, stride: width },
                values,
            );
        });
    }
}

#[test]
fn a_hard_swish_with_scales_is_two_lines_unless_it_must_be_exact() {
    for (accuracy, expected) in
        [(Accuracy::Float32, "GatingLine Line"), (Accuracy::Exact, "GatingLine Div Line")]
    {
        let mut links = vec![Link::Given];
        let apply = |links: &mut Vec<Link>, op, constant| {
            let left = links.len() - 1;
            links.extend([
                Link::Constant(vec![constant]),
                Link::Arithmetic { op, left, right: left + 1, accuracy },
            ]);
        };
        apply(&mut links, Arithmetic::Add, 3.0);
        links.push(Link::Activation { function: Activation::Relu6, input: 2, accuracy });
        links.push(Link::Arithmetic { op: Arithmetic::Mul, left: 0, right: 3, accuracy });
        for (op, constant) in [(Arithmetic::Div, 6.0), (Arithmetic::Mul, 1.5), (Arithmetic::Add, 0.25)] {
            apply(&mut links, op, constant);
        }
        let (formula, mut values) = (Formula::new(&links), [-4.0, -1.0, 2.0, 5.0]);
        formula.apply(
            cpus()[0].isa(),
            &Block { rows: 0..1, columns: 0..4, width: 4, stride: 4 },
            &mut values,
        );
        assert_eq!((&*formula.to_string(), values), (expected, [0.25, -0.25, 2.75, 7.75]));
    }
}
