//! The status codes of invalid calls, none of which harms the context.

use std::ffi::{CStr, c_void};
use std::{ptr, thread};

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::CUBLASLT_MATMUL_DESC_EPILOGUE;
use cudarc::cublaslt::sys::cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::{self, CUfunction, CUresult};
use cudarc::driver::{DriverError, result};

use crate::matmul::MatmulDescriptors;
use crate::recording::{Observation, Tolerance};
use crate::{Gpu, Result};

/// Harmless, should a launch that ought to be refused go ahead.
pub(crate) const IDLE: &CStr = c".version 7.0 .target sm_80 .address_size 64
    .visible .entry idle(.param .align 8 .b8 unused[16]) .maxntid 32, 1, 1 { ret; }";
const UNKNOWN_INSTRUCTION: &CStr =
    c".version 7.0 .target sm_80 .address_size 64 .visible .entry wrong() { nonsense; }";
const FROM_THE_FUTURE: &CStr = c".version 99.0 .target sm_80 .address_size 64";

pub(crate) fn observe(gpu: &Gpu) -> Result<Vec<Observation>> {
    let codes = [of_memory()?, of_kernels(gpu)?, of_cublaslt()?].into_iter().flatten();
    let observation = |(name, code)| Observation {
        name: format!("status of {name}"),
        words: vec![code],
        tolerance: Tolerance::Exact,
    };
    Ok(codes.map(observation).collect())
}

type Codes = Vec<(&'static str, u32)>;

fn code<T>(outcome: std::result::Result<T, DriverError>) -> u32 {
    outcome.map_or_else(|error| error.0 as u32, |_| 0)
}

fn of_memory() -> Result<Codes> {
    // SAFETY: The memory is never used.
    let allocate = |bytes| unsafe { result::malloc_sync(bytes) };
    let unbound =
        thread::spawn(move || code(allocate(4))).join().map_err(|_| "a probe panicked")?;
    let block = allocate(512)?;
    // SAFETY: The driver checks the address, and nothing uses the block.
    let [inside, start] = [block + 256, block].map(|address| unsafe { result::free_sync(address) });
    start?;
    Ok(vec![
        ("an allocation with no context", unbound),
        ("an empty allocation", code(allocate(0))),
        ("an allocation of a petabyte", code(allocate(1 << 50))),
        ("freeing the inside of a block", code(inside)),
    ])
}

fn of_kernels(gpu: &Gpu) -> Result<Codes> {
    // SAFETY: The text is terminated.
    let load = |text: &CStr| unsafe { result::module::load_data(text.as_ptr().cast()) };
    let module = load(IDLE)?;
    // SAFETY: The module is live.
    let find = |name: &CStr| unsafe { result::module::get_function(module, name.into()) };
    let kernel = find(c"idle")?;
    let launch =
        |grid, threads, shared, bytes| launch(gpu, kernel, grid, threads, shared, bytes) as u32;
    let mut offset = 0;
    let mut bytes = 0;
    // SAFETY: The function is live, and both results have somewhere to go.
    let (second_parameter, opt_in) = unsafe {
        (
            sys::cuFuncGetParamInfo(kernel, 1, &mut offset, &mut bytes),
            sys::cuFuncSetAttribute(
                kernel,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                1 << 20,
            ),
        )
    };
    let codes = vec![
        ("an unknown instruction", code(load(UNKNOWN_INSTRUCTION))),
        ("PTX newer than the driver", code(load(FROM_THE_FUTURE))),
        ("a missing function", code(find(c"missing"))),
        ("a parameter past the last", second_parameter as u32),
        ("opting in to a megabyte of shared memory", opt_in as u32),
        ("a valid launch", launch([1, 1], 32, 48 << 10, 16)),
        ("an empty grid", launch([0, 1], 32, 0, 16)),
        ("a grid 65536 high", launch([1, 65_536], 32, 0, 16)),
        ("a block beyond maxntid", launch([1, 1], 64, 0, 16)),
        ("shared memory with no opt-in", launch([1, 1], 32, 49 << 10, 16)),
        ("too few parameter bytes", launch([1, 1], 32, 0, 8)),
        ("too many parameter bytes", launch([1, 1], 32, 0, 24)),
    ];
    gpu.stream.synchronize()?;
    // SAFETY: Nothing uses the module any more.
    unsafe { result::module::unload(module) }?;
    Ok(codes)
}

fn launch(
    gpu: &Gpu,
    kernel: CUfunction,
    [x, y]: [u32; 2],
    threads: u32,
    shared: u32,
    mut bytes: usize,
) -> CUresult {
    let mut parameters = vec![0u64; bytes.div_ceil(8)];
    let mut extra: [*mut c_void; 5] = [
        ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
        parameters.as_mut_ptr().cast(),
        ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
        (&raw mut bytes).cast(),
        ptr::null_mut(),
    ];
    let stream = gpu.stream.cu_stream();
    let none = ptr::null_mut();
    let extra = extra.as_mut_ptr();
    // SAFETY: The list is terminated, the buffer has the stated size, and the kernel does nothing.
    unsafe { sys::cuLaunchKernel(kernel, x, y, 1, threads, 1, 1, shared, stream, none, extra) }
}

fn of_cublaslt() -> Result<Codes> {
    let choose = |types, shortfall| {
        MatmulDescriptors::new(types, shortfall).map(|descriptors| descriptors.choose().map(drop))
    };
    let outcomes = [
        (
            "an epilogue of 8 bytes",
            MatmulDescriptors::new([CUDA_R_16F; 3], 0)?.set(CUBLASLT_MATMUL_DESC_EPILOGUE, &1u64),
        ),
        ("a leading dimension below the rows", choose([CUDA_R_16F; 3], 8)?),
        ("factors of two types", choose([CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F], 0)?),
        ("f32 factors with an f16 result", choose([CUDA_R_32F, CUDA_R_32F, CUDA_R_16F], 0)?),
    ];
    Ok(outcomes.map(|(name, outcome)| (name, outcome.map_or_else(|it| it.0 as u32, |()| 0))).into())
}
