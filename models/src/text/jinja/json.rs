//! `tojson`, which transformers makes Python's `json.dumps`.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::arguments::{self, bind, expected, given, is_true, items, string};
use super::expressions::quoted;
use super::limits::{self, append};
use super::{Result, invalid, print};

pub(super) fn to_json(value: &Value, arguments: &[Value]) -> Result<Value> {
    let [ensure_ascii, indent, separators, sort_keys] =
        bind(arguments, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let indent = given(&indent).map(indentation).transpose()?;
    let [between_items, after_key] = match given(&separators).map(items).transpose()?.as_deref() {
        Some([first, second]) => [string(first)?, string(second)?].map(str::to_owned),
        Some(_) => return Err(invalid("expected two separators")),
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned),
    };
    let style = Style {
        indent,
        between_items,
        after_key,
        is_ascii: is_true(&ensure_ascii),
        sorts_keys: is_true(&sort_keys),
    };
    let mut text = String::new();
    style.write(&mut text, value, 0)?;
    Ok(text.into())
}

/// An indentation is a string, or a number of spaces.
pub(super) fn indentation(value: &Value) -> Result<String> {
    match value.as_str() {
        Some(text) => Ok(text.to_owned()),
        None => limits::repeated(" ", arguments::count(value)?),
    }
}

struct Style {
    indent: Option<String>,
    between_items: String,
    after_key: String,
    is_ascii: bool,
    sorts_keys: bool,
}

impl Style {
    fn write(&self, text: &mut String, value: &Value, depth: usize) -> Result<()> {
        let (opening, entries, closing): (_, Vec<_>, _) = match value.kind() {
            ValueKind::Seq => ("[", value.try_iter()?.map(|item| (None, item)).collect(), "]"),
            ValueKind::Map => {
                let mut pairs = arguments::pairs(value)?;
                if self.sorts_keys {
                    pairs.sort_by(|a, b| a.0.cmp(&b.0));
                }
                ("{", pairs.into_iter().map(|(key, item)| (Some(key), item)).collect(), "}")
            }
            ValueKind::String => return append(text, &self.string(string(value)?)),
            _ => return append(text, &scalar(value)?),
        };
        append(text, opening)?;
        for (index, (key, item)) in entries.iter().enumerate() {
            append(text, if index == 0 { "" } else { &self.between_items })?;
            self.start_line(text, depth + 1)?;
            if let Some(key) = key {
                let key = key.as_str().map_or_else(|| scalar(key), |key| Ok(key.to_owned()))?;
                append(text, &self.string(&key))?;
                append(text, &self.after_key)?;
            }
            self.write(text, item, depth + 1)?;
        }
        if !entries.is_empty() {
            self.start_line(text, depth)?;
        }
        append(text, closing)
    }

    fn start_line(&self, text: &mut String, depth: usize) -> Result<()> {
        let Some(indent) = &self.indent else { return Ok(()) };
        append(text, "\n")?;
        (0..depth).try_for_each(|_| append(text, indent))
    }

    fn string(&self, text: &str) -> String {
        let literal = quoted(text);
        if !self.is_ascii {
            return literal;
        }
        let mut ascii = String::new();
        for unit in literal.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..=b'~') => ascii.push(byte.into()),
                _ => ascii += &format!(r"\u{unit:04x}"),
            }
        }
        ascii
    }
}

fn scalar(value: &Value) -> Result<String> {
    match value.kind() {
        ValueKind::None => Ok("null".to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number => {
            Ok(print::repr(value)?.replace("nan", "NaN").replace("inf", "Infinity"))
        }
        _ => Err(expected("a value that JSON can hold", value)),
    }
}
