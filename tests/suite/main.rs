//! The library's behaviour, through its public API. One binary keeps linking quick.
//!
//! A test belongs here if it is written by hand for one behaviour: an error, a route, the use of
//! memory, a layer, a known value, or a size at which a kernel changes its method.
//!
//! `tests/equivalence.rs` has no cases of its own. It runs the conformance kit, which draws random
//! cases of each operation and compares every device with the reference. A check of values that any
//! device must pass, a vendor's included, belongs in the kit.

mod arithmetic;
mod arranging;
mod attention;
mod attention_layer;
mod bad_input;
mod basics;
#[path = "../accelerator/collectives.rs"]
mod collectives;
mod convolution;
mod cpu_backward;
mod cpu_batches;
mod cpu_edges;
mod cpu_gradients;
mod cpu_pages;
mod cpu_sweeps;
mod custom;
mod decoding;
mod dispatch;
mod drivers;
mod extremes;
mod foreign;
#[cfg(unix)]
mod fork;
mod gradients;
mod graphs;
mod groups;
mod host_copies;
mod indices;
mod layers;
mod memory;
#[cfg(all(feature = "mpi", target_os = "linux"))]
mod mpi;
mod observers;
mod operations;
mod pairs;
mod quantized;
mod refusals;
mod reopening;
mod residual_add_ranks;
mod support;
mod threads;
mod views;
mod windows;
