//! The contract between tensorhal and a device.
//!
//! A [`Driver`] finds and opens devices. A [`Device`] supplies memory, and answers each
//! [`OpDesc`] with a [`Kernel`] or a reason for declining. Operations are data, so a new one
//! never changes these traits.
//!
//! The runtime in `tensorhal-ops` validates operations once, for every device, and fills the gaps
//! in what a device offers. So the least device has only memory:
//!
//! ```
//! use std::alloc::{self, Layout};
//!
//! use tensorhal_hal::*;
//!
//! struct Bare(DeviceInfo);
//!
//! // SAFETY: Blocks come from the allocator, aligned, and every call finishes before it returns.
//! unsafe impl Device for Bare {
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
//! struct BareDriver;
//!
//! impl Driver for BareDriver {
//!     fn name(&self) -> &str {
//!         "bare"
//!     }
//!     fn count(&self) -> Result<usize> {
//!         Ok(1)
//!     }
//!     fn open(&self, _index: usize) -> Result<Box<dyn Device>> {
//!         Ok(Box::new(Bare(DeviceInfo::new("host memory", Revision::FIRST))))
//!     }
//! }
//!
//! let mut drivers = tensorhal::Drivers::new();
//! drivers.register(BareDriver)?;
//! let bare = drivers.open("bare")?;
//! assert_eq!(bare.neg(&bare.tensor(&[1], &[2.0f32])?)?.to_vec::<f32>()?, [-2.0]);
//! assert_eq!(bare.routes().host, 1);
//! # Ok::<(), Error>(())
//! ```

#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]

#[doc(hidden)]
#[allow(missing_debug_implementations, clippy::exhaustive_structs)]
pub mod abi;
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
#[doc(hidden)]
#[allow(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]
pub mod signature;
mod tensor_desc;
mod validate;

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
pub use op::{DECODING_ROWS, Op};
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
/// Values under `unlisted` stay out of `ALL` and are not parsed. That is for those which would break
/// a released program that tries each of `ALL`.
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
