//! The embedded PTX. A module is loaded when one of its kernels is first planned, because the
//! driver has to assemble it, which takes seconds unless its cache has the result.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUjit_option, CUmodule};
use tensorhal_hal::Result;

use crate::context::BoundContext;
use crate::overlap;
use crate::status::{Check, checked, text};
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
    ALIGNED = "aligned",
    ARITHMETIC = "arithmetic",
    ATTENTION_BF16_64 = "attention_bf16_64",
    ATTENTION_BF16_128 = "attention_bf16_128",
    ATTENTION_BF16_256 = "attention_bf16_256",
    ATTENTION_DECODING = "attention_decoding",
    ATTENTION_F16_64 = "attention_f16_64",
    ATTENTION_F16_128 = "attention_f16_128",
    ATTENTION_F16_256 = "attention_f16_256",
    ATTENTION_HOPPER_BF16_64 = "attention_hopper_bf16_64",
    ATTENTION_HOPPER_BF16_128 = "attention_hopper_bf16_128",
    ATTENTION_HOPPER_F16_64 = "attention_hopper_f16_64",
    ATTENTION_HOPPER_F16_128 = "attention_hopper_f16_128",
    ATTENTION_LIMITED_BF16_64 = "attention_limited_bf16_64",
    ATTENTION_LIMITED_BF16_128 = "attention_limited_bf16_128",
    ATTENTION_LIMITED_BF16_256 = "attention_limited_bf16_256",
    ATTENTION_LIMITED_F16_64 = "attention_limited_f16_64",
    ATTENTION_LIMITED_F16_128 = "attention_limited_f16_128",
    ATTENTION_LIMITED_F16_256 = "attention_limited_f16_256",
    ATTENTION_LIMITED_PLAIN_128 = "attention_limited_plain_128",
    ATTENTION_LIMITED_PLAIN_256 = "attention_limited_plain_256",
    ATTENTION_PLAIN_64 = "attention_plain_64",
    ATTENTION_PLAIN_128 = "attention_plain_128",
    ATTENTION_PLAIN_256 = "attention_plain_256",
    ATTENTION_MERGE = "attention_merge",
    CONVOLUTION = "convolution",
    COPY = "copy",
    FUSED = "fused",
    GEMM = "gemm",
    GRADIENTS = "gradients",
    MATH = "math",
    MATVEC = "matvec",
    NORM = "norm",
    QUANTIZED_COPY = "quantized_copy",
    QUANTIZED_PRODUCT = "quantized_product",
    RANDOM = "random",
    REDUCE = "reduce",
    SCAN = "scan",
    SCATTER_ADD = "scatter_add",
    SORT = "sort",
}

/// The modules that one open device has loaded.
pub(crate) struct Modules {
    loaded: Mutex<HashMap<&'static str, Loaded>>,
    overlaps_kernels: bool,
}

#[derive(Clone, Copy)]
struct Loaded {
    module: CUmodule,
    /// Its kernels wait for earlier ones themselves.
    may_start_early: bool,
}

impl Modules {
    pub(crate) fn new(overlaps_kernels: bool) -> Self {
        Self { loaded: Mutex::default(), overlaps_kernels }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<&'static str, Loaded>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn function(
        &self,
        _: &BoundContext<'_>,
        module: Module,
        name: &str,
    ) -> Result<Function> {
        let name = CString::new(name).expect("the name of a kernel has no NUL");
        let Loaded { module, may_start_early } = match self.lock().entry(module.name) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => *entry.insert(self.load(module)?),
        };
        let mut function = null_mut();
        // SAFETY: The context is bound, the name is terminated, and the pointer is to a live
        // variable.
        unsafe { checked!(cuda::cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
        Ok(Function { handle: function, may_start_early })
    }

    /// A failure comes with the log of the driver's assembler.
    fn load(&self, module: Module) -> Result<Loaded> {
        let patched = self.overlaps_kernels.then(|| overlap::with_dependency_waits(module.ptx));
        let patched = patched.flatten();
        let mut loaded = null_mut();
        let mut log = [0; 1024];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        let ptx = patched.as_deref().unwrap_or(module.ptx).as_ptr().cast();
        // SAFETY: The context is bound, the PTX is terminated, each option has its value, and the
        // log's last byte stays zero.
        unsafe {
            let options = options.as_mut_ptr();
            let values = values.as_mut_ptr();
            let status = cuda::cuModuleLoadDataEx(&mut loaded, ptx, 2, options, values);
            let log = text(log.as_ptr());
            let details = if log.is_empty() { log } else { format!(" ({})", log.trim()) };
            status.check(&format!("cuModuleLoadDataEx of {}{details}", module.name))?;
        }
        Ok(Loaded { module: loaded, may_start_early: patched.is_some() })
    }

    /// # Safety
    ///
    /// No kernel of theirs is queued, or will be.
    pub(crate) unsafe fn unload(&self, _: &BoundContext<'_>) {
        for (_, Loaded { module, .. }) in self.lock().drain() {
            // SAFETY: The caller vouches for it. A failure leaves nothing to be done.
            unsafe { cuda::cuModuleUnload(module) };
        }
    }
}

/// A kernel of a loaded module, valid for as long as its stream.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub(crate) handle: CUfunction,
    pub(crate) may_start_early: bool,
}

// SAFETY: The handle may be used from any thread that binds the context first.
unsafe impl Send for Function {}
// SAFETY: As above.
unsafe impl Sync for Function {}

impl Function {
    /// More than 48 KiB of dynamic shared memory has to be asked for. This asks for all that the
    /// kernel's static part leaves of `limit_bytes`, because launches of any size share the
    /// function.
    pub(crate) fn allow_shared_memory(
        self,
        _: &BoundContext<'_>,
        limit_bytes: usize,
    ) -> Result<()> {
        use CUfunction_attribute::{
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as DYNAMIC,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC,
        };
        let mut static_bytes = 0;
        // SAFETY: The function is live, its context is bound, and the pointer is to a live
        // variable.
        unsafe {
            checked!(cuda::cuFuncGetAttribute(&mut static_bytes, STATIC, self.handle))?;
            checked!(cuda::cuFuncSetAttribute(
                self.handle,
                DYNAMIC,
                limit_bytes as i32 - static_bytes
            ))
        }
    }
}
