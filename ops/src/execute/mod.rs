//! Runs calls on a locked device: launches, transfers, index checks, capture and replay.
//!
//! These are the methods of [`DeviceLock`](crate::runtime::DeviceLock) that take tensors. Nothing
//! here chooses a route or knows a context's policy.

mod call;
pub(crate) mod capture;
mod collective;
mod custom;
mod element;
mod filling;
mod graph_groups;
mod host;
mod host_copy;
mod indices;
mod launch;
mod memory;
mod replay;
mod step;

pub(crate) use call::Call;
pub(crate) use collective::GroupOperation;
pub(crate) use custom::CustomCode;
pub use custom::{HostInput, HostOutput, KernelRequest, Threads};
pub use element::Element;
pub(crate) use filling::ReadRows;
pub(crate) use launch::Launched;
pub(crate) use replay::Captured;
