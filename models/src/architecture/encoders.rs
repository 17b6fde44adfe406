//! The `config.json` of BERT and its descendants.

use super::keys::{SIZE_KEYS, activation, read_sizes};
use crate::files::Settings;
use crate::{Config, Result};

fn encoder(settings: &Settings, size_keys: [&str; 3]) -> Result<Config> {
    settings.refuse_any_of(&["is_decoder"])?;
    Ok(Config {
        context_length: settings.get_or("max_position_embeddings", 512)?,
        is_causal: false,
        is_pre_norm: false,
        has_embedding_norm: true,
        has_output_layer: false,
        is_tied: settings.get_or("tie_word_embeddings", true)?,
        ..read_sizes(settings, size_keys, None)?
    })
}

pub(super) fn bert(settings: &Settings) -> Result<Config> {
    settings.refuse_unless::<String>("position_embedding_type", "absolute")?;
    Ok(Config {
        mlp_size: settings.get("intermediate_size")?,
        token_types: settings.get_or("type_vocab_size", 2)?,
        eps: settings.get_or("layer_norm_eps", 1e-12)?,
        activation: activation(settings, "hidden_act", "gelu")?,
        ..encoder(settings, SIZE_KEYS)?
    })
}

/// `max_position_embeddings` counts the table's rows, the first few of which are reserved.
pub(super) fn roberta(settings: &Settings) -> Result<Config> {
    let mut config = bert(settings)?;
    config.position_padding_token = Some(settings.get_or("pad_token_id", 1)?);
    config.context_length = config.context_length.saturating_sub(config.first_position_row());
    Ok(config)
}

/// `sinusoidal_pos_embds` only says how the stored table of positions was made.
pub(super) fn distilbert(settings: &Settings) -> Result<Config> {
    Ok(Config {
        mlp_size: settings.get("hidden_dim")?,
        eps: 1e-12,
        activation: activation(settings, "activation", "gelu")?,
        ..encoder(settings, ["dim", "n_layers", "n_heads"])?
    })
}
