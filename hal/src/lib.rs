//! The interface between tensorhal and a device. Implement it to add a backend, linked into a
//! program or loaded as a plugin. Programs that only run operations use the `tensorhal` crate.
//!
//! A device supplies memory and kernels. The runtime, in `tensorhal-ops`, does the rest for every
//! device: it validates calls, pools memory, and works around the kernels that a device lacks.
//!
//! # Design
//!
//! - **Operations are data, not methods.** A device gets an [`OpDesc`] and returns a [`Kernel`].
//!   With a method for each operation, every new operation would change the trait and break every
//!   backend. Here it is one more variant of [`Op`].
//! - **A device may decline any operation.** The runtime then makes the operands contiguous,
//!   decomposes the operation into primitives, or runs a primitive on the CPU. A new backend runs
//!   whole models before it has a kernel, and a kernel need cover only the shapes that matter.
//! - **Choosing a kernel is separate from launching it.** Vendors' libraries are slow to pick an
//!   algorithm, so [`Device::prepare`] does that once for each descriptor and the runtime caches
//!   the result. A warm call is a lookup and one virtual call.
//! - **A descriptor holds no addresses, and no values that change on each step.** Cache lengths,
//!   positions and random offsets are operands. As options they would miss the cache on every
//!   token, and a recorded graph could not be replayed.
//! - **The runtime validates, and the traits are `unsafe`.** Shapes, types, overlap and indices are
//!   checked in one place, so bad input gives the same error on every device and kernels repeat no
//!   checks. In return, the runtime's safety depends on the device keeping its contract.
//! - **An open device is one ordered queue, which may run asynchronously.** That maps onto a CUDA
//!   or CANN stream as well as onto a CPU, and lets the runtime reuse memory without waiting. Calls
//!   never overlap, so a backend needs little locking. For concurrency, open the device twice.
//! - **Addresses are plain numbers.** The host never dereferences them, so memory can be anywhere
//!   and nothing in the interface favours the CPU.
//! - **Shapes are logical, and the [`Format`] is separate.** Accelerators want tiled or private
//!   layouts, which strides cannot describe. A model is written once, whatever the layout.
//! - **A device states the [`Revision`] that it was written for,** and is offered nothing newer. An
//!   old backend would otherwise ignore a new option and return a wrong result without an error.
//! - **Methods that are added later have defaults.** Packed weights, graphs and collectives only
//!   make a device faster. The set of required methods does not grow.
//! - **Failures are values.** A missing vendor library or a full device is an [`Error`] that a
//!   program can handle, with the vendor's own code and message.
//! - **The C interface is the same contract.** `include/tensorhal.h` has a function pointer for
//!   each method but those for collectives and shared memory. Rust has no stable ABI, so plugins
//!   use that table, and [`export_driver!`] builds it from any [`Driver`].
//!
//! # The traits, in order of use
//!
//! 1. A [`Driver`] counts the devices of one kind, and [opens](Driver::open) one.
//! 2. The [`Device`] describes itself in a [`DeviceInfo`], which states its revision.
//! 3. The runtime [allocates](Device::alloc) blocks of [`Memory`], and [uploads](Device::upload)
//!    the inputs to [`Region`]s of them.
//! 4. It describes a call as an [`OpDesc`]: an [`Op`], and a [`TensorDesc`] for each operand.
//!    [`Device::prepare`] answers with an [`Offer`]: a kernel, or the reason for declining.
//! 5. [`Kernel::launch`] queues the work. Its [`Launch`] has the operands' regions, and lends
//!    scratch memory.
//! 6. [`Device::download`] waits for the result and reads it. [`Device::synchronize`] only waits.
//! 7. Once no queued work uses them, blocks are [freed](Device::free) and kernels are dropped. The
//!    device is dropped last.
//!
//! The rest is optional: [`Device::packing`] for a private weight layout, [`Recording`] for graphs,
//! [`Collectives`] for a library such as NCCL, and [`Interop`] to share memory and the stream with
//! other code.
//!
//! # A minimal device
//!
//! A minimal device only needs to provide memory. This one declines every operation, so the runtime
//! computes on the CPU and copies the result back. `tensorhal-conformance` can check it as it is,
//! and again after each kernel that is added.
//!
//! ```
//! use std::alloc::{self, Layout};
//!
//! use tensorhal_hal::*;
//!
//! struct Minimal(DeviceInfo);
//!
//! // SAFETY: Blocks come from the allocator, aligned, and every call finishes before it returns.
//! unsafe impl Device for Minimal {
//!     fn info(&self) -> &DeviceInfo {
//!         &self.0
//!     }
//!     fn alloc(&self, bytes: usize) -> Result<Memory> {
//!         let full = || Error::new(ErrorKind::OutOfMemory, format!("no room for {bytes} bytes"));
//!         let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| full())?;
//!         // SAFETY: The size is not zero.
//!         match unsafe { alloc::alloc_zeroed(layout) } as u64 {
//!             0 => Err(full()),
//!             address => Ok(Memory::new(address, layout.size())),
//!         }
//!     }
//!     unsafe fn free(&self, memory: Memory) {
//!         let layout = Layout::from_size_align(memory.bytes(), ALIGNMENT).unwrap();
//!         // SAFETY: `alloc` made the block with this layout.
//!         unsafe { alloc::dealloc(memory.address() as *mut u8, layout) }
//!     }
//!     unsafe fn upload(&self, to: Region, from: &[u8]) -> Result<()> {
//!         // SAFETY: The caller vouches for the region.
//!         Ok(unsafe { from.as_ptr().copy_to(to.address() as *mut u8, from.len()) })
//!     }
//!     unsafe fn download(&self, from: Region, to: &mut [u8]) -> Result<()> {
//!         // SAFETY: The caller vouches for the region.
//!         Ok(unsafe { to.as_mut_ptr().copy_from(from.address() as *const u8, to.len()) })
//!     }
//!     fn synchronize(&self) -> Result<()> {
//!         Ok(())
//!     }
//!     fn prepare(&self, _op: &OpDesc) -> Result<Offer> {
//!         Ok(Offer::Declined("it has no kernels yet".to_owned()))
//!     }
//! }
//!
//! struct MinimalDriver;
//!
//! impl Driver for MinimalDriver {
//!     fn name(&self) -> &str {
//!         "minimal"
//!     }
//!     fn count(&self) -> Result<usize> {
//!         Ok(1)
//!     }
//!     fn open(&self, _index: usize) -> Result<Box<dyn Device>> {
//!         Ok(Box::new(Minimal(DeviceInfo::new("host memory", Revision::FIRST))))
//!     }
//! }
//!
//! let mut drivers = tensorhal::Drivers::new();
//! drivers.register(MinimalDriver)?;
//! let minimal = drivers.open("minimal")?;
//! assert_eq!(minimal.neg(&minimal.tensor(&[1], &[2.0f32])?)?.to_vec::<f32>()?, [-2.0]);
//! assert_eq!(minimal.routes().host, 1);
//! # Ok::<(), Error>(())
//! ```

#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]

#[doc(hidden)]
#[allow(missing_debug_implementations, clippy::exhaustive_structs)]
pub mod abi;
mod built_in;
mod collective;
mod device;
mod driver;
mod dtype;
mod error;
#[doc(hidden)]
pub mod fork;
mod format;
mod fusion;
mod interop;
mod memory;
mod op;
mod op_desc;
mod options;
mod quantization;
mod recording;
mod revision;
mod revision_check;
#[doc(hidden)]
#[allow(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]
pub mod signature;
mod tensor_desc;
mod validate;

pub use built_in::{DECODING_ROWS, MAX_MASK_SHIFT};
pub use collective::{Collective, Collectives, Communicator, Rendezvous};
pub use device::{Device, DeviceInfo, Kernel, Launch, Offer};
pub use driver::Driver;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use format::{Format, NzLayout, Packing};
pub use fusion::{Fusion, Fusions};
pub use half::{bf16, f16};
pub use interop::{Interop, Platform};
pub use memory::{ALIGNMENT, Memory, Region};
pub use op::Op;
pub use op_desc::OpDesc;
pub use options::{
    Activation, BinaryOp, Causal, MathOp, Precision, Probability, Real, Reduction, Sweep, UnaryOp,
};
pub use quantization::Quantization;
pub use recording::{LaunchStep, Recording};
pub use revision::Revision;
#[doc(inline)]
pub use signature::slots;
pub use tensor_desc::{MAX_RANK, TensorDesc};

/// Gives a field-less enum `ALL`, `name`, `since`, `Display` and `FromStr` from one list.
///
/// Values under `unlisted` stay out of `ALL` and are not parsed. That is for those which would
/// break a released program that tries each of `ALL`.
macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        $what:literal pub enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $text:literal since $since:ident,)+
        }
        $(unlisted {
            $($(#[$extra_meta:meta])* $extra:ident = $extra_text:literal since $extra_since:ident,)+
        })?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
            $($($(#[$extra_meta])* $extra,)+)?
        }

        impl $name {
            /// Every value that this release knows, unless one says that it is left out.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name used in flags, case files and messages.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                    $($(Self::$extra => $extra_text,)+)?
                }
            }

            /// The revision that added it.
            #[doc(hidden)]
            pub const fn since(self) -> $crate::Revision {
                match self {
                    $(Self::$variant => $crate::Revision::$since,)+
                    $($(Self::$extra => $crate::Revision::$extra_since,)+)?
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err($crate::Error::mismatch(
                        $crate::ErrorKind::InvalidOption,
                        $what,
                        format_args!("one of {}", [$($text),+].join(", ")),
                        format_args!("{text:?}"),
                    )),
                }
            }
        }
    };
}
use named_enum;
