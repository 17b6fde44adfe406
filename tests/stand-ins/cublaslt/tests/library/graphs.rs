//! Products in a graph, and ahead of a dependent launch.

use std::ffi::CStr;
use std::{mem, ptr};

use cudarc::cublaslt::sys::cudaDataType_t::CUDA_R_32F;
use cudarc::driver::result::{self, stream};
use cudarc::driver::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{self, CUresult};
use stand_in_cuda::{Counter, Fault};

use crate::support::{Library, Matrix, Product, with_library};

#[test]
fn a_captured_product_runs_at_each_launch_while_its_operands_live() {
    with_library(|library| {
        let stream = stream::create(stream::StreamKind::NonBlocking).unwrap();
        let [a, b, d] = [2.0, 3.0, 1.0].map(|it| Matrix::new(CUDA_R_32F, [1; 3], |_, _, _| it));
        let product = Product { scalars: [1.0, 1.0], ..Product::new(a, b, d) };
        let mut graph = ptr::null_mut();
        let mut executable = ptr::null_mut();
        // SAFETY: The stand-in checks every handle, and each result has somewhere to go.
        unsafe {
            sys::cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
            Library { stream: stream.cast(), ..*library }.run(&product).unwrap();
            sys::cuStreamEndCapture(stream, &mut graph).result().unwrap();
            sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
        }
        // SAFETY: The stand-in checks every handle.
        let launch = || unsafe { sys::cuGraphLaunch(executable, ptr::null_mut()) };
        for expected in [1.0, 7.0] {
            assert_eq!(d.get(0, 0, 0).unwrap(), expected);
            launch().result().unwrap();
        }
        assert_eq!(d.get(0, 0, 0).unwrap(), 13.0);
        assert_eq!(library.controls.count(Counter::ReplayedLaunches), 2);

        // SAFETY: The stand-in checks every address.
        unsafe { result::free_sync(b.address) }.unwrap();
        assert_eq!(launch(), CUresult::CUDA_ERROR_INVALID_VALUE);
        library.expect_report(Fault::OutOfBounds, "names freed memory");
    });
}

#[test]
fn a_dependent_launch_may_read_a_factor_early_but_not_the_result() {
    const PEEK: &CStr = c".version 7.8 .target sm_90 .address_size 64
        .visible .entry peek(.param .u64 place) {
            .reg .b64 %address;
            .reg .b32 %value;
            ld.param.u64 %address, [place];
            ld.global.u32 %value, [%address];
            griddepcontrol.wait;
        }";
    with_library(|library| {
        let [a, b, d] = [(); 3].map(|()| Matrix::new(CUDA_R_32F, [1; 3], |_, _, _| 1.0));
        result::ctx::synchronize().unwrap();
        let peek_after_product = |mut address: u64| {
            library.run(&Product::new(a, b, d)).unwrap();
            // SAFETY: Zeros are valid in both structures, and the kernel has one parameter.
            unsafe {
                let module = result::module::load_data(PEEK.as_ptr().cast()).unwrap();
                let kernel = result::module::get_function(module, c"peek".into()).unwrap();
                let (mut early, mut config): (sys::CUlaunchAttribute, sys::CUlaunchConfig) =
                    mem::zeroed();
                early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
                early.value.programmaticStreamSerializationAllowed = 1;
                [config.gridDimX, config.gridDimY, config.gridDimZ] = [1; 3];
                [config.blockDimX, config.blockDimY, config.blockDimZ] = [1; 3];
                (config.attrs, config.numAttrs) = (&raw mut early, 1);
                let mut parameter = (&raw mut address).cast();
                sys::cuLaunchKernelEx(&config, kernel, &mut parameter, ptr::null_mut()).result()?;
            }
            result::ctx::synchronize()
        };
        peek_after_product(a.address).unwrap();
        peek_after_product(d.address).unwrap_err();
        library.expect_report(Fault::UnawaitedGrid, "a read");
    });
}
