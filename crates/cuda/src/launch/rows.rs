//! Reductions, softmax and row norms.

use halfwise_kernels::DType;
use halfwise_kernels::row_norm::RowNorm;
use halfwise_kernels::softmax::Form;

use super::kernel::{BLOCK, Kernel, WARP, source, width};
use super::{Array, Operand, Recorder};
use crate::Result;

/// The longest runs that one pass folds: of a row, which a warp shares, and of a column.
const ROW_RUN: usize = 4096;
const COLUMN_RUN: usize = 64;
/// A longer row gets a block rather than a warp.
const WARP_ROW: usize = 1024;

/// What `fold.cu` joins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Terms {
    Values,
    Magnitudes,
    Squares,
    Greatest,
    Least,
    Product,
    /// The distances from the mean, and their squares.
    Distances,
    /// The distances, their products with `dy`, and `dy`.
    Gradients,
}

impl Terms {
    fn sums(self) -> usize {
        (self as usize).saturating_sub(Self::Product as usize) + 1
    }
}

/// The last pass of a reduction.
struct Total<'a> {
    divisor: f32,
    takes_root: bool,
    output: &'a Array,
}

/// The runs in which `len` steps of `inner` are folded, and how many they are.
fn runs(len: usize, inner: usize) -> [usize; 2] {
    let run = if inner == 1 { ROW_RUN } else { COLUMN_RUN };
    [run, len.div_ceil(run)]
}

fn team(len: usize) -> usize {
    if len > WARP_ROW { BLOCK } else { WARP }
}

impl Recorder<'_> {
    /// Folds the middle axis of `[_, len, inner]`, and then takes the root or divides.
    pub fn reduce(
        &mut self,
        terms: Terms,
        input: &Array,
        [len, inner]: [usize; 2],
        (takes_root, divisor): (bool, f32),
        output: &Array,
    ) -> Result<()> {
        let (sizes, [_, parts]) = ([output.len() / inner, len, inner], runs(len, inner));
        if parts == 1 {
            return self.pass(terms, &[input.into()], sizes, Total { divisor, takes_root, output });
        }
        let partial = self.partial_sums(terms, &[input.into()], sizes)?.0;
        let terms = if terms < Terms::Greatest { Terms::Values } else { terms };
        self.reduce(terms, &partial, [parts, inner], (takes_root, divisor), output)
    }

    /// Takes `[outer, len, inner]` to float32 `[sums, outer, parts, inner]`, and returns the number of
    /// parts too. The operands are `x`, the mean, `dy`, and a ReLU's factor and bias.
    pub(super) fn partial_sums(
        &mut self,
        terms: Terms,
        operands: &[Operand],
        sizes: [usize; 3],
    ) -> Result<(Array, usize)> {
        let ([outer, _, inner], [_, parts]) = (sizes, runs(sizes[1], sizes[2]));
        let output = self.scratch(DType::F32, terms.sums() * outer * parts * inner)?;
        self.pass(terms, operands, sizes, Total { divisor: 1.0, takes_root: false, output: &output })?;
        Ok((output, parts))
    }

    fn pass(
        &mut self,
        terms: Terms,
        operands: &[Operand],
        [outer, len, inner]: [usize; 3],
        total: Total,
    ) -> Result<()> {
        let ([run, parts], width) = (runs(len, inner), width(if inner == 1 { len } else { inner }));
        let mut kernel =
            Kernel::new(source!("fold.cu")).set("TERMS", terms as i32).set("ALONG_ROWS", inner == 1);
        for (index, name) in ["X", "MEAN", "DY", "FACTOR", "BIAS"].into_iter().enumerate() {
            kernel = kernel.operand(name, operands.get(index).copied().unwrap_or(Operand::Absent));
        }
        let results = outer * parts * inner;
        kernel
            .set_count("WIDTH", width)
            .set("TAKES_ROOT", total.takes_root)
            .set_type("OUTPUT", total.output.dtype)
            .pointers([total.output])
            .address(self.alarms)
            .counts([len, inner, run, parts, results])
            .float(total.divisor)
            .record(self, if inner == 1 { results * WARP } else { results / width })
    }

    /// Along the middle axis of `[_, len, inner]`.
    pub fn softmax(
        &mut self,
        form: Form,
        input: &Array,
        [len, inner]: [usize; 2],
        output: &Array,
    ) -> Result<()> {
        let rows = input.len() / len;
        Kernel::new(source!("softmax.cu"))
            .set_count("TEAM", team(len))
            .set_count("WIDTH", if inner == 1 { width(len) } else { 1 })
            .set("IS_LOGARITHM", form == Form::Logarithm)
            .set_type("INPUT", input.dtype)
            .set_type("OUTPUT", output.dtype)
            .pointers([input, output])
            .address(self.alarms)
            .counts([rows, len, inner])
            .record(self, rows * team(len))
    }

    /// The scale and the bias have whole rows, which repeat.
    pub fn row_norm(
        &mut self,
        norm: RowNorm,
        input: &Array,
        parameters: [Option<&Array>; 2],
        output: &Array,
        copy: Option<&Array>,
    ) -> Result<()> {
        let [scale, bias] = parameters.map(|values| Some(values?.repeated(input.len(), 1)));
        let rows = input.len() / norm.len;
        Kernel::new(source!("row_norm.cu"))
            .set_count("TEAM", team(norm.len))
            .set_count("WIDTH", width(norm.len))
            .set("CENTRES", norm.centres)
            .set_type("INPUT", input.dtype)
            .set_type("OUTPUT", output.dtype)
            .set_type("COPY", copy.unwrap_or(output).dtype)
            .operand("SCALE", scale.as_ref().map_or(Operand::Constant(1.0), Operand::Array))
            .operand("BIAS", bias.as_ref())
            .pointers([Some(input), Some(output), copy])
            .address(self.alarms)
            .counts([rows, norm.len])
            .float(norm.epsilon)
            .record(self, rows * team(norm.len))
    }
}
