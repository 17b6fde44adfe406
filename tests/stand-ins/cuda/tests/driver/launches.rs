//! The rules for loading and launching.

use std::ffi::{CStr, c_void};
use std::ptr;

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::{result, sys};
use stand_in_cuda::{Counter, Fault};

use crate::support::{Shape, function, module, status, threads, with_gpu};

#[test]
fn launch_limits_are_enforced() {
    with_gpu(&[], |gpu| {
        let kernel = gpu.compile("");
        let grid = |grid| Shape { grid, ..threads(1) };
        for (shape, words) in [
            (grid([0, 1, 1]), "the grid"),
            (grid([1 << 31, 1, 1]), "the grid"),
            (grid([1, 65_536, 1]), "the grid"),
            (grid([1, 1, 65_536]), "the grid"),
            (threads(0), "the block"),
            (Shape { block: [1, 1, 65], ..threads(1) }, "the block"),
            (Shape { block: [16, 17, 1], ..threads(1) }, "272 threads in a block, of at most 256"),
        ] {
            assert_eq!(gpu.launch(kernel, shape, &[0]), CUDA_ERROR_INVALID_VALUE);
            gpu.expect_report(Fault::LaunchLimit, words);
        }
        assert_eq!(gpu.launch(kernel, grid([1, 65_535, 1]), &[0]), CUDA_SUCCESS);
        gpu.synchronize().unwrap();
        assert_eq!(gpu.controls.count(Counter::Launches), 1);
    });
}

#[test]
fn shared_memory_beyond_48_kib_needs_an_opt_in() {
    with_gpu(&[("STAND_IN_CUDA_CAPABILITY", "8.6")], |gpu| {
        // The kernel has 1 KiB of static shared memory.
        let kernel = gpu.compile("");
        let launch = |kib: u32| gpu.launch(kernel, Shape { shared: kib << 10, ..threads(1) }, &[0]);
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: The function is live.
        let opt_in = |kib: i32| unsafe { sys::cuFuncSetAttribute(kernel, attribute, kib << 10) };
        assert_eq!([launch(47), launch(48)], [CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE]);
        gpu.expect_report(Fault::LaunchLimit, "having opted in to 48128");
        assert_eq!(opt_in(99), CUDA_ERROR_INVALID_VALUE);
        gpu.expect_report(Fault::LaunchLimit, "with room for 100352");
        assert_eq!([opt_in(98), launch(98)], [CUDA_SUCCESS; 2]);
    });
}

#[test]
fn a_function_tells_its_static_shared_memory() {
    with_gpu(&[], |gpu| {
        let kernel = gpu.compile("");
        let mut bytes = 0;
        // SAFETY: The function is live, and the result has somewhere to go.
        let mut ask = |attribute| unsafe { sys::cuFuncGetAttribute(&mut bytes, attribute, kernel) };
        assert_eq!(ask(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES), CUDA_SUCCESS);
        assert_eq!(ask(CU_FUNC_ATTRIBUTE_NUM_REGS), CUDA_ERROR_INVALID_VALUE);
        gpu.expect_report(Fault::InvalidCall, "unknown attribute 4");
        assert_eq!(bytes, 1024);
    });
}

#[test]
fn parameters_have_a_known_size_and_are_copied_at_the_launch() {
    with_gpu(&[], |gpu| {
        let kernel = gpu.compile("st.global.u32 [%buffer], 5;");
        let mut offset = 9;
        let mut bytes = 9;
        // SAFETY: Both results have somewhere to go.
        let mut ask =
            |index| unsafe { sys::cuFuncGetParamInfo(kernel, index, &mut offset, &mut bytes) };
        assert_eq!([ask(0), ask(1)], [CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE]);
        assert_eq!((offset, bytes), (0, 8));

        assert_eq!(gpu.launch(kernel, threads(1), &[0, 0]), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
        gpu.expect_report(Fault::ParameterSize, "takes 8 bytes of parameters, not 16");

        let mut parameter = gpu.upload(&[0u32]);
        let pointers = &mut [(&raw mut parameter).cast()];
        // SAFETY: The kernel's one parameter is an address.
        unsafe { result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, gpu.stream, pointers) }
            .unwrap();
        let buffer = std::mem::take(&mut parameter);
        assert_eq!(gpu.download::<u32>(buffer, 1).unwrap(), [5]);
    });
}

#[test]
fn the_error_log_says_why_a_module_is_refused() {
    with_gpu(&[], |gpu| {
        let text = module("membar.gl;") + "\0";
        let mut log = [0xffu8; 200];
        let mut module = ptr::null_mut();
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] =
            [log.as_mut_ptr().cast(), ptr::without_provenance_mut(200)];
        let image = text.as_ptr().cast();
        let options = options.as_mut_ptr();
        // SAFETY: The text is terminated, and the log has the stated size.
        let status =
            unsafe { sys::cuModuleLoadDataEx(&mut module, image, 2, options, values.as_mut_ptr()) };
        assert_eq!(status, CUDA_ERROR_INVALID_PTX);
        let log = CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap();
        assert_eq!(log, "planted, line 20, `membar.gl`: unknown instruction `membar`");
        assert_eq!(values[1].addr(), log.len());
        gpu.expect_report(Fault::InvalidPtx, log);
    });
}

#[test]
fn a_module_must_suit_the_driver_and_the_device() {
    with_gpu(&[("STAND_IN_CUDA_DRIVER_VERSION", "12080")], |gpu| {
        let changed = |from, to| status(gpu.load(&module("").replace(from, to)));
        assert_eq!(changed("sm_80", "sm_90"), CUDA_SUCCESS);
        assert_eq!(changed("8.7", "8.8"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
        assert_eq!(changed("sm_80", "sm_100"), CUDA_ERROR_INVALID_PTX);
        gpu.expect_report(Fault::InvalidPtx, "sm_100 cannot run on sm_90");
    });
}

#[test]
fn queued_work_needs_its_memory_and_module() {
    with_gpu(&[], |gpu| {
        let buffer = gpu.alloc(4).unwrap();
        gpu.launch(gpu.compile("st.global.u32 [%buffer], 5;"), threads(1), &[buffer]);
        gpu.free(buffer).unwrap();
        assert_eq!(status(gpu.synchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
        gpu.expect_report(Fault::OutOfBounds, "no live allocation");

        gpu.reopen();
        let module = gpu.load(&module("")).unwrap();
        gpu.launch(function(module), threads(1), &[0]);
        // SAFETY: The stand-in checks every handle.
        unsafe { result::module::unload(module) }.unwrap();
        assert_eq!(status(gpu.synchronize()), CUDA_ERROR_LAUNCH_FAILED);
        gpu.expect_report(Fault::InvalidCall, "unloaded while queued");
    });
}
