//! The exported C functions. Each has the contract that `nccl.h` gives it, which is also its
//! safety contract. Device pointers arrive as `u64`.

#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use stand_in_cuda_bridge::{Counter, Fault};
use stand_in_ranks::{Collective, Element, Kind, Reduction, write_new_id};

use crate::communicator::{Communicator, Operation};
use crate::config::{is_blocking, setting};
use crate::error::{
    Error, Result, Status, begin_call, conclude, driver, last_message, releasing_call,
};
use crate::launch::Link;
use crate::registry::{self, Handle};

/// An `ncclUniqueId`.
#[repr(C)]
struct Id([u8; 128]);

fn place<T>(out: Option<&mut MaybeUninit<T>>) -> Result<&mut MaybeUninit<T>> {
    out.ok_or_else(|| Error::argument("the result pointer is null"))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: Option<&mut MaybeUninit<c_int>>) -> Status {
    conclude("ncclGetVersion", || {
        place(version)?.write(setting("STAND_IN_CUDA_NCCL_VERSION", 23_007)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Option<&mut MaybeUninit<Id>>) -> Status {
    conclude("ncclGetUniqueId", || {
        driver().map_or(Ok(()), begin_call)?;
        write_new_id(&mut place(id)?.write(Id([0; _])).0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(
    created: Option<&mut MaybeUninit<Handle>>,
    ranks: c_int,
    id: Id,
    rank: c_int,
) -> Status {
    // SAFETY: The configuration may be null.
    unsafe { ncclCommInitRankConfig(created, ranks, id, rank, ptr::null()) }
}

/// A non-blocking communicator that fails later is still the caller's to abort.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankConfig(
    created: Option<&mut MaybeUninit<Handle>>,
    ranks: c_int,
    id: Id,
    rank: c_int,
    config: *const usize,
) -> Status {
    conclude("ncclCommInitRank", || {
        let created = place(created)?.write(0);
        let driver = driver()?;
        begin_call(driver)?;
        if !(0..ranks).contains(&rank) {
            return Err(Error::argument(format!("there is no rank {rank} among {ranks}")));
        }
        // SAFETY: The caller gives a configuration of the size that it states.
        let is_blocking = unsafe { is_blocking(config) }?;
        let link = Link::open(driver, &id.0, [rank as usize, ranks as usize])?;
        *created = registry::insert(Communicator::new(link, is_blocking));
        let outcome = registry::find(*created)?.start(Operation::Join);
        if is_blocking && outcome.is_err() {
            registry::remove(std::mem::take(created), |_| Ok(()))?;
        }
        outcome
    })
}

fn element(datatype: c_int) -> Result<Element> {
    Ok(match datatype {
        0 => Element::Signed(1),
        1 => Element::Unsigned(1),
        2 => Element::Signed(4),
        3 => Element::Unsigned(4),
        4 => Element::Signed(8),
        5 => Element::Unsigned(8),
        6 => Element::F16,
        7 => Element::F32,
        8 => Element::F64,
        9 => Element::Bf16,
        10 | 11 => return Err(Error::argument("the stand-in does not model 8-bit floats")),
        _ => return Err(Error::argument(format!("there is no type {datatype}"))),
    })
}

/// What the three collectives have in common.
struct Call {
    buffers: [u64; 2],
    count: usize,
    datatype: c_int,
    handle: Handle,
    stream: usize,
}

impl Call {
    /// `kind` is given the number of ranks.
    fn make(self, function: &str, kind: impl FnOnce(usize) -> Result<Kind>) -> Status {
        conclude(function, || {
            let communicator = registry::find(self.handle)?;
            self.start(&communicator, kind).inspect_err(|error| communicator.keep(error))
        })
    }

    fn start(&self, on: &Communicator, kind: impl FnOnce(usize) -> Result<Kind>) -> Result {
        let Link { driver, context, device, ref member, .. } = *on.link;
        begin_call(driver)?;
        if driver.collective_faults.launch_fails(device) {
            return Err(Error::injected(Status::UNHANDLED_CUDA_ERROR));
        }
        on.check_ready()?;
        if (driver.current_context)() != context {
            let message = format!("the communicator's context, of device {device}, is not current");
            return Err(Error::mistake(Status::INVALID_USAGE, Fault::Context, message));
        }
        let kind = kind(member.ranks())?;
        let element = element(self.datatype)?;
        if self.count == 0 {
            return Ok(());
        }
        let collective = Collective::new(member, kind, element, self.count, self.buffers)
            .map_err(Error::argument)?;
        on.link.check_buffers(&collective)?;
        (driver.increment)(match kind {
            Kind::AllReduce(_) => Counter::AllReduces,
            Kind::AllGather => Counter::AllGathers,
            Kind::Broadcast(_) => Counter::Broadcasts,
        });
        on.start(Operation::Launch { collective, stream: self.stream })
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    send: u64,
    receive: u64,
    count: usize,
    datatype: c_int,
    operation: c_int,
    handle: Handle,
    stream: usize,
) -> Status {
    use Reduction::{Average, Maximum, Minimum, Product, Sum};

    Call { buffers: [send, receive], count, datatype, handle, stream }.make("ncclAllReduce", |_| {
        let reduction = [Sum, Product, Maximum, Minimum, Average].get(operation as usize).copied();
        let unknown = || Error::argument(format!("there is no reduction {operation}"));
        reduction.map(Kind::AllReduce).ok_or_else(unknown)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    send: u64,
    receive: u64,
    count: usize,
    datatype: c_int,
    handle: Handle,
    stream: usize,
) -> Status {
    let call = Call { buffers: [send, receive], count, datatype, handle, stream };
    call.make("ncclAllGather", |_| Ok(Kind::AllGather))
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    send: u64,
    receive: u64,
    count: usize,
    datatype: c_int,
    root: c_int,
    handle: Handle,
    stream: usize,
) -> Status {
    let call = Call { buffers: [send, receive], count, datatype, handle, stream };
    call.make("ncclBroadcast", |ranks| match usize::try_from(root) {
        Ok(root) if root < ranks => Ok(Kind::Broadcast(root)),
        _ => Err(Error::argument(format!("there is no root {root} among {ranks}"))),
    })
}

/// Neither counted nor made to fail, as the number of polls depends on timing.
#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(
    handle: Handle,
    state: Option<&mut MaybeUninit<Status>>,
) -> Status {
    conclude("ncclCommGetAsyncError", || {
        let communicator = registry::find(handle)?;
        place(state)?.write(conclude("an operation in progress", || communicator.poll()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(handle: Handle) -> Status {
    conclude("ncclCommFinalize", || {
        if handle == 0 {
            return Ok(());
        }
        let communicator = registry::find(handle)?;
        let outcome = begin_call(communicator.link.driver)
            .and_then(|()| communicator.check_ready())
            .and_then(|()| communicator.start(Operation::Finalize));
        outcome.inspect_err(|error| communicator.keep(error))
    })
}

/// A communicator that is busy or has an error stays alive, and must be aborted.
#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(handle: Handle) -> Status {
    releasing_call("ncclCommDestroy", || {
        if handle == 0 {
            return Ok(());
        }
        registry::find(handle)?.check_ready()?;
        registry::remove(handle, Communicator::destroy)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: Handle) -> Status {
    releasing_call("ncclCommAbort", || match handle {
        0 => Ok(()),
        _ => registry::remove(handle, Communicator::abort),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: Status) -> *const c_char {
    status.meaning().as_ptr()
}

/// As in the real library, the message is the process's, and the communicator is ignored.
#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: Handle) -> *const c_char {
    last_message()
}
