//! Generates the kit's cases: random ones, and fixed ones that are aimed at known mistakes.

mod backward;
mod blocks;
mod builder;
mod decoding;
mod hard;
mod pages;

pub(crate) use backward::{BackwardOptions, Drawn};
pub(crate) use blocks::Filling;
pub(crate) use builder::{CaseBuilder, DTYPES, ENTROPY_BYTES, FLOATS, NUMBERS};
pub(crate) use hard::hard_cases;
pub(crate) use pages::{Paged, PagedInput};
