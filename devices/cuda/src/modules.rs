//! The embedded PTX. A module is loaded when one of its kernels is first planned, because the
//! driver has to assemble it, which takes seconds unless its cache has the result.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{
    CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
    CU_LAUNCH_PARAM_END_AS_INT, CUfunction, CUfunction_attribute, CUmodule,
};
use tensorhal_hal::Result;

use crate::plan::Grid;
use crate::queue::Bound;
use crate::status::checked;
use crate::sys::cuda;

#[derive(Clone, Copy)]
pub(crate) struct Module {
    pub(crate) name: &'static str,
    /// Ends in a NUL.
    ptx: &'static str,
}

macro_rules! modules {
    ($($constant:ident = $name:literal,)+) => {
        impl Module {
            $(pub(crate) const $constant: Self = Self {
                name: $name,
                ptx: concat!(include_str!(concat!("../ptx/", $name, ".ptx")), "\0"),
            };)+
        }
    };
}

modules! {
    ARITHMETIC = "arithmetic",
    ATTENTION_BF16_64 = "attention_bf16_64",
    ATTENTION_BF16_128 = "attention_bf16_128",
    ATTENTION_BF16_256 = "attention_bf16_256",
    ATTENTION_F16_64 = "attention_f16_64",
    ATTENTION_F16_128 = "attention_f16_128",
    ATTENTION_F16_256 = "attention_f16_256",
    ATTENTION_PLAIN_64 = "attention_plain_64",
    ATTENTION_PLAIN_128 = "attention_plain_128",
    ATTENTION_PLAIN_256 = "attention_plain_256",
    ATTENTION_MERGE = "attention_merge",
    COPY = "copy",
    FUSED = "fused",
    GEMM = "gemm",
    NORM = "norm",
    RANDOM = "random",
    REDUCE = "reduce",
}

/// The modules that one open device has loaded.
#[derive(Default)]
pub(crate) struct Modules(Mutex<HashMap<&'static str, CUmodule>>);

impl Modules {
    fn lock(&self) -> MutexGuard<'_, HashMap<&'static str, CUmodule>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    ///
    /// No kernel of theirs is queued, or will be.
    pub(crate) unsafe fn unload(&self, _: &Bound<'_>) {
        for (_, module) in self.lock().drain() {
            // SAFETY: The caller vouches for it. A failure leaves nothing to be done.
            unsafe { cuda::cuModuleUnload(module) };
        }
    }
}

/// A kernel of a loaded module, valid for as long as its queue.
#[derive(Clone, Copy)]
pub(crate) struct Function(CUfunction);

// SAFETY: The handle may be used from any thread that binds the context first.
unsafe impl Send for Function {}
// SAFETY: As above.
unsafe impl Sync for Function {}

impl Bound<'_> {
    pub(crate) fn function(&self, module: Module, name: &str) -> Result<Function> {
        let name = CString::new(name).expect("the name of a kernel has no NUL");
        let (mut loaded, mut function) = (null_mut(), null_mut());
        // SAFETY: The context is bound, both texts are terminated, and the pointers are to live
        // variables.
        unsafe {
            let module = match self.queue.modules.lock().entry(module.name) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    checked!(cuda::cuModuleLoadData(&mut loaded, module.ptx.as_ptr().cast()))?;
                    *entry.insert(loaded)
                }
            };
            checked!(cuda::cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
        }
        Ok(Function(function))
    }

    /// More than 48 KiB of dynamic shared memory has to be asked for.
    pub(crate) fn allow_shared_memory(&self, function: Function, bytes: usize) -> Result<()> {
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: The function is live, and its context is bound.
        unsafe { checked!(cuda::cuFuncSetAttribute(function.0, attribute, bytes as i32)) }
    }

    /// The parameters go as a buffer with its size, which lets the driver check that size.
    ///
    /// # Safety
    ///
    /// `call` is the function's parameter, and describes live memory that suits it and the grid.
    pub(crate) unsafe fn launch<Call>(
        &self,
        function: Function,
        grid: Grid,
        mut call: Call,
    ) -> Result<()> {
        let tag = |number: u32| without_provenance_mut::<c_void>(number as usize);
        let mut bytes = size_of::<Call>();
        let mut extra = [
            tag(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT),
            (&raw mut call).cast(),
            tag(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT),
            (&raw mut bytes).cast(),
            tag(CU_LAUNCH_PARAM_END_AS_INT),
        ];
        let Grid { blocks, threads, shared_bytes } = grid;
        let (stream, extra) = (self.stream(), extra.as_mut_ptr());
        // SAFETY: The caller vouches for the call, which the driver copies before it returns.
        unsafe {
            checked!(cuda::cuLaunchKernel(
                function.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                null_mut(),
                extra
            ))
        }
    }
}
