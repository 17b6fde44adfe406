//! A context with a stream, and kernels made from a few lines of PTX.

use std::ffi::{CString, c_void};
use std::ptr;

use cudarc::driver::sys::CUstreamCaptureMode::{self, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL};
use cudarc::driver::sys::{self, CUcontext, CUfunction, CUgraph, CUgraphExec, CUresult, CUstream};
use cudarc::driver::{DriverError, result};
use stand_in_cuda::{Controls, Fault, Report, install, run_alone};

/// The body finds its buffer's address in `%buffer`, that of its own 8 bytes there in `%mine`,
/// the shared address of its own 4 bytes in `%slot`, and its index in `%thread`.
pub(crate) fn module(body: &str) -> String {
    format!(
        ".version 8.7
        .target sm_80
        .address_size 64
        .global .align 4 .b8 table[8] = {{1, 0, 0, 0, 2}};
        .extern .shared .align 16 .b8 dynamic[];
        .visible .entry planted(.param .align 8 .b8 arguments[8])
        .maxntid 256, 1, 1
        {{
            .reg .pred %p<4>;
            .reg .b16 %h<4>;
            .reg .b32 %r<16>, %thread, %slot;
            .reg .b64 %rd<4>, %buffer, %mine;
            .shared .align 16 .b8 tile[1024];
            .local .align 8 .b8 frame[16];
            ld.param.u64 %buffer, [arguments];
            mov.u32 %thread, %tid.x;
            mad.wide.u32 %mine, %thread, 8, %buffer;
            mov.u32 %slot, tile;
            mad.lo.u32 %slot, %thread, 4, %slot;
            {body}
            ret;
        }}"
    )
}

pub(crate) fn hopper_module(body: &str) -> String {
    module(body).replace("sm_80", "sm_90a")
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared: u32,
}

pub(crate) fn threads(count: u32) -> Shape {
    Shape { grid: [1; 3], block: [count, 1, 1], shared: 0 }
}

pub(crate) struct Gpu {
    pub(crate) controls: Controls,
    pub(crate) context: CUcontext,
    pub(crate) stream: CUstream,
}

/// Runs a test, which must take every report that it causes.
pub(crate) fn with_gpu(variables: &[(&str, &str)], test: impl FnOnce(&mut Gpu)) {
    run_alone(install, variables, |controls| {
        test(&mut Gpu::open(controls, 0));
        assert_eq!(controls.take_reports(), []);
    });
}

pub(crate) fn status<T>(outcome: Result<T, DriverError>) -> CUresult {
    outcome.map_or_else(|error| error.0, |_| CUresult::CUDA_SUCCESS)
}

impl Gpu {
    pub(crate) fn open(controls: Controls, device: i32) -> Self {
        result::init().unwrap();
        // SAFETY: The driver checks the device.
        let context = unsafe { result::primary_ctx::retain(device) }.unwrap();
        bind(context);
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
        Self { controls, context, stream }
    }

    /// Replaces the context, which a fault has ruined.
    pub(crate) fn reopen(&mut self) {
        // SAFETY: The context is not used again.
        unsafe { result::primary_ctx::release(0) }.unwrap();
        *self = Self::open(self.controls, 0);
    }

    pub(crate) fn alloc(&self, bytes: usize) -> Result<u64, DriverError> {
        // SAFETY: Any bytes are valid as the integers that the tests read.
        unsafe { result::malloc_sync(bytes) }
    }

    pub(crate) fn free(&self, address: u64) -> Result<(), DriverError> {
        // SAFETY: The stand-in checks every address.
        unsafe { result::free_sync(address) }
    }

    pub(crate) fn upload<T>(&self, values: &[T]) -> u64 {
        let address = self.alloc(size_of_val(values)).unwrap();
        // SAFETY: A copy from pageable memory is staged before it returns.
        unsafe { result::memcpy_htod_async(address, values, self.stream) }.unwrap();
        address
    }

    pub(crate) fn download<T: bytemuck::Pod>(
        &self,
        address: u64,
        count: usize,
    ) -> Result<Vec<T>, DriverError> {
        let mut values = vec![T::zeroed(); count];
        // SAFETY: A copy to pageable memory is complete when it returns.
        unsafe { result::memcpy_dtoh_async(&mut values, address, self.stream) }.map(|()| values)
    }

    pub(crate) fn synchronize(&self) -> Result<(), DriverError> {
        // SAFETY: The stand-in checks every handle.
        unsafe { result::stream::synchronize(self.stream) }
    }

    pub(crate) fn load(&self, text: &str) -> Result<sys::CUmodule, DriverError> {
        let text = CString::new(text).unwrap();
        // SAFETY: The text is terminated.
        unsafe { result::module::load_data(text.as_ptr().cast()) }
    }

    pub(crate) fn compile(&self, body: &str) -> CUfunction {
        function(self.load(&module(body)).unwrap())
    }

    /// Launches with the parameters in one buffer.
    pub(crate) fn launch(&self, kernel: CUfunction, shape: Shape, parameters: &[u64]) -> CUresult {
        let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared } = shape;
        let bytes = size_of_val(parameters);
        let mut extra: [*mut c_void; 5] = [
            ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
            parameters.as_ptr().cast_mut().cast(),
            ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
            (&raw const bytes).cast_mut().cast(),
            ptr::null_mut(),
        ];
        let stream = self.stream;
        let none = ptr::null_mut();
        let extra = extra.as_mut_ptr();
        // SAFETY: The list is terminated, and what it points to outlives the call.
        unsafe { sys::cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, none, extra) }
    }

    /// Runs a body on a buffer, and returns what the buffer holds afterwards.
    pub(crate) fn run<T: bytemuck::Pod>(&self, shape: Shape, body: &str, values: &[T]) -> Vec<T> {
        let buffer = self.upload(values);
        self.launch(self.compile(body), shape, &[buffer]).result().unwrap();
        self.download(buffer, values.len()).unwrap()
    }

    pub(crate) fn begin_capture(&self, mode: CUstreamCaptureMode) -> CUresult {
        // SAFETY: The stand-in checks every handle.
        unsafe { sys::cuStreamBeginCapture_v2(self.stream, mode) }
    }

    pub(crate) fn end_capture(&self) -> Result<CUgraph, CUresult> {
        let mut graph = ptr::dangling_mut();
        // SAFETY: The stand-in checks every handle.
        let outcome = unsafe { sys::cuStreamEndCapture(self.stream, &mut graph) }.result();
        assert_eq!(graph.is_null(), outcome.is_err());
        outcome.map(|()| graph).map_err(|error| error.0)
    }

    pub(crate) fn capture(&self, work: impl FnOnce()) -> CUgraphExec {
        self.begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).result().unwrap();
        work();
        let graph = self.end_capture().unwrap();
        let mut executable = ptr::null_mut();
        // SAFETY: The stand-in checks every handle.
        unsafe {
            sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
            sys::cuGraphDestroy(graph).result().unwrap();
        }
        executable
    }

    pub(crate) fn replay(&self, executable: CUgraphExec) -> CUresult {
        // SAFETY: The stand-in checks every handle.
        unsafe { sys::cuGraphLaunch(executable, self.stream) }
    }

    /// Takes the only report, which must be of this kind and mention `words`.
    #[track_caller]
    pub(crate) fn expect_report(&self, fault: Fault, words: &str) {
        let reports = self.controls.take_reports();
        let suits = |report: &Report| report.fault == fault && report.message.contains(words);
        assert!(matches!(&reports[..], [only] if suits(only)), "{fault:?}, {words}: {reports:?}");
    }
}

pub(crate) fn bind(context: CUcontext) {
    // SAFETY: The stand-in checks every handle.
    unsafe { result::ctx::set_current(context) }.unwrap();
}

pub(crate) fn function(module: sys::CUmodule) -> CUfunction {
    // SAFETY: The stand-in checks every handle.
    unsafe { result::module::get_function(module, c"planted".into()) }.unwrap()
}
