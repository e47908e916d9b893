//! Elementwise operations on integers and bools.

use halfwise_engine::ir::IntegerFunction;
use halfwise_kernels::DType;
use halfwise_kernels::binary::Comparison;
use halfwise_kernels::strided::View;

use super::kernel::{Kernel, source};
use super::map::comparison_number;
use super::{Array, Formula, Recorder, Terms};
use crate::Result;

impl Recorder<'_> {
    /// Arithmetic other than a power, a comparison or a choice. The operands have an element for each of the output's.
    pub fn map_integers(&mut self, formula: Formula, operands: &[Array], output: &Array) -> Result<()> {
        let number = match formula {
            Formula::Arithmetic(op) => op as i32,
            Formula::Compare(relation) => comparison_number(relation),
            Formula::Select => CHOOSE,
            _ => unreachable!("it takes only floats"),
        };
        self.integers(number, operands, output)
    }

    pub fn integer_function(
        &mut self,
        function: IntegerFunction,
        operands: &[Array],
        output: &Array,
    ) -> Result<()> {
        self.integers(CHOOSE + 1 + function as i32, operands, output)
    }

    /// Counts the ones in a row of `marks` for each of the output's elements.
    pub fn count_ones(&mut self, marks: &Array, output: &Array) -> Result<()> {
        let ones = self.upload([1u8][..].into())?.through(View::new(0, [(marks.len(), 0)]));
        let (matches, counts) =
            (self.scratch(DType::Bool, marks.len())?, self.scratch(DType::F32, output.len())?);
        self.map_integers(Formula::Compare(Comparison::Equal), &[marks.clone(), ones], &matches)?;
        self.reduce(Terms::Values, &matches, [marks.len() / output.len(), 1], (false, 1.0), &counts)?;
        self.cast(&counts, output, false)
    }

    fn integers(&mut self, formula: i32, operands: &[Array], output: &Array) -> Result<()> {
        Kernel::new(source!("integers.cu"))
            .set("FORMULA", formula)
            .set_type("OUTPUT", output.dtype)
            .operand("A", operands.first())
            .operand("B", operands.get(1))
            .operand("C", operands.get(2))
            .pointers([output])
            .address(self.alarms)
            .counts([output.len()])
            .record(self, output.len())
    }
}

/// As in `integers.cu`.
const CHOOSE: i32 = comparison_number(Comparison::GreaterEqual) + 1;
