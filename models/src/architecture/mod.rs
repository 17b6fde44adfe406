//! The architectures of transformers: their `config.json`, and their names for each parameter.

mod config;
mod names;

pub(crate) use config::{parse, settings_for};
pub(crate) use names::{Family, OUTPUT_BIAS, Piece};
