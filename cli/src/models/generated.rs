//! Shows generated text and its speed, for `generate` and `chat`.

use anyhow::Result;
use serde_json::{Value, json};
use tensorhal_models::Generated;

use crate::Settings;
use crate::output::print_generated;

pub(super) fn show_piece(piece: &str, settings: &Settings) -> Result<()> {
    if settings.json { Ok(()) } else { print_generated(piece) }
}

pub(super) fn generated_json(prompt: &[u32], generated: &Generated) -> Value {
    json!({
        "text": generated.text, "tokens": generated.tokens,
        "decode_tokens_per_s": decode_rate(generated), "stop": generated.stop.name(),
        "prefill_tokens_per_s": prefill_rate(prompt, generated),
    })
}

fn prefill_rate(prompt: &[u32], generated: &Generated) -> Option<f64> {
    let computed = prompt.len() - generated.cached_tokens;
    (!generated.tokens.is_empty()).then(|| computed as f64 / generated.prefill_time.as_secs_f64())
}

/// The first token is left out, as its time counts as prefill.
pub(super) fn decode_rate(generated: &Generated) -> Option<f64> {
    let decoded = generated.tokens.len().saturating_sub(1);
    (decoded > 0).then(|| decoded as f64 / generated.decode_time.as_secs_f64())
}
