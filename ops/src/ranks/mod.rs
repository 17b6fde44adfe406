//! A rank's membership of a group: its messages to the other ranks, and the detection of failures.
//!
//! It deals in bytes. [`group`](crate::group) builds the collectives of tensors on it.

mod host;
mod link;
mod member;
mod message;
mod monitor;
mod transport;

pub(crate) use host::Operands;
pub(crate) use link::Link;
pub(crate) use member::Member;
pub(crate) use message::{Kind, Message};
pub use transport::{Local, Transport};
