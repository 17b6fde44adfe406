//! The filters of text. Each takes any value as the text that it prints as.

use minijinja::value::Tuple;
use minijinja::{State, Value, filters as builtin};

use super::Filter;
use crate::text::jinja::arguments::{self, at_most, bind, given, is_true, required};
use crate::text::jinja::json::indentation;
use crate::text::jinja::limits::append;
use crate::text::jinja::methods::marked_like;
use crate::text::jinja::print::{escaped, repr, text};
use crate::text::jinja::{Result, format, strings, unsupported};

pub(super) const ALL: &[(&str, Filter)] = &[
    ("capitalize", |state, value, arguments| method(state, value, "capitalize", arguments)),
    ("center", |state, value, arguments| {
        let [width] = bind(arguments, ["width"])?;
        method(state, value, "center", &[width.unwrap_or(80.into())])
    }),
    ("e", escape),
    ("escape", escape),
    ("forceescape", |state, value, arguments| escape(state, &text(value)?.into(), arguments)),
    ("format", percent),
    ("indent", indent),
    ("lower", |state, value, arguments| method(state, value, "lower", arguments)),
    ("pprint", pretty),
    ("replace", |_, value, arguments| {
        let [old, new, most] = bind(arguments, ["old", "new", "count"])?;
        let [old, new] = [text(required(&old)?)?, text(required(&new)?)?];
        strings::replace(&text(value)?, &old, &new, at_most(&most)?)
    }),
    ("safe", |_, value, _| Ok(Value::from_safe_string(text(value)?.into_owned()))),
    ("string", |_, value, _| Ok(marked_like(value, text(value)?.into()))),
    ("title", |_, value, _| Ok(builtin::title(text(value)?).into())),
    ("trim", |state, value, arguments| method(state, value, "strip", arguments)),
    ("truncate", truncate),
    ("upper", |state, value, arguments| method(state, value, "upper", arguments)),
    ("wordcount", |_, value, _| {
        let text = text(value)?;
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        Ok(words.filter(|word| !word.is_empty()).count().into())
    }),
];

fn method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value> {
    Ok(marked_like(value, strings::call(state, &text(value)?, name, arguments)?))
}

fn escape(_: &mut State, value: &Value, _: &[Value]) -> Result<Value> {
    escaped(value).map(Value::from_safe_string)
}

fn percent(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let (by_position, by_name) = arguments::split(arguments)?;
    let values = if by_name.is_empty() {
        Tuple::from(by_position.to_vec()).into()
    } else {
        Value::from_pairs(by_name)
    };
    Ok(format::percent(&text(value)?, &values)?.into())
}

fn indent(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let [width, first, blank] = bind(arguments, ["width", "first", "blank"])?;
    let indentation = indentation(&width.unwrap_or(4.into()))?;
    // The added newline keeps a last line that is empty.
    let whole = format!("{}\n", arguments::string(value)?);
    let mut indented = String::new();
    for (index, (_, line)) in strings::lines(&whole).enumerate() {
        append(&mut indented, if index == 0 { "" } else { "\n" })?;
        let is_indented =
            if index == 0 { is_true(&first) } else { is_true(&blank) || !line.is_empty() };
        if is_indented {
            append(&mut indented, &indentation)?;
        }
        append(&mut indented, line)?;
    }
    Ok(marked_like(value, indented.into()))
}

/// Python sorts a dictionary's keys, and breaks long lines.
fn pretty(_: &mut State, value: &Value, _: &[Value]) -> Result<Value> {
    let line = repr(value)?;
    if line.chars().count() > 80 || value.as_object().is_some() && line.contains('{') {
        return Err(unsupported("pprint of a dictionary or of over 80 characters"));
    }
    Ok(line.into())
}

fn truncate(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let [length, cuts_words, end, leeway] =
        bind(arguments, ["length", "killwords", "end", "leeway"])?;
    let length = length.as_ref().map_or(Ok(255), arguments::count)?;
    let leeway = given(&leeway).map_or(Ok(5), arguments::count)?;
    let end = end.as_ref().map_or(Ok("..."), arguments::string)?;
    let whole = arguments::string(value)?;
    if whole.chars().count() <= length.saturating_add(leeway) {
        return Ok(value.clone());
    }
    let start: String = whole.chars().take(length.saturating_sub(end.chars().count())).collect();
    let words = start.rsplit_once(' ').filter(|_| !is_true(&cuts_words));
    Ok([words.map_or(&*start, |(words, _)| words), end].concat().into())
}
