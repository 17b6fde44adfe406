//! NVIDIA GPUs of compute capability 8.0 or later, with a driver for CUDA 12.0 or later. The H100
//! is the card that it has been checked on.
//!
//! The kernels are CUDA C++ in `kernels/`, embedded as PTX, so building needs no toolkit. Matrix
//! products go to cuBLASLt (`blas`) where it is installed. `kernels` plans each operation as a
//! `sequence` of a few launches, and running it only fills in addresses and queues them on the
//! device's one `stream`.
//!
//! A module uses only those that come after it in this table:
//!
//! | Layer | Modules |
//! |---|---|
//! | Entry points | `driver`, then `device` |
//! | Operations | `kernels`, `interop`, `nccl` |
//! | Work on a stream | `sequence`, `graph` |
//! | The stream | `memory`, then `stream` |
//! | What a stream owns | `blas`, `modules`, `staging` |
//! | Foundations | `context`, `layout`, `overlap` |
//! | Errors | `status`, `decline` |
//! | Declarations | `sys`, `parameters`, `search` |

mod blas;
mod context;
mod decline;
mod device;
mod driver;
mod graph;
mod interop;
mod kernels;
mod layout;
mod memory;
mod modules;
mod nccl;
mod overlap;
// cbindgen reads only items that are `pub`.
#[allow(unreachable_pub)]
mod parameters;
mod search;
mod sequence;
mod staging;
mod status;
mod stream;
mod sys;

pub use driver::CudaDriver;
