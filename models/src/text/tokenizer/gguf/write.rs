//! Puts a checkpoint's tokenizer and chat template into the metadata of an export.

use serde_json::{Value, json};
use tokenizers::{AddedToken, Model as _, ModelWrapper};

use super::generation::{self, SAMPLING};
use super::keys;
use super::recognise::{self, Scores, Unsupported};
use super::texts::padding_token_name;
use super::tokens::TokenType;
use super::vocabulary::Vocabulary;
use crate::files::Settings;
use crate::files::gguf::Metadata;
use crate::text::chat::Template;
use crate::text::tokenizer::model::Model;
use crate::text::tokenizer::steps::{SPACE, is_byte_token};
use crate::text::tokenizer::{TEXT_PLACEHOLDER, Tokenizer, TokenizerFiles};
use crate::{Error, Result};

impl TokenizerFiles<'_> {
    /// Sets every key that concerns text, for an embedding of `rows` tokens. `generation` is a
    /// Hugging Face model's generation settings.
    pub(crate) fn describe(
        self,
        rows: usize,
        generation: Option<&Settings>,
        metadata: &mut Metadata,
    ) -> Result<()> {
        let folder = self.folder()?;
        let templates = self.template_source()?;
        // A GGUF file's own keys are copied unchanged, even for a tokenizer that we cannot run.
        if let Some(own) = self.model.gguf() {
            metadata.copy_from(own, |key| match key.strip_prefix("tokenizer.") {
                Some(_) if key.starts_with(keys::TEMPLATE) => templates.gguf().is_some(),
                Some(_) => folder.source.gguf().is_some() || key == keys::SUPPRESSED,
                None => key.starts_with(SAMPLING),
            });
        }
        if templates.gguf().is_none() {
            describe_templates(self.template(Default::default())?.as_ref(), metadata);
        }
        if folder.has_own_files()? {
            describe_tokenizer(&self.open()?, rows, metadata).map_err(|feature| {
                let source = folder.source;
                Error::input(format!(
                    "GGUF cannot express the tokenizer of {source}: it has {feature}"
                ))
            })?;
            if let Some(path) = folder.find(&folder.json_name()?)? {
                recognise::prefer_described(&path, metadata)?;
            }
        } else if !metadata.has(keys::MODEL) {
            log::warn!("{} has no tokenizer, so the export takes only token ids", self.model);
            metadata.set(keys::MODEL, keys::NO_MODEL);
        }
        generation.map_or(Ok(()), |settings| generation::describe(settings, metadata))
    }

    /// The `tokenizer.json` of the tokenizer in `own`. Weights are exported even if there is none.
    pub(in crate::text::tokenizer) fn to_tokenizer_json(self, own: &Metadata) -> Option<Value> {
        if super::has_tokenizer(own).is_ok_and(|has_one| !has_one) {
            return None;
        }
        let opened =
            self.open().inspect_err(|error| log::warn!("{error}; the export has no tokenizer"));
        let Tokenizer { mut inner, post_processor, .. } = opened.ok()?;
        inner.with_post_processor(Some(post_processor));
        Some(json!(inner))
    }
}

fn describe_templates(template: Option<&Template>, metadata: &mut Metadata) {
    if let Some(text) = template.and_then(Template::default_text) {
        metadata.set(keys::TEMPLATE, text);
    }
    if let Some(text) = template.and_then(Template::tool_use_text) {
        metadata.set(&format!("{}.tool_use", keys::TEMPLATE), text);
        metadata.set_list(keys::TEMPLATE_NAMES, ["tool_use"]);
    }
}

fn describe_tokenizer(
    tokenizer: &Tokenizer,
    rows: usize,
    metadata: &mut Metadata,
) -> Result<(), Unsupported> {
    let pipeline = &tokenizer.inner;
    if pipeline.get_encode_special_tokens() {
        return Err("split_special_tokens".to_owned());
    }
    let scores = match pipeline.get_model() {
        Model::HuggingFace(model) => recognise::describe(pipeline, model, metadata)?,
        Model::Gguf(_) => None,
    };
    let mut tokens = list_tokens(tokenizer, rows, scores.as_ref())?;
    if let Some(scores) = &scores {
        let unknown = tokenizer.named_ids.get("unk_token");
        if let Some((_, kind)) = unknown.and_then(|&id| tokens.get_mut(id as usize)) {
            *kind = TokenType::Unknown;
        }
        metadata.set_list(keys::SCORES, tokens.iter().map(|(text, _)| scores.of(text)));
    }
    metadata.set_list(keys::TOKENS, tokens.iter().map(|(text, _)| text.as_str()));
    metadata.set_list(keys::TYPES, tokens.iter().map(|&(_, kind)| kind as i32));
    metadata.set(keys::CLEAN_SPACES, tokenizer.cleans_up_spaces);
    describe_special_tokens(tokenizer, rows, metadata)?;

    let (written, _) = super::read(metadata)
        .map_err(|error| format!("a vocabulary that cannot be read back ({error})"))?;
    match pipeline.get_model() {
        Model::HuggingFace(model) if scores.is_some() => require_same_merging(model, &written),
        _ => Ok(()),
    }
}

fn list_tokens(
    tokenizer: &Tokenizer,
    rows: usize,
    scores: Option<&Scores>,
) -> Result<Vec<(String, TokenType)>, Unsupported> {
    let model = tokenizer.inner.get_model();
    let added = tokenizer.inner.get_added_vocabulary().get_added_tokens_decoder();
    let mut tokens: Vec<_> =
        (0..rows as u32).map(|id| (padding_token_name(id), TokenType::Unused)).collect();
    for (text, id) in model.get_vocab().into_iter().filter(|(_, id)| !added.contains_key(id)) {
        let is_byte = is_byte_token(&text);
        let kind = match model {
            Model::Gguf(vocabulary) => vocabulary.kinds[id as usize],
            Model::HuggingFace(_) if is_byte && scores.is_some() => TokenType::Byte,
            Model::HuggingFace(_) => TokenType::Normal,
        };
        let place = tokens.get_mut(id as usize);
        *place.ok_or_else(|| format!("more tokens than the embedding's {rows} rows"))? =
            (text, kind);
    }
    for (&id, token) in added {
        let Some(place) = tokens.get_mut(id as usize) else {
            log::warn!(
                "the token {:?} is left out, as the embedding has no row {id}",
                token.content
            );
            continue;
        };
        *place = added_token(token, scores)?;
    }
    Ok(tokens)
}

fn added_token(
    token: &AddedToken,
    scores: Option<&Scores>,
) -> Result<(String, TokenType), Unsupported> {
    let AddedToken { content, single_word, lstrip, rstrip, special, .. } = token.clone();
    let options = [("single_word", single_word), ("lstrip", lstrip), ("rstrip", rstrip)];
    if let Some((option, _)) = options.into_iter().find(|&(_, is_set)| is_set) {
        return Err(format!("{option} on the token {content:?}"));
    }
    if special {
        return Ok((content, TokenType::Control));
    }
    Ok(match scores.filter(|_| content.contains(SPACE)) {
        // llama.cpp shows a user-defined token as it is spelt, and Gemma's runs of spaces are such.
        Some(scores) if scores.is_merged(&content) => (content, TokenType::Normal),
        Some(_) => (content.replace(SPACE, " "), TokenType::UserDefined),
        None => (content, TokenType::UserDefined),
    })
}

fn describe_special_tokens(
    tokenizer: &Tokenizer,
    rows: usize,
    metadata: &mut Metadata,
) -> Result<(), Unsupported> {
    let mut ids = tokenizer.named_ids.clone();
    let post_processor = tokenizer.post_processor_ids().map_err(|error| error.to_string())?;
    let sides: Vec<_> = post_processor.split(|&id| id == TEXT_PLACEHOLDER).collect();
    let [before, after] = sides[..] else {
        return Err("a post-processor that repeats texts".into());
    };
    for (side, name, key) in
        [(before, "bos_token", keys::ADD_BOS), (after, "eos_token", keys::ADD_EOS)]
    {
        match *side {
            [] => metadata.set(key, false),
            [id] if *ids.entry(name.to_owned()).or_insert(id) == id => metadata.set(key, true),
            _ => return Err(format!("the tokens {side:?} beside each text, not just its {name}")),
        }
    }
    for (name, key) in keys::NAMED {
        if let Some(&id) = ids.get(name).filter(|&&id| (id as usize) < rows) {
            metadata.set(key, id);
        }
    }
    Ok(())
}

/// Checks that the scores tokenize as the list of merges does. Scores let any two tokens merge if
/// they spell a third, while a list has only some such pairs. Any difference shows in how some
/// token's own text is split, so only those texts are compared.
fn require_same_merging(listed: &ModelWrapper, scored: &Vocabulary) -> Result<(), Unsupported> {
    let ids = |tokens: tokenizers::Result<Vec<tokenizers::Token>>| {
        tokens.ok().map(|tokens| tokens.iter().map(|token| token.id).collect::<Vec<_>>())
    };
    let mut normal =
        scored.texts.iter().filter(|&(id, _)| scored.kinds[id as usize] == TokenType::Normal);
    let is_known = |text: &str| {
        text.chars().all(|each| scored.texts.id_of(each.encode_utf8(&mut [0; 4])).is_some())
    };
    match normal.find(|(_, text)| {
        is_known(text) && ids(listed.tokenize(text)) != ids(scored.tokenize(text))
    }) {
        Some((_, text)) => Err(format!("merges that split {text:?} as no scores would")),
        None => Ok(()),
    }
}
