//! Queues a kernel.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};

use cudarc::driver::sys::{
    CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
    CU_LAUNCH_PARAM_END_AS_INT, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue,
    CUlaunchConfig,
};
use tensorhal_hal::Result;

use super::Grid;
use crate::modules::Function;
use crate::status::checked;
use crate::stream::BoundStream;
use crate::sys::cuda;

impl BoundStream<'_> {
    /// The parameters go as a buffer with its size, which lets the tests' stand-in for the driver
    /// check that size.
    ///
    /// # Safety
    ///
    /// `call` is the function's parameter, and describes live memory that suits it and the grid.
    pub(super) unsafe fn launch<Call>(
        &self,
        function: Function,
        grid: Grid,
        mut call: Call,
    ) -> Result<()> {
        let tag = |number: u32| without_provenance_mut::<c_void>(number as usize);
        let mut bytes = size_of::<Call>();
        let mut extra = [
            tag(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT),
            (&raw mut call).cast(),
            tag(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT),
            (&raw mut bytes).cast(),
            tag(CU_LAUNCH_PARAM_END_AS_INT),
        ];
        let Grid { blocks, threads, shared_bytes } = grid;
        let handle = function.handle;
        let stream = self.raw_stream();
        let extra = extra.as_mut_ptr();
        if !function.may_start_early {
            // SAFETY: The caller vouches for the call, which the driver copies before it returns.
            return unsafe {
                checked!(cuda::cuLaunchKernel(
                    handle,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    null_mut(),
                    extra
                ))
            };
        }

        let mut early = CUlaunchAttribute {
            id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: CUlaunchAttributeValue { pad: [0; 64] },
        };
        early.value.programmaticStreamSerializationAllowed = 1;
        let config = CUlaunchConfig {
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            hStream: stream,
            attrs: &raw mut early,
            numAttrs: 1,
        };
        // SAFETY: As above, and the kernel waits for earlier ones before it touches their memory.
        unsafe { checked!(cuda::cuLaunchKernelEx(&config, handle, null_mut(), extra)) }
    }
}
