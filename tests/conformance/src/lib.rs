//! Checks any tensorhal device against known results.
//!
//! [`check`] tells in one call whether a driver's device is right, and [`Kit`] has its settings.
//!
//! Underneath, a [`Case`] is one call of one operation, held on the host: a test, a benchmark and a
//! bug report in one. It can be read from a file, given expected values by a plain `f64` reference,
//! and replayed on a device. [`AttentionTest`] builds the project's main test from two of them.

#![deny(unsafe_code)]

mod array;
mod attention_test;
mod case;
mod compare;
mod error;
mod file;
mod generate;
#[allow(unsafe_code)]
mod guard;
mod kit;
mod operation;
mod reference;
mod replay;
mod setup;
mod survey;
mod uploaded;

pub use array::Array;
pub use attention_test::{AttentionOutcome, AttentionSizes, AttentionTest};
pub use case::Case;
pub use compare::{Verdict, default_tolerance, relative_error};
pub use error::{Error, Result};
pub use file::write_whole;
pub use guard::Guard;
pub use kit::{CheckReport, Failure, Kit, Report, check};
pub use replay::Outcome;
pub use survey::{check_required, present_devices};
