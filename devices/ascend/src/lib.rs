//! Ascend 910B and 910C NPUs, through CANN 8.1 or later. It has not yet run on hardware.
//!
//! CANN is loaded at run time (`library`), so building needs no SDK. `kernels` plans each
//! operation once, as a short `sequence` of aclnn operators. That is queued anew on each launch,
//! unless a `graph` has recorded it.
//!
//! Sequences rely on what the vendor documents and on as little else as they can. Where a page is
//! silent, as on NaN in a maximum or the precision of a 16-bit norm, they compute in `f32` or
//! correct the result afterwards. The few `fast_paths` that assume more must first pass `trials`.
//!
//! A module uses only those that come after it in this table:
//!
//! | Layer | Modules |
//! |---|---|
//! | Entry points | `driver`, then `device` |
//! | Operations | `trials`, then `kernels` |
//! | Work on a stream | `sequence`, `quantized`, `graph`, `hccl` |
//! | One call | `operators`, then `arguments` |
//! | The stream | `stream` |
//! | CANN | `descriptors`, then `library`, then `installation` |
//! | Plain data | `status`, `view`, `fast_paths` |
//! | Declarations | `sys` |

mod arguments;
mod descriptors;
mod device;
mod driver;
mod fast_paths;
mod graph;
mod hccl;
mod installation;
mod kernels;
mod library;
mod operators;
mod quantized;
mod sequence;
mod status;
mod stream;
mod sys;
mod trials;
#[cfg(test)]
mod vendor_checks;
mod view;

pub use driver::AscendDriver;
