//! Which scheme each weight gets when a model is quantised. The choices are those of llama.cpp's
//! quantiser, so a model has the quality and the size of the corresponding GGUF file.

use std::ops::Range;

use tensorhal::Quantization::{self, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use tensorhal::{Context, ErrorKind, Tensor};

use crate::architecture::Family;
use crate::config::{Kind, LayerPart, Part, ShardSlice};
use crate::{Config, Error, Result};

/// The scheme for `rows` of `part`'s weight, or `None` if they stay floats. `rows` are those of one
/// tensor in transformers, such as `v_proj`. `Q4K` and `Q5K` stand for the mixtures Q4_K_M and
/// Q5_K_M.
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

/// The scheme that the rows would get if their length were a multiple of every block size.
fn wanted_for(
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
        // The other embeddings and the heads are small, and every output depends on them.
        _ => None,
    }
}

/// Whether llama.cpp gives this layer more bits. It does so for the first and the last eighth of
/// the layers, and for every third layer between them.
fn is_sensitive(layer: usize, layers: usize) -> bool {
    let middle = layers / 8..7 * layers / 8;
    !middle.contains(&layer) || (layer - middle.start) % 3 == 2
}

/// The rows of `part`'s weight, cut wherever their scheme may change.
fn pieces(config: &Config, part: Part) -> Vec<Range<usize>> {
    match config.shape_of((part, Kind::Weight)) {
        Some(_) if part.is_qkv() => {
            let pieces = Family::of(config).pieces(config, (part, Kind::Weight));
            pieces.into_iter().map(|piece| piece.rows).collect()
        }
        whole => Vec::from_iter(whole.map(|shape| 0..shape[0])),
    }
}

/// The rows of `part`'s weight, in the fewest groups that each have one scheme or none.
pub(crate) fn groups(
    config: &Config,
    part: Part,
    asked: Quantization,
) -> Vec<(Range<usize>, Option<Quantization>)> {
    let pieces = pieces(config, part);
    let scheme = |rows: &_| scheme_for(config, part, rows, asked);
    let runs = pieces.chunk_by(|first, second| scheme(first) == scheme(second));
    runs.map(|run| (run[0].start..run[run.len() - 1].end, scheme(&run[0]))).collect()
}

/// Splits the ND `weight` of `part` into its [`groups`], and quantises each. `weight` is only one
/// rank's part if there is a `shard_slice`. If no scheme is `asked` for, it is returned unchanged.
pub(crate) fn quantized(
    context: &Context,
    config: &Config,
    part: Part,
    weight: Tensor,
    shard_slice: Option<&ShardSlice>,
    asked: Option<Quantization>,
) -> Result<Vec<Tensor>> {
    let Some(asked) = asked else { return Ok(vec![weight]) };
    // A tied output layer becomes a weight of its own when an adapter is merged into it.
    let is_tied = config.is_tied && part != Part::OutputLayer;
    let groups = groups(&Config { is_tied, ..config.clone() }, part, asked);
    let quantize = |(rows, scheme): (Range<usize>, Option<_>)| {
        let floats = weight.slice(
            0,
            shard_slice.map_or(rows.clone(), |shard_slice| shard_slice.local_rows(&rows)),
        )?;
        scheme.map_or(Ok(floats.clone()), |scheme| context.quantize(&floats, scheme))
    };
    groups
        .into_iter()
        .map(|group| quantize(group).map_err(|error| name_weight_in_error(part, error.into())))
        .collect()
}

/// Adds the weight's name to `error`, if the cause is a value that cannot be quantised.
pub(crate) fn name_weight_in_error(part: Part, error: Error) -> Error {
    match error.operation_error().map(tensorhal::Error::kind) {
        Some(ErrorKind::InvalidOption) => {
            Error::input(format_args!("{part}.weight cannot be quantised: {error}"))
        }
        _ => error,
    }
}

/// Warns once per model if some rows are not a multiple of their scheme's block size, and says what
/// they get instead.
pub(crate) fn warn_of_fallbacks(config: &Config, asked: Quantization) {
    let mut changes = Vec::new();
    for part in config.parts() {
        for rows in pieces(config, part) {
            let given = scheme_for(config, part, &rows, asked);
            let Some(wanted) = wanted_for(config, part, &rows, asked) else { continue };
            // An output layer that falls back still has more bits than requested, so it needs no
            // warning.
            let is_lost = given != Some(wanted) && (wanted == asked || given.is_none());
            let given = given.map_or("floats", Quantization::name);
            if is_lost && !changes.contains(&given) {
                changes.push(given);
            }
        }
    }
    if !changes.is_empty() {
        log::warn!(
            "the rows of some weights are not whole blocks of {asked}, which has {} elements to a \
             block, so they are kept in {}",
            asked.block_elements(),
            changes.join(" or ")
        );
    }
}
