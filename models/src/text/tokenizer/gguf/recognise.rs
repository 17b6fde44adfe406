//! Translates a Hugging Face tokenizer into GGUF's keys, or names the feature that GGUF cannot
//! express.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};
use tokenizers::{Model, ModelWrapper};

use super::keys;
use super::pre_tokenizers::{DIGIT, GPT2_WORD, TABLE};
use crate::Result;
use crate::files::gguf::Metadata;
use crate::files::read_json;
use crate::text::tokenizer::model::Pipeline;
use crate::text::tokenizer::steps::SPACE;

/// What a tokenizer has that cannot be written.
pub(super) type Unsupported = String;

/// The score of a token that no merge makes.
const LAST: f32 = -1e9;

/// Sets the model, and the steps before it. For SentencePiece, it gives the score of each text that
/// a merge makes.
pub(super) fn describe(
    pipeline: &Pipeline,
    model: &ModelWrapper,
    metadata: &mut Metadata,
) -> Result<Option<Scores>, Unsupported> {
    let mut described = json!(model);
    let ModelWrapper::BPE(model) = model else {
        return Err(format!("a {} model", described["type"]));
    };
    for key in ["dropout", "continuing_subword_prefix", "end_of_word_suffix"] {
        if ![Value::Null, json!(""), json!(0.0)].contains(&described[key]) {
            return Err(format!("{key} = {}", described[key]));
        }
    }
    let merges: Vec<(String, String)> =
        serde_json::from_value(described["merges"].take()).map_err(|error| error.to_string())?;
    let mut steps = flatten(json!(pipeline.get_normalizer()));
    let is_nfc = steps.first().is_some_and(|step| step["type"] == "NFC");
    steps.drain(..usize::from(is_nfc));
    steps.extend(flatten(json!(pipeline.get_pre_tokenizer())));
    metadata.set(keys::NFC, is_nfc);

    if steps.last().is_some_and(|step| step["type"] == "ByteLevel") {
        if let Some((left, right)) = merges.iter().find(|(left, _)| left.contains(' ')) {
            return Err(format!("a space within the merge of {left:?} and {right:?}"));
        }
        metadata.set(keys::MODEL, keys::BYTE_PAIRS);
        if model.byte_fallback && model.token_to_id("<0x00>").is_some() {
            return Err("byte_fallback in a byte-level vocabulary".to_owned());
        }
        metadata.set(keys::PRE_TOKENIZER, name_of_pre_tokenizer(&steps, model.ignore_merges)?);
        metadata
            .set_list(keys::MERGES, merges.iter().map(|(left, right)| format!("{left} {right}")));
        return Ok(None);
    }
    if !model.byte_fallback || model.ignore_merges {
        return Err("byte pairs that are neither byte-level nor SentencePiece's".to_owned());
    }
    metadata.set(keys::MODEL, keys::SENTENCE_PIECE);
    metadata.set(keys::PRE_TOKENIZER, "default");
    describe_spaces(&steps, metadata)?;
    let added = pipeline.get_added_vocabulary().get_added_tokens_decoder();
    if steps.iter().any(|step| step["type"] == "Prepend")
        && let Some(text) = added.values().filter(|it| it.normalized).map(|it| &it.content).min()
    {
        log::warn!(
            "GGUF cannot mark {text:?} as normalized, so spaces beside it may get other tokens"
        );
    }
    let mut scores = HashMap::new();
    for (left, right) in merges {
        let score = -(scores.len() as f32);
        scores.entry(left + &right).or_insert(score);
    }
    Ok(Some(Scores(scores)))
}

pub(super) struct Scores(HashMap<String, f32>);

impl Scores {
    pub(super) fn of(&self, text: &str) -> f32 {
        self.0.get(text).copied().unwrap_or(LAST)
    }

    pub(super) fn is_merged(&self, text: &str) -> bool {
        self.0.contains_key(text)
    }
}

/// The steps of a normalizer or a pre-tokenizer, out of any sequences.
fn flatten(mut step: Value) -> Vec<Value> {
    let key = ["normalizers", "pretokenizers"].into_iter().find(|key| step.get(key).is_some());
    match key.map(|key| step[key].take()) {
        Some(Value::Array(steps)) => steps.into_iter().flat_map(flatten).collect(),
        _ => Vec::from_iter((!step.is_null()).then_some(step)),
    }
}

/// Transformers' class for GPT-2 puts GPT-2's pattern in place of that of `tokenizer.json`, which
/// the model was trained with. An export names the latter, as files from llama.cpp's converter do.
pub(super) fn prefer_described(path: &Path, metadata: &mut Metadata) -> Result<()> {
    if metadata.optional(keys::PRE_TOKENIZER)? != Some("gpt-2") {
        return Ok(());
    }
    let steps = flatten(read_json::<Value>(path)?["pre_tokenizer"].take());
    let ignores_merges = false;
    if let Ok(name) = name_of_pre_tokenizer(&steps, ignores_merges) {
        metadata.set(keys::PRE_TOKENIZER, name);
    }
    Ok(())
}

fn name_of_pre_tokenizer(
    steps: &[Value],
    ignores_merges: bool,
) -> Result<&'static str, Unsupported> {
    let mut patterns = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let is_last = index + 1 == steps.len();
        // To keep only the matches is to isolate them, if they cover every text.
        let isolates = |pattern: &str| match (step["behavior"].as_str(), step["invert"] == true) {
            (Some("Removed"), true) => pattern.ends_with(r"|\s+"),
            (behavior, _) => behavior == Some("Isolated"),
        };
        match (step["type"].as_str(), step["pattern"]["Regex"].as_str()) {
            (Some("ByteLevel"), _) if is_last && step["add_prefix_space"] == false => {
                patterns.extend((step["use_regex"] != false).then(|| GPT2_WORD.to_owned()));
            }
            (Some("Digits"), _) if step["individual_digits"] == true => patterns.push(DIGIT.into()),
            (Some("Split"), Some(pattern)) if isolates(pattern) => {
                patterns.push(pattern.replace('\r', r"\r").replace('\n', r"\n"));
            }
            _ => return Err(format!("the step {:.200}", step.to_string())),
        }
    }
    let row =
        TABLE.iter().find(|row| row.patterns == patterns && row.ignores_merges == ignores_merges);
    row.map(|row| row.names[0]).ok_or_else(|| {
        let patterns = format!("{:.400}", patterns.join(" and then "));
        format!("words split by {patterns}, with ignore_merges = {ignores_merges}")
    })
}

fn describe_spaces(steps: &[Value], metadata: &mut Metadata) -> Result<(), Unsupported> {
    let prepend = json!({"type": "Prepend", "prepend": SPACE});
    let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": SPACE});
    let adds_space = steps.first() == Some(&prepend);
    let steps = &steps[usize::from(adds_space)..];
    let replaces = steps.first() == Some(&replace);
    let scheme = match &steps[usize::from(replaces)..] {
        [] if replaces => "never",
        // Gemma splits at spaces when none are left.
        [split] if replaces && split["type"] == "Split" && split["pattern"]["String"] == " " => {
            "never"
        }
        [spaces] if spaces["replacement"] == json!(SPACE) && spaces["split"] == false => {
            spaces["prepend_scheme"].as_str().filter(|_| !adds_space).unwrap_or("never")
        }
        other => {
            return Err(format!(
                "the steps {:.400} before SentencePiece",
                json!(other).to_string()
            ));
        }
    };
    metadata.set(keys::ADD_SPACE, adds_space || scheme != "never");
    if scheme != "never" {
        metadata.set(keys::PREPEND_SCHEME, scheme);
        let place = if scheme == "first" { "after each special token and " } else { "" };
        log::warn!(
            "llama.cpp ignores this tokenizer's prepend_scheme, so it will add a space \
             {place}before a text that starts with one"
        );
    }
    Ok(())
}
