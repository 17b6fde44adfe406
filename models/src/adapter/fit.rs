//! Finds the place in a model of each of an adapter's tensors.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use super::{Adapter, LoraPair, strip_peft_prefix};
use crate::architecture::{Family, Piece};
use crate::config::{Kind, Parameter, Part};
use crate::files::Stored;
use crate::{Config, Error, Result};

/// A pair of factors, and the rows of a weight that it changes.
pub(crate) struct FittedPair<'a> {
    pub(crate) part: Part,
    pub(crate) rows: Range<usize>,
    pub(crate) pair: &'a LoraPair,
}

/// A base model's weight that was saved with the adapter. When an embedding or the output layer is
/// adapted, PEFT saves both of their weights.
pub(crate) struct SavedWeight<'a> {
    pub(crate) parameter: Parameter,
    pub(crate) piece: &'a Piece,
    pub(crate) stored: &'a Stored,
}

/// Each tensor that transformers would have for the model, by its name without the family's prefix.
pub(super) type Places = BTreeMap<String, (Parameter, Piece)>;

pub(super) fn places(family: Family, config: &Config) -> Places {
    // A tied output layer can be adapted apart from the embedding.
    let config = Config { is_tied: false, ..config.clone() };
    let pieces = config.parameters().flat_map(|(parameter, _)| {
        family.pieces(&config, parameter).into_iter().map(move |piece| (parameter, piece))
    });
    pieces.map(|place| (place.1.name.clone(), place)).collect()
}

/// The shapes of the factors A and B.
pub(super) fn factor_shapes(part: Part, piece: &Piece, rank: usize) -> [[usize; 2]; 2] {
    let mut outputs = piece.shape[0];
    let mut inputs = piece.shape[1];
    if piece.is_transposed || part.is_embedding() {
        std::mem::swap(&mut outputs, &mut inputs);
    }
    [[rank, inputs], [outputs, rank]]
}

fn layer_of(part: Part) -> Option<usize> {
    if let Part::Layer(layer, _) = part { Some(layer) } else { None }
}

impl Adapter {
    /// Fails unless every tensor has a place, and every layer that the settings target has tensors.
    /// `model_matches` tells whether a weight that was saved with the adapter equals the model's
    /// own.
    pub(crate) fn fit(
        &self,
        config: &Config,
        model_matches: impl Fn(SavedWeight<'_>) -> Result<bool>,
    ) -> Result<Vec<FittedPair<'_>>> {
        let family = Family::of(config);
        let mut places = places(family, config);
        let mut fitted = Vec::new();
        for (name, stored) in &self.others {
            let own_name = family.canonical(&strip_peft_prefix(name).replace(".base_layer.", "."));
            let place = own_name.and_then(|own_name| places.get(&own_name));
            let (parameter, piece) = place
                .ok_or_else(|| self.mismatch(format_args!("the model has no place for {name}")))?;
            if !model_matches(SavedWeight { parameter: *parameter, piece, stored })? {
                return Err(self.mismatch(format_args!(
                    "{name} differs from the model's own weight, and replacing one is not supported"
                )));
            }
        }
        for (module, pair) in &self.pairs {
            let place =
                family.canonical(&format!("{module}.weight")).and_then(|name| places.remove(&name));
            let suits = |part: Part| !part.is_norm() && part.is_embedding() == pair.is_embedding;
            let Some(((part, _), piece)) = place.filter(|((part, _), _)| suits(*part)) else {
                return Err(self.mismatch(format_args!("the model has no such layer as {module}")));
            };
            if self.config.targets(module, layer_of(part)) == Some(false) {
                return Err(self.mismatch(format_args!(
                    "its target_modules leave out {module}, which it has weights for"
                )));
            }
            self.check_shapes(module, pair, part, &piece)?;
            fitted.push(FittedPair { part, rows: piece.rows, pair });
        }
        self.check_none_missing(family, &places)?;
        Ok(fitted)
    }

    fn check_shapes(&self, module: &str, pair: &LoraPair, part: Part, piece: &Piece) -> Result<()> {
        let rank = self.config.rank(module);
        for ((name, stored), shape) in pair.factors.iter().zip(factor_shapes(part, piece, rank)) {
            let actual = stored.shape();
            if actual != shape {
                return Err(self.mismatch(format_args!(
                    "{name}: the model and a rank of {rank} call for shape {shape:?}, \
                     but it has {actual:?}"
                )));
            }
            stored.check_float_shape(&shape)?;
        }
        Ok(())
    }

    /// Fails if a targeted layer has no factors, which catches an adapter for a shallower model of
    /// the same width. Heads are not checked, since training may or may not include them.
    fn check_none_missing(&self, family: Family, unadapted: &Places) -> Result<()> {
        let has_prefix = self.pairs.keys().any(|module| module.starts_with(family.prefix()));
        for (name, ((part, kind), _)) in unadapted {
            let prefix = if has_prefix { family.prefix() } else { "" };
            let module = format!("{prefix}{}", name.trim_end_matches(".weight"));
            let is_matrix = *kind == Kind::Weight && !part.is_norm() && layer_of(*part).is_some();
            if is_matrix && self.config.targets(&module, layer_of(*part)) == Some(true) {
                return Err(self.mismatch(format_args!(
                    "its target_modules include {module}, which it has no weights for"
                )));
            }
        }
        Ok(())
    }

    fn mismatch(&self, problem: impl Display) -> Error {
        Error::input(format!("the adapter {} does not fit this model: {problem}", self.source))
    }
}
