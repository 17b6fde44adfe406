//! The device contract in C, so that a device can be a library loaded at run time.
//!
//! [`ThPlugin`] mirrors [`Driver`](crate::Driver), [`Device`](crate::Device) and
//! [`Kernel`](crate::Kernel), slot for method. [`export_driver!`](crate::export_driver) turns any
//! driver into such a table, and `tensorhal-plugin` turns a table back into a driver. The module
//! is public only for those two, and any release may change its Rust side. What stays is
//! `include/tensorhal.h`, which is generated from it.
//!
//! Every record starts with its size and grows only at its end, and arrays hold pointers. A record
//! that the other side owns is reached only through [`Record`], so either side can be the older.

mod codes;
mod descriptors;
mod export;
mod failure;
mod records;
mod sized;
mod table;

pub use codes::*;
pub use descriptors::with_op_record;
pub use export::Exported;
pub use records::*;
pub use sized::Record;
pub use table::*;
