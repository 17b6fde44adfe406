//! Retaining contexts, binding them to threads and waiting for them.

use std::ffi::c_int;

use stand_in_cuda_bridge::Counter;

use super::device::settings_of;
use super::{Out, call, give, releasing_call};
use crate::driver::{Context, Handle, Status, binding, ledger};

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int) -> Status {
    call("cuDevicePrimaryCtxRetain", || {
        give(context, || Ok(Context::retain(device, settings_of(device)?)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Status {
    releasing_call("cuDevicePrimaryCtxRelease", || {
        settings_of(device).and_then(|_| Context::release(device))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    call("cuCtxSetCurrent", || binding::replace(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    call("cuCtxGetCurrent", || give(context, || Ok(binding::top())))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    call("cuCtxPushCurrent", || binding::push(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(popped: Out<Handle>) -> Status {
    releasing_call("cuCtxPopCurrent", || {
        let handle = binding::pop()?;
        if let Some(popped) = popped {
            popped.write(handle);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    call("cuCtxSynchronize", || {
        ledger::add(Counter::Synchronizations, 1);
        Context::bound()?.finish()
    })
}
