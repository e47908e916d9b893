//! One group of claimed nodes, run as a checked session.

use std::ptr::{null, null_mut};

use halfwise::{DType, ErrorKind, Session, TensorView, Value, ValueRef};

use crate::ort::sys::{OrtGraph, OrtKernelContext, OrtNode, OrtNodeComputeInfo, Status, Unused, VERSION};
use crate::ort::{Code, Failure, Log, Result, Severity, boundary, terminate};
use crate::translate::{Translator, names};
use crate::{Options, weights};

#[repr(C)]
pub struct Kernel {
    /// It comes first, so that a pointer to it is one to the whole.
    functions: OrtNodeComputeInfo,
    session: Session,
    /// Where each of the session's inputs is among the fused node's. The outputs are in the same order in both.
    inputs: Vec<usize>,
}

impl Kernel {
    /// `fused` is the node that takes the place of all those in `graph`.
    pub fn new(graph: &OrtGraph, fused: &OrtNode, options: &Options, log: Log) -> Result<Self> {
        let (given, wanted) = (names(&fused.inputs()?)?, names(&fused.outputs()?)?);
        let mut lent = Translator::new(graph)?.model(&graph.nodes()?, &wanted)?;
        lent.set_metadata(graph.metadata()?);
        let model = options.model()?.open_graph(weights::take_over(lent, graph.is_from_a_file()?, log)?)?;
        let position = |name: &str| {
            let missing =
                || Failure::new(Code::Provider, format_args!("ONNX Runtime does not pass on \"{name}\""));
            given.iter().position(|it| it == name).ok_or_else(missing)
        };
        let inputs = model.inputs().iter().map(|input| position(input.name())).collect::<Result<_>>()?;
        let session = options.session.clone().on_warning(move |warning| log.say(Severity::Warning, warning));
        let functions = OrtNodeComputeInfo {
            ort_version_supported: VERSION,
            CreateState: create_state,
            Compute: compute,
            ReleaseState: release_state,
        };
        Ok(Self { functions, session: session.build(&model)?, inputs })
    }

    pub fn into_raw(self) -> *mut OrtNodeComputeInfo {
        Box::into_raw(Box::new(self)).cast()
    }

    fn run(&self, context: &OrtKernelContext) -> Result<Vec<Value>> {
        let given = self.inputs.iter().map(|&index| context.input(index)).collect::<Result<Vec<_>>>()?;
        // Only a buffer of the user's can be misaligned, and only then is it copied.
        let copies = given.iter().map(|it| (!it.is_aligned()).then(|| it.to_owned()).transpose());
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let mut feeds = Vec::with_capacity(given.len());
        for ((input, given), copy) in self.session.inputs().iter().zip(&given).zip(&copies) {
            let bytes = copy.as_ref().map_or(given.bytes, |copy| copy.data().bytes());
            let view = TensorView::from_bytes(DType::from_inner(given.dtype), &given.shape, bytes)?;
            feeds.push((input.name(), ValueRef::from(view)));
        }
        halfwise::interruptible(terminate::is_asked, || self.session.run(&feeds)).map_err(|error| match error
            .kind()
        {
            // Programs look for these words, which are ONNX Runtime's.
            ErrorKind::Interrupted => {
                Failure::new(Code::Fail, "Exiting due to terminate flag being set to true.")
            }
            _ => error.into(),
        })
    }
}

unsafe extern "system" fn compute(
    kernel: *mut OrtNodeComputeInfo,
    _state: Unused,
    context: &OrtKernelContext,
) -> Status {
    // SAFETY: ONNX Runtime passes back what `into_raw` gave it, and overlapping runs may share a session.
    let kernel: &Kernel = unsafe { &*kernel.cast() };
    boundary(|| {
        kernel.run(context)?.iter().enumerate().try_for_each(|(index, output)| {
            // SAFETY: the run is over, and with it the borrowing of the inputs.
            unsafe { context.write_output(index, output.as_tensor()?.view()) }
        })
    })
}

unsafe extern "system" fn create_state(
    _: *mut OrtNodeComputeInfo,
    _context: Unused,
    state: *mut Unused,
) -> Status {
    // SAFETY: it is where the result goes. The kernel holds all the state there is.
    unsafe { state.write(null()) };
    null_mut()
}

extern "system" fn release_state(_: *mut OrtNodeComputeInfo, _state: Unused) {}
