//! One product: its descriptors, the algorithm that the library chose for it, and its launch.

use std::mem::MaybeUninit;
use std::ptr::without_provenance_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::cublaslt::sys::cublasComputeType_t::{
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32,
};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::{
    cublasLtEpilogue_t, cublasLtMatmulHeuristicResult_t, cublasLtReductionScheme_t,
};
use cudarc::driver::sys::CUstream;
use tensorhal_hal::{ErrorKind, Result};

use super::descriptors::{Layout, Operation, Preference};
use super::{Blas, Matrix};
use crate::context::BoundContext;
use crate::layout::{Addresses, Place, Slot};
use crate::status::checked;
use crate::sys::lt;

const WORKSPACE_ALIGNMENT: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Epilogue {
    None,
    GeluTanh,
}

/// Contiguous, and of the result's type.
#[derive(Clone, Copy)]
pub(crate) struct Bias {
    pub(crate) place: Place,
    pub(crate) alignment: usize,
}

/// `y = epilogue(a · b + bias)`, summed in `f32`.
#[derive(Clone, Copy)]
pub(crate) struct MatmulProblem {
    pub(crate) a: Matrix,
    pub(crate) b: Matrix,
    pub(crate) y: Matrix,
    pub(crate) bias: Option<Bias>,
    pub(crate) epilogue: Epilogue,
    pub(crate) allows_tf32: bool,
}

pub(crate) struct Matmul {
    problem: MatmulProblem,
    /// Each launch puts the address of its bias in it.
    operation: Mutex<Operation>,
    /// Of `b`, `a` and `y`, which is the library's order.
    layouts: [Layout; 3],
    heuristic: cublasLtMatmulHeuristicResult_t,
    workspace: Option<Slot>,
}

impl MatmulProblem {
    /// Asks the library for its best algorithm. It may have none.
    pub(crate) fn choose(
        self,
        blas: &Blas,
        _: &BoundContext<'_>,
        workspace_bytes: usize,
    ) -> Result<Option<Matmul>> {
        let operation = self.operation(blas)?;
        let preference = self.preference(blas, workspace_bytes)?;
        let layouts = [blas.layout(&self.b)?, blas.layout(&self.a)?, blas.layout(&self.y)?];
        let [b, a, y] = layouts.each_ref().map(|layout| layout.0);
        let mut heuristic = MaybeUninit::zeroed();
        let mut count = 0;
        // SAFETY: The descriptors are live, and there is room for the one result that is asked for.
        let queried = unsafe {
            checked!(lt::cublasLtMatmulAlgoGetHeuristic(
                blas.0,
                operation.0,
                b,
                a,
                y,
                y,
                preference.0,
                1,
                heuristic.as_mut_ptr(),
                &mut count
            ))
        };
        match queried {
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            Ok(()) if count > 0 => {
                // SAFETY: A result that is counted is plain numbers and the status of success.
                let heuristic = unsafe { heuristic.assume_init() };
                Ok(Some(Matmul {
                    problem: self,
                    operation: Mutex::new(operation),
                    layouts,
                    heuristic,
                    workspace: None,
                }))
            }
            Err(refusal) => {
                log::warn!("{refusal}, so this product runs on a slower kernel");
                Ok(None)
            }
            Ok(()) => Ok(None),
        }
    }

    fn operation(&self, blas: &Blas) -> Result<Operation> {
        use cublasLtEpilogue_t::*;
        let compute =
            if self.allows_tf32 { CUBLAS_COMPUTE_32F_FAST_TF32 } else { CUBLAS_COMPUTE_32F };
        let mut operation = blas.operation(compute)?;
        // `CUBLAS_OP_T` is 1.
        operation.set(CUBLASLT_MATMUL_DESC_TRANSA, i32::from(!self.b.is_row_major()))?;
        operation.set(CUBLASLT_MATMUL_DESC_TRANSB, i32::from(!self.a.is_row_major()))?;
        let [without_bias, with_bias] = match self.epilogue {
            Epilogue::None => [CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS],
            Epilogue::GeluTanh => [CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS],
        };
        let epilogue = if self.bias.is_some() { with_bias } else { without_bias };
        operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
        if let Some(Bias { alignment, .. }) = self.bias {
            // The heuristic reads only the pointer's alignment.
            operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, alignment as u64)?;
        }
        Ok(operation)
    }

    /// The defaults would assume pointers aligned to 256 bytes, and allow partial sums in 16 bits.
    fn preference(&self, blas: &Blas, workspace_bytes: usize) -> Result<Preference> {
        let mut preference = blas.preference()?;
        preference.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes as u64)?;
        let in_f32 = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        preference.set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_f32)?;
        for (attribute, matrix) in [
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, self.b),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, self.a),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, self.y),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, self.y),
        ] {
            preference.set(attribute, matrix.common_alignment())?;
        }
        Ok(preference)
    }
}

impl Matmul {
    /// Takes the scratch that the algorithm needs, if any, from `reserve`.
    pub(crate) fn with_workspace(self, reserve: impl FnOnce(usize) -> Slot) -> Self {
        let bytes = self.heuristic.workspaceSize;
        Self { workspace: (bytes > 0).then(|| reserve(bytes + WORKSPACE_ALIGNMENT)), ..self }
    }

    /// # Safety
    ///
    /// `addresses` are those of the operands and the workspace that this was chosen for. `stream`
    /// and `blas` are of the context that is bound.
    pub(crate) unsafe fn enqueue(
        &self,
        blas: &Blas,
        stream: CUstream,
        addresses: &Addresses<'_>,
    ) -> Result<()> {
        let MatmulProblem { a, b, y, bias, .. } = self.problem;
        let mut operation = self.operation.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Bias { place, .. }) = bias {
            operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, place.at(addresses))?;
        }
        let pointer = |address: u64| without_provenance_mut(address as usize);
        let [a, b, y] = [a, b, y].map(|matrix| pointer(matrix.place.at(addresses)));
        let workspace = self
            .workspace
            .map_or(0, |slot| addresses.of(slot).next_multiple_of(WORKSPACE_ALIGNMENT as u64));
        let [b_layout, a_layout, y_layout] = self.layouts.each_ref().map(|layout| layout.0);
        let one = 1.0f32;
        let zero = 0.0f32;
        // SAFETY: The caller vouches for the memory, which the descriptors describe. With a beta of
        // zero the output's old contents are not read.
        unsafe {
            checked!(lt::cublasLtMatmul(
                blas.0,
                operation.0,
                (&raw const one).cast(),
                b,
                b_layout,
                a,
                a_layout,
                (&raw const zero).cast(),
                y,
                y_layout,
                y,
                y_layout,
                &self.heuristic.algo,
                pointer(workspace),
                self.heuristic.workspaceSize,
                stream.cast(),
            ))
        }
    }
}
