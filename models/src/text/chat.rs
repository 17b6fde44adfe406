//! Finding a model's chat template, and giving it what transformers gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

use serde_json::{Value, json};

use super::jinja::Program;
use super::message::{Extras, Message};
use crate::files::{Settings, read_text};
use crate::source::Source;
use crate::{Error, Result};

/// Arguments of `apply_chat_template` that change the prompt without being the template's
/// variables.
const ARGUMENTS: [&str; 3] = ["add_generation_prompt", "continue_final_message", "chat_template"];

/// What a rendering ends with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    LastMessage,
    /// The opening of the assistant's turn.
    Reply,
}

#[derive(Debug)]
pub(super) struct Template {
    default: Option<Named>,
    /// Used instead of the default for a conversation with tools.
    tool_use: Option<Named>,
    /// The named special tokens, such as `bos_token`.
    special_tokens: BTreeMap<String, Value>,
    warned_keys: Mutex<BTreeSet<String>>,
}

/// One of a model's named templates.
#[derive(Debug)]
struct Named {
    path: PathBuf,
    text: String,
    /// Compiled at its first use, so that a bad template does not hinder work with plain text.
    program: OnceLock<Result<Program, String>>,
}

impl Template {
    /// `settings` reads the tokenizer's settings in `source`. It is called only if no template has
    /// a file of its own.
    pub(super) fn find(
        source: &Source,
        settings: impl FnOnce() -> Result<Option<Settings>>,
        special_tokens: BTreeMap<String, Value>,
    ) -> Result<Option<Self>> {
        let mut default = Named::in_file(source, "additional_chat_templates/default.jinja")?;
        if default.is_none() {
            default = Named::in_file(source, "chat_template.jinja")?;
        }
        let mut tool_use = Named::in_file(source, "additional_chat_templates/tool_use.jinja")?;
        // Any template in a file of its own hides all of those in the settings.
        if default.is_none()
            && tool_use.is_none()
            && let Some(settings) = settings()?
        {
            default = Named::in_settings(&settings, "default");
            tool_use = Named::in_settings(&settings, "tool_use");
        }
        let is_found = default.is_some() || tool_use.is_some();
        let warned_keys = Mutex::default();
        Ok(is_found.then_some(Self { default, tool_use, special_tokens, warned_keys }))
    }

    pub(super) fn default_text(&self) -> Option<&str> {
        self.default.as_ref().map(|named| named.text.as_str())
    }

    pub(super) fn tool_use_text(&self) -> Option<&str> {
        self.tool_use.as_ref().map(|named| named.text.as_str())
    }

    pub(super) fn render(
        &self,
        messages: &[Message],
        extras: &Extras,
        ending: Ending,
    ) -> Result<String> {
        let for_tools = self.tool_use.as_ref().filter(|_| extras.variables.contains_key("tools"));
        let named = for_tools.or(self.default.as_ref()).ok_or_else(|| {
            Error::input("this model has no chat template named default, only one for tools")
        })?;
        let failed = |problem: &dyn std::fmt::Display| {
            Error::input(format!("the chat template in {} failed: {problem}", named.path.display()))
        };
        let compile = || Program::compile(&named.text);
        let program = named.program.get_or_init(compile).as_ref().map_err(|error| failed(error))?;
        self.warn_of_unused_keys(extras, program);

        let mut variables = json!({"tools": null, "documents": null});
        for (name, value) in self.special_tokens.iter().chain(&extras.variables) {
            variables[name] = value.clone();
        }
        variables["messages"] = messages.iter().map(Message::to_json).collect();
        variables["add_generation_prompt"] = (ending == Ending::Reply).into();
        program.render(variables).map_err(|error| failed(&error))
    }

    fn warn_of_unused_keys(&self, extras: &Extras, program: &Program) {
        let mut warned = self.warned_keys.lock().unwrap_or_else(PoisonError::into_inner);
        for key in extras.unused_keys.iter().chain(extras.variables.keys()) {
            let reason = if ARGUMENTS.contains(&key.as_str()) {
                "the model's own template always asks for a new reply"
            } else if program.reads(key) && !extras.variables.contains_key(key) {
                r#"to give it to the chat template, put it in "chat_template_kwargs""#
            } else {
                continue;
            };
            if warned.insert(key.clone()) {
                log::warn!("a conversation's {key:?} is left out; {reason}");
            }
        }
    }
}

impl Named {
    fn new(path: PathBuf, text: String) -> Self {
        Self { path, text, program: OnceLock::new() }
    }

    fn in_file(source: &Source, name: &str) -> Result<Option<Self>> {
        let Some(path) = source.find(name)? else { return Ok(None) };
        let text = read_text(&path)?;
        Ok(Some(Self::new(path, text)))
    }

    fn in_settings(settings: &Settings, name: &str) -> Option<Self> {
        let text = match settings.values.get("chat_template")? {
            Value::Array(all) => &all.iter().rfind(|each| each["name"] == name)?["template"],
            Value::Object(by_name) => by_name.get(name)?,
            only => Some(only).filter(|_| name == "default")?,
        };
        Some(Self::new(settings.path.clone(), text.as_str()?.to_owned()))
    }
}
