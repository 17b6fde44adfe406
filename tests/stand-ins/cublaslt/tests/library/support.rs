//! A product that a test can describe, spoil and run.

use std::ffi::c_void;
use std::ptr;

use cudarc::cublaslt::result as lt;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::cudaDataType_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cublasLtEpilogue_t, cudaDataType_t};
use cudarc::driver::{CudaContext, DriverError, result};
use half::{bf16, f16};
use stand_in_cuda::{Controls, Fault, run_alone};

pub(crate) type Outcome<T = ()> = Result<T, lt::CublasError>;

pub(crate) struct Library {
    pub(crate) controls: Controls,
    pub(crate) handle: sys::cublasLtHandle_t,
    pub(crate) stream: sys::cudaStream_t,
}

/// Runs a test on the null stream. It must take every report that it causes.
pub(crate) fn with_library(test: impl FnOnce(&Library)) {
    with_settings(&[], test);
}

pub(crate) fn with_settings(variables: &[(&str, &str)], test: impl FnOnce(&Library)) {
    let install =
        |folder: &_| stand_in_cuda::install(folder).and(stand_in_cublaslt::install(folder));
    run_alone(install, variables, |controls| {
        let _context = CudaContext::new(0).unwrap();
        test(&Library { controls, handle: lt::create_handle().unwrap(), stream: ptr::null_mut() });
        assert_eq!(controls.take_reports(), []);
    });
}

#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) ty: cudaDataType_t,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) ld: usize,
    pub(crate) batches: usize,
    pub(crate) address: u64,
}

impl Matrix {
    /// Uploads `value(batch, row, column)`, with a NaN after each column.
    pub(crate) fn new(
        ty: cudaDataType_t,
        [batches, rows, columns]: [usize; 3],
        value: impl Fn(usize, usize, usize) -> f32,
    ) -> Self {
        let ld = rows + 1;
        let mut bytes = Vec::new();
        for index in 0..batches * columns * ld {
            let batch = index / ld / columns;
            let column = index / ld % columns;
            let row = index % ld;
            let value = if row < rows { value(batch, row, column) } else { f32::NAN };
            match ty {
                CUDA_R_16F => bytes.extend(f16::from_f32(value).to_le_bytes()),
                CUDA_R_16BF => bytes.extend(bf16::from_f32(value).to_le_bytes()),
                _ => bytes.extend(value.to_le_bytes()),
            }
        }
        Self { ty, rows, columns, ld, batches, address: upload(&bytes) }
    }

    pub(crate) fn get(&self, batch: usize, row: usize, column: usize) -> Result<f32, DriverError> {
        let index = ((batch * self.columns + column) * self.ld + row) as u64;
        Ok(match self.ty {
            CUDA_R_16F => f16::from_le_bytes(download(self.address + 2 * index)?).to_f32(),
            CUDA_R_16BF => bf16::from_le_bytes(download(self.address + 2 * index)?).to_f32(),
            _ => f32::from_le_bytes(download(self.address + 4 * index)?),
        })
    }

    fn layout(&self) -> Outcome<sys::cublasLtMatrixLayout_t> {
        let Self { ty, rows, columns, ld, batches, .. } = *self;
        let layout = lt::create_matrix_layout(ty, rows as u64, columns as u64, ld as i64)?;
        let batches = batches as i32;
        let stride = (ld * columns) as i64;
        for (attribute, (value, bytes)) in [
            (CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, raw(&batches)),
            (CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, raw(&stride)),
        ] {
            // SAFETY: The value has this size.
            unsafe { lt::set_matrix_layout_attribute(layout, attribute, value, bytes) }?;
        }
        Ok(layout)
    }
}

pub(crate) fn upload(bytes: &[u8]) -> u64 {
    // SAFETY: The block is as long as the bytes, which are staged before the copy returns.
    unsafe {
        let address = result::malloc_sync(bytes.len()).unwrap();
        result::memcpy_htod_async(address, bytes, ptr::null_mut()).unwrap();
        address
    }
}

pub(crate) fn download<const N: usize>(address: u64) -> Result<[u8; N], DriverError> {
    let mut bytes = [0; N];
    // SAFETY: A copy to pageable memory is complete when it returns.
    unsafe { result::memcpy_dtoh_async(&mut bytes, address, ptr::null_mut()) }.map(|()| bytes)
}

pub(crate) fn raw<T>(value: &T) -> (*const c_void, usize) {
    (ptr::from_ref(value).cast(), size_of::<T>())
}

#[derive(Clone, Copy)]
pub(crate) struct Product {
    /// A, B, C and D.
    pub(crate) matrices: [Matrix; 4],
    pub(crate) compute: cublasComputeType_t,
    pub(crate) transposes: [i32; 2],
    pub(crate) epilogue: cublasLtEpilogue_t,
    pub(crate) bias: u64,
    /// Alpha and beta.
    pub(crate) scalars: [f32; 2],
    /// The address and size.
    pub(crate) workspace: (u64, usize),
    pub(crate) reduction_schemes: u32,
    pub(crate) alignment_of_a: u32,
}

impl Product {
    pub(crate) fn new(a: Matrix, b: Matrix, d: Matrix) -> Self {
        Self {
            matrices: [a, b, d, d],
            compute: cublasComputeType_t::CUBLAS_COMPUTE_32F,
            transposes: [0; 2],
            epilogue: cublasLtEpilogue_t::CUBLASLT_EPILOGUE_DEFAULT,
            bias: 0,
            scalars: [1.0, 0.0],
            workspace: (0, 0),
            reduction_schemes: 7,
            alignment_of_a: 256,
        }
    }

    fn describe(&self) -> Outcome<(sys::cublasLtMatmulDesc_t, [sys::cublasLtMatrixLayout_t; 4])> {
        let desc = lt::create_matmul_desc(self.compute, CUDA_R_32F)?;
        for (attribute, (value, bytes)) in [
            (CUBLASLT_MATMUL_DESC_TRANSA, raw(&self.transposes[0])),
            (CUBLASLT_MATMUL_DESC_TRANSB, raw(&self.transposes[1])),
            (CUBLASLT_MATMUL_DESC_EPILOGUE, raw(&self.epilogue)),
            (CUBLASLT_MATMUL_DESC_BIAS_POINTER, raw(&self.bias)),
        ] {
            // SAFETY: The value has this size.
            unsafe { lt::set_matmul_desc_attribute(desc, attribute, value, bytes) }?;
        }
        let [a, b, c, d] = self.matrices.map(|matrix| matrix.layout());
        Ok((desc, [a?, b?, c?, d?]))
    }
}

impl Library {
    pub(crate) fn choose(&self, product: &Product) -> Outcome<sys::cublasLtMatmulAlgo_t> {
        let (desc, [a, b, c, d]) = product.describe()?;
        let preference = lt::create_matmul_pref()?;
        for (attribute, (value, bytes)) in [
            (CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, raw(&product.workspace.1)),
            (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, raw(&product.reduction_schemes)),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, raw(&product.alignment_of_a)),
        ] {
            // SAFETY: The value has this size.
            unsafe { lt::set_matmul_pref_attribute(preference, attribute, value, bytes) }?;
        }
        // SAFETY: The stand-in checks every handle.
        let choice =
            unsafe { lt::get_matmul_algo_heuristic(self.handle, desc, a, b, c, d, preference) }?;
        assert_eq!(choice.workspaceSize, product.workspace.1);
        Ok(choice.algo)
    }

    pub(crate) fn run_with(
        &self,
        product: &Product,
        algorithm: sys::cublasLtMatmulAlgo_t,
    ) -> Outcome {
        let (desc, [a_layout, b_layout, c_layout, d_layout]) = product.describe()?;
        let [a, b, c, d] = product.matrices.map(|matrix| matrix.address as *mut c_void);
        let [alpha, beta] = product.scalars.each_ref().map(|scalar| raw(scalar).0);
        let workspace = product.workspace.0 as *mut c_void;
        let bytes = product.workspace.1;
        // SAFETY: The scalars are `f32`, and the stand-in checks the rest.
        unsafe {
            lt::matmul(
                self.handle,
                desc,
                alpha,
                beta,
                a,
                a_layout,
                b,
                b_layout,
                c,
                c_layout,
                d,
                d_layout,
                &algorithm,
                workspace,
                bytes,
                self.stream,
            )
        }
    }

    pub(crate) fn run(&self, product: &Product) -> Outcome {
        self.run_with(product, self.choose(product)?)
    }

    /// Takes the only report, which must be of this kind and mention `words`.
    #[track_caller]
    pub(crate) fn expect_report(&self, fault: Fault, words: &str) {
        let reports = self.controls.take_reports();
        let suits = matches!(&reports[..], [it] if it.fault == fault && it.message.contains(words));
        assert!(suits, "{fault:?}, {words}: {reports:?}");
    }
}
