//! Messages and conversations, and their form in JSON.

use serde_json::{Map, Value, json};

/// The keys under which a message's reasoning may come, in transformers' order of preference.
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// One turn of a conversation.
///
/// One that was read from a file keeps its other keys, such as `tool_calls`, for the chat template.
/// Comparing messages looks only at their role and content.
#[derive(Clone, Debug, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Such as `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
    /// All its keys, in their original order, since a template may print them. The role and content
    /// are null placeholders here, except for content that is given in parts. `None` for the usual
    /// message, which has only a role and then content.
    fields: Option<Box<Map<String, Value>>>,
}

/// An example in a [`Dataset`](crate::Dataset), or one [read](Self::read) alone.
///
/// It keeps its `tools`, `documents` and `chat_template_kwargs` for
/// [`Tokenizer::encode_conversation`](crate::Tokenizer::encode_conversation).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Conversation {
    /// One or more.
    pub messages: Vec<Message>,
    /// The line of its file on which it starts, counted from 1.
    pub line: usize,
    pub(super) extras: Extras,
}

/// What a conversation has beside its messages.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Extras {
    /// For the chat template.
    pub(super) variables: Map<String, Value>,
    /// Such as a dataset's `id`.
    pub(super) unused_keys: Vec<String>,
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.role == other.role && self.content == other.content
    }
}

impl Message {
    /// A message with only a role and its content.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), fields: None }
    }

    /// As [`new`](Self::new), but a template sees the content as a list of one part.
    pub(super) fn in_parts(role: &str, content: &str) -> Self {
        let parts = json!([{"type": "text", "text": content}]);
        let fields = [("role".to_owned(), Value::Null), ("content".to_owned(), parts)];
        Self { fields: Some(Box::new(Map::from_iter(fields))), ..Self::new(role, content) }
    }

    fn from_json(message: Value) -> Result<Self, String> {
        let missing = |key| format!(r#"expected text as its "{key}""#);
        let Value::Object(mut fields) = message else { return Err(missing("role")) };
        // As in transformers, a null is as good as no key.
        fields.retain(|_, value| !value.is_null());

        // Templates know only the lower-case roles, and most would silently pass any other through.
        let role = fields.get_mut("role").map(Value::take);
        let role = role.and_then(|role| Some(role.as_str()?.trim().to_lowercase()));
        let role = role.filter(|role| !role.is_empty()).ok_or_else(|| missing("role"))?;

        let mut substitutes = REASONING_KEYS.iter().chain(&["tool_calls", "function_call"]);
        let content = match fields.get_mut("content").map(Value::take) {
            Some(content) => text_of(content),
            None => substitutes.any(|&key| fields.contains_key(key)).then(String::new),
        };
        let content = content.ok_or_else(|| missing("content"))?;
        let is_plain = fields.keys().eq(["role", "content"]);
        Ok(Self { role, content, fields: (!is_plain).then(|| Box::new(with_reasoning(fields))) })
    }

    /// Whether a reply counts in the loss. In OpenAI's and Mistral's datasets, a `weight` of 0 makes
    /// it context only.
    pub(super) fn is_trained_on(&self) -> Result<bool, String> {
        let Some(weight) = self.fields.as_ref().and_then(|fields| fields.get("weight")) else {
            return Ok(true);
        };
        match weight.as_f64() {
            Some(0.0) => Ok(false),
            Some(1.0) => Ok(true),
            _ => Err(format!(r#"expected 0 or 1 as its "weight", got {weight}"#)),
        }
    }

    /// What a chat template sees.
    pub(super) fn to_json(&self) -> Value {
        let mut fields = self.fields.as_deref().cloned().unwrap_or_default();
        let has_content = fields.is_empty() || fields.contains_key("content");
        fields.insert("role".to_owned(), self.role.as_str().into());
        let is_in_parts = fields.get("content").is_some_and(Value::is_array);
        if (has_content || !self.content.is_empty()) && !is_in_parts {
            fields.insert("content".to_owned(), self.content.as_str().into());
        }
        fields.into()
    }
}

/// Content is a string, or a list of parts as in OpenAI's format.
fn text_of(content: Value) -> Option<String> {
    match content {
        Value::String(text) => Some(text),
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        _ => None,
    }
}

/// Transformers copies any reasoning to the two keys that templates read.
fn with_reasoning(fields: Map<String, Value>) -> Map<String, Value> {
    let Some(reasoning) = REASONING_KEYS.iter().find_map(|&key| fields.get(key)).cloned() else {
        return fields;
    };
    let first = ("thinking".to_owned(), reasoning.clone());
    let last = ("reasoning_content".to_owned(), reasoning);
    [first].into_iter().chain(fields).chain([last]).collect()
}

impl Conversation {
    pub(super) fn from_json(conversation: Value, line: usize) -> Result<Self, String> {
        let mut messages = Vec::new();
        let mut extras = Extras::default();
        let fields = if let Value::Object(fields) = conversation { fields } else { Map::new() };
        for (key, value) in fields {
            match (key.as_str(), value) {
                (_, Value::Null) => {}
                ("messages", Value::Array(all)) => messages = all,
                ("tools" | "documents", value) => _ = extras.variables.insert(key, decoded(value)),
                ("chat_template_kwargs", value) => match decoded(value) {
                    Value::Object(variables) => extras.variables.extend(variables),
                    _ => return Err(r#"expected an object as its "chat_template_kwargs""#.into()),
                },
                // These ask for what is done anyway.
                ("add_generation_prompt", Value::Bool(true)) => {}
                ("continue_final_message", Value::Bool(false)) => {}
                _ => extras.unused_keys.push(key),
            }
        }
        if messages.is_empty() {
            return Err(r#"expected an object whose "messages" is a list of one or more"#.into());
        }
        let messages = (1..).zip(messages).map(|(number, message)| {
            Message::from_json(message).map_err(|problem| format!("message {number}: {problem}"))
        });
        Ok(Self { messages: messages.collect::<Result<_, _>>()?, line, extras })
    }
}

/// Parses a string that holds JSON, which is how tabular datasets store nested values.
fn decoded(value: Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}
