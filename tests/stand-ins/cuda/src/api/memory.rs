//! Allocating, copying and filling.

use std::slice;
use std::sync::Arc;

use stand_in_cuda_bridge::{Counter, Fault};

use super::{Out, call, give, releasing_call};
use crate::driver::{
    Allocation, Context, Error, Handle, LockedRange, Result, Status, Work, ledger,
};

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> Status {
    call("cuMemAlloc", || give(address, || Context::current()?.heap.allocate(bytes)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    releasing_call("cuMemFree", || {
        let context = Context::bound()?;
        context.heap.free(address)?;
        context.health()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(start: Out<*mut u8>, bytes: usize) -> Status {
    call("cuMemAllocHost", || give(start, || Context::current()?.page_locked.allocate(bytes)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(start: *mut u8) -> Status {
    releasing_call("cuMemFreeHost", || {
        let context = Context::bound()?;
        context.page_locked.free(start.addr())?;
        context.health()
    })
}

/// A pageable source is staged before the call returns. A page-locked one is read when the copy
/// runs.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    address: u64,
    from: *const u8,
    bytes: usize,
    stream: Handle,
) -> Status {
    call("cuMemcpyHtoDAsync", || {
        let context = Context::current()?;
        let stream = context.stream(stream)?;
        if bytes > 0 {
            find(&context, address, bytes)?;
            check_host(from)?;
            if let Some(from) = LockedRange::find(from, bytes)? {
                stream.push(Work::LockedUpload { address, from });
            } else {
                // SAFETY: The caller gives this many readable bytes.
                let bytes = unsafe { slice::from_raw_parts(from, bytes) }.to_vec();
                stream.push(Work::Upload { address, bytes });
            }
        }
        ledger::add(Counter::Uploads, 1);
        Ok(())
    })
}

/// A copy to pageable memory, and so all before it, is complete when the call returns. One to
/// page-locked memory is only queued.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    address: u64,
    bytes: usize,
    stream: Handle,
) -> Status {
    call("cuMemcpyDtoHAsync", || {
        let context = Context::current()?;
        let stream = context.stream(stream)?;
        if bytes > 0 {
            let allocation = find(&context, address, bytes)?;
            check_host(to)?;
            if let Some(to) = LockedRange::find(to, bytes)? {
                stream.push(Work::LockedDownload { address, to });
            } else {
                stream.finish(&context)?;
                // SAFETY: The caller gives this many writable bytes, which are initialised first.
                allocation.read(address, unsafe {
                    to.write_bytes(0, bytes);
                    slice::from_raw_parts_mut(to, bytes)
                });
            }
        }
        ledger::add(Counter::Downloads, 1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle) -> Status {
    call("cuMemsetD8Async", || {
        let context = Context::current()?;
        let stream = context.stream(stream)?;
        if bytes > 0 {
            find(&context, address, bytes)?;
            stream.push(Work::Fill { address, bytes, value });
        }
        ledger::add(Counter::Fills, 1);
        Ok(())
    })
}

fn find(context: &Context, address: u64, bytes: usize) -> Result<Arc<Allocation>> {
    let refusal = |why| Error::new(Status::INVALID_VALUE, Fault::OutOfBounds, why);
    context.heap.find(address, bytes).map_err(refusal)
}

fn check_host(pointer: *const u8) -> Result {
    if pointer.is_null() { Err(Error::invalid("the host pointer is null")) } else { Ok(()) }
}
