//! `%` and `str.format`.
//!
//! minijinja formats a field at a time, so that widths and the whole text can be limited, and so
//! that anything but a number is printed as Python prints it.

use std::sync::LazyLock;

use fancy_regex::{Captures, Regex};
use minijinja::Value;
use minijinja::formatting::{FormatStyle, format};
use minijinja::value::ValueKind;

use super::arguments::{self, expected, items};
use super::limits::{self, append};
use super::operators::whole_number;
use super::print::{repr, text};
use super::{Result, invalid, unsupported};

/// A field may print as nothing, and still take time.
const MAX_FIELDS: usize = 1000;

static PERCENT_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%(?:\((?<key>[^)]*)\))?(?<options>[-+ #0-9.]*)(?<type>(?s:.)?)")
        .expect("the pattern is valid")
});
static BRACE_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{|\}\}|\{(?<key>[^{}!:]*)(?:!(?<type>[rs]))?(?::(?<options>[^{}]*))?\}|[{}]")
        .expect("the pattern is valid")
});

pub(super) fn percent(pattern: &str, right: &Value) -> Result<String> {
    let values = if right.is_tuple() { items(right)? } else { vec![right.clone()] };
    let mut values = values.into_iter();
    let filled = fill(pattern, &PERCENT_FIELD, |field| {
        let [key, options, kind] = parts(field);
        if kind == "%" {
            return Ok("%".to_owned());
        }
        let value = match key {
            "" => values.next().ok_or_else(|| invalid("too few values for a format"))?,
            key => named(right, key)?,
        };
        let (kind, value) = match kind {
            "s" => ("s", text(&value)?.into()),
            "r" => ("s", repr(&value)?.into()),
            "d" | "i" | "u" if value.is_integer() => ("d", value),
            "d" | "i" | "u" => ("d", whole_number(arguments::float(&value)? as i128)),
            "c" => ("c", value),
            "x" | "X" | "o" | "e" | "E" | "f" | "F" | "g" | "G" => (kind, number(value)?),
            other => return Err(unsupported(format_args!("the format %{other}"))),
        };
        one_field(FormatStyle::Printf, &format!("%{options}{kind}"), value)
    })?;
    let may_go_unused =
        !right.is_tuple() && matches!(right.kind(), ValueKind::Map | ValueKind::Seq);
    if values.next().is_some() && !may_go_unused {
        return Err(invalid("too many values for a format"));
    }
    Ok(filled)
}

pub(super) fn braces(pattern: &str, by_position: &[Value], by_name: &Value) -> Result<String> {
    let mut positions = 0..;
    fill(pattern, &BRACE_FIELD, |field| {
        match &field[0] {
            doubled @ ("{{" | "}}") => return Ok(doubled[1..].to_owned()),
            "{" | "}" => return Err(unsupported("a single or nested brace in a format")),
            _ => {}
        }
        let [key, options, conversion] = parts(field);
        let mut path = key.split(['.', '[']).map(|step| step.trim_end_matches(']'));
        let first = path.next().unwrap_or_default();
        let position = if first.is_empty() { positions.next() } else { first.parse().ok() };
        let mut value = match position.map(|position: usize| by_position.get(position)) {
            Some(value) => value.ok_or_else(|| invalid("too few values for a format"))?.clone(),
            None => named(by_name, first)?,
        };
        for step in path {
            value = value.get_item(&step.parse::<i64>().map_or(step.into(), Value::from))?;
        }
        let value = match (conversion, options) {
            ("r", _) => repr(&value)?.into(),
            ("s", _) | (_, "") => text(&value)?.into(),
            _ if value.as_str().is_some() => value,
            _ => number(value)?,
        };
        one_field(FormatStyle::StrFormat, &format!("{{:{options}}}"), value)
    })
}

fn one_field(style: FormatStyle, field: &str, value: Value) -> Result<String> {
    let Some(text) = value.as_str().filter(|text| !text.is_ascii()) else {
        return format(style, field, &[value]);
    };
    // minijinja pads to a number of bytes, so it is given a placeholder byte for each character.
    let padded = format(style, field, &["\0".repeat(text.chars().count()).into()])?;
    let mut characters = text.chars();
    Ok(padded.chars().filter_map(|c| if c == '\0' { characters.next() } else { Some(c) }).collect())
}

fn fill(
    pattern: &str,
    fields: &Regex,
    mut formatted: impl FnMut(&Captures<'_>) -> Result<String>,
) -> Result<String> {
    let mut filled = String::new();
    let mut copied = 0;
    for (count, field) in fields.captures_iter(pattern).enumerate() {
        if count == MAX_FIELDS {
            return Err(invalid(format_args!("a format has over {MAX_FIELDS} fields")));
        }
        let field = field.map_err(invalid)?;
        let [_, options, _] = parts(&field);
        for width in options.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()) {
            limits::check_size(width.parse().unwrap_or(usize::MAX))?;
        }
        let whole = field.get(0).expect("group 0 is the match").range();
        append(&mut filled, &pattern[copied..whole.start])?;
        append(&mut filled, &formatted(&field)?)?;
        copied = whole.end;
    }
    Ok(filled + &pattern[copied..])
}

fn parts<'a>(field: &Captures<'a>) -> [&'a str; 3] {
    ["key", "options", "type"].map(|name| field.name(name).map_or("", |part| part.as_str()))
}

fn named(values: &Value, name: &str) -> Result<Value> {
    let value = values.as_object().and_then(|map| map.get_value(&name.into()));
    value.ok_or_else(|| invalid(format_args!("a format has no value for {name}")))
}

fn number(value: Value) -> Result<Value> {
    match value.kind() {
        ValueKind::Number => Ok(value),
        ValueKind::Bool => Ok(u8::from(value.is_true()).into()),
        _ => Err(expected("a number", &value)),
    }
}
