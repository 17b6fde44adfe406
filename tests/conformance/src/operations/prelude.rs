//! The names that the files of operations have in common.

pub(super) use serde::Deserialize;
pub(super) use serde_json::{Value, json};
pub(super) use tensorhal::{Context, DType, Fusion, Result, Seed, Tensor};

pub(super) use super::definition::{Gradients, Judging, Operation};
pub(super) use super::options::{last_axis, newer_than_kit};
pub(super) use crate::by_name::deserialize as by_name;
pub(super) use crate::clauses::{self, Clauses};
pub(super) use crate::generate::{CaseBuilder, DTYPES, FLOATS, NUMBERS};
pub(super) use crate::reference::values::{
    Values, broadcast_index, broadcast_shape, broadcasting, term_at,
};
pub(super) use crate::reference::{Inputs, Rounding, random};
pub(super) use crate::uploaded::Uploaded;
