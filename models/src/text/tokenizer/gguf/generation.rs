//! Converts between a GGUF file's metadata and the keys of `generation_config.json`.

use serde_json::{Map, Value};

use super::keys;
use super::tokens::Tokens;
use crate::Result;
use crate::files::Settings;
use crate::files::gguf::Metadata;

pub(super) const SAMPLING: &str = "general.sampling.";
const TOP_K: &str = "general.sampling.top_k";
const PENALTY_WINDOW: &str = "general.sampling.penalty_last_n";

/// Transformers' name for a number, and GGUF's.
const NUMBERS: [(&str, &str); 4] = [
    ("temperature", "general.sampling.temp"),
    ("top_p", "general.sampling.top_p"),
    ("min_p", "general.sampling.min_p"),
    ("repetition_penalty", "general.sampling.penalty_repeat"),
];

/// What `generation_config.json` would say. It needs no tokenizer that we can run.
pub(crate) fn generation_settings(metadata: &Metadata) -> Result<Settings> {
    let mut values = Map::new();
    let mut set = |name: &str, value: Option<Value>| {
        values.extend(value.map(|value| (name.to_owned(), value)));
    };
    let ends = Tokens::read(metadata)?.ends()?;
    set("eos_token_id", (!ends.is_empty()).then(|| ends.into()));
    set("suppress_tokens", metadata.optional_list::<i32>(keys::SUPPRESSED)?.map(Value::from));
    // Below 0 it is off, as at 0.
    set("top_k", metadata.optional::<i32>(TOP_K)?.map(|count| count.max(0).into()));
    for (name, key) in NUMBERS {
        let number = metadata.optional::<f64>(key)?;
        if number.is_some_and(|number| !number.is_finite()) {
            return Err(metadata.unsupported(key));
        }
        set(name, number.map(Value::from));
    }
    if values.get("temperature").and_then(Value::as_f64) > Some(0.0) {
        values.insert("do_sample".to_owned(), true.into());
    }

    let window = metadata.get_or(PENALTY_WINDOW, -1)?;
    if window == 0 {
        values.shift_remove("repetition_penalty");
    }
    let is_penalised = values.get("repetition_penalty").is_some_and(|penalty| *penalty != 1.0);
    let mut left_out = Vec::from_iter((is_penalised && window > 0).then_some(PENALTY_WINDOW));
    for key in ["general.sampling.mirostat", "general.sampling.xtc_probability"] {
        left_out.extend((metadata.get_or(key, 0.0f32)? > 0.0).then_some(key));
    }
    for key in left_out {
        log::warn!("{}, and is left out", metadata.unsupported(key));
    }
    Ok(Settings { path: metadata.path().to_owned(), values })
}

/// Writes those of `settings` that GGUF has keys for. The tokens are already in `metadata`.
pub(super) fn describe(settings: &Settings, metadata: &mut Metadata) -> Result<()> {
    for (name, key) in NUMBERS {
        // llama.cpp samples whenever it is given a temperature, so one is written only with
        // `do_sample`.
        let counts = name != "temperature" || settings.is_set("do_sample");
        if let Some(number) = settings.optional::<f32>(name)?.filter(|_| counts) {
            metadata.set(key, number);
        }
    }
    if let Some(count) = settings.optional::<i32>("top_k")? {
        metadata.set(TOP_K, count);
    }
    if let Some(ids) = settings.optional::<Vec<i32>>("suppress_tokens")? {
        metadata.set_list(keys::SUPPRESSED, ids);
    }
    let tokens = Tokens::read(metadata)?;
    let count = tokens.texts.len();
    // A file must name an EOS token, or llama.cpp would use token 11 as one.
    let mut known = if metadata.has(keys::EOS) { tokens.ends()? } else { Vec::new() };
    for end in settings.one_or_more::<u32>("eos_token_id")?.unwrap_or_default() {
        if count > 0 && end as usize >= count || known.contains(&end) {
            continue;
        }
        let Some(key) = keys::ENDS.into_iter().find(|key| !metadata.has(key)) else {
            log::warn!("GGUF names only three end tokens, so {end} and any after it are left out");
            break;
        };
        metadata.set(key, end);
        known.push(end);
    }
    Ok(())
}
