//! Finds the place in a model of each of an adapter's tensors.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use tensorhal::DType;

use super::{Adapter, Pair, unwrapped};
use crate::checkpoint::{Family, Piece, check_stored};
use crate::files::Stored;
use crate::part::{Kind, Parameter, Part};
use crate::{Config, Error, ModelSetter, Result, Transformer};

/// A pair of factors, and the rows of a weight that it changes.
pub(crate) struct Fitted<'a> {
    pub(crate) part: Part,
    pub(crate) rows: Range<usize>,
    pub(crate) pair: &'a Pair,
}

/// Each tensor that transformers would have for the model, by its name without the family's prefix.
type Places = BTreeMap<String, (Parameter, Piece)>;

fn places(family: Family, config: &Config) -> Places {
    // A tied output layer can be adapted apart from the embedding.
    let config = Config { is_tied: false, ..config.clone() };
    let pieces = config.parameters().flat_map(|(parameter, _)| {
        family.pieces(&config, parameter).into_iter().map(move |piece| (parameter, piece))
    });
    pieces.map(|place| (place.1.name.clone(), place)).collect()
}

fn layer_of(part: Part) -> Option<usize> {
    if let Part::Layer(layer, _) = part { Some(layer) } else { None }
}

impl Adapter {
    /// Fails unless every tensor has a place, and every layer that the settings target has tensors.
    pub(crate) fn fit(&self, model: &Transformer) -> Result<Vec<Fitted<'_>>> {
        let family = Family::of(model.config());
        let (mut places, mut fitted) = (places(family, model.config()), Vec::new());
        for (name, stored) in &self.others {
            let own_name = family.canonical(&unwrapped(name).replace(".base_layer.", "."));
            let place = own_name.and_then(|own_name| places.get(&own_name));
            let (parameter, piece) = place
                .ok_or_else(|| self.misfit(format_args!("the model has no place for {name}")))?;
            if !is_copy(model, *parameter, piece, stored)? {
                return Err(self.misfit(format_args!(
                    "{name} differs from the model's own weight, and replacing one is not supported"
                )));
            }
        }
        for (module, pair) in &self.pairs {
            let place =
                family.canonical(&format!("{module}.weight")).and_then(|name| places.remove(&name));
            let suits = |part: Part| !part.is_norm() && part.is_embedding() == pair.is_embedding;
            let Some(((part, _), piece)) = place.filter(|((part, _), _)| suits(*part)) else {
                return Err(self.misfit(format_args!("the model has no such layer as {module}")));
            };
            if self.config.targets(module, layer_of(part)) == Some(false) {
                return Err(self.misfit(format_args!(
                    "its target_modules leave out {module}, which it has weights for"
                )));
            }
            self.check_shapes(module, pair, part, &piece)?;
            fitted.push(Fitted { part, rows: piece.rows, pair });
        }
        self.check_none_missing(family, &places)?;
        Ok(fitted)
    }

    fn check_shapes(&self, module: &str, pair: &Pair, part: Part, piece: &Piece) -> Result<()> {
        let (mut outputs, mut inputs) = (piece.shape[0], piece.shape[1]);
        if piece.is_transposed || part.is_embedding() {
            (outputs, inputs) = (inputs, outputs);
        }
        let rank = self.config.rank(module);
        for ((name, stored), shape) in pair.factors.iter().zip([[rank, inputs], [outputs, rank]]) {
            let actual = stored.shape();
            if actual != shape {
                return Err(self.misfit(format_args!(
                    "{name}: the model and a rank of {rank} call for shape {shape:?}, \
                     but it has {actual:?}"
                )));
            }
            check_stored(name, stored, &shape)?;
        }
        Ok(())
    }

    /// An adapter for a shallower model of the same width would otherwise fit. Heads are not asked
    /// about, since which of them a model is trained with varies.
    fn check_none_missing(&self, family: Family, unadapted: &Places) -> Result<()> {
        let has_prefix = self.pairs.keys().any(|module| module.starts_with(family.prefix()));
        for (name, ((part, kind), _)) in unadapted {
            let prefix = if has_prefix { family.prefix() } else { "" };
            let module = format!("{prefix}{}", name.trim_end_matches(".weight"));
            let is_matrix = *kind == Kind::Weight && !part.is_norm() && layer_of(*part).is_some();
            if is_matrix && self.config.targets(&module, layer_of(*part)) == Some(true) {
                return Err(self.misfit(format_args!(
                    "its target_modules include {module}, which it has no weights for"
                )));
            }
        }
        Ok(())
    }

    fn misfit(&self, problem: impl Display) -> Error {
        Error::input(format!("the adapter {} does not fit this model: {problem}", self.source))
    }
}

/// When an embedding or the output layer is adapted, PEFT also saves both of their weights. Either
/// side may have been rounded to 16 bits.
fn is_copy(
    model: &Transformer,
    parameter: Parameter,
    piece: &Piece,
    stored: &Stored,
) -> Result<bool> {
    let (context, Some(own)) = (model.context(), model.optional(parameter)?) else {
        return Ok(false);
    };
    if stored.shape() != piece.shape {
        return Ok(false);
    }
    let rounding = |dtype| match dtype {
        DType::BF16 => 2f32.powi(-8),
        DType::F16 => 2f32.powi(-11),
        _ => 0.0,
    };
    let (slack, f16_step) = (rounding(own.dtype()) + rounding(stored.dtype()?), 2f32.powi(-24));
    let is_near = |(a, b): (f32, f32)| (a - b).abs() <= slack * a.abs().max(b.abs()) + f16_step;
    let stored = if piece.is_transposed { stored.transposed() } else { stored.clone() };
    for (rows, block) in stored.blocks() {
        let [start, end] = [rows.start, rows.end].map(|row| (piece.rows.start + row) as i64);
        let own = context.gather(own, 0, &context.arange(start..end)?)?.to_f32_vec()?;
        if !own.into_iter().zip(block.load(context)?.to_f32_vec()?).all(is_near) {
            return Ok(false);
        }
    }
    Ok(true)
}
