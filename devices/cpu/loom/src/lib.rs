//! The CPU's thread pool under loom, which explores the interleavings of its threads and the values
//! that its atomics may read. `scripts/test-under-loom` runs it.
//!
//! It includes the pool's own source, so that none of the kernels has to be compiled.

#![cfg(all(test, loom))]

#[path = "../../src/threads/pool.rs"]
mod pool;
mod sync;
mod tests;
