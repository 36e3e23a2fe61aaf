//! NVRTC, NVIDIA's compiler in a library.
//!
//! Safety: every string is NUL-terminated and outlives its call, every output has the size that NVRTC asked for, and
//! a program is destroyed once.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::{fmt, ptr};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use super::kernel::{HEADERS, Source};
use crate::backend::record::Record;
use crate::error::{Result, ensure, error};

pub(super) struct Compiler {
    version: [i32; 2],
    /// `sm_90` for machine code. For a card that is newer than NVRTC, `compute_90`: PTX, which the driver finishes.
    target: String,
    /// A piece of a kernel, and the fault that replaces it.
    #[cfg(test)]
    pub planted: Option<(&'static str, &'static str)>,
}

pub(super) struct Compiled {
    pub image: Vec<u8>,
    /// With each kernel's registers and spills.
    pub log: String,
}

fn check(code: nvrtcResult) -> Result<()> {
    code.result().map_err(|_| {
        error!(Device[Wgpu], "NVRTC failed with {code:?}. Install it again, or use the GPU without CUDA")
    })
}

fn terminated<T: Into<Vec<u8>>>(texts: impl IntoIterator<Item = T>) -> Vec<CString> {
    texts.into_iter().map(|text| CString::new(text).expect("sources have no NUL")).collect()
}

fn pointers(texts: &[CString]) -> Vec<*const c_char> {
    texts.iter().map(|text| text.as_ptr()).collect()
}

impl Compiler {
    pub fn open(architecture: i32) -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, which is trusted as the driver is.
        let is_present = unsafe { sys::is_culib_present() };
        ensure!(
            is_present,
            Device[Wgpu],
            "CUDA is missing: its compiler NVRTC (libnvrtc) is not on the library path. Install the CUDA 12 toolkit or its \
             cuda-nvrtc package, or use the GPU without CUDA"
        );
        let [mut major, mut minor] = [0; 2];
        let mut count = 0;
        // SAFETY: it writes two integers.
        check(unsafe { sys::nvrtcVersion(&mut major, &mut minor) })?;
        ensure!(
            major >= 12,
            Device[Wgpu],
            "NVRTC {major}.{minor} is too old. Install version 12, or use the GPU without CUDA"
        );
        // SAFETY: it writes one integer.
        check(unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) })?;
        let mut known = vec![0; count as usize];
        // SAFETY: it writes `count` integers.
        check(unsafe { sys::nvrtcGetSupportedArchs(known.as_mut_ptr()) })?;
        let nearest = known.into_iter().filter(|&known| known <= architecture).max().unwrap_or(architecture);
        let kind = if nearest == architecture { "sm" } else { "compute" };
        Ok(Self {
            version: [major, minor],
            target: format!("{kind}_{nearest}"),
            #[cfg(test)]
            planted: None,
        })
    }

    fn options(&self, source: Source) -> Vec<String> {
        // Unless they are written out, fused operations would differ between a kernel's variants.
        let fixed = ["--std=c++17", "--fmad=false", "--ptxas-options=-v"].map(String::from);
        let defines = source.defines().into_iter().map(|(name, value)| format!("-D{name}={value}"));
        fixed.into_iter().chain([format!("--gpu-architecture={}", self.target)]).chain(defines).collect()
    }

    /// From the user's cache folder, if an earlier run has compiled the same.
    pub fn image(&self, source: Source) -> Result<Vec<u8>> {
        let record = Record::named(
            "cuda",
            &format!("{self} {:?} {:?} {HEADERS:?}", self.options(source), source.file()),
        );
        if let Some(image) = record.as_ref().and_then(Record::read) {
            return Ok(image);
        }
        let Compiled { image, log } = self.compile(source)?;
        tracing::debug!("compiled {source:?}: {log}");
        // Without a writable cache it is merely compiled again next time.
        let _ = record.map(|record| record.write(&image));
        Ok(image)
    }

    pub fn compile(&self, source: Source) -> Result<Compiled> {
        let (name, text) = source.file();
        #[cfg(test)]
        let text = &*self.planted.map_or(text.into(), |(sound, faulty)| text.replace(sound, faulty));
        let main = terminated([text, name]);
        let options = terminated(self.options(source));
        let names = terminated(HEADERS.map(|(name, _)| name));
        let headers = terminated(HEADERS.map(|(_, text)| text));
        let mut program = Program(ptr::null_mut());
        // SAFETY: see the top of this file.
        check(unsafe {
            sys::nvrtcCreateProgram(
                &mut program.0,
                main[0].as_ptr(),
                main[1].as_ptr(),
                HEADERS.len() as i32,
                pointers(&headers).as_ptr(),
                pointers(&names).as_ptr(),
            )
        })?;
        // SAFETY: likewise.
        let compiled =
            unsafe { sys::nvrtcCompileProgram(program.0, options.len() as i32, pointers(&options).as_ptr()) };
        let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
        let log = String::from_utf8_lossy(&log).trim_end_matches('\0').trim().to_owned();
        check(compiled).map_err(|error| error.about(format!("{source:?}: {log}")))?;
        let image = match self.target.starts_with("sm") {
            true => program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?,
            false => program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?,
        };
        Ok(Compiled { image, log })
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(test)]
        write!(f, "{:?} ", self.planted)?;
        write!(f, "NVRTC {}.{} for {}", self.version[0], self.version[1], self.target)
    }
}

struct Program(nvrtcProgram);

impl Program {
    fn output(
        &self,
        get_size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: it writes one size.
        check(unsafe { get_size(self.0, &mut size) })?;
        let mut bytes = vec![0u8; size.max(1)];
        // SAFETY: it writes `size` bytes.
        check(unsafe { get(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: see the top of this file. NVRTC refuses a null program.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
