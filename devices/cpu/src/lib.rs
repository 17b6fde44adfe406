//! The CPU device.
//!
//! Each kernel is written once, generic over an instruction set (`simd`), which is chosen when the
//! device is opened. Kernels see every format through one addressing scheme (`layout`), compute in
//! `f32`, and share their work over a persistent thread pool (`threads`).
//!
//! The order of a result's arithmetic never depends on how the work was shared, so results do not
//! depend on the number of threads. They may differ by rounding between instruction sets.

mod caches;
mod device;
mod driver;
mod instruction_set;
mod keep_bits;
mod kernels;
mod launch;
mod layout;
mod memory;
mod simd;
#[cfg(target_os = "linux")]
mod slab;
mod system_memory;
mod threads;

pub use driver::CpuDriver;
pub use instruction_set::InstructionSet;
#[doc(hidden)]
pub use keep_bits::fill_keep_bits;
