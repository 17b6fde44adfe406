//! The functions of the driver, cuBLASLt and NCCL that may be called.
//!
//! cudarc supplies the types, but its functions are not called. They panic if a symbol is missing,
//! and return statuses as Rust enums, so a code from a newer driver would be undefined behaviour.
//! The compiler checks each declaration here against cudarc's.

use std::error::Error;

/// The system's own words, which name the file and the cause.
fn loader_message(error: libloading::Error) -> String {
    error.source().unwrap_or(&error).to_string()
}

macro_rules! library {
    (
        $(#[$doc:meta])+
        $name:ident from $source:ident, with $status:ident:
        $($(#[$attribute:meta])* $function:ident($($parameter:ident: $type:ty),*) -> $result:ty;)+
    ) => {
        $(#[$doc])+
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub(crate) mod $name {
            use std::ffi::{c_char, c_void};
            use std::mem::ManuallyDrop;
            use std::path::Path;
            use std::sync::OnceLock;

            use cudarc::$source::sys::{self as bindings, *};
            use libloading::Library;

            /// What a call returned, whether or not the bindings know the code.
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            pub(crate) struct Status(pub(crate) u32);

            impl Status {
                pub(crate) fn is(self, known: $status) -> bool {
                    self.0 == known as u32
                }
            }

            /// The functions of one copy of the library.
            pub(crate) struct Functions {
                $(pub(crate) $function: unsafe extern "C" fn($($type),*) -> $result,)+
            }

            static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

            impl Functions {
                /// Loads `file`, which then stays loaded, or says what is missing.
                pub(crate) fn load(file: &Path) -> Result<Self, String> {
                    let shown = file.display();
                    // SAFETY: This runs the initialisers of NVIDIA's library, and takes each symbol
                    // as the function that it is.
                    unsafe {
                        let library = Library::new(file).map_err(super::loader_message)?;
                        let library = ManuallyDrop::new(library);
                        Ok(Self {$(
                            $function: *library.get(stringify!($function)).map_err(|_| {
                                format!("{shown} has no {}", stringify!($function))
                            })?,
                        )+})
                    }
                }

                /// Makes these the ones that the process calls, unless it has some already.
                pub(crate) fn adopt(self) {
                    FUNCTIONS.get_or_init(|| self);
                }
            }

            pub(crate) fn is_loaded() -> bool {
                FUNCTIONS.get().is_some()
            }

            $(
                /// # Safety
                ///
                /// As NVIDIA documents it.
                $(#[$attribute])*
                pub(crate) unsafe fn $function($($parameter: $type),*) -> $result {
                    let functions = FUNCTIONS.get().expect("the library has been loaded");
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
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice) -> Status;
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) -> Status;

    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) -> Status;
    cuDevicePrimaryCtxRelease_v2(device: CUdevice) -> Status;
    cuCtxPushCurrent_v2(context: CUcontext) -> Status;
    cuCtxPopCurrent_v2(context: *mut CUcontext) -> Status;
    cuCtxSynchronize() -> Status;
    cuStreamCreate(stream: *mut CUstream, flags: u32) -> Status;
    cuStreamDestroy_v2(stream: CUstream) -> Status;
    cuStreamSynchronize(stream: CUstream) -> Status;
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32) -> Status;
    cuEventCreate(event: *mut CUevent, flags: u32) -> Status;
    cuEventRecord(event: CUevent, stream: CUstream) -> Status;
    cuEventDestroy_v2(event: CUevent) -> Status;

    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode) -> Status;
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) -> Status;
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64) -> Status;
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream) -> Status;
    cuGraphExecDestroy(executable: CUgraphExec) -> Status;
    cuGraphDestroy(graph: CUgraph) -> Status;

    cuMemAlloc_v2(address: *mut u64, bytes: usize) -> Status;
    cuMemFree_v2(address: u64) -> Status;
    cuMemAllocHost_v2(pointer: *mut *mut c_void, bytes: usize) -> Status;
    cuMemFreeHost(pointer: *mut c_void) -> Status;
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream) -> Status;
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream) -> Status;
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: CUstream) -> Status;

    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void,
        count: u32, options: *mut CUjit_option, values: *mut *mut c_void
    ) -> Status;
    cuModuleUnload(module: CUmodule) -> Status;
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) -> Status;
    cuFuncGetAttribute(value: *mut i32, which: CUfunction_attribute, function: CUfunction) -> Status;
    cuFuncSetAttribute(function: CUfunction, which: CUfunction_attribute, value: i32) -> Status;
    cuLaunchKernel(
        function: CUfunction, blocks_x: u32, blocks_y: u32, blocks_z: u32,
        threads_x: u32, threads_y: u32, threads_z: u32, shared_bytes: u32, stream: CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void
    ) -> Status;
    cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction,
        parameters: *mut *mut c_void, extra: *mut *mut c_void
    ) -> Status;
}

library! {
    /// cuBLASLt.
    lt from cublaslt, with cublasStatus_t:
    cublasLtGetVersion() -> usize;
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

library! {
    /// NCCL.
    nccl from nccl, with ncclResult_t:
    #[expect(dead_code, reason = "it is called on a copy that has yet to be adopted")]
    ncclGetVersion(version: *mut i32) -> Status;
    ncclGetErrorString(status: Status) -> *const c_char;
    ncclGetLastError(communicator: ncclComm_t) -> *const c_char;
    ncclGetUniqueId(id: *mut ncclUniqueId) -> Status;
    ncclCommInitRankConfig(
        communicator: *mut ncclComm_t, size: i32, id: ncclUniqueId, rank: i32,
        config: *mut ncclConfig_t
    ) -> Status;
    ncclCommGetAsyncError(communicator: ncclComm_t, state: *mut Status) -> Status;
    ncclCommFinalize(communicator: ncclComm_t) -> Status;
    ncclCommDestroy(communicator: ncclComm_t) -> Status;
    ncclCommAbort(communicator: ncclComm_t) -> Status;

    ncclAllReduce(
        from: *const c_void, to: *mut c_void, count: usize, dtype: ncclDataType_t,
        operation: ncclRedOp_t, communicator: ncclComm_t, stream: cudaStream_t
    ) -> Status;
    ncclAllGather(
        from: *const c_void, to: *mut c_void, count: usize, dtype: ncclDataType_t,
        communicator: ncclComm_t, stream: cudaStream_t
    ) -> Status;
    ncclBroadcast(
        from: *const c_void, to: *mut c_void, count: usize, dtype: ncclDataType_t, root: i32,
        communicator: ncclComm_t, stream: cudaStream_t
    ) -> Status;
}
