//! The post-processor, which adds special tokens around a text, or around and between a pair.

use tokenizers::PostProcessorWrapper;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};

use super::class::Class;
use super::model::Pipeline;
use super::special::SpecialTokens;
use super::tokenizer_error;
use crate::Result;
use crate::files::Settings;

/// transformers uses these only if there is no `tokenizer.json`, or if a caller passes them.
pub(super) const BOS_EOS_KEYS: [&str; 2] = ["add_bos_token", "add_eos_token"];

/// The post-processor that `class` makes. `described` is that of `tokenizer.json`.
pub(super) fn build(
    class: Class,
    settings: &Settings,
    special: &SpecialTokens,
    tokenizer: &Pipeline,
    described: Option<PostProcessorWrapper>,
) -> Result<PostProcessorWrapper> {
    let find = |name: &str| {
        let text = special.text_of(name)?;
        Some((text.to_owned(), tokenizer.token_to_id(text)?))
    };
    let require = |name: &str| find(name).ok_or_else(|| settings.unsupported(name));
    let template = |single: &str, pair: &str| {
        let names = single.split_whitespace().filter(|piece| !piece.starts_with('$'));
        let tokens = names.map(|name| {
            let (text, id) = require(name)?;
            SpecialToken::new(name.to_owned(), vec![id], vec![text]).map_err(tokenizer_error)
        });
        Ok(from_template(single, pair, tokens.collect::<Result<_>>()?)
            .map_err(tokenizer_error)?
            .into())
    };
    match class {
        Class::Bert | Class::DistilBert => {
            template("cls_token $A sep_token", "cls_token $A sep_token $B:1 sep_token:1")
        }
        Class::XlmRoberta => {
            template("bos_token $A eos_token", "bos_token $A eos_token eos_token $B eos_token")
        }
        Class::Roberta => Ok(RobertaProcessing::new(require("sep_token")?, require("cls_token")?)
            .trim_offsets(settings.get_or("trim_offsets", true)?)
            .add_prefix_space(settings.get_or("add_prefix_space", false)?)
            .into()),
        Class::Generic
        | Class::Gpt2
        | Class::Llama
        | Class::CodeLlama
        | Class::Qwen2
        | Class::Gemma => {
            let is_code_llama = class == Class::CodeLlama;
            let is_switched = BOS_EOS_KEYS.iter().any(|key| settings.values.contains_key(*key));
            if let Some(described) = described.filter(|_| !is_switched && !is_code_llama) {
                return Ok(described);
            }
            let pieces = [
                ("bos_token", settings.get_or("add_bos_token", is_code_llama)?),
                ("$A", true),
                ("eos_token", settings.get_or("add_eos_token", false)?),
            ];
            let pieces = pieces.iter().filter(|(piece, is_wanted)| {
                *is_wanted && (*piece == "$A" || find(piece).is_some())
            });
            let single = pieces.map(|(piece, _)| *piece).collect::<Vec<_>>().join(" ");
            let second = single.replace("$A", "$B").replace(' ', ":1 ");
            template(&single, &format!("{single} {second}:1"))
        }
    }
}

fn from_template(
    single: &str,
    pair: &str,
    tokens: Vec<SpecialToken>,
) -> tokenizers::Result<TemplateProcessing> {
    Ok(TemplateProcessing::builder()
        .try_single(single)?
        .try_pair(pair)?
        .special_tokens(tokens)
        .build()?)
}
