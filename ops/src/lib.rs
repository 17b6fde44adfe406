//! Tensors, operations and layers, written once for every device.
//!
//! This crate names no device. Most programs use it through `tensorhal`, which re-exports it and
//! opens devices by name.
//!
//! An operation validates its operands, allocates its outputs and hands a call to `dispatch`, which
//! picks a route.
//!
//! # Layers of the source
//!
//! A module uses only its own row and the rows below it.
//!
//! | Modules | Job |
//! |---|---|
//! | [`layers`] | Operations with parameters, the optimiser and decoding |
//! | [`custom`], [`foreign`], `graph`, [`group`] | Custom operations, shared memory, replay and collectives, as a program sees them |
//! | `context`, `dispatch`, `operations`, `gradient`, [`observe`], `routes` | Policy, the choice of a route, and the operations with their gradients |
//! | `execute` | One call on a locked device: launches, transfers, index checks and capture |
//! | `tensor`, `ranks` | Views of storage and checks of operands; messages between ranks |
//! | `runtime` | An open device: its lock, memory pool, storage and kernel cache |
//!
//! The modules in the row of `context` call each other by design: dispatch converts an operand with
//! a copy, which is an operation, and a gradient's rule is made of operations too.
//!
//! Only `runtime`, `execute` and `foreign` have unsafe blocks.

#![deny(unsafe_code)]
#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod context;
pub mod custom;
mod dispatch;
#[allow(unsafe_code)]
mod execute;
#[allow(unsafe_code)]
pub mod foreign;
mod gradient;
mod graph;
pub mod group;
pub mod layers;
pub mod observe;
mod operations;
mod ranks;
mod routes;
#[allow(unsafe_code)]
mod runtime;
mod tensor;

pub use context::{Context, Fallback};
pub use execute::Element;
pub use gradient::{Gradients, Tape};
pub use graph::Graph;
pub use operations::pad::Padding;
pub use operations::random::{Generator, Seed};
pub use operations::sort::Order;
pub use routes::{Decline, Route, Routes};
pub use runtime::MemoryUsage;
pub use tensor::Tensor;
use tensor::check;

/// Calls of operations that have optional inputs or options. Set those, then `run`.
pub mod calls {
    pub use crate::layers::attention::MultiheadAttentionCall;
    pub use crate::operations::attention::AttentionCall;
    pub use crate::operations::convolution::ConvolutionCall;
    pub use crate::operations::linear::LinearCall;
    pub use crate::operations::linear_cross_entropy::LinearCrossEntropyCall;
    pub use crate::operations::norm::{LayerNormCall, RmsNormCall};
    pub use crate::operations::paged_attention::PagedAttentionCall;
    pub use crate::operations::residual_add::ResidualAddCall;
    pub use crate::operations::rope::RopeCall;
    pub use crate::operations::rope_and_cache::RopeAndCacheCall;
}
