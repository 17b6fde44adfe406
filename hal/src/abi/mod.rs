//! The device contract in C, so that a device can be a library loaded at run time.
//!
//! [`ThPlugin`] mirrors [`Driver`](crate::Driver), [`Device`](crate::Device) and
//! [`Kernel`](crate::Kernel), slot for method. [`export_driver!`](crate::export_driver) turns any
//! driver into such a table, and `tensorhal-plugin` turns a table back into a driver. The module
//! is public only for those two, and any release may change its Rust side. What stays is
//! `include/tensorhal.h`, which is generated from it.
//!
//! Every record starts with its size and grows only at its end, and arrays hold pointers. Only the
//! part of a record that both sides know is read or written, through [`Record`] or by the loader
//! for the table. That lets a plugin be older or newer than the program.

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
