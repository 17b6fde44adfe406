//! Work that other code queues on the device's stream.

use std::ffi::c_void;
use std::ptr::null_mut;

use libloading::Library;
use tensorhal::Result;
use tensorhal::hal::{Driver, Platform, Region};
use tensorhal_ascend::AscendDriver;

use crate::accelerator::own_folder;
use crate::{calls_during, with_setting};

type Handle = *mut c_void;
type Dims = *const i64;

/// Queues `y = -x` over `f32` by the vendor's own functions, as an outside program would.
///
/// # Safety
///
/// The stream's context is current. The regions start their blocks, and stay valid until the work
/// has run.
unsafe fn queue_negation(
    stream: u64,
    [x, y]: [Region; 2],
    workspace: impl FnOnce(usize) -> Result<Region>,
) -> Result<()> {
    const FLOAT: i32 = 0;
    const ND: i32 = 2;
    type Create = unsafe extern "C" fn(Dims, u64, i32, Dims, i64, i32, Dims, u64, u64) -> Handle;
    type Destroy = unsafe extern "C" fn(Handle) -> i32;
    type Plan = unsafe extern "C" fn(Handle, Handle, *mut u64, *mut Handle) -> i32;
    type Run = unsafe extern "C" fn(u64, u64, Handle, u64) -> i32;
    // SAFETY: The backend has loaded these libraries already, and the types are the vendor's. The
    // caller vouches for the rest.
    unsafe {
        let [base, math] = ["libnnopbase.so", "libopapi_math.so"]
            .map(|file| Library::new(own_folder().join("lib64").join(file)).unwrap());
        let create = base.get::<Create>("aclCreateTensor").unwrap();
        let length = x.bytes() as i64 / 4;
        let [x, y] =
            [x, y].map(|at| create(&length, 1, FLOAT, &1, 0, ND, &length, 1, at.address()));
        let (mut bytes, mut executor) = (0, null_mut());
        let plan = math.get::<Plan>("aclnnNegGetWorkspaceSize").unwrap();
        assert_eq!(plan(x, y, &mut bytes, &mut executor), 0);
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
