//! Special and added tokens, gathered from four files as transformers gathers them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::AddedToken;

use super::files::{ADDED_TOKENS, SPECIAL_TOKENS, TokenizerFolder};
use super::model::Pipeline;
use crate::Result;
use crate::files::{Settings, read_json};

/// In the order in which those that the vocabulary lacks get their ids.
const STANDARD_NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const EXTRA: &str = "extra_special_tokens";
/// What `EXTRA` used to be called.
const ADDITIONAL: &str = "additional_special_tokens";

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Token {
    content: String,
    #[serde(default)]
    special: bool,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    /// The default is true, unless the token is special.
    normalized: Option<bool>,
    /// Set on the tokens that `tokenizer_config.json` gives as objects.
    #[serde(rename = "__type")]
    mark: Option<String>,
}

/// An entry of `added_tokens` in `tokenizer.json`.
#[derive(Deserialize)]
pub(super) struct NumberedToken {
    id: u32,
    #[serde(flatten)]
    token: Token,
}

impl Token {
    fn special(content: String) -> Self {
        Self {
            content,
            special: true,
            single_word: false,
            lstrip: false,
            rstrip: false,
            normalized: None,
            mark: None,
        }
    }

    fn to_added(&self) -> AddedToken {
        let Self { special, single_word, lstrip, rstrip, .. } = *self;
        let normalized = self.normalized.unwrap_or(!special);
        AddedToken {
            content: self.content.clone(),
            single_word,
            lstrip,
            rstrip,
            normalized,
            special,
        }
    }
}

impl NumberedToken {
    /// One that is found in a text just as it is spelt.
    pub(super) fn verbatim(id: u32, text: &str, is_special: bool) -> Self {
        let token = Token::special(text.to_owned());
        Self { id, token: Token { special: is_special, normalized: Some(false), ..token } }
    }

    pub(super) fn to_added(&self) -> AddedToken {
        self.token.to_added()
    }
}

/// A token as settings give it.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token: a string, or an object with its content")]
enum Given {
    Text(String),
    InFull(Token),
}

impl From<Given> for Token {
    fn from(given: Given) -> Self {
        match given {
            Given::Text(content) => Self::special(content),
            Given::InFull(token) => token,
        }
    }
}

/// Tokens by names such as `bos_token`. A later entry replaces an earlier one, and keeps its place.
#[derive(Default)]
struct Named(Vec<(String, Option<Token>)>);

impl Named {
    fn set(&mut self, name: String, token: Option<Token>) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = token,
            None => self.0.push((name, token)),
        }
    }

    /// Takes the values of `settings` that `is_token` picks.
    fn read(&mut self, settings: &Settings, is_token: impl Fn(&str, &Value) -> bool) -> Result<()> {
        for (name, _) in settings.values.iter().filter(|(name, value)| is_token(name, value)) {
            self.set(name.clone(), settings.optional::<Given>(name)?.map(Token::from));
        }
        Ok(())
    }

    /// Takes all of the object at `key`, if it is one.
    fn read_object(&mut self, settings: &Settings, key: &str) -> Result<()> {
        let Some(Value::Object(values)) = settings.values.get(key) else { return Ok(()) };
        self.read(&Settings { path: settings.path.clone(), values: values.clone() }, |_, _| true)
    }

    fn tokens(&self) -> impl Iterator<Item = (&str, &Token)> {
        self.0.iter().filter_map(|(name, token)| Some((name.as_str(), token.as_ref()?)))
    }
}

fn is_named_token(name: &str, value: &Value) -> bool {
    STANDARD_NAMES.contains(&name)
        || name.ends_with("_token") && (value.is_string() || value.is_object())
}

/// `None` if there is no such key, or if it holds an object of named tokens and not a list.
fn token_list(settings: &Settings, key: &str) -> Result<Option<Vec<Token>>> {
    if settings.values.get(key).is_none_or(Value::is_object) {
        return Ok(None);
    }
    Ok(Some(settings.get_or::<Vec<Given>>(key, Vec::new())?.into_iter().map(Token::from).collect()))
}

pub(super) struct SpecialTokens {
    named: Named,
    extra: Vec<Token>,
    /// The added tokens, special or not, by the ids that their files give them.
    numbered: BTreeMap<u32, Token>,
}

impl SpecialTokens {
    /// `defaults` are the class's, `described` are from `tokenizer.json`, and `overrides` are
    /// already among the folder's settings.
    pub(super) fn read(
        folder: &TokenizerFolder<'_>,
        defaults: Map<String, Value>,
        described: &[NumberedToken],
        overrides: &Settings,
    ) -> Result<Self> {
        let settings = &folder.settings;
        let listed = settings.optional::<BTreeMap<u32, Token>>("added_tokens_decoder")?;
        // A folder with that list is new enough for its other lists to be only copies.
        let older = if listed.is_none() { read_older_file(folder, overrides)? } else { None };

        // Model-specific names that are given as strings are applied last.
        let is_own_text = |name: &str, value: &Value| {
            !STANDARD_NAMES.contains(&name) && name.ends_with("_token") && value.is_string()
        };
        let mut given = Named::default();
        given.read(settings, |name, value| {
            is_named_token(name, value) && !is_own_text(name, value)
        })?;
        let mut own = Named::default();
        own.read(settings, is_own_text)?;
        own.read_object(settings, EXTRA)?;
        if own.0.is_empty() {
            own.read_object(settings, "model_specific_special_tokens")?;
        }
        let mut additional = token_list(settings, ADDITIONAL)?;
        let mut extra = token_list(settings, EXTRA)?;
        if !settings.is_set(EXTRA) {
            extra = additional.take().or(extra);
        }
        if let Some(older) = &older {
            given.read(older, is_named_token)?;
            own.read_object(older, EXTRA)?;
            additional = token_list(older, ADDITIONAL)?.or(additional);
            if let Some(more) = token_list(older, EXTRA)? {
                extra.get_or_insert_default().extend(more);
            }
        }

        let numbered = match listed {
            Some(listed) => listed,
            None => {
                let standard = given.tokens().filter(|(name, _)| STANDARD_NAMES.contains(name));
                let special = standard.map(|(_, token)| token).chain(extra.iter().flatten());
                let mut numbered = read_added_tokens(folder, special)?;
                numbered.extend(described.iter().map(|each| (each.id, each.token.clone())));
                numbered
            }
        };
        let mut named = Named(STANDARD_NAMES.map(|name| (name.to_owned(), None)).into());
        named.read(&Settings { path: settings.path.clone(), values: defaults }, |_, _| true)?;
        given.0.into_iter().chain(own.0).for_each(|(name, token)| named.set(name, token));
        Ok(Self { named, extra: extra.or(additional).unwrap_or_default(), numbered })
    }

    /// The text of the token with a name such as `bos_token`.
    pub(super) fn text_of(&self, name: &str) -> Option<&str> {
        self.named.tokens().find(|(known, _)| *known == name).map(|(_, token)| &*token.content)
    }

    /// The variables that a chat template gets.
    pub(super) fn variables(&self) -> BTreeMap<String, Value> {
        self.named
            .tokens()
            .map(|(name, token)| (name.to_owned(), token.content.clone().into()))
            .collect()
    }

    /// The ids of the named and extra tokens.
    pub(super) fn ids_in(&self, tokenizer: &Pipeline) -> Vec<u32> {
        self.named_and_extra().filter_map(|token| tokenizer.token_to_id(&token.content)).collect()
    }

    pub(super) fn named_ids_in(&self, tokenizer: &Pipeline) -> BTreeMap<String, u32> {
        let with_id = |(name, token): (&str, &Token)| {
            Some((name.to_owned(), tokenizer.token_to_id(&token.content)?))
        };
        self.named.tokens().filter_map(with_id).collect()
    }

    fn named_and_extra(&self) -> impl Iterator<Item = &Token> {
        self.named.tokens().map(|(_, token)| token).chain(&self.extra)
    }

    /// Adds them all. One that the vocabulary lacks gets the next id, whichever its file gives it.
    pub(super) fn add_to(&self, tokenizer: &mut Pipeline) -> tokenizers::Result<()> {
        let mut known: BTreeSet<_> = tokenizer.get_added_vocabulary().get_vocab().keys().collect();
        known.extend(self.numbered.values().map(|token| &token.content));
        let mut others = Vec::new();
        for token in self.named_and_extra().filter(|token| !known.contains(&token.content)) {
            if !others.contains(&token) {
                others.push(token);
            }
        }
        let named: BTreeSet<_> = self.named.tokens().map(|(_, token)| &token.content).collect();
        let tokens = self.numbered.values().chain(others).map(|token| {
            let special = token.special || named.contains(&token.content);
            Token { special, ..token.clone() }.to_added()
        });
        let tokens: Vec<_> = tokens.collect();
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let is_added = |token: &AddedToken| {
            tokenizer.token_to_id(&token.content).and_then(|id| added.get(&id)) == Some(token)
        };
        // `add_tokens` rebuilds its matcher even if no token is new.
        if !tokens.iter().all(is_added) {
            tokenizer.add_tokens(tokens)?;
        }

        let moved = self.numbered.iter().find_map(|(&listed, Token { content, .. })| {
            let id = tokenizer.token_to_id(content).filter(|&id| id != listed)?;
            Some(format!("{content:?} is listed as token {listed}, but is token {id}"))
        });
        if let Some(moved) = moved {
            log::warn!("{moved} here, as it is in transformers");
        }
        Ok(())
    }

    /// Adds the special ones again without their options, as the class for Qwen2 does.
    pub(super) fn add_plainly_to(&self, tokenizer: &mut Pipeline) -> tokenizers::Result<()> {
        let plain =
            self.named_and_extra().map(|token| Token::special(token.content.clone()).to_added());
        tokenizer.add_tokens(plain).map(drop)
    }
}

/// `special_tokens_map.json`, less what is overridden. Its tokens are all special.
fn read_older_file(folder: &TokenizerFolder<'_>, overrides: &Settings) -> Result<Option<Settings>> {
    let Some(path) = folder.find(SPECIAL_TOKENS)? else { return Ok(None) };
    let mut older = Settings::read(&path)?;
    older.values.retain(|key, _| !overrides.is_set(key));
    let tokens = older.values.values_mut().flat_map(|value| match value {
        Value::Array(tokens) => tokens.as_mut_slice(),
        token => std::slice::from_mut(token),
    });
    for token in tokens.filter(|token| token.get("content").is_some()) {
        token["special"] = true.into();
    }
    Ok(Some(older))
}

/// `added_tokens.json`, which gives only ids.
fn read_added_tokens<'a>(
    folder: &TokenizerFolder<'_>,
    special: impl Iterator<Item = &'a Token>,
) -> Result<BTreeMap<u32, Token>> {
    let Some(path) = folder.find(ADDED_TOKENS)? else { return Ok(BTreeMap::new()) };
    // Transformers has not yet read the marked ones at this point.
    let special: BTreeSet<_> =
        special.filter(|token| token.mark.is_none()).map(|token| &token.content).collect();
    let tokens = read_json::<BTreeMap<String, u32>>(&path)?.into_iter().map(|(content, id)| {
        let special = special.contains(&content);
        (id, Token { special, normalized: Some(!special), ..Token::special(content) })
    });
    Ok(tokens.collect())
}
