//! The structure of an adapter to train: its settings and modules, without its values.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Adapter;
use super::fit::{factor_shapes, places};
use crate::architecture::{Family, Piece};
use crate::config::Part;
use crate::error::require;
use crate::files::Stored;
use crate::{Config, Error, Result};

/// Serialised in a run's saved state, so its fields must keep their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AdapterSpec {
    /// Its `adapter_config.json`.
    pub(crate) settings: Value,
    pub(crate) dropout: f64,
    pub(super) modules: Vec<Module>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Module {
    pub(super) name: String,
    /// The stored names of A and B.
    pub(super) factors: [String; 2],
    pub(super) rank: usize,
    pub(super) scale: f64,
}

/// A module with its place in a model.
#[derive(Debug)]
pub(crate) struct PlacedModule {
    pub(crate) part: Part,
    /// The rows of the weight that it changes.
    pub(crate) rows: Range<usize>,
    /// The stored name and shape of A and of B.
    pub(crate) factors: [(String, [usize; 2]); 2],
    pub(crate) scale: f64,
}

pub(super) fn checked_dropout(dropout: f64) -> Result<f64> {
    require!((0.0..1.0).contains(&dropout), "the dropout: expected 0 to below 1, got {dropout}");
    Ok(dropout)
}

impl Adapter {
    pub(crate) fn spec(&self) -> Result<AdapterSpec> {
        let settings = &self.config.settings;
        let dropout = checked_dropout(settings.get_or("lora_dropout", 0.0)?);
        let modules = self.pairs.iter().map(|(name, pair)| Module {
            name: name.clone(),
            factors: pair.factors.each_ref().map(|(name, _)| name.clone()),
            rank: self.config.rank(name),
            scale: pair.scale,
        });
        Ok(AdapterSpec {
            settings: settings.values.clone().into(),
            dropout: dropout.map_err(|error| settings.error(error))?,
            modules: modules.collect(),
        })
    }

    /// Its factors, under their stored names.
    pub(crate) fn factors(&self) -> impl Iterator<Item = &(String, Stored)> {
        self.pairs.values().flat_map(|pair| &pair.factors)
    }
}

impl AdapterSpec {
    /// Its modules, in the order of the model's parts and of their rows.
    pub(crate) fn placed(&self, config: &Config) -> Result<Vec<PlacedModule>> {
        let family = Family::of(config);
        let places = places(family, config);
        let place = |Module { name, factors, rank, scale }: &Module| {
            let found = family.canonical(&format!("{name}.weight")).and_then(|it| places.get(&it));
            let found = found.filter(|((part, _), _)| !part.is_norm());
            let ((part, _), piece @ Piece { rows, .. }) = found
                .ok_or_else(|| Error::input(format!("the model has no such layer as {name}")))?;
            let shapes = factor_shapes(*part, piece, *rank);
            let factors = [0, 1].map(|which| (factors[which].clone(), shapes[which]));
            Ok(PlacedModule { part: *part, rows: rows.clone(), factors, scale: *scale })
        };
        let mut placed = self.modules.iter().map(place).collect::<Result<Vec<_>>>()?;
        placed.sort_by_key(|module| (module.part, module.rows.start));
        Ok(placed)
    }
}
