//! Transformer operations written once, over one trait that any device can implement.
//!
//! [`open`] a device to get a [`Context`]. Its methods make [`Tensor`]s and run operations, and
//! [`layers`] add parameters to them.
//!
//! ```
//! use tensorhal::Activation;
//!
//! let cpu = tensorhal::open("cpu")?;
//! let x = cpu.tensor(&[1, 2], &[1.0f32, 2.0])?;
//! let weight = cpu.tensor(&[2, 2], &[1.0f32, 1.0, 1.0, -1.0])?;
//! let y = cpu.linear(&x, &weight).activation(Activation::Relu).run()?;
//! assert_eq!(y.to_vec::<f32>()?, [3.0, 0.0]);
//! # Ok::<(), tensorhal::Error>(())
//! ```
//!
//! `examples/block.rs` is a whole transformer block, with weights from a safetensors file.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cuda` | NVIDIA GPUs, as `cuda:N` |
//! | `mpi` | `group::Mpi`, which joins processes through Open MPI or MPICH |
//! | `npu` | Ascend NPUs, as `npu:N` |
//! | `plugins`, the default | `Drivers::load_plugin` |
//! | `trace` | `observe::Trace`, which writes a timeline for Perfetto |
//! | `vulkan` | GPUs of any vendor, as `vulkan:N` |
//!
//! A program can add [operations of its own](custom), [observe] each one as it runs, and share
//! [memory](foreign) with other libraries. To add a device, implement the traits in [`hal`] and
//! [register](Drivers::register) its driver, or build it as a plugin.

#![deny(unsafe_code)]
#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod drivers;
#[cfg(feature = "mpi")]
#[allow(unsafe_code)]
mod mpi;
#[cfg(not(all(feature = "cuda", feature = "npu", feature = "vulkan")))]
mod not_built;
pub mod observe;

pub use drivers::Drivers;
pub use tensorhal_cpu::{CpuDriver, InstructionSet};
pub use tensorhal_hal as hal;
pub use tensorhal_hal::{
    Activation, Causal, DType, DeviceInfo, Error, ErrorKind, Format, Fusion, Fusions, Precision,
    Quantization, Result, bf16, f16,
};
pub use tensorhal_ops::{
    Context, Decline, Element, Fallback, Generator, Gradients, Graph, MemoryUsage, Order, Padding,
    Route, Routes, Seed, Tape, Tensor, calls, custom, foreign, layers,
};

/// Groups of devices that work together, over threads or MPI. [`Group`](group::Group) has an
/// example.
pub mod group {
    pub use tensorhal_ops::group::*;

    #[cfg(feature = "mpi")]
    pub use crate::mpi::Mpi;
}

/// Opens the device called `name`, such as `cpu`, with the built-in [`Drivers`].
///
/// Each call gives an independent queue with its own memory pool and tensors.
pub fn open(name: &str) -> Result<Context> {
    Drivers::new().open(name)
}

/// Compiles and runs the README's program.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
