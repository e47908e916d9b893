//! Attention as two products, with float32 scores between them.

use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::attention::{self, Adjustment, Attention, Source};
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::softmax::Form;
use halfwise_kernels::strided::Matrices;

use super::kernel::LANES;
use super::{Array, Epilogue, Factor, Formula, Operand, Recorder};
use crate::Result;

impl Recorder<'_> {
    pub fn attention(&mut self, attention: &Attention, inputs: &[Array], output: &Array) -> Result<()> {
        let attention::HeadSizes { heads, queries, keys, depth, value_depth } = attention.sizes;
        let [query, key, value] = [&attention.query, &attention.key, &attention.value]
            .map(|it| Factor(&inputs[it.input], &it.matrices));
        let scores = self.scratch(DType::F32, heads * queries * keys)?;
        let sizes = Sizes { products: heads, rows: queries, depth, columns: keys };
        self.scaled_product(sizes, [query, key], attention.scale as f32, &scores)?;
        for adjustment in &attention.adjustments {
            let mask = |it: &Source| inputs[it.input].through(it.matrices.view(queries, keys));
            self.adjust(adjustment, mask, &scores)?;
        }

        // Tensor cores want each row to start on a multiple of 16 bytes.
        let pitch = keys.next_multiple_of(LANES);
        let weights =
            self.scratch(self.product_type(value.0.dtype, value.0.dtype), heads * queries * pitch)?;
        self.softmax(Form::Probability, attention.zeroed, &scores, [keys, 1], &weights)?;

        let rows = Matrices::new(0, &[(heads, queries * pitch)], [pitch, 1]);
        let place = attention.output.view(queries, value_depth);
        let result =
            if place.is_dense() { output.clone() } else { self.scratch(output.dtype, output.len())? };
        let sizes = Sizes { depth: keys, columns: value_depth, ..sizes };
        self.scaled_product(sizes, [Factor(&weights, &rows), value], 1.0, &result)?;
        if place.is_dense() { Ok(()) } else { self.copy(&result, &output.through(place)) }
    }

    fn scaled_product(
        &mut self,
        sizes: Sizes,
        factors: [Factor; 2],
        scale: f32,
        output: &Array,
    ) -> Result<()> {
        let (scale, bias) = (vec![scale; sizes.columns], vec![0.0; sizes.columns]);
        self.product(
            sizes,
            factors,
            Epilogue { scale: &scale, bias: &bias, residual: None, activation: None },
            output,
        )
    }

    fn adjust(
        &mut self,
        adjustment: &Adjustment,
        mask: impl Fn(&Source) -> Array,
        scores: &Array,
    ) -> Result<()> {
        let [add, multiply] = [Arithmetic::Add, Arithmetic::Mul].map(Formula::Arithmetic);
        let own = Operand::Array(scores);
        match adjustment {
            Adjustment::Scale(factor) => {
                self.map(multiply, &[own, Operand::Constant(*factor as f32)], scores)
            }
            Adjustment::Tanh => self.map(Formula::Value(Some(Activation::Tanh)), &[own], scores),
            Adjustment::Add(source) => self.map(add, &[own, (&mask(source)).into()], scores),
            Adjustment::Multiply(source) => self.map(multiply, &[own, (&mask(source)).into()], scores),
            Adjustment::Replace { mask: source, when, fill } => {
                let [yes, no] =
                    if *when { [Operand::Constant(*fill), own] } else { [own, Operand::Constant(*fill)] };
                self.map(Formula::Select, &[(&mask(source)).into(), yes, no], scores)
            }
        }
    }
}
