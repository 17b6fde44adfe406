//! The functions other than operators, by the library that holds them.

use std::ffi::{c_char, c_void};

use libloading::{Error, Library};

use super::{
    AclContext, AclGraph, AclIntArray, AclOpExecutor, AclScalar, AclStream, AclTaskGroup,
    AclTensor, AclTensorList, CaptureMode, CopyKind, DataType, HcclComm, HcclDataType,
    HcclReduceOp, HcclResult, HcclRootInfo, MemoryKind, OverflowMode, PagePolicy, Status,
    StorageFormat,
};

macro_rules! function_table {
    (
        $(#[$doc:meta])+
        $table:ident { $($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)+ }
    ) => {
        $(#[$doc])+
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter: $type),*) -> $result,)+
        }

        impl $table {
            /// # Safety
            ///
            /// `library` is the part of CANN that has these functions.
            pub(crate) unsafe fn find_in(library: &'static Library) -> Result<Self, Error> {
                // SAFETY: The caller vouches for the signatures, and the library stays loaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)+ }) }
            }

            #[cfg(test)]
            pub(crate) fn declarations() -> Vec<super::declaration::Declaration> {
                use super::declaration::{CType, Declaration};
                vec![$(Declaration {
                    name: stringify!($name),
                    parameters: vec![$((stringify!($parameter), <$type>::C_TYPE)),*],
                    result: <$result>::C_TYPE,
                }),+]
            }
        }
    };
}

function_table! {
    /// `libacl_rt.so`, or `libascendcl.so` before it.
    Runtime {
        aclInit(config_path: *const c_char) -> Status;
        aclGetRecentErrMsg() -> *const c_char;
        aclrtGetSocName() -> *const c_char;
        aclrtGetDeviceCount(count: *mut u32) -> Status;
        aclrtSetDevice(device: i32) -> Status;
        aclrtSetDeviceSatMode(mode: OverflowMode) -> Status;
        aclrtCreateContext(context: *mut *mut AclContext, device: i32) -> Status;
        aclrtDestroyContext(context: *mut AclContext) -> Status;
        aclrtSetCurrentContext(context: *mut AclContext) -> Status;
        aclrtCreateStream(stream: *mut *mut AclStream) -> Status;
        aclrtDestroyStream(stream: *mut AclStream) -> Status;
        aclrtSynchronizeStream(stream: *mut AclStream) -> Status;
        aclrtMalloc(address: *mut *mut c_void, bytes: usize, policy: PagePolicy) -> Status;
        aclrtFree(address: *mut c_void) -> Status;
        aclrtMemcpy(
            to: *mut c_void, room: usize, from: *const c_void, bytes: usize, kind: CopyKind
        ) -> Status;
        aclrtMallocHost(address: *mut *mut c_void, bytes: usize) -> Status;
        aclrtFreeHost(address: *mut c_void) -> Status;
        aclrtMemcpyAsync(
            to: *mut c_void, room: usize, from: *const c_void, bytes: usize, kind: CopyKind,
            stream: *mut AclStream
        ) -> Status;
        aclrtGetMemInfo(kind: MemoryKind, free: *mut usize, total: *mut usize) -> Status;
    }
}

function_table! {
    /// Also in the runtime's library. A release without them records no graph.
    Graphs {
        aclmdlRICaptureBegin(stream: *mut AclStream, mode: CaptureMode) -> Status;
        aclmdlRICaptureEnd(stream: *mut AclStream, graph: *mut *mut AclGraph) -> Status;
        aclmdlRICaptureTaskGrpBegin(stream: *mut AclStream) -> Status;
        aclmdlRICaptureTaskGrpEnd(stream: *mut AclStream, group: *mut *mut AclTaskGroup) -> Status;
        aclmdlRICaptureTaskUpdateBegin(stream: *mut AclStream, group: *mut AclTaskGroup) -> Status;
        aclmdlRICaptureTaskUpdateEnd(stream: *mut AclStream) -> Status;
        aclmdlRIExecuteAsync(graph: *mut AclGraph, stream: *mut AclStream) -> Status;
        aclmdlRIDestroy(graph: *mut AclGraph) -> Status;
    }
}

function_table! {
    /// Also in the runtime's library. Without it, only HCCL's own time limit ends a collective.
    Aborts {
        aclrtStreamAbort(stream: *mut AclStream) -> Status;
    }
}

function_table! {
    /// `libhccl.so`
    Hccl {
        HcclGetErrorString(code: HcclResult) -> *const c_char;
        HcclGetRootInfo(root: *mut HcclRootInfo) -> HcclResult;
        HcclCommInitRootInfo(
            size: u32, root: *const HcclRootInfo, rank: u32, communicator: *mut *mut HcclComm
        ) -> HcclResult;
        HcclGetCommAsyncError(communicator: *mut HcclComm, state: *mut HcclResult) -> HcclResult;
        HcclCommDestroy(communicator: *mut HcclComm) -> HcclResult;
        HcclAllReduce(
            from: *mut c_void, to: *mut c_void, count: u64, data_type: HcclDataType,
            operation: HcclReduceOp, communicator: *mut HcclComm, stream: *mut AclStream
        ) -> HcclResult;
        HcclAllGather(
            from: *mut c_void, to: *mut c_void, count: u64, data_type: HcclDataType,
            communicator: *mut HcclComm, stream: *mut AclStream
        ) -> HcclResult;
        HcclBroadcast(
            buffer: *mut c_void, count: u64, data_type: HcclDataType, root: u32,
            communicator: *mut HcclComm, stream: *mut AclStream
        ) -> HcclResult;
    }
}

function_table! {
    /// `libnnopbase.so`
    Descriptors {
        aclCreateTensor(
            view_dims: *const i64, view_dims_num: u64, data_type: DataType, stride: *const i64,
            offset: i64, format: StorageFormat, storage_dims: *const i64, storage_dims_num: u64,
            tensor_data: *mut c_void
        ) -> *mut AclTensor;
        aclCreateTensorList(value: *const *const AclTensor, size: u64) -> *mut AclTensorList;
        aclCreateScalar(value: *mut c_void, data_type: DataType) -> *mut AclScalar;
        aclCreateIntArray(value: *const i64, size: u64) -> *mut AclIntArray;
        aclDestroyTensor(tensor: *const AclTensor) -> Status;
        aclDestroyTensorList(array: *const AclTensorList) -> Status;
        aclDestroyScalar(scalar: *const AclScalar) -> Status;
        aclDestroyIntArray(array: *const AclIntArray) -> Status;
        aclDestroyAclOpExecutor(executor: *mut AclOpExecutor) -> Status;
    }
}

/// The first phase of an operator, whose real signature only that operator knows.
pub(crate) type FirstPhase = unsafe extern "C" fn();

/// The second phase of every operator, which queues what the first has planned.
pub(crate) type SecondPhase = unsafe extern "C" fn(
    workspace: *mut c_void,
    workspace_bytes: u64,
    executor: *mut AclOpExecutor,
    stream: *mut AclStream,
) -> Status;
