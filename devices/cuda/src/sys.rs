//! The functions of the driver and of cuBLASLt that may be called.
//!
//! cudarc supplies the types and finds the libraries, but its functions are not called. They panic
//! if a symbol is missing, and return statuses as Rust enums, so a code from a newer driver would
//! be undefined behaviour. The compiler holds each declaration here to cudarc's.

macro_rules! library {
    (
        $(#[$doc:meta])+
        $name:ident from $source:ident, with $status:ident:
        $($function:ident($($parameter:ident: $type:ty),*) -> $result:ty;)+
    ) => {
        $(#[$doc])+
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub(crate) mod $name {
            use std::ffi::{c_char, c_void};
            use std::sync::OnceLock;

            use cudarc::$source::sys::{self as bindings, *};

            /// What a call returned, whether or not the bindings know the code.
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            pub(crate) struct Status(pub(crate) u32);

            impl Status {
                pub(crate) fn is(self, known: $status) -> bool {
                    self.0 == known as u32
                }
            }

            struct Functions {
                $($function: unsafe extern "C" fn($($type),*) -> $result,)+
            }

            static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

            /// Loads the library, or says what is missing. A failure is not remembered.
            pub(crate) fn probe(file: &str) -> Result<(), String> {
                if FUNCTIONS.get().is_some() {
                    return Ok(());
                }
                let lacks = |name: &str| format!("{file} has no {name}");
                // SAFETY: This runs the initialisers of NVIDIA's library, which stays loaded, and
                // takes each symbol as the function that it is.
                let functions = unsafe {
                    if !is_culib_present() {
                        return Err(format!("{file} could not be loaded"));
                    }
                    Functions {$(
                        $function: *culib()
                            .get(stringify!($function))
                            .map_err(|_| lacks(stringify!($function)))?,
                    )+}
                };
                FUNCTIONS.get_or_init(|| functions);
                Ok(())
            }

            $(
                /// # Safety
                ///
                /// As NVIDIA documents it.
                pub(crate) unsafe fn $function($($parameter: $type),*) -> $result {
                    let functions = FUNCTIONS.get().expect("the library has been probed");
                    // SAFETY: The caller keeps the function's contract.
                    unsafe { (functions.$function)($($parameter),*) }
                }
            )+

            const _: () = {
                type Status = $status;
                $(let _: unsafe fn($($type),*) -> $result = bindings::$function;)+
            };
        }
    };
}

library! {
    /// The driver.
    cuda from driver, with CUresult:
    cuInit(flags: u32) -> Status;
    cuDriverGetVersion(version: *mut i32) -> Status;
    cuGetErrorName(status: Status, name: *mut *const c_char) -> Status;
    cuGetErrorString(status: Status, description: *mut *const c_char) -> Status;

    cuDeviceGetCount(count: *mut i32) -> Status;
    cuDeviceGet(device: *mut CUdevice, number: i32) -> Status;
    cuDeviceGetName(name: *mut c_char, room: i32, device: CUdevice) -> Status;
    cuDeviceGetAttribute(value: *mut i32, which: CUdevice_attribute, device: CUdevice) -> Status;
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) -> Status;

    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) -> Status;
    cuDevicePrimaryCtxRelease_v2(device: CUdevice) -> Status;
    cuCtxSetCurrent(context: CUcontext) -> Status;
    cuStreamCreate(stream: *mut CUstream, flags: u32) -> Status;
    cuStreamDestroy_v2(stream: CUstream) -> Status;
    cuStreamSynchronize(stream: CUstream) -> Status;

    cuMemAlloc_v2(address: *mut u64, bytes: usize) -> Status;
    cuMemFree_v2(address: u64) -> Status;
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream) -> Status;
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream) -> Status;
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: CUstream) -> Status;

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void) -> Status;
    cuModuleUnload(module: CUmodule) -> Status;
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) -> Status;
    cuFuncSetAttribute(function: CUfunction, which: CUfunction_attribute, value: i32) -> Status;
    cuLaunchKernel(
        function: CUfunction, blocks_x: u32, blocks_y: u32, blocks_z: u32,
        threads_x: u32, threads_y: u32, threads_z: u32, shared_bytes: u32, stream: CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void
    ) -> Status;
}

library! {
    /// cuBLASLt.
    lt from cublaslt, with cublasStatus_t:
    cublasLtCreate(handle: *mut cublasLtHandle_t) -> Status;
    cublasLtDestroy(handle: cublasLtHandle_t) -> Status;
    cublasLtGetStatusString(status: Status) -> *const c_char;

    cublasLtMatmulDescCreate(
        operation: *mut cublasLtMatmulDesc_t, compute: cublasComputeType_t, scale: cudaDataType
    ) -> Status;
    cublasLtMatmulDescDestroy(operation: cublasLtMatmulDesc_t) -> Status;
    cublasLtMatmulDescSetAttribute(
        operation: cublasLtMatmulDesc_t, which: cublasLtMatmulDescAttributes_t,
        value: *const c_void, bytes: usize
    ) -> Status;

    cublasLtMatrixLayoutCreate(
        layout: *mut cublasLtMatrixLayout_t, dtype: cudaDataType,
        rows: u64, columns: u64, leading: i64
    ) -> Status;
    cublasLtMatrixLayoutDestroy(layout: cublasLtMatrixLayout_t) -> Status;
    cublasLtMatrixLayoutSetAttribute(
        layout: cublasLtMatrixLayout_t, which: cublasLtMatrixLayoutAttribute_t,
        value: *const c_void, bytes: usize
    ) -> Status;

    cublasLtMatmulPreferenceCreate(preference: *mut cublasLtMatmulPreference_t) -> Status;
    cublasLtMatmulPreferenceDestroy(preference: cublasLtMatmulPreference_t) -> Status;
    cublasLtMatmulPreferenceSetAttribute(
        preference: cublasLtMatmulPreference_t, which: cublasLtMatmulPreferenceAttributes_t,
        value: *const c_void, bytes: usize
    ) -> Status;

    cublasLtMatmulAlgoGetHeuristic(
        handle: cublasLtHandle_t, operation: cublasLtMatmulDesc_t,
        a_layout: cublasLtMatrixLayout_t, b_layout: cublasLtMatrixLayout_t,
        c_layout: cublasLtMatrixLayout_t, d_layout: cublasLtMatrixLayout_t,
        preference: cublasLtMatmulPreference_t,
        room: i32, results: *mut cublasLtMatmulHeuristicResult_t, count: *mut i32
    ) -> Status;
    cublasLtMatmul(
        handle: cublasLtHandle_t, operation: cublasLtMatmulDesc_t, alpha: *const c_void,
        a: *const c_void, a_layout: cublasLtMatrixLayout_t,
        b: *const c_void, b_layout: cublasLtMatrixLayout_t, beta: *const c_void,
        c: *const c_void, c_layout: cublasLtMatrixLayout_t,
        d: *mut c_void, d_layout: cublasLtMatrixLayout_t, algorithm: *const cublasLtMatmulAlgo_t,
        workspace: *mut c_void, workspace_bytes: usize, stream: cudaStream_t
    ) -> Status;
}
