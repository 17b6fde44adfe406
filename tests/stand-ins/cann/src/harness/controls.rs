//! Reading and steering an installed stand-in.

use std::ffi::CString;
use std::path::Path;
use std::{io, ptr, slice};

use libloading::Library;

use super::hooks::Hooks;
use super::install::CORE;

/// How many objects are alive. The default, all zeros, means that nothing has leaked.
///
/// A device that was set and never reset is not a leak, as a program may hold it until it exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Live {
    /// Blocks from `aclrtMalloc`.
    pub allocations: usize,
    /// Contexts from `aclrtCreateContext`.
    pub contexts: usize,
    /// Streams from `aclrtCreateStream`.
    pub streams: usize,
    /// Tensor, scalar and array descriptors.
    pub descriptors: usize,
    /// Executors that were neither launched nor destroyed.
    pub executors: usize,
}

/// The state of one installation in this process, shared by all threads.
///
/// `aclGetRecentErrMsg` is not a call for any purpose here.
#[derive(Clone, Copy)]
pub struct Controls {
    hooks: &'static Hooks,
}

impl Controls {
    /// Opens the stand-in that was installed in `root`, and keeps it loaded for good.
    pub fn open(root: impl AsRef<Path>) -> io::Result<Self> {
        let path = root.as_ref().canonicalize()?.join("lib64").join(CORE);
        // SAFETY: the file is this crate's library, which runs nothing of its own when loaded.
        let library = unsafe { Library::new(&path) }.map_err(io::Error::other)?;
        let library = Box::leak(Box::new(library));
        // SAFETY: the symbol is a static of this type.
        let hooks = unsafe { library.get::<*const Hooks>("stand_in_cann_hooks") };
        let hooks = *hooks.map_err(io::Error::other)?;
        // SAFETY: the static is immutable, and its library is never unloaded.
        Ok(Self { hooks: unsafe { &*hooks } })
    }

    /// The objects that are alive now.
    pub fn live(&self) -> Live {
        (self.hooks.live)()
    }

    /// How many calls of `aclrtSetDevice` no `aclrtResetDevice` has undone.
    pub fn device_references(&self) -> usize {
        (self.hooks.device_references)()
    }

    /// How many calls have been made, failed ones included.
    pub fn calls(&self) -> u64 {
        // SAFETY: null asks for all functions.
        unsafe { (self.hooks.calls)(ptr::null()) }
    }

    /// How many calls have been made to one function, such as `"aclrtMalloc"` or `"aclnnAdd"`.
    pub fn calls_to(&self, function: &str) -> u64 {
        // SAFETY: the name is NUL-terminated and outlives the call.
        CString::new(function).map_or(0, |name| unsafe { (self.hooks.calls)(name.as_ptr()) })
    }

    /// Makes the `nth` call from now fail, where the next is 1.
    ///
    /// A release still releases, a synchronisation still runs its queue, and a launch still
    /// consumes its executor. Any other call does nothing.
    pub fn fail_call(&self, nth: u64) {
        (self.hooks.fail_call)(nth);
    }

    /// Makes the `nth` operator queued from now fault instead of running, where the next is 1.
    pub fn fault_operator(&self, nth: u64) {
        (self.hooks.fault_operator)(nth);
    }

    /// Cancels both kinds of failure, and says whether one was still to come.
    pub fn disarm(&self) -> bool {
        let left = [(self.hooks.fail_call)(0), (self.hooks.fault_operator)(0)];
        left != [0, 0]
    }

    /// The violations since they were last taken, oldest first.
    pub fn take_violations(&self) -> Vec<String> {
        extern "C" fn receive(list: &mut Vec<String>, text: *const u8, length: usize) {
            // SAFETY: the library passes the bytes of a live string.
            let text = unsafe { slice::from_raw_parts(text, length) };
            list.push(String::from_utf8_lossy(text).into_owned());
        }
        let mut violations = Vec::new();
        (self.hooks.take_violations)(&mut violations, receive);
        violations
    }
}
