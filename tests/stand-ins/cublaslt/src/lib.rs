//! A stand-in for `libcublasLt.so` that multiplies on the CPU. It is test equipment, and works only
//! beside the driver stand-in, whose streams, memory, counters and reports it uses.
//!
//! Whatever the real library is allowed to do to a careless caller, this one does:
//!
//! - It rounds `f32` inputs to TF32 under `CUBLAS_COMPUTE_32F_FAST_TF32`.
//! - Its GELU is the tanh form.
//! - It asks for all the workspace on offer, and overwrites both ends of it.
//! - Given a workspace and leave to reduce in the output type, it splits the sum and does so.
//! - Its algorithms need all the alignment that the preference and the bias pointer promised, and
//!   suit only descriptors equal to those that they were chosen for.
//!
//! Real releases have also done what they are not allowed to: refused a valid problem, refused the
//! heuristic's own choice, and faulted on a bias whose alignment the heuristic had seen. The driver
//! stand-in's settings turn each of these on. The two refusals are not reported as mistakes.
//!
//! Matrices are column-major, and any attribute or type that it does not know is refused.

mod algorithm;
mod api;
mod descriptors;
mod error;
mod matrix;
mod problem;
mod product;
mod registry;

use std::io;
use std::path::Path;

pub use stand_in_cuda_bridge::Controls;
use stand_in_cuda_bridge::link_library;

/// Links the built library into `folder` under its real names, for use in `LD_LIBRARY_PATH`.
///
/// Any number of processes may do so at once. The driver stand-in is installed separately.
///
/// # Errors
///
/// The library was not built with this program, or the folder cannot be written.
pub fn install(folder: &Path) -> io::Result<()> {
    link_library("libstand_in_cublaslt.so", folder, &["libcublasLt.so", "libcublasLt.so.13"])
}
