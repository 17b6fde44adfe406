//! A function's declaration as C spells it, for `vendor_checks`.

use std::ffi::{c_char, c_void};

use super::*;

/// How C spells a type.
pub(crate) trait CType {
    const C_TYPE: &str;
}

macro_rules! c_types {
    ($($type:ty => $spelling:literal,)+) => {$(
        impl CType for $type {
            const C_TYPE: &str = $spelling;
        }
    )+};
}

c_types! {
    bool => "bool",
    i8 => "int8_t",
    i32 => "int32_t",
    i64 => "int64_t",
    u32 => "uint32_t",
    u64 => "uint64_t",
    usize => "size_t",
    f64 => "double",
    *const c_char => "const char*",
    *const c_void => "const void*",
    *const i64 => "const int64_t*",
    *mut c_void => "void*",
    *mut *mut c_void => "void**",
    *mut u32 => "uint32_t*",
    *mut usize => "size_t*",
    *mut AclContext => "aclrtContext",
    *mut *mut AclContext => "aclrtContext*",
    *mut AclStream => "aclrtStream",
    *mut *mut AclStream => "aclrtStream*",
    *mut AclGraph => "aclmdlRI",
    *mut *mut AclGraph => "aclmdlRI*",
    *mut AclTaskGroup => "aclrtTaskGrp",
    *mut *mut AclTaskGroup => "aclrtTaskGrp*",
    *mut HcclComm => "HcclComm",
    *mut *mut HcclComm => "HcclComm*",
    *mut HcclResult => "HcclResult*",
    *mut HcclRootInfo => "HcclRootInfo*",
    *const HcclRootInfo => "const HcclRootInfo*",
    *const *const AclTensor => "const aclTensor**",
    *mut AclTensorList => "aclTensorList*",
    *const AclTensorList => "const aclTensorList*",
    *mut AclTensor => "aclTensor*",
    *const AclTensor => "const aclTensor*",
    *mut AclScalar => "aclScalar*",
    *const AclScalar => "const aclScalar*",
    *mut AclIntArray => "aclIntArray*",
    *const AclIntArray => "const aclIntArray*",
    *mut AclOpExecutor => "aclOpExecutor*",
}

pub(crate) struct Declaration {
    pub(crate) name: &'static str,
    /// Each one's name and C type.
    pub(crate) parameters: Vec<(&'static str, &'static str)>,
    pub(crate) result: &'static str,
}

impl Declaration {
    pub(crate) fn static_assertion(&self) -> String {
        let Self { name, result, .. } = self;
        let types: Vec<_> = self.parameters.iter().map(|&(_, c_type)| c_type).collect();
        let same = format!("std::is_same_v<decltype({name}), {result} ({})>", types.join(", "));
        format!("static_assert({same}, \"{name}\");\n")
    }

    pub(crate) fn prototype(&self) -> String {
        let parameters = self.parameters.iter().map(|(name, c_type)| format!("{c_type} {name}"));
        format!("{} {}({})", self.result, self.name, parameters.collect::<Vec<_>>().join(", "))
    }
}
