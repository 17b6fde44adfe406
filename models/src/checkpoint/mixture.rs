//! Which scheme each weight gets when a model is quantised. The choices are those of llama.cpp's
//! quantiser, so a model is as good, and as large, as its file would be.

use std::ops::Range;

use tensorhal::Quantization::{self, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};

use crate::Config;
use crate::config::{Kind, LayerPart, Part};

/// The scheme for the `rows` of `part`'s weight that are one tensor to transformers, or `None` if
/// they stay floats. `Q4K` and `Q5K` stand for the mixtures Q4_K_M and Q5_K_M.
pub(crate) fn scheme_for(
    config: &Config,
    part: Part,
    rows: &Range<usize>,
    asked: Quantization,
) -> Option<Quantization> {
    let wanted = wanted_for(config, part, rows, asked)?;
    let columns = config.shape_of((part, Kind::Weight))?[1];
    let in_small_blocks = match wanted {
        Q4K => Q5_0,
        Q5K => Q5_1,
        Q6K => Q8_0,
        other => other,
    };
    let mut choices = [wanted, in_small_blocks].into_iter();
    choices.find(|scheme| columns.is_multiple_of(scheme.block_elements()))
}

/// What they would get if any block filled their rows.
pub(super) fn wanted_for(
    config: &Config,
    part: Part,
    rows: &Range<usize>,
    asked: Quantization,
) -> Option<Quantization> {
    let for_logits = if asked == Q8_0 { Q8_0 } else { Q6K };
    let with_more_bits = |layer| match asked {
        Q4K | Q5K if is_sensitive(layer, config.layers) => Q6K,
        _ => asked,
    };
    let first_value_row = (config.heads + config.key_heads) * config.head_size;
    match part {
        Part::OutputLayer => Some(for_logits),
        Part::WordEmbeddings if config.is_tied && config.has_output_layer => Some(for_logits),
        Part::Layer(layer, LayerPart::Qkv) if rows.end > first_value_row => {
            Some(with_more_bits(layer))
        }
        Part::Layer(layer, LayerPart::Fc2) => Some(with_more_bits(layer)),
        Part::WordEmbeddings | Part::Layer(..) if !part.is_norm() => Some(asked),
        // The other tables and the heads are small, and every answer passes through them.
        _ => None,
    }
}

/// The first and the last eighth of the layers, and every third between them.
fn is_sensitive(layer: usize, layers: usize) -> bool {
    let middle = layers / 8..7 * layers / 8;
    !middle.contains(&layer) || (layer - middle.start) % 3 == 2
}
