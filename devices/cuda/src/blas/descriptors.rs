//! Owners of cuBLASLt's descriptors, which live on the host and need no context.

use std::ptr::null_mut;

use cudarc::cublaslt::sys::{
    cublasComputeType_t, cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t,
    cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t, cublasLtMatrixLayout_t,
    cublasLtMatrixLayoutAttribute_t, cudaDataType,
};
use tensorhal_hal::Result;

use super::{Blas, Matrix};
use crate::parameters::Element;
use crate::status::checked;
use crate::sys::lt;

macro_rules! descriptor {
    ($name:ident($raw:ty), $attribute:ty, $set:ident, $destroy:ident) => {
        pub(super) struct $name(pub(super) $raw);

        // SAFETY: A descriptor is plain host memory.
        unsafe impl Send for $name {}
        // SAFETY: Only `set` changes it, and that needs it exclusively.
        unsafe impl Sync for $name {}

        impl $name {
            /// The library refuses a value of the wrong size.
            pub(super) fn set<T: Copy>(&mut self, attribute: $attribute, value: T) -> Result<()> {
                let pointer = (&raw const value).cast();
                // SAFETY: The descriptor is live, and the library copies the value.
                unsafe { checked!(lt::$set(self.0, attribute, pointer, size_of::<T>())) }
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: This is the descriptor's only owner. A failure leaves nothing to be done.
                unsafe { lt::$destroy(self.0) };
            }
        }
    };
}

descriptor!(
    Operation(cublasLtMatmulDesc_t),
    cublasLtMatmulDescAttributes_t,
    cublasLtMatmulDescSetAttribute,
    cublasLtMatmulDescDestroy
);
descriptor!(
    Layout(cublasLtMatrixLayout_t),
    cublasLtMatrixLayoutAttribute_t,
    cublasLtMatrixLayoutSetAttribute,
    cublasLtMatrixLayoutDestroy
);
descriptor!(
    Preference(cublasLtMatmulPreference_t),
    cublasLtMatmulPreferenceAttributes_t,
    cublasLtMatmulPreferenceSetAttribute,
    cublasLtMatmulPreferenceDestroy
);

/// Having a `Blas` shows that the library has been loaded.
impl Blas {
    pub(super) fn operation(&self, compute: cublasComputeType_t) -> Result<Operation> {
        let mut raw = null_mut();
        // SAFETY: The pointer is to a live variable.
        unsafe {
            checked!(lt::cublasLtMatmulDescCreate(&mut raw, compute, cudaDataType::CUDA_R_32F))
        }?;
        Ok(Operation(raw))
    }

    pub(super) fn preference(&self) -> Result<Preference> {
        let mut raw = null_mut();
        // SAFETY: The pointer is to a live variable.
        unsafe { checked!(lt::cublasLtMatmulPreferenceCreate(&mut raw)) }?;
        Ok(Preference(raw))
    }

    pub(super) fn layout(&self, matrix: &Matrix) -> Result<Layout> {
        use cublasLtMatrixLayoutAttribute_t::*;
        let dtype = match matrix.element {
            Element::F16 => cudaDataType::CUDA_R_16F,
            Element::Bf16 => cudaDataType::CUDA_R_16BF,
            _ => cudaDataType::CUDA_R_32F,
        };
        let [rows, columns] = [matrix.line, matrix.lines].map(|size| size as u64);
        let mut raw = null_mut();
        let leading = matrix.leading.into();
        // SAFETY: The pointer is to a live variable.
        unsafe {
            checked!(lt::cublasLtMatrixLayoutCreate(&mut raw, dtype, rows, columns, leading))
        }?;
        let mut layout = Layout(raw);
        if matrix.count > 1 {
            layout.set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, matrix.count)?;
            layout.set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.stride)?;
        }
        Ok(layout)
    }
}
