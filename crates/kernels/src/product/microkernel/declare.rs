//! Turning the list of microkernels into one type that holds any of them, and into tests.

/// Defines `AnyMicrokernel` from the `floats`, which are in order of preference. The `integers` have
/// sums of another type, so their users name them.
macro_rules! microkernels {
    (
        floats: [$($(#[$cfg:meta])* $module:ident::$name:ident,)*],
        integers: [$($integer_module:ident::$integer:ident),*],
    ) => {
        /// Whichever microkernel with float32 sums was chosen for a job.
        #[derive(Clone, Copy, Debug)]
        pub enum AnyMicrokernel {
            $($(#[$cfg])* $name($module::$name),)*
        }

        /// What an [`AnyMicrokernel`] has prepared.
        pub enum AnyPrepared {
            $($(#[$cfg])* $name(<$module::$name as Microkernel>::Prepared),)*
        }

        impl AnyMicrokernel {
            /// The fastest for a job whose type is float32, float16 or bfloat16.
            pub fn fastest(job: Job) -> Self {
                Self::for_job(job).expect("the caller should have refused this type")
            }

            /// Reads one column of a panel back, given what it was [balanced](PanelSource::balance) with.
            pub fn unpack(self, panel: &[u8], column: usize, balance: Option<&[f32]>, weights: &mut [f32]) {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.unpack(panel, column, balance, weights),)* }
            }
        }

        impl Microkernel for AnyMicrokernel {
            type Sum = f32;
            type Prepared = AnyPrepared;

            fn for_job(job: Job) -> Option<Self> {
                $($(#[$cfg])* if let Some(kernel) = $module::$name::for_job(job) {
                    return Some(Self::$name(kernel));
                })*
                None
            }

            #[inline]
            fn geometry(self) -> Geometry {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.geometry(),)* }
            }

            fn panel_bytes(self, depth: usize) -> usize {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.panel_bytes(depth),)* }
            }

            fn wants_balance(self) -> bool {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.wants_balance(),)* }
            }

            fn pack(self, source: &PanelSource, panel: &mut [u8]) {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.pack(source, panel),)* }
            }

            fn is_finite(self, panel: &[u8]) -> bool {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.is_finite(panel),)* }
            }

            fn reads_in_place(self, dtype: $crate::DType) -> bool {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.reads_in_place(dtype),)* }
            }

            #[inline]
            fn prepare(self, rows: &Rows) -> AnyPrepared {
                match self { $($(#[$cfg])* Self::$name(kernel) => AnyPrepared::$name(kernel.prepare(rows)),)* }
            }

            #[inline]
            fn multiply(
                self,
                rows: &Rows,
                prepared: &AnyPrepared,
                panels: &Panels,
                strip: &mut Strip<f32>,
                prefetch: &mut Prefetch,
            ) {
                match (self, prepared) {
                    $($(#[$cfg])* (Self::$name(kernel), AnyPrepared::$name(prepared)) => {
                        kernel.multiply(rows, prepared, panels, strip, prefetch)
                    })*
                    #[allow(unreachable_patterns, reason = "an architecture may have only one")]
                    _ => unreachable!("another microkernel prepared these rows"),
                }
            }

            #[cfg(test)]
            fn error_bound(self, row: &[f64], column: &[f64]) -> f64 {
                match self { $($(#[$cfg])* Self::$name(kernel) => kernel.error_bound(row, column),)* }
            }
        }

        #[cfg(test)]
        mod declared {
            $($(#[$cfg])* #[test] fn $module() { super::tests::check::<super::$module::$name>() })*
            $(#[test] fn $integer_module() { super::tests::check::<super::$integer_module::$integer>() })*
        }
    };
}
pub(super) use microkernels;
