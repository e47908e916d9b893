//! What all the sessions and operators on one GPU share.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, OnceLock};

use halfwise_kernels::DType;

use crate::cache::Cache;
use crate::launch::Choices;
use crate::memory::Pool;
use crate::nvidia::Stream;
use crate::nvidia::cublas::Cublas;
use crate::nvidia::cudnn::Cudnn;
use crate::nvidia::driver::{Context, Function};
use crate::nvidia::nvrtc::{Nvrtc, Source};
use crate::{Result, lock};

/// The first compute capabilities with float16, with CUDA 13 and with bfloat16.
const FLOAT16: i32 = 53;
const CUDA_13: i32 = 75;
const BFLOAT16: i32 = 80;

/// Each `SETTING` of a kernel, with its value.
pub(crate) type Settings = Vec<(&'static str, i32)>;

/// A GPU, which stays open for good.
pub struct Gpu {
    ordinal: usize,
    pub(crate) context: Context,
    nvrtc: Nvrtc,
    /// Loaded for the first session. Operators need neither.
    libraries: OnceLock<Result<(Cudnn, Cublas)>>,
    kernels: Mutex<HashMap<(&'static str, Settings), Function>>,
    pub(crate) choices: Choices,
    pub(crate) cache: Cache,
    /// The operators' scratch memory. A stream's own order keeps its uses apart.
    pub(crate) scratch: Mutex<HashMap<Stream, Pool>>,
    /// Held while a session's launches are queued. Sessions share cuDNN's handle, whose own streams
    /// may stay part of a capture until that ends.
    pub(crate) queueing: Mutex<()>,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<BTreeMap<usize, &'static Gpu>> = Mutex::new(BTreeMap::new());
        crate::fork::check()?;
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.get(&ordinal) {
            return Ok(gpu);
        }
        let gpu = Self::new(ordinal).map_err(|error| error.within(format_args!("cuda:{ordinal}")))?;
        Ok(open.entry(ordinal).or_insert(Box::leak(Box::new(gpu))))
    }

    fn new(ordinal: usize) -> Result<Self> {
        let context = Context::open(ordinal)?;
        let Context { ref name, capability, multiprocessors, version, .. } = context;
        let cuda = version / 1000;
        if capability < FLOAT16 {
            let (major, minor) = (capability / 10, capability % 10);
            return Err(error!(
                "the {name} is too old: it has compute capability {major}.{minor}, and float16 needs 5.3; \
                 use a newer GPU, or the device cpu"
            ));
        }
        if cuda < 12 {
            return Err(error!(
                "the NVIDIA driver is too old: it runs CUDA {cuda}, and 12 is needed; update it"
            ));
        }
        let nvrtc = Nvrtc::load(newest_cuda(&context), capability)
            .or_else(|newest| Nvrtc::load(12, capability).map_err(|_| newest))?;
        let cache = Cache::new((name, capability, multiprocessors, version, nvrtc.version));
        let (libraries, kernels, choices, scratch, queueing) = Default::default();
        Ok(Self { ordinal, context, nvrtc, libraries, kernels, choices, cache, scratch, queueing })
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Its model, as the driver names it.
    pub fn name(&self) -> &str {
        &self.context.name
    }

    pub(crate) fn libraries(&'static self) -> Result<&'static (Cudnn, Cublas)> {
        let load = || {
            let (_entered, cuda) = (self.context.enter()?, self.nvrtc.version[0]);
            // cuDNN uses cuBLASLt, and so finds the one that is loaded here.
            let cublas = Cublas::load(cuda).or_else(|newest| Cublas::load(12).map_err(|_| newest))?;
            Ok((Cudnn::load(cuda, newest_cuda(&self.context))?, cublas))
        };
        let libraries = self.libraries.get_or_init(load).as_ref();
        libraries.map_err(|error| error.clone().within(format_args!("cuda:{}", self.ordinal)))
    }

    /// Whether cuDNN and cuBLASLt compute with this type here.
    pub(crate) fn multiplies(&self, dtype: DType) -> bool {
        dtype != DType::BF16 || self.context.capability >= BFLOAT16
    }

    /// Compiles a kernel the first time that it is asked for with these settings.
    pub(crate) fn kernel(&self, source: Source, headers: &[Source], settings: Settings) -> Result<Function> {
        let key = (source.0, settings);
        if let Some(&function) = lock(&self.kernels).get(&key) {
            return Ok(function);
        }
        // Profilers show it.
        let name = format!("halfwise_{}", source.0.trim_end_matches(".cu"));
        let settings = key.1.iter().map(|(name, value)| format!("-D{name}_VALUE={value}"));
        let defines = Vec::from_iter(settings.chain([format!("-DNAME={name}")]));
        let function =
            self.context.load(&self.nvrtc.image(source, headers, &defines, &self.cache)?, &name)?;
        Ok(*lock(&self.kernels).entry(key).or_insert(function))
    }
}

fn newest_cuda(context: &Context) -> i32 {
    if context.version >= 13_000 && context.capability >= CUDA_13 { 13 } else { 12 }
}
