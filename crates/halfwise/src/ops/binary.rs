//! Elementwise arithmetic and comparison.

use halfwise_kernels::Operand;
use halfwise_kernels::binary::{self as kernel, Arithmetic, Broadcast, Comparison};

use super::input::{Input, TensorForm, check_float, check_form, new_tensor};
use super::threads::on_cpu;
use crate::{DType, Error, Result, Tensor, TensorView, TensorViewMut};

pub(super) enum BinaryKernel {
    Arithmetic(Arithmetic),
    Comparison(Comparison),
}

macro_rules! binary {
    ($($variant:ident, $name:literal, $doc:literal => $kind:ident::$op:ident;)*) => {
        /// A function of two tensors, with NumPy's broadcasting.
        ///
        /// Arithmetic on two types gives float32. Comparisons give [`Bool`](crate::Bool).
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Binary {
            $(#[doc = $doc] $variant),*
        }

        impl Binary {
            /// The function that has this name in NumPy.
            pub fn named(name: &str) -> Result<Self> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(Error::wrong_value(format!("there is no binary operator named {name:?}"))),
                }
            }

            pub(super) fn kernel(self) -> BinaryKernel {
                match self {
                    $(Self::$variant => BinaryKernel::$kind($kind::$op)),*
                }
            }
        }
    };
}

binary! {
    Add, "add", "`a + b`" => Arithmetic::Add;
    Subtract, "subtract", "`a - b`" => Arithmetic::Sub;
    Multiply, "multiply", "`a * b`" => Arithmetic::Mul;
    Divide, "divide", "`a / b`" => Arithmetic::Div;
    Power, "power", "`a` to the power `b`" => Arithmetic::Pow;
    Minimum, "minimum", "The lesser, or NaN if either is" => Arithmetic::Min;
    Maximum, "maximum", "The greater, or NaN if either is" => Arithmetic::Max;
    Equal, "equal", "`a == b`" => Comparison::Equal;
    NotEqual, "not_equal", "`a != b`" => Comparison::NotEqual;
    Less, "less", "`a < b`" => Comparison::Less;
    LessEqual, "less_equal", "`a <= b`" => Comparison::LessEqual;
    Greater, "greater", "`a > b`" => Comparison::Greater;
    GreaterEqual, "greater_equal", "`a >= b`" => Comparison::GreaterEqual;
}

impl Binary {
    /// Applies the function to each pair of elements.
    pub fn apply<'a>(self, a: impl Into<TensorView<'a>>, b: impl Into<TensorView<'a>>) -> Result<Tensor> {
        let (a, b) = (a.into(), b.into());
        let (dtype, shape) = self.output(a, b)?;
        Ok(new_tensor(dtype, &shape, |out| self.apply_into(a, b, out))?.0)
    }

    /// Like [`apply`](Self::apply), where `out` has the type and shape of the [`output`](Self::output).
    pub fn apply_into<'a, 'b>(
        self,
        a: impl Into<Input<'a>>,
        b: impl Into<Input<'a>>,
        out: impl Into<TensorViewMut<'b>>,
    ) -> Result<()> {
        let (a, b, out) = (a.into(), b.into(), out.into());
        let (dtype, plan) = self.plan(a.view(&out).into(), b.view(&out).into())?;
        check_form("out", out.view(), dtype, plan.shape())?;
        match (self.kernel(), a.operand(), b.operand()) {
            (BinaryKernel::Arithmetic(op), a, b) => {
                on_cpu(|cpu| kernel::arithmetic(cpu, op, &plan, a, b, out.data))?
            }
            (BinaryKernel::Comparison(op), Operand::Slice(a), Operand::Slice(b)) => {
                on_cpu(|cpu| kernel::compare(cpu, op, &plan, a, b, out.data))?;
            }
            (BinaryKernel::Comparison(_), ..) => unreachable!("a bool output was refused as an input"),
        }
        Ok(())
    }

    /// The type and shape of the result.
    pub fn output(self, a: TensorView, b: TensorView) -> Result<(DType, Vec<usize>)> {
        self.plan(a.into(), b.into()).map(|(dtype, plan)| (dtype, plan.shape().to_vec()))
    }

    pub(super) fn plan(self, a: TensorForm, b: TensorForm) -> Result<(DType, Broadcast)> {
        check_float("a", a)?;
        check_float("b", b)?;
        let plan = Broadcast::new(&[a.shape, b.shape]).ok_or_else(|| {
            Error::wrong_value(format!("the shapes {:?} and {:?} do not broadcast", a.shape, b.shape))
        })?;
        let dtype = match self.kernel() {
            BinaryKernel::Comparison(_) => DType::Bool,
            BinaryKernel::Arithmetic(_) if a.dtype == b.dtype => a.dtype,
            BinaryKernel::Arithmetic(_) => DType::F32,
        };
        Ok((dtype, plan))
    }
}
