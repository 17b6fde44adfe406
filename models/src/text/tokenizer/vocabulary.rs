//! A tokenizer's vocabulary, from `tokenizer.json` or from the files that came before it.

use serde::Deserialize;
use serde_json::value::RawValue;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{
    DecoderWrapper, ModelWrapper, NormalizerWrapper, PaddingParams, PostProcessorWrapper,
    PreTokenizerWrapper, TruncationParams,
};

use super::class::{Algorithm, Class};
use super::files::{OTHER_VOCABULARIES, TOKENIZER_JSON, TokenizerFolder};
use super::special::NumberedToken;
use super::steps::Steps;
use crate::error::InFile;
use crate::files::{read_json, read_text};
use crate::{Error, Result};

/// `tokenizer.json`. Nearly all of it is the model, which is parsed once its class is known.
#[derive(Default, Deserialize)]
pub(super) struct TokenizerJson<'a> {
    #[serde(rename = "version")]
    _version: Option<Version>,
    #[serde(borrow)]
    pub(super) model: Option<&'a RawValue>,
    #[serde(default)]
    pub(super) added_tokens: Vec<NumberedToken>,
    pub(super) normalizer: Option<NormalizerWrapper>,
    pub(super) pre_tokenizer: Option<PreTokenizerWrapper>,
    pub(super) post_processor: Option<PostProcessorWrapper>,
    pub(super) decoder: Option<DecoderWrapper>,
    pub(super) truncation: Option<TruncationParams>,
    pub(super) padding: Option<PaddingParams>,
}

impl TokenizerJson<'_> {
    /// With no model.
    pub(super) fn of(steps: Steps, added_tokens: Vec<NumberedToken>) -> Self {
        let Steps { normalizer, pre_tokenizer, decoder } = steps;
        Self { added_tokens, normalizer, pre_tokenizer, decoder, ..Self::default() }
    }
}

#[derive(Deserialize)]
enum Version {
    #[serde(rename = "1.0")]
    First,
}

#[derive(Deserialize)]
struct JsonModel<'a> {
    /// The oldest files do not say.
    #[serde(rename = "type")]
    algorithm: Option<String>,
    #[serde(borrow)]
    vocab: &'a RawValue,
    merges: Option<&'a RawValue>,
}

/// The model that `class` makes of the one in `tokenizer.json`.
pub(super) fn from_tokenizer_json(
    class: Class,
    model: &RawValue,
    unknown: &str,
) -> tokenizers::Result<ModelWrapper> {
    let described: JsonModel = serde_json::from_str(model.get())?;
    let own_algorithm = described.algorithm.as_deref();
    let Some(algorithm) = class.algorithm() else {
        // Parse the concrete type if it is known: as a `ModelWrapper`, the tokenizers crate copies
        // the whole model twice.
        return Ok(match own_algorithm {
            Some("BPE") => serde_json::from_str::<BPE>(model.get())?.into(),
            Some("Unigram") => serde_json::from_str::<Unigram>(model.get())?.into(),
            _ => serde_json::from_str(model.get())?,
        });
    };
    if let Some(own) = own_algorithm
        && !own.eq_ignore_ascii_case(&format!("{algorithm:?}"))
    {
        log::warn!(
            "{TOKENIZER_JSON} is made for {own}, but as in transformers its vocabulary is used for \
             {algorithm:?}; to use it as it is, set tokenizer_class to TokenizersBackend"
        );
    }
    let vocab = described.vocab.get();
    let scored = || serde_json::from_str::<Vec<(String, f64)>>(vocab);
    if algorithm == Algorithm::Unigram {
        const UNKNOWN_ID: usize = 3;
        let falls_back_to_bytes = false;
        return Ok(Unigram::from(scored()?, Some(UNKNOWN_ID), falls_back_to_bytes)?.into());
    }
    let vocab = if vocab.starts_with('[') {
        scored()?.into_iter().map(|(token, _)| token).zip(0..).collect()
    } else {
        serde_json::from_str(vocab)?
    };
    if algorithm == Algorithm::WordPiece {
        return word_piece(vocab, unknown);
    }
    let merges = described.merges.map_or("[]", RawValue::get);
    let merges = match serde_json::from_str(merges) {
        Ok(pairs) => pairs,
        Err(_) => {
            split_merges(serde_json::from_str::<Vec<String>>(merges)?.iter().map(|line| &**line))?
        }
    };
    byte_pairs(class, vocab, merges, unknown)
}

/// The model that `class` makes of `vocab.txt`, or of `vocab.json` and `merges.txt`.
pub(super) fn from_older_files(
    class: Class,
    folder: &TokenizerFolder<'_>,
    unknown: &str,
) -> Result<ModelWrapper> {
    folder.settings.refuse_any_of(&["vocab", "merges"])?;
    if class.algorithm() == Some(Algorithm::WordPiece)
        && let Some(path) = folder.find("vocab.txt")?
    {
        let text = read_text(&path)?;
        let vocab: Vocab = text.lines().map(|line| line.trim_end().to_owned()).zip(0..).collect();
        if !vocab.contains_key(unknown) {
            let problem = format!("none of its lines is the unk_token {unknown:?}");
            return Err(Error::in_file(&path, problem));
        }
        return word_piece(vocab, unknown).in_file(&path);
    }
    if matches!(class, Class::Roberta | Class::Gpt2 | Class::Qwen2)
        && let Some(vocab) = folder.find("vocab.json")?
    {
        let vocab = read_json(&vocab)?;
        let path = folder.source.require("merges.txt")?;
        let merges = split_merges(read_text(&path)?.lines()).in_file(&path)?;
        return byte_pairs(class, vocab, merges, unknown).in_file(&path);
    }
    Err(missing_vocabulary(folder)?)
}

fn missing_vocabulary(folder: &TokenizerFolder<'_>) -> Result<Error> {
    let source = folder.source;
    let lack = source.missing(&folder.json_name()?);
    for name in OTHER_VOCABULARIES.into_iter().chain(["vocab.txt", "vocab.json"]) {
        if folder.find(name)?.is_some() {
            let remedy = if OTHER_VOCABULARIES.contains(&name) {
                "is not read; make the file in Python, with transformers' \
                 AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)"
            } else {
                "is read only if tokenizer_class names a class that uses it"
            };
            return Ok(Error::new(lack.kind(), format_args!("{lack}, and its {name} {remedy}")));
        }
    }
    Ok(lack)
}

fn split_merges<'a>(lines: impl Iterator<Item = &'a str>) -> tokenizers::Result<Merges> {
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with("#version"));
    let pairs = lines.map(|line| match line.split_once(' ') {
        Some((left, right)) => Ok((left.to_owned(), right.to_owned())),
        None => Err(format!("the merge {line:?} is not two tokens").into()),
    });
    pairs.collect()
}

fn word_piece(vocab: Vocab, unknown: &str) -> tokenizers::Result<ModelWrapper> {
    Ok(WordPiece::builder().vocab(vocab).unk_token(unknown.to_owned()).build()?.into())
}

fn byte_pairs(
    class: Class,
    vocab: Vocab,
    merges: Merges,
    unknown: &str,
) -> tokenizers::Result<ModelWrapper> {
    let is_sentence_piece = matches!(class, Class::Llama | Class::CodeLlama | Class::Gemma);
    let mut builder = BPE::builder()
        .vocab_and_merges(vocab, merges)
        .byte_fallback(is_sentence_piece)
        .fuse_unk(is_sentence_piece);
    if matches!(class, Class::CodeLlama | Class::Gemma) {
        builder = builder.unk_token(unknown.to_owned());
    }
    Ok(builder.build()?.into())
}
