//! The contract between tensorhal and a device.
//!
//! A [`Driver`] finds and opens devices. A [`Device`] supplies memory, and answers each
//! [`OpDesc`] with a [`Kernel`] or a reason for declining. Operations are data, so a new one
//! never changes these traits.
//!
//! Nothing here validates operations. The runtime in `tensorhal-ops` does that once, for every
//! device, and fills the gaps in what a device offers.

#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]

#[doc(hidden)]
#[allow(missing_debug_implementations, clippy::exhaustive_structs)]
pub mod abi;
mod device;
mod driver;
mod dtype;
mod error;
mod format;
mod fusion;
mod memory;
mod op;
mod op_desc;
mod options;
mod tensor_desc;

pub use device::{Device, DeviceInfo, Kernel, Launch, Offer};
pub use driver::Driver;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use format::{Format, NzLayout, Packing};
pub use fusion::{Fusion, Fusions};
pub use half::{bf16, f16};
pub use memory::{ALIGNMENT, Memory, Region};
pub use op::Op;
pub use op_desc::{OpDesc, Revision};
pub use options::{Activation, BinaryOp, Causal, Precision, Probability, Real, Reduction, UnaryOp};
pub use tensor_desc::{MAX_RANK, TensorDesc};

/// Gives a field-less enum `ALL`, `name`, `Display` and `FromStr` from one list of names.
macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        $what:literal pub enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $name {
            /// Every value that this release knows.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name used in flags, case files and messages.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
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
