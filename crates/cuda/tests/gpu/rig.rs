//! The GPUs that the tests run on, and ways to get work to them.

use std::ffi::{CStr, c_char, c_long};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use halfwise_cuda::{Cuda, DeviceTensor, Gpu, Held, Stream};
use halfwise_engine::{Error, Options, Program, StepProfile, Value};
use halfwise_graph::{Attribute, Model, Tensor};
use halfwise_kernels::{Cpu, DType, Slice};

use crate::listing::{Builder, converted};
use crate::testing::unit_roundoff;

/// Set for a process that a test has given a cache. No other has one.
pub const OWN_CACHE: &str = "HALFWISE_TEST_OWN_CACHE";

enum Device {
    Real,
    Test(PathBuf),
    Missing(String),
}

static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let wish = std::env::var("HALFWISE_TEST_DEVICE").unwrap_or_default();
    if std::env::var_os(OWN_CACHE).is_none() {
        // SAFETY: every test is waiting for this.
        unsafe { std::env::set_var("HALFWISE_CUDA_CACHE", "off") };
    }
    if wish == "gpu" {
        return Device::Real;
    }
    let built = Command::new("bash").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/device/build")).output();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    let reason = match built {
        Ok(built) if built.status.success() => {
            // SAFETY: every test is waiting for this.
            unsafe { std::env::set_var("HALFWISE_CUDA_PATH", text(&built.stdout)) };
            return Device::Test(text(&built.stdout).into());
        }
        Ok(built) if cfg!(target_os = "linux") && built.status.code() != Some(3) => {
            panic!("{}", text(&built.stderr))
        }
        Ok(built) => text(&built.stderr),
        Err(error) => format!("the CUDA test device needs bash: {error}"),
    };
    assert!(wish != "required", "{reason}");
    Device::Missing(reason)
});

pub struct Rig {
    pub ordinal: usize,
    pub cuda: Cuda,
    pub cpu: Cpu,
}

/// Runs a test on the real GPU, or on two test GPUs: an sm_90, and an sm_75 whose warps run in reverse.
pub fn on_each_gpu(test: impl Fn(&Rig)) {
    // One at a time, so that the engines' timings are undisturbed.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let ordinals = if matches!(*DEVICE, Device::Real) { 0..1 } else { 0..2 * usize::from(has_test_device()) };
    ordinals.for_each(|ordinal| test(&Rig::new(ordinal).unwrap()));
}

/// Says why if there is none, past the harness's capture.
pub fn has_test_device() -> bool {
    if let Device::Missing(reason) = &*DEVICE {
        let test = std::thread::current();
        _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", test.name().unwrap_or_default());
    }
    matches!(*DEVICE, Device::Test(_))
}

/// A function of `driver.cpp`, if the tests run on the test device.
///
/// # Safety
/// `F` is its type.
unsafe fn hook<F: Copy>(name: &str) -> Option<F> {
    let Device::Test(folder) = &*DEVICE else { return None };
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe {
        let device = ManuallyDrop::new(libloading::Library::new(folder.join("device.so")).unwrap());
        Some(*device.get::<F>(name).unwrap())
    }
}

/// How often this thread has done something on the test device.
pub fn count(what: &CStr) -> Option<c_long> {
    // SAFETY: that is its type, and it reads a string.
    unsafe {
        Some(hook::<unsafe extern "C" fn(*const c_char) -> c_long>("test_device_count")?(what.as_ptr()))
    }
}

/// Makes this thread's captures on the test device fail, or work again.
pub fn spoil_captures(spoils: bool) {
    // SAFETY: that is its type.
    unsafe { hook::<extern "C" fn(bool)>("test_device_spoil_captures") }.inspect(|set| set(spoils));
}

/// Has this thread make a call whenever the test device is about to compile a kernel or build an engine.
pub fn before_compiling(call: extern "C" fn()) {
    // SAFETY: that is its type.
    unsafe { hook::<extern "C" fn(extern "C" fn())>("test_device_before_compiling") }
        .inspect(|set| set(call));
}

/// A tensor on the GPU, and the memory that it lies in.
pub struct Resident {
    pub held: Held,
    pub tensor: DeviceTensor,
}

impl Rig {
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        let cpu = Cpu::new(Some(1)).unwrap();
        Ok(Self { ordinal, cuda: Cuda::new(Gpu::open(ordinal)?, cpu.clone())?, cpu })
    }

    pub fn upload(&self, shape: &[usize], values: Slice) -> Resident {
        let held = self.cuda.hold(halfwise_graph::TensorView::new(shape, values).unwrap()).unwrap();
        Resident { tensor: self.view(&held, 0, shape, None), held }
    }

    /// All NaN, so that an element that a kernel skips fails any comparison.
    pub fn unwritten(&self, dtype: DType, shape: &[usize]) -> Resident {
        self.upload(
            shape,
            Slice::from_bytes(dtype, &vec![0xff; shape.iter().product::<usize>() * dtype.size()]),
        )
    }

    pub fn view(
        &self,
        held: &Held,
        offset: usize,
        shape: &[usize],
        strides: Option<&[isize]>,
    ) -> DeviceTensor {
        let address = held.address() + (offset * held.dtype.size()) as u64;
        // SAFETY: each test keeps the memory, and stays within it.
        unsafe { DeviceTensor::new(self.ordinal, address, held.dtype, shape.into(), strides.map(Vec::from)) }
            .unwrap()
    }

    pub fn download(&self, tensor: &DeviceTensor) -> Tensor {
        self.cuda.download(tensor, Stream::DEFAULT).unwrap()
    }

    pub fn floats(&self, tensor: &Tensor) -> Vec<f64> {
        converted(&self.cpu, tensor, DType::F64).to_vec().unwrap()
    }

    pub fn load(&self, listing: &str) -> Loaded<'_> {
        let Builder { graph, feeds, .. } = Builder::new(&self.cpu, listing);
        let mut model = Model::new(graph, 23);
        model.opsets.insert("com.microsoft".into(), 1);
        let options = Options { backend: Arc::new(self.cuda.clone()), ..Options::new(&self.cpu) };
        Loaded { rig: self, program: Program::new(model.clone(), options).unwrap(), model, feeds }
    }

    /// Checks each result of a listing: one rounding and `slack` may separate it from the float64 one.
    /// Every step must run on the GPU.
    #[track_caller]
    pub fn check(&self, listing: &str, slack: f64) {
        let loaded = self.load(listing);
        let (results, steps) = loaded.profile().unwrap();
        assert!(!steps.is_empty() && steps.iter().all(|step| step.is_offloaded), "{steps:?} in {listing}");
        for (result, exact) in results.iter().zip(loaded.exact()) {
            assert_eq!(result.shape(), exact.shape(), "{listing}");
            for (index, (got, want)) in self.floats(result).into_iter().zip(self.floats(&exact)).enumerate() {
                let bound = (want.abs() + slack) * unit_roundoff(result.dtype()) + 2f64.powi(-25) + slack;
                let is_close = got == want
                    || (got.is_nan() && want.is_nan())
                    || (want.is_finite() && (got - want).abs() <= bound);
                assert!(
                    is_close,
                    "cuda:{}: element {index} is {got}, not {want} ± {bound:e}, in {listing}",
                    self.ordinal
                );
            }
        }
    }
}

pub struct Loaded<'a> {
    rig: &'a Rig,
    model: Model,
    pub program: Program,
    pub feeds: Vec<Value>,
}

pub fn tensors(values: &[Value]) -> Vec<Tensor> {
    values.iter().map(|value| value.view().tensor().unwrap().to_tensor()).collect()
}

impl Loaded<'_> {
    pub fn run(&self) -> Result<Vec<Tensor>, Error> {
        Ok(tensors(&self.program.run(&self.feeds.iter().map(Value::view).collect::<Vec<_>>())?))
    }

    pub fn profile(&self) -> Result<(Vec<Tensor>, Vec<StepProfile>), Error> {
        let (values, steps) =
            self.program.profile(&self.feeds.iter().map(Value::view).collect::<Vec<_>>())?;
        Ok((tensors(&values), steps))
    }

    /// The results of the engine's plain float64 code on the same values, or of float32 for an operator without any.
    pub fn exact(&self) -> Vec<Tensor> {
        self.widened(DType::F64, 11).or_else(|_| self.widened(DType::F32, 1)).unwrap()
    }

    /// `code` is ONNX's for the type.
    fn widened(&self, dtype: DType, code: i64) -> Result<Vec<Tensor>, Error> {
        let (mut model, cpu) = (self.model.clone(), &self.rig.cpu);
        let widen = |it: &Tensor| converted(cpu, it, if it.dtype().is_float() { dtype } else { it.dtype() });
        let feeds: Vec<Tensor> = tensors(&self.feeds).iter().map(widen).collect();
        model
            .graph
            .inputs
            .iter_mut()
            .zip(&feeds)
            .for_each(|(input, feed)| input.ty = Some(feed.dtype().into()));
        for initializer in &mut model.graph.initializers {
            initializer.value = widen(&initializer.value.to_dense().unwrap()).into();
        }
        for target in model.graph.nodes.iter_mut().filter_map(|node| node.attributes.get_mut("to")) {
            *target = Attribute::Int(code);
        }
        let program = Program::new(model, Options::exact(cpu))?;
        let feeds: Vec<Value> = feeds.into_iter().map(Value::from).collect();
        Ok(tensors(&program.run(&feeds.iter().map(Value::view).collect::<Vec<_>>())?))
    }
}
