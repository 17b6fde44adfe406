//! The `aclrt` layer: devices, contexts, streams and memory.
//!
//! No lock is held while a kernel computes, except the one that orders its own stream.

pub(crate) mod context;
pub(crate) mod memory;
pub(crate) mod settings;
pub(crate) mod stream;
pub(crate) mod system;
pub(crate) mod transfer;
