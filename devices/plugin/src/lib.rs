//! Presents a plugin, a library that exports the C table of `tensorhal.h`, as a `Driver`.
//!
//! Loading a plugin runs its code, so it is always explicit. Libraries are never unloaded: their
//! threads and destructors may outlive any handle.

mod device;
mod driver;
mod handle;
mod kernel;
mod library;
mod recording;
mod reentrant_lock;
mod table;

pub use driver::PluginDriver;
