//! A program's own kernel, launched through cudarc on the device's stream.

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::{DriverError, result, sys};
use stand_in_cuda::Counter::{BytesWritten, Launches, Synchronizations};
use tensorhal::custom::{CustomOp, KernelRequest};
use tensorhal::hal::{Kernel, Launch, Offer, Platform};
use tensorhal::{DType, Error, ErrorKind, Fallback, Result};

use crate::other_library::handle;
use crate::{counted, gpu, on_stand_ins};

/// A block of one thread for each element.
const SQUARE: &CStr = c"
    .version 8.0
    .target sm_80
    .address_size 64
    .visible .entry square(.param .u64 x, .param .u64 y)
    {
        .reg .b32 %element, %value;
        .reg .b64 %from, %to;
        ld.param.u64 %from, [x];
        ld.param.u64 %to, [y];
        mov.u32 %element, %ctaid.x;
        mad.wide.u32 %from, %element, 4, %from;
        mad.wide.u32 %to, %element, 4, %to;
        ld.global.s32 %value, [%from];
        mul.lo.s32 %value, %value, %value;
        st.global.s32 [%to], %value;
        ret;
    }";

fn fault(error: DriverError) -> Error {
    Error::new(ErrorKind::DeviceFault, error)
}

struct Square {
    module: sys::CUmodule,
    function: sys::CUfunction,
    stream: u64,
    elements: u32,
}

// SAFETY: CUDA's handles may be used from any thread.
unsafe impl Send for Square {}
// SAFETY: As above.
unsafe impl Sync for Square {}

impl Square {
    fn offer(request: &KernelRequest<'_>) -> Result<Offer> {
        let Platform::Cuda(_) = request.platform else {
            return Ok(Offer::Declined("it is for CUDA".to_owned()));
        };
        if !request.desc.operands().all(|operand| operand.is_contiguous()) {
            return Ok(Offer::Declined("it takes no strides".to_owned()));
        }
        // SAFETY: The PTX is terminated, and has this function.
        let (module, function) = unsafe {
            let module = result::module::load_data(SQUARE.as_ptr().cast()).map_err(fault)?;
            (module, result::module::get_function(module, c"square".into()).map_err(fault)?)
        };
        let elements = request.desc.outputs()[0].elements() as u32;
        Ok(Offer::Kernel(Box::new(Self { module, function, stream: request.stream, elements })))
    }
}

// SAFETY: It reads each element of its input, and writes each of its output.
unsafe impl Kernel for Square {
    fn name(&self) -> &str {
        "square"
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let mut addresses = [call.inputs()[0].unwrap(), call.outputs()[0]].map(|it| it.address());
        let mut parameters = addresses.each_mut().map(|it| (it as *mut u64).cast::<c_void>());
        let grid = (self.elements, 1, 1);
        let stream = handle(self.stream);
        // SAFETY: The parameters are the kernel's, and the caller vouches for the memory.
        unsafe { result::launch_kernel(self.function, grid, (1, 1, 1), 0, stream, &mut parameters) }
            .map_err(fault)
    }
}

impl Drop for Square {
    fn drop(&mut self) {
        // SAFETY: A kernel is dropped with its context current, and none of its work queued.
        unsafe { result::module::unload(self.module) }.unwrap();
    }
}

/// The operation, and the number of times that it has been asked for a kernel.
fn square() -> (CustomOp<1, 1>, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let op = CustomOp::new("square", |[x]| Ok([(DType::I32, x.shape().to_vec())]));
    // SAFETY: The tests give it only `i32`, and its work goes on the request's stream.
    let op = unsafe {
        op.with_kernels(move |request| {
            counter.fetch_add(1, Relaxed);
            Square::offer(request)
        })
    };
    (op, requests)
}

#[test]
fn a_custom_kernel_runs_in_order_with_ours_and_nothing_waits() {
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        let (square, requests) = square();
        let mut x = gpu.tensor(&[3], &[1, 2, -3]).unwrap();
        let counts = counted(controls, [Launches, Synchronizations], || {
            for _ in 0..2 {
                [x] = gpu.apply(&square, [&gpu.add(&x, &x)?])?;
            }
            Ok(())
        });
        assert_eq!((counts, requests.load(Relaxed)), ([4, 0], 1));
        assert_eq!(x.to_vec::<i32>().unwrap(), [64, 1024, 5184]);
    });
}

#[test]
fn a_custom_kernel_is_given_contiguous_inputs_on_its_own_card() {
    on_stand_ins(&[("STAND_IN_CUDA_DEVICES", "2")], |_| {
        let (square, _) = square();
        for name in ["cuda:1", "cuda:0"] {
            let gpu = tensorhal::open(name).unwrap().with_fallback(Fallback::Deny);
            let x = gpu.tensor(&[2, 2], &[1, 2, 3, 4]).unwrap().transpose(0, 1).unwrap();
            let [y] = gpu.apply(&square, [&x]).unwrap();
            assert_eq!(
                (y.to_vec::<i32>().unwrap(), gpu.routes().converted),
                (vec![1, 9, 4, 16], 1)
            );
        }
    });
}

/// The stand-in reports a module that is unloaded under a queued launch.
#[test]
fn a_custom_kernel_outlives_its_queued_work() {
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        gpu.apply(&square().0, [&gpu.tensor(&[1], &[3]).unwrap()]).unwrap();
        let written = counted(controls, [BytesWritten], || {
            drop(gpu);
            Ok(())
        });
        assert_eq!(written, [4]);
    });
}
