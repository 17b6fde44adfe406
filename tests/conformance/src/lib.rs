//! Checks any tensorhal device against known results.
//!
//! [`check`] tells in one call whether a driver's device is right, and [`Kit`] has its settings.
//! Both give a [`Report`], which holds a [`CheckReport`] for each named check and a [`Failure`] for
//! each thing that was wrong.
//!
//! ```
//! use tensorhal::Drivers;
//! use tensorhal_conformance::Kit;
//!
//! let kit = Kit::default().with_checks(["softmax", "matmul"]).with_cases(4);
//! let report = kit.check(&Drivers::new(), "cpu")?;
//! assert!(report.conforms(), "{report}");
//! # Ok::<(), tensorhal_conformance::Error>(())
//! ```
//!
//! Underneath, a [`Case`] is one call of one operation, held on the host: a test, a benchmark and a
//! bug report in one. It can be read from a file, given expected values by a plain `f64` reference,
//! and replayed on a device. A replay gives an [`Outcome`]: the outputs, the time, the routes, and
//! a [`Verdict`] on how close the outputs came. [`AttentionTest`] builds the multi-head attention
//! test of `tensorhal mha` from two cases.
//!
//! [`check_custom`] and [`check_custom_gradients`] check a program's own operation, and a
//! [`Comparison`] finds the first operation of any program at which two devices differ.

#![deny(unsafe_code)]
#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod array;
mod attention_test;
mod backward;
mod block_format;
mod by_name;
mod case;
mod clauses;
mod comparison;
mod custom;
mod devices;
mod encoding;
mod error;
mod file;
mod generate;
#[allow(unsafe_code)]
mod guard;
mod kit;
mod noise;
mod operations;
mod reference;
mod replay;
mod setup;
mod tolerance;
mod uploaded;

pub use array::Array;
pub use attention_test::{AttentionOutcome, AttentionSettings, AttentionTest};
pub use case::Case;
pub use comparison::{Comparison, Divergence};
pub use custom::{check_custom, check_custom_gradients};
pub use devices::present_devices;
pub use error::{Error, Result};
pub use kit::{CheckReport, Credit, Failure, Kit, Report, check};
pub use replay::Outcome;
pub use tolerance::{Verdict, default_tolerance, relative_error};

// Hidden items are for tensorhal's own command and tests, and may change in any release.
#[doc(hidden)]
pub use {
    devices::{check_required, skip_software_device},
    guard::Guard,
};
