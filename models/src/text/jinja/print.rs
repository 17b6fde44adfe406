//! Values as Python's `str` and `repr` write them.

use std::borrow::Cow;
use std::sync::LazyLock;

use fancy_regex::Regex;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::arguments::{self, Pairs};
use super::limits::{self, append};
use super::objects::{IterableKind, Method, Namespace, PyIterable};
use super::{Result, invalid, unsupported};

/// Python's `str`.
pub(super) fn text(value: &Value) -> Result<Cow<'_, str>> {
    match value.as_str() {
        Some(text) => Ok(text.into()),
        None if value.is_undefined() => Ok("".into()),
        None => repr(value).map(Cow::from),
    }
}

/// As [`text`], escaped for HTML unless it is marked as safe.
pub(super) fn escaped(value: &Value) -> Result<String> {
    let mut text = text(value)?.into_owned();
    if !value.is_safe() {
        for (special, entity) in
            [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")]
        {
            text = text.replace(special, entity);
        }
    }
    limits::check_size(text.len())?;
    Ok(text)
}

pub(super) fn repr(value: &Value) -> Result<String> {
    let mut printer = Printer { text: String::new(), is_in_namespace: false };
    printer.value(value)?;
    Ok(printer.text)
}

struct Printer {
    text: String,
    is_in_namespace: bool,
}

impl Printer {
    fn value(&mut self, value: &Value) -> Result<()> {
        if let Some(namespace) = value.downcast_object_ref::<Namespace>() {
            return self.namespace(namespace);
        }
        if let Some(method) = value.downcast_object_ref::<Method>() {
            // Python prints its address.
            return Err(unsupported(format_args!("printing the method {}", method.name)));
        }
        match (value.kind(), PyIterable::kind_of(value)) {
            (_, Some(IterableKind::Generator)) => Err(unsupported("printing a generator")),
            (_, Some(IterableKind::Range(start, stop, 1))) => {
                self.write(&format!("range({start}, {stop})"))
            }
            (_, Some(IterableKind::Range(start, stop, step))) => {
                self.write(&format!("range({start}, {stop}, {step})"))
            }
            (_, Some(IterableKind::OfDictionary(name))) => {
                self.list(&format!("{name}(["), value, "])")
            }
            (ValueKind::Seq, _) if value.is_tuple() || is_group(value) => {
                self.list("(", value, if value.len() == Some(1) { ",)" } else { ")" })
            }
            (ValueKind::Seq | ValueKind::Iterable, _) => self.list("[", value, "]"),
            (ValueKind::Map, _) => self.dictionary(arguments::pairs(value)?),
            (ValueKind::String, _) if value.is_safe() => {
                self.write(&format!("Markup({})", string(&text(value)?)))
            }
            (ValueKind::String, _) => self.write(&string(&text(value)?)),
            (ValueKind::Number, _) if !value.is_integer() => {
                self.write(&float(arguments::float(value)?))
            }
            (ValueKind::Number | ValueKind::Bool | ValueKind::None, _) => {
                self.write(&value.to_string())
            }
            (ValueKind::Undefined, _) => self.write("Undefined"),
            _ => Err(unsupported("printing a function")),
        }
    }

    fn namespace(&mut self, namespace: &Namespace) -> Result<()> {
        if self.is_in_namespace {
            return Err(invalid("a namespace that holds itself or another cannot be printed"));
        }
        self.is_in_namespace = true;
        self.write("<Namespace ")?;
        self.dictionary(namespace.attributes())?;
        self.is_in_namespace = false;
        self.write(">")
    }

    fn list(&mut self, opening: &str, list: &Value, closing: &str) -> Result<()> {
        self.write(opening)?;
        for (index, item) in list.try_iter()?.enumerate() {
            self.write(if index == 0 { "" } else { ", " })?;
            self.value(&item)?;
        }
        self.write(closing)
    }

    fn dictionary(&mut self, pairs: Pairs) -> Result<()> {
        self.write("{")?;
        for (index, (key, item)) in pairs.iter().enumerate() {
            self.write(if index == 0 { "" } else { ", " })?;
            self.value(key)?;
            self.write(": ")?;
            self.value(item)?;
        }
        self.write("}")
    }

    fn write(&mut self, more: &str) -> Result<()> {
        append(&mut self.text, more)
    }
}

/// What `groupby` gives is a tuple in Jinja2.
fn is_group(value: &Value) -> bool {
    value.get_attr("list").is_ok_and(|list| !list.is_undefined())
}

fn string(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut literal = String::from(quote);
    for character in text.chars() {
        match character {
            '\\' | '\n' | '\r' | '\t' => literal.extend(character.escape_default()),
            same if same == quote => literal.extend(['\\', quote]),
            plain if is_printable(plain) => literal.push(plain),
            other => literal += &by_number(other),
        }
    }
    literal.push(quote);
    literal
}

pub(super) fn is_printable(character: char) -> bool {
    static UNPRINTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{C}\p{Z}]").expect("the pattern is valid"));
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    !UNPRINTABLE.is_match(character.encode_utf8(&mut [0; 4])).unwrap_or(false)
}

fn by_number(character: char) -> String {
    match u32::from(character) {
        number @ ..=0xff => format!(r"\x{number:02x}"),
        number @ ..=0xffff => format!(r"\u{number:04x}"),
        number => format!(r"\U{number:08x}"),
    }
}

/// Rust picks the same digits, and an exponent for the same numbers, but writes it another way.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    let (sign, size) = exponent.strip_prefix('-').map_or(('+', exponent), |size| ('-', size));
    format!("{digits}e{sign}{size:0>2}")
}
