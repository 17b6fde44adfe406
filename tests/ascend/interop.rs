//! Work that other code queues on the device's stream.

use std::ffi::c_void;
use std::ptr::null_mut;

use libloading::Library;
use tensorhal::custom::CustomOp;
use tensorhal::hal::{Driver, Kernel, Launch, Offer, Platform, Region};
use tensorhal::{DType, Result};
use tensorhal_ascend::AscendDriver;

use crate::accelerator::own_folder;
use crate::{WAITS, calls_during, with_setting};

type Handle = *mut c_void;
type Dims = *const i64;

/// Queues `y = -x` over `f32` by the vendor's own functions, as an outside program would.
///
/// # Safety
///
/// The stream's context is current. The regions stay valid until the work has run.
unsafe fn queue_negation(
    stream: u64,
    [x, y]: [Region; 2],
    workspace: impl FnOnce(usize) -> Result<Region>,
) -> Result<()> {
    const FLOAT: i32 = 0;
    const ND: i32 = 2;
    type Create = unsafe extern "C" fn(Dims, u64, i32, Dims, i64, i32, Dims, u64, u64) -> Handle;
    type Destroy = unsafe extern "C" fn(Handle) -> i32;
    type GetWorkspaceSize = unsafe extern "C" fn(Handle, Handle, *mut u64, *mut Handle) -> i32;
    type Run = unsafe extern "C" fn(u64, u64, Handle, u64) -> i32;
    // SAFETY: The backend has loaded these libraries already, and the types are the vendor's. The
    // caller vouches for the rest.
    unsafe {
        let [base, math] = ["libnnopbase.so", "libopapi_math.so"]
            .map(|file| Library::new(own_folder().join("lib64").join(file)).unwrap());
        let create = base.get::<Create>("aclCreateTensor").unwrap();
        let length = x.bytes() as i64 / 4;
        // CANN wants an aligned address, so a region is described within its block.
        let [x, y] = [x, y].map(|region| {
            let block = region.memory();
            let offset = region.offset_bytes() as i64 / 4;
            let stored = block.bytes() as i64 / 4;
            create(&length, 1, FLOAT, &1, offset, ND, &stored, 1, block.address())
        });
        let mut bytes = 0;
        let mut executor = null_mut();
        let get_workspace_size = math.get::<GetWorkspaceSize>("aclnnNegGetWorkspaceSize").unwrap();
        assert_eq!(get_workspace_size(x, y, &mut bytes, &mut executor), 0);
        let workspace = workspace(bytes as usize)?.address();
        assert_eq!(math.get::<Run>("aclnnNeg").unwrap()(workspace, bytes, executor, stream), 0);
        let destroy = base.get::<Destroy>("aclDestroyTensor").unwrap();
        assert_eq!([destroy(x), destroy(y)], [0, 0]);
    }
    Ok(())
}

#[test]
fn transfers_and_waits_cover_work_that_the_device_never_saw_queued() {
    with_setting("STAND_IN_CANN_DEVICES", "2", |cann| {
        let [other, device] = [0, 1].map(|index| AscendDriver::new().open(index).unwrap());
        let interop = device.interop().unwrap();
        assert_eq!(interop.platform(), Platform::Ascend(1));
        let waits = || calls_during(cann, ["aclrtSynchronizeStream"], || device.synchronize());
        assert_eq!(waits(), [0]);
        let stream = interop.stream();
        // The stream may be kept, so no wait can tell that it is idle.
        assert_eq!([waits(), waits()], [[1], [1]]);

        let regions @ [x, y, workspace] =
            [4, 4, 4096].map(|bytes| Region::new(device.alloc(bytes).unwrap(), 0, bytes));
        let mut result = [0; 4];
        // SAFETY: The regions are live, and are freed after the download's wait.
        unsafe {
            device.upload(x, &3f32.to_le_bytes()).unwrap();
            // This leaves the other card's context current.
            other.synchronize().unwrap();
            interop
                .with_context(&mut || queue_negation(stream, [x, y], |_| Ok(workspace)))
                .unwrap();
            device.upload(x, &5f32.to_le_bytes()).unwrap();
            interop
                .with_context(&mut || queue_negation(stream, [y, x], |_| Ok(workspace)))
                .unwrap();
            device.download(x, &mut result).unwrap();
            regions.into_iter().for_each(|region| device.free(region.memory()));
        }
        assert_eq!(f32::from_le_bytes(result), 3.0);
    });
}

struct Negation {
    stream: u64,
}

// SAFETY: The operator reads the input and writes the whole of the output, on the device's stream.
unsafe impl Kernel for Negation {
    fn name(&self) -> &str {
        "outside.f32.negation"
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let regions = [call.inputs()[0].unwrap(), call.outputs()[0]];
        // SAFETY: The runtime makes the context current, and keeps the regions.
        unsafe { queue_negation(self.stream, regions, |bytes| call.scratch(bytes)) }
    }
}

fn negation() -> CustomOp<1, 1> {
    let op = CustomOp::new("negation", |[x]| Ok([(x.dtype(), x.shape().to_vec())]));
    // SAFETY: The kernel is offered only for what it computes on, and any values are sound.
    unsafe {
        op.with_kernels(|request| {
            let x = request.desc.input(0).unwrap();
            let is_plain = x.dtype() == DType::F32 && x.is_contiguous();
            Ok(match request.platform {
                Platform::Ascend(_) if is_plain => {
                    Offer::Kernel(Box::new(Negation { stream: request.stream }))
                }
                _ => Offer::Declined("it takes contiguous f32 on an NPU".to_owned()),
            })
        })
    }
}

#[test]
fn a_custom_kernel_queues_a_vendor_operator_in_order_with_ours() {
    with_setting("STAND_IN_CANN_DEVICES", "2", |cann| {
        let [other, npu] = ["npu:0", "npu:1"].map(|name| tensorhal::open(name).unwrap());
        let op = negation();
        let x = npu.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap();
        let negate = |x: &_| npu.apply(&op, [x]).map(|[y]| y);
        let read = |y: Result<tensorhal::Tensor>| y.unwrap().to_vec::<f32>().unwrap();

        // The kernel's work is all that is queued, and the other card's context was current.
        let row = x.slice(0, 1..).unwrap();
        other.synchronize().unwrap();
        assert_eq!(read(negate(&row)), [-3.0, -4.0]);

        // The pool gives the input's block to an upload while the kernel has yet to read it.
        let y = negate(&npu.tensor(&[2], &[5.0f32, 6.0]).unwrap());
        npu.tensor(&[2], &[0.0f32; 2]).unwrap();
        assert_eq!(read(y), [-5.0, -6.0]);

        let between_ours = || npu.mul(&negate(&npu.add(&x, &x)?.transpose(0, 1)?)?, &x);
        assert_eq!(read(between_ours()), [-2.0, -12.0, -12.0, -32.0]);
        assert_eq!(calls_during(cann, WAITS, between_ours), [0, 0]);
        assert_eq!((cann.calls_to("aclnnNeg"), npu.routes().converted), (4, 2));
    });
}
