//! What `tokenizer_config.json` would say of a file's tokenizer.

use serde_json::{Map, Value, json};

use super::keys;
use super::pre_tokenizers::PreTokenizer;
use super::tokens::{TokenType, Tokens};
use crate::Result;
use crate::files::Settings;
use crate::files::gguf::Metadata;

/// Only `chat_template`, if there is one.
pub(in crate::text::tokenizer) fn template_settings(metadata: &Metadata) -> Result<Settings> {
    let mut templates = Vec::new();
    for key in metadata.keys() {
        let Some(rest) = key.strip_prefix(keys::TEMPLATE) else { continue };
        let Some(name) = rest.strip_prefix('.').or(rest.is_empty().then_some("default")) else {
            continue;
        };
        templates.push(json!({"name": name, "template": metadata.get::<&str>(key)?}));
    }
    let template = match &templates[..] {
        [] => None,
        [only] if only["name"] == "default" => Some(only["template"].clone()),
        _ => Some(Value::from(templates)),
    };
    let values = Map::from_iter(template.map(|template| ("chat_template".to_owned(), template)));
    Ok(Settings { path: metadata.path().to_owned(), values })
}

pub(in crate::text::tokenizer) fn tokenizer_settings(metadata: &Metadata) -> Result<Settings> {
    let mut settings = template_settings(metadata)?;
    let tokens = Tokens::read(metadata)?;
    if tokens.texts.is_empty() {
        return Ok(settings);
    }
    let words = metadata.optional(keys::PRE_TOKENIZER)?.and_then(PreTokenizer::named);
    let adds_bos_by_default = metadata.optional(keys::MODEL)? == Some(keys::SENTENCE_PIECE)
        || words.is_some_and(|words| words.adds_bos);
    let adds_bos =
        metadata.get_or(keys::ADD_BOS, adds_bos_by_default && tokens.id(keys::BOS)?.is_some())?;
    let adds_eos = metadata.get_or(keys::ADD_EOS, false)?;

    for (name, key) in keys::NAMED {
        let is_added = key == keys::BOS && adds_bos || key == keys::EOS && adds_eos;
        let token =
            tokens.id(key)?.map(|id| (tokens.texts[id as usize], tokens.kinds[id as usize]));
        // A named token becomes special. But an id may be a leftover default of `config.json`, and
        // so that of a comma or a quotation mark, which has to stay text.
        let token = token.filter(|&(text, kind)| match kind {
            TokenType::Unknown | TokenType::Control | TokenType::UserDefined => true,
            TokenType::Normal => {
                is_added || matches!(text, [b'<', _, .., b'>'] | [b'[', _, .., b']'])
            }
            TokenType::Unused | TokenType::Byte => false,
        });
        if let Some((text, _)) = token {
            settings.values.insert(name.to_owned(), String::from_utf8_lossy(text).into());
        } else if is_added {
            let problem =
                format!("it asks for its {name} around texts, but {key} names no such token");
            return Err(metadata.error(problem));
        }
    }
    settings.values.insert("add_bos_token".to_owned(), adds_bos.into());
    settings.values.insert("add_eos_token".to_owned(), adds_eos.into());
    Ok(settings)
}
