//! CANN's C interface, as far as it is used. Each function is declared once, and `vendor_checks`
//! compares those declarations with the vendor's.

#[cfg(test)]
pub(crate) mod declaration;
pub(crate) mod functions;

use std::ffi::c_void;
use std::ptr::without_provenance_mut;

use tensorhal_hal::DType;

/// Zero, or an error code.
pub(crate) type Status = i32;

/// A device address as CANN takes it. The host never dereferences it.
pub(crate) fn pointer(address: u64) -> *mut c_void {
    without_provenance_mut(address as usize)
}

macro_rules! opaque_types {
    ($($name:ident)+) => {$(
        #[repr(C)]
        pub(crate) struct $name([u8; 0]);
    )+};
}

opaque_types! { AclContext AclStream AclGraph AclTaskGroup HcclComm }
opaque_types! { AclTensor AclTensorList AclScalar AclIntArray AclOpExecutor }

#[repr(C)]
pub(crate) struct HcclRootInfo(pub(crate) [u8; HcclRootInfo::BYTES]);

impl HcclRootInfo {
    pub(crate) const BYTES: usize = 4108;
}

macro_rules! enums {
    ($(
        $name:ident as $c_name:ident { $($constant:ident = $value:literal as $c_constant:ident,)+ }
    )+) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[repr(transparent)]
            pub(crate) struct $name(i32);

            impl $name {
                $(pub(crate) const $constant: Self = Self($value);)+
            }

            #[cfg(test)]
            impl declaration::CType for $name {
                const C_TYPE: &str = stringify!($c_name);
            }
        )+

        /// Each constant's type and name in C, and its value here.
        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, &str, i32)] =
            &[$($((stringify!($c_name), stringify!($c_constant), $name::$constant.0)),+),+];
    };
}

enums! {
    DataType as aclDataType {
        F32 = 0 as ACL_FLOAT,
        F16 = 1 as ACL_FLOAT16,
        I8 = 2 as ACL_INT8,
        I32 = 3 as ACL_INT32,
        U8 = 4 as ACL_UINT8,
        I64 = 9 as ACL_INT64,
        F64 = 11 as ACL_DOUBLE,
        BOOL = 12 as ACL_BOOL,
        BF16 = 27 as ACL_BF16,
        I4 = 29 as ACL_INT4,
    }
    StorageFormat as aclFormat {
        NCHW = 0 as ACL_FORMAT_NCHW,
        ND = 2 as ACL_FORMAT_ND,
        NZ = 29 as ACL_FORMAT_FRACTAL_NZ,
    }
    CopyKind as aclrtMemcpyKind {
        TO_DEVICE = 1 as ACL_MEMCPY_HOST_TO_DEVICE,
        TO_HOST = 2 as ACL_MEMCPY_DEVICE_TO_HOST,
        WITHIN_DEVICE = 3 as ACL_MEMCPY_DEVICE_TO_DEVICE,
    }
    PagePolicy as aclrtMemMallocPolicy {
        HUGE_FIRST = 0 as ACL_MEM_MALLOC_HUGE_FIRST,
    }
    MemoryKind as aclrtMemAttr {
        HBM = 1 as ACL_HBM_MEM,
    }
    CaptureMode as aclmdlRICaptureMode {
        THREAD_LOCAL = 1 as ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
    }
    OverflowMode as aclrtFloatOverflowMode {
        IEEE = 1 as ACL_RT_OVERFLOW_MODE_INFNAN,
    }
    HcclResult as HcclResult {
        SUCCESS = 0 as HCCL_SUCCESS,
    }
    HcclDataType as HcclDataType {
        I32 = 2 as HCCL_DATA_TYPE_INT32,
        F16 = 3 as HCCL_DATA_TYPE_FP16,
        F32 = 4 as HCCL_DATA_TYPE_FP32,
        I64 = 5 as HCCL_DATA_TYPE_INT64,
        U8 = 7 as HCCL_DATA_TYPE_UINT8,
        BF16 = 11 as HCCL_DATA_TYPE_BFP16,
    }
    HcclReduceOp as HcclReduceOp {
        SUM = 0 as HCCL_REDUCE_SUM,
    }
}

impl HcclResult {
    pub(crate) fn code(self) -> i64 {
        self.0.into()
    }
}

impl DataType {
    pub(crate) fn of(dtype: DType) -> Option<Self> {
        Some(match dtype {
            DType::F32 => Self::F32,
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            DType::Bool => Self::BOOL,
            _ => return None,
        })
    }

    /// For an operator that takes a type as a plain number.
    pub(crate) fn code(self) -> i64 {
        self.0.into()
    }

    pub(crate) fn bits(self) -> usize {
        match self {
            Self::I4 => 4,
            Self::BOOL | Self::I8 | Self::U8 => 8,
            Self::F16 | Self::BF16 => 16,
            Self::F32 | Self::I32 => 32,
            _ => 64,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}
