//! Turning the catalogue's entries into a type and its loops.

/// Like `map_vectors`, but NaN passes through whatever a formula on vectors makes of it.
macro_rules! map_slopes {
    ($isa:expr, $lanes:expr, slice |$x:ident| $slope:expr) => {
        map_vectors!($isa, $lanes, slice | $x | $slope)
    };
    ($isa:expr, $lanes:expr, |$x:ident| $slope:expr) => {
        map_vectors!($isa, $lanes, |$x| Vector::select($x.is_nan(), $x, $slope))
    };
}

macro_rules! is_cheap {
    () => {
        false
    };
    (cheap) => {
        true
    };
}

/// An entry is a name, a variant with its parameters' defaults, `is cheap` if it takes only a few
/// operations, and then the value and the slope.
macro_rules! activations {
    ($(
        $(#[$doc:meta])*
        $name:literal: $variant:ident $({ $($parameter:ident = $default:expr),* })? $(is $cost:ident)?,
        $($mode:ident)? |$x:ident| $value:expr, $slope:expr;
    )*) => {
        /// A function of one number. NaN passes through it and its slope.
        ///
        /// The slope at a kink is PyTorch's.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Activation {
            $($(#[$doc])* $variant $({ $($parameter: f32),* })?,)*
        }

        impl Activation {
            /// Every activation, with the default parameters of PyTorch, or else of PaddlePaddle or ONNX.
            pub const DEFAULTS: &[Self] = &[$(Self::$variant $({ $($parameter: $default),* })?),*];

            /// The name in snake case.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            /// Whether computing it is quicker than looking it up in a table.
            pub(super) fn is_cheap(self) -> bool {
                match self {
                    $(Self::$variant { .. } => is_cheap!($($cost)?),)*
                }
            }

            /// Replaces whole vectors of inputs with their values.
            pub(super) fn values(self, isa: Isa, lanes: &mut [f32]) {
                match self {
                    $(Self::$variant $({ $($parameter),* })? => map_vectors!(isa, lanes, $($mode)? |$x| $value),)*
                }
            }

            /// Replaces whole vectors of inputs with their slopes.
            #[expect(unused_variables, reason = "a slope need not depend on every parameter")]
            pub(super) fn slopes(self, isa: Isa, lanes: &mut [f32]) {
                match self {
                    $(Self::$variant $({ $($parameter),* })? => map_slopes!(isa, lanes, $($mode)? |$x| $slope),)*
                }
            }
        }
    };
}
pub(super) use {activations, is_cheap, map_slopes};
