//! One tiny, non-square cuBLASLt product for each type and epilogue, in the form of a linear layer,
//! and a few of the shapes that releases of it have had trouble with.

use std::ffi::c_void;
use std::ptr;

use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::cublasLtEpilogue_t::{self as Epilogue, *};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self as Attribute, *};
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::{
    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT as BATCH_COUNT,
    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET as BATCH_STRIDE,
};
use cudarc::cublaslt::sys::cudaDataType_t::{self as DataType, *};
use cudarc::cublaslt::sys::{self, cublasComputeType_t::CUBLAS_COMPUTE_32F};
use cudarc::driver::{CudaSlice, DevicePtr, DriverError};
use half::{bf16, f16};

use crate::recording::{Observation, Tolerance};
use crate::{Gpu, Result};

#[derive(Clone, Copy)]
struct Shape {
    m: usize,
    n: usize,
    k: usize,
    /// They all share one A.
    batches: usize,
    /// From the start of an allocation.
    bias_offset_bytes: usize,
}

const PLAIN: Shape = Shape { m: 16, n: 8, k: 24, batches: 1, bias_offset_bytes: 0 };

/// The last may fault, which would end all work in the process.
const AWKWARD: [(&str, Shape); 6] = [
    ("one row", Shape { m: 1, ..PLAIN }),
    ("one column", Shape { n: 1, ..PLAIN }),
    ("a depth of one", Shape { k: 1, ..PLAIN }),
    ("odd sizes", Shape { m: 13, n: 7, k: 19, ..PLAIN }),
    ("a batch stride of zero", Shape { batches: 3, ..PLAIN }),
    ("a bias aligned to two bytes", Shape { bias_offset_bytes: 2, ..PLAIN }),
];

/// The input and output types, and twice the output's rounding error.
const TYPES: [(&str, DataType, DataType, f32); 5] = [
    ("f32", CUDA_R_32F, CUDA_R_32F, 1e-6),
    ("f16", CUDA_R_16F, CUDA_R_16F, 1.0 / 1024.0),
    ("bf16", CUDA_R_16BF, CUDA_R_16BF, 1.0 / 128.0),
    ("f16 to f32", CUDA_R_16F, CUDA_R_32F, 1e-6),
    ("bf16 to f32", CUDA_R_16BF, CUDA_R_32F, 1e-6),
];

const EPILOGUES: [(&str, Epilogue); 6] = [
    ("plain", CUBLASLT_EPILOGUE_DEFAULT),
    ("bias", CUBLASLT_EPILOGUE_BIAS),
    ("relu", CUBLASLT_EPILOGUE_RELU),
    ("relu with bias", CUBLASLT_EPILOGUE_RELU_BIAS),
    ("gelu", CUBLASLT_EPILOGUE_GELU),
    ("gelu with bias", CUBLASLT_EPILOGUE_GELU_BIAS),
];

const SAME_VALUES: Tolerance = Tolerance::Float { relative: 0.0, absolute: 0.0 };

/// Destroys a cuBLASLt object when it is dropped.
pub(crate) struct Owned<T: Copy>(
    pub(crate) T,
    unsafe fn(T) -> std::result::Result<(), CublasError>,
);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: The function is the one for this kind of object, which is not used again.
        _ = unsafe { (self.1)(self.0) };
    }
}

/// The descriptors of `D = A^T B + C`.
pub(crate) struct MatmulDescriptors {
    handle: Owned<sys::cublasLtHandle_t>,
    desc: Owned<sys::cublasLtMatmulDesc_t>,
    /// Of A, of B, and of both C and D.
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
}

impl MatmulDescriptors {
    /// `shortfall` is taken off the leading dimension of A.
    pub(crate) fn new(types: [DataType; 3], shortfall: usize) -> Result<Self> {
        Self::of_shape(types, PLAIN, shortfall)
    }

    fn of_shape([a, b, d]: [DataType; 3], shape: Shape, shortfall: usize) -> Result<Self> {
        let Shape { m, n, k, batches, .. } = shape;
        let layout = |ty, rows: usize, columns: usize, ld: usize, stride: usize| -> Result<_> {
            let layout = lt::create_matrix_layout(ty, rows as u64, columns as u64, ld as i64)?;
            let owned = Owned(layout, lt::destroy_matrix_layout);
            let count = batches as i32;
            let stride = stride as i64;
            // SAFETY: The layout is live, and each value has the size given.
            unsafe {
                let set = lt::set_matrix_layout_attribute;
                set(layout, BATCH_COUNT, (&raw const count).cast(), size_of::<i32>())?;
                set(layout, BATCH_STRIDE, (&raw const stride).cast(), size_of::<i64>())?;
            }
            Ok(owned)
        };
        let desc = lt::create_matmul_desc(CUBLAS_COMPUTE_32F, CUDA_R_32F)?;
        let descriptors = Self {
            desc: Owned(desc, lt::destroy_matmul_desc),
            handle: Owned(lt::create_handle()?, lt::destroy_handle),
            layouts: [
                layout(a, k, m, k - shortfall, 0)?,
                layout(b, k, n, k, k * n)?,
                layout(d, m, n, m, m * n)?,
            ],
        };
        descriptors.set(CUBLASLT_MATMUL_DESC_TRANSA, &1i32)?;
        Ok(descriptors)
    }

    pub(crate) fn set<T>(
        &self,
        attribute: Attribute,
        value: &T,
    ) -> std::result::Result<(), CublasError> {
        let value = ptr::from_ref(value).cast();
        // SAFETY: The descriptor is live, and the value has this size.
        unsafe { lt::set_matmul_desc_attribute(self.desc.0, attribute, value, size_of::<T>()) }
    }

    pub(crate) fn choose(&self) -> std::result::Result<sys::cublasLtMatmulAlgo_t, CublasError> {
        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        let handle = self.handle.0;
        let desc = self.desc.0;
        let [a, b, d] = self.layouts.each_ref().map(|it| it.0);
        // SAFETY: All the objects are live.
        Ok(unsafe { lt::get_matmul_algo_heuristic(handle, desc, a, b, d, d, preference.0) }?.algo)
    }
}

/// A refusal is a result too: the probe then has one word, which is the status.
pub(crate) fn observe(gpu: &Gpu) -> Result<Vec<Observation>> {
    let mut observations = Vec::new();
    for (types, input, output, relative) in TYPES {
        for (name, epilogue) in EPILOGUES {
            let (words, tolerance) = match multiply(gpu, input, output, epilogue, PLAIN) {
                // This leaves room for a fast tanh, but not for the erf form.
                Ok(words) if name.starts_with("gelu") => {
                    (words, Tolerance::Float { relative, absolute: 1e-4 })
                }
                Ok(words) => (words, SAME_VALUES),
                Err(error) => (vec![status_of(error)?], Tolerance::Exact),
            };
            observations.push(Observation {
                name: format!("matmul {types}, {name}"),
                words,
                tolerance,
            });
        }
    }
    Ok(observations)
}

/// Nothing may run after these.
pub(crate) fn observe_awkward(gpu: &Gpu) -> Result<Vec<Observation>> {
    let observe = |(name, shape)| {
        let (words, tolerance) =
            match multiply(gpu, CUDA_R_16F, CUDA_R_16F, CUBLASLT_EPILOGUE_BIAS, shape) {
                Ok(words) => (words, SAME_VALUES),
                Err(error) => (vec![status_of(error)?], Tolerance::Exact),
            };
        Ok(Observation { name: format!("matmul with {name}"), words, tolerance })
    };
    AWKWARD.into_iter().map(observe).collect()
}

fn status_of(error: Box<dyn std::error::Error>) -> Result<u32> {
    match error.downcast::<CublasError>() {
        Ok(refusal) => Ok(refusal.0 as u32),
        Err(other) => Ok(other.downcast::<DriverError>()?.0 as u32),
    }
}

fn multiply(
    gpu: &Gpu,
    input: DataType,
    output: DataType,
    epilogue: Epilogue,
    shape: Shape,
) -> Result<Vec<u32>> {
    let Shape { m, n, k, batches, bias_offset_bytes } = shape;
    let buffers = [
        upload(gpu, input, k * m, 1)?,
        upload(gpu, input, batches * k * n, 2)?,
        upload(gpu, output, batches * m * n, 3)?,
        upload(gpu, output, batches * m * n, 4)?,
        upload(gpu, output, m + bias_offset_bytes, 5)?,
    ];
    let [a, b, c, d, bias] =
        buffers.each_ref().map(|it| it.device_ptr(&gpu.stream).0 as *mut c_void);
    let bias = bias.wrapping_byte_add(bias_offset_bytes);
    let descriptors = MatmulDescriptors::of_shape([input, input, output], shape, 0)?;
    descriptors.set(CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue)?;
    if epilogue as u32 & CUBLASLT_EPILOGUE_BIAS as u32 != 0 {
        descriptors.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias)?;
    }
    let algorithm = descriptors.choose()?;
    let one = ptr::from_ref(&1f32).cast();
    let [a_layout, b_layout, d_layout] = descriptors.layouts.each_ref().map(|it| it.0);
    // SAFETY: The buffers have the described sizes, and outlive the copy that waits for the work.
    unsafe {
        lt::matmul(
            descriptors.handle.0,
            descriptors.desc.0,
            one,
            one,
            a,
            a_layout,
            b,
            b_layout,
            c,
            d_layout,
            d,
            d_layout,
            &algorithm,
            ptr::null_mut(),
            0,
            gpu.stream.cu_stream().cast(),
        )
    }?;
    let bytes = gpu.stream.clone_dtoh(&buffers[3])?;
    let pairs = bytes.as_chunks().0.iter();
    let quads = bytes.as_chunks().0.iter();
    Ok(match output {
        CUDA_R_16F => pairs.map(|&it| f16::from_le_bytes(it).to_f32().to_bits()).collect(),
        CUDA_R_16BF => pairs.map(|&it| bf16::from_le_bytes(it).to_f32().to_bits()).collect(),
        _ => quads.map(|&it| u32::from_le_bytes(it)).collect(),
    })
}

/// Multiples of a half between -1 and 1, whose sums every type holds exactly.
fn upload(gpu: &Gpu, ty: DataType, count: usize, seed: usize) -> Result<CudaSlice<u8>> {
    let values =
        (0..count).map(|index| ((index + seed) * (index + 7 * seed) % 101 % 5) as f32 / 2.0 - 1.0);
    let bytes: Vec<u8> = match ty {
        CUDA_R_16F => values.flat_map(|it| f16::from_f32(it).to_le_bytes()).collect(),
        CUDA_R_16BF => values.flat_map(|it| bf16::from_f32(it).to_le_bytes()).collect(),
        _ => values.flat_map(f32::to_le_bytes).collect(),
    };
    Ok(gpu.stream.clone_htod(&bytes)?)
}
