//! Chat templates, run as transformers runs them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{AutoEscape, Environment, ErrorKind, Value};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::error::InFile;
use crate::files::read_text;
use crate::source::Source;
use crate::{Error, Result};

/// A template comes with a download, so one that never ends is stopped.
const MAX_STEPS: u64 = 20_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Such as `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

impl Message {
    /// `content`, as said by `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

#[derive(Debug)]
pub(super) struct Template {
    path: PathBuf,
    text: String,
    /// `bos_token` and its kin.
    special_tokens: BTreeMap<String, serde_json::Value>,
}

impl Template {
    pub(super) fn find(
        source: &Source,
        special_tokens: BTreeMap<String, serde_json::Value>,
    ) -> Result<Option<Self>> {
        let settings = source.settings("tokenizer_config.json")?;
        if let Some(path) = source.find("chat_template.jinja")? {
            return Ok(Some(Self { text: read_text(&path)?, path, special_tokens }));
        }
        Ok(settings.and_then(|settings| {
            // There may be a list of named templates.
            let value = settings.values.get("chat_template")?;
            let named =
                value.as_array().and_then(|all| all.iter().find(|each| each["name"] == "default"));
            let text = named.map_or(value, |named| &named["template"]).as_str()?.to_owned();
            Some(Self { path: settings.path, text, special_tokens })
        }))
    }

    pub(super) fn render(&self, messages: &[Message], asks_for_reply: bool) -> Result<String> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.in_file(&self.path)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(MAX_STEPS));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment
            .add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
        environment.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid)
        });

        let messages = messages
            .iter()
            .map(|Message { role, content }| serde_json::json!({"role": role, "content": content}));
        let mut variables = serde_json::json!({
            "messages": messages.collect::<Vec<_>>(), "add_generation_prompt": asks_for_reply,
            "tools": null, "documents": null,
        });
        self.special_tokens.iter().for_each(|(key, token)| variables[key] = token.clone());
        // Jinja reads any line ending as a newline. The other tag only marks text for training.
        let marker = fancy_regex::Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
            .expect("the pattern is valid");
        let text = marker.replace_all(&self.text, "${1}with${2}").replace("\r\n", "\n");
        let rendered = environment.render_str(&text, Serde(variables));
        rendered.map_err(|error| {
            Error::input(format!("the chat template in {} failed: {error}", self.path.display()))
        })
    }
}

fn invalid(problem: impl std::fmt::Display) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

/// Python's `json.dumps`, whose spacing models have been trained on.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    struct Spaced;

    impl Formatter for Spaced {
        fn begin_array_value<W: io::Write + ?Sized>(
            &mut self,
            writer: &mut W,
            is_first: bool,
        ) -> io::Result<()> {
            writer.write_all(if is_first { b"" } else { b", " })
        }

        fn begin_object_key<W: io::Write + ?Sized>(
            &mut self,
            writer: &mut W,
            is_first: bool,
        ) -> io::Result<()> {
            self.begin_array_value(writer, is_first)
        }

        fn begin_object_value<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
            writer.write_all(b": ")
        }
    }

    let (indent, mut bytes) = (options.get::<Option<u8>>("indent")?, Vec::new());
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("tojson with ensure_ascii is not supported"));
    }
    options.assert_all_used()?;
    let written = if let Some(width) = indent {
        let spaces = vec![b' '; width.into()];
        let formatter = PrettyFormatter::with_indent(&spaces);
        value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter))
    } else {
        value.serialize(&mut Serializer::with_formatter(&mut bytes, Spaced))
    };
    written.map_err(invalid)?;
    String::from_utf8(bytes).map_err(invalid)
}
