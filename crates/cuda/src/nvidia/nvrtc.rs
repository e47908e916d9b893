//! NVRTC, which compiles our kernels.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;

use cudarc::nvrtc::sys::{self, nvrtcProgram};

use super::Status;
use super::search::Library;
use crate::Result;
use crate::cache::Cache;

functions! { sys;
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    nvrtcDestroyProgram(*mut nvrtcProgram);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut c_char);
}

/// A file's name and its text.
pub type Source = (&'static str, &'static str);

/// The compiler for one GPU.
pub struct Nvrtc {
    functions: Functions,
    /// Of CUDA: the major and the minor.
    pub version: [i32; 2],
    architecture: i32,
    /// If not, the GPU is newer than the compiler, and the driver finishes the job.
    is_native: bool,
}

impl Nvrtc {
    pub fn load(cuda: i32, capability: i32) -> Result<Self> {
        let files = [format!("libnvrtc.so.{cuda}"), format!("nvrtc64_{cuda}0_0.dll")];
        let wheel = if cuda == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
        let library = Library::open("NVRTC", files, wheel)?;
        // Some builds, such as the wheel of CUDA 13.0, do not look for these beside themselves.
        library.load_beside(if cfg!(windows) { "nvrtc-builtins64" } else { "libnvrtc-builtins.so" });
        let functions = Functions::of(library)?;
        let [mut major, mut minor, mut count] = [0; 3];
        // SAFETY: the last call writes as many numbers as the one before it says, and the others one each.
        let supported = unsafe {
            check((functions.nvrtcVersion)(&mut major, &mut minor))?;
            check((functions.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut supported = vec![0; count as usize];
            check((functions.nvrtcGetSupportedArchs)(supported.as_mut_ptr()))?;
            supported
        };
        let Some(architecture) = supported.into_iter().filter(|&known| known <= capability).max() else {
            return Err(error!(
                "the GPU is too old for the NVRTC of CUDA {cuda}; use an older CUDA, or the device cpu"
            ));
        };
        Ok(Self { functions, version: [major, minor], architecture, is_native: architecture == capability })
    }

    /// A cubin or PTX, from the cache if that has it.
    pub fn image(
        &self,
        source: Source,
        headers: &[Source],
        defines: &[String],
        cache: &Cache,
    ) -> Result<Vec<u8>> {
        let kind = if self.is_native { "sm" } else { "compute" };
        let target = format!("--gpu-architecture={kind}_{}", self.architecture);
        // Without the second option, CUDA 12 takes a generic lambda for host code.
        let fixed = ["--std=c++17", "--device-as-default-execution-space", &target];
        let options: Vec<_> = fixed.into_iter().chain(defines.iter().map(String::as_str)).collect();
        let key = (source, headers, &options);
        let compiled = || self.compile(source, headers, &options).inspect(|image| cache.put(key, image));
        cache.get(key).map_or_else(compiled, Ok)
    }

    fn compile(&self, (name, text): Source, headers: &[Source], options: &[&str]) -> Result<Vec<u8>> {
        let options = Strings::new(options.iter().copied());
        let [main, names, texts] = [
            Strings::new([text, name].into_iter()),
            Strings::new(headers.iter().map(|header| header.0)),
            Strings::new(headers.iter().map(|header| header.1)),
        ];
        let (functions, mut program) = (&self.functions, null_mut());
        // SAFETY: the strings outlive the program, each list has the length that is given for it, and
        // each image has the size that NVRTC asks for.
        unsafe {
            let (text, file) = (main.pointers[0], main.pointers[1]);
            check((functions.nvrtcCreateProgram)(
                &mut program,
                text,
                file,
                texts.len(),
                texts.list(),
                names.list(),
            ))?;
            let read = |size: unsafe extern "system" fn(_, _) -> _,
                        get: unsafe extern "system" fn(_, _) -> _| {
                let mut bytes = 0usize;
                check(size(program, &raw mut bytes))?;
                let mut contents = vec![0u8; bytes];
                check(get(program, contents.as_mut_ptr().cast::<c_char>())).map(|()| contents)
            };
            let image = match (functions.nvrtcCompileProgram)(program, options.len(), options.list()) {
                0 if self.is_native => read(functions.nvrtcGetCUBINSize, functions.nvrtcGetCUBIN),
                0 => read(functions.nvrtcGetPTXSize, functions.nvrtcGetPTX),
                _ => read(functions.nvrtcGetProgramLogSize, functions.nvrtcGetProgramLog).and_then(|log| {
                    Err(error!(
                        "NVRTC cannot compile {name}: {}",
                        String::from_utf8_lossy(&log).trim_end_matches('\0')
                    ))
                }),
            };
            (functions.nvrtcDestroyProgram)(&mut program);
            image
        }
    }
}

fn check(status: Status) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(error!("NVRTC failed with code {status}")) }
}

/// A C array of C strings.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let owned: Vec<_> = texts.map(|text| CString::new(text).expect("our sources hold no zero")).collect();
        Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }

    fn len(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn list(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}
