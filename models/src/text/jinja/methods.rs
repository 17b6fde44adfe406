//! Finding and calling the methods of Python's strings, lists and dictionaries.

use minijinja::value::{Tuple, ValueKind};
use minijinja::{ErrorKind, State, Value};

use super::arguments::{bind, items, pairs, required};
use super::objects::{IterableKind, Method, PyIterable};
use super::{Result, invalid, limits, strings, unsupported};

const OF_STRINGS: &str = "capitalize casefold center count encode endswith expandtabs find format \
    format_map index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric \
    isprintable isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix \
    removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith \
    strip swapcase title translate upper zfill";
const OF_LISTS: &str = "copy count index";
const OF_DICTIONARIES: &str = "copy fromkeys get items keys values";
/// The sandbox of transformers hides the methods that would change a dictionary.
const HIDDEN: &str = "clear pop popitem setdefault update";

fn has(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

pub(super) fn is_method_name(name: &str) -> bool {
    [OF_STRINGS, OF_LISTS, OF_DICTIONARIES, HIDDEN].iter().any(|names| has(names, name))
}

/// `value.name`, for which Jinja2 takes a method before a key.
pub(super) fn attribute(value: &Value, name: &str) -> Result<Value> {
    let methods = match value.kind() {
        ValueKind::Map if has(HIDDEN, name) => return Ok(Value::UNDEFINED),
        ValueKind::Map => OF_DICTIONARIES,
        ValueKind::String => OF_STRINGS,
        ValueKind::Seq => OF_LISTS,
        _ => return value.get_attr(name),
    };
    if has(methods, name) {
        return Ok(Value::from_object(Method { receiver: value.clone(), name: name.to_owned() }));
    }
    value.get_attr(name)
}

pub(super) fn call(state: &mut State, value: &Value, name: &str, all: &[Value]) -> Result<Value> {
    if (value.kind(), name) == (ValueKind::Map, "get") {
        let [key, default] = bind(all, ["key", "default"])?;
        let key = required(&key)?;
        limits::read(state, key)?;
        let found = value.as_object().and_then(|map| map.get_value(key));
        return Ok(found.or(default).unwrap_or(().into()));
    }
    all.iter().chain([value]).try_for_each(|each| limits::read(state, each))?;
    if let Some(text) = value.as_str() {
        if has("format format_map join replace", name) {
            refuse_if_marked(value, name)?;
        }
        return Ok(marked_like(value, strings::call(state, text, name, all)?));
    }
    match (value.kind(), name) {
        (ValueKind::Map | ValueKind::Seq, "copy") => Ok(value.clone()),
        (ValueKind::Map, "keys") => view("dict_keys", value, |(key, _)| key),
        (ValueKind::Map, "values") => view("dict_values", value, |(_, item)| item),
        (ValueKind::Map, "items") => view("dict_items", value, pair),
        (ValueKind::Seq, "count") => {
            minijinja_contrib::pycompat::unknown_method_callback(state, value, name, all)
        }
        (ValueKind::Seq, "index") => {
            let [wanted] = bind(all, ["value"])?;
            let wanted = required(&wanted)?;
            let position = items(value)?.iter().position(|item| item == wanted);
            position.map(Value::from).ok_or_else(|| invalid("index found no such item"))
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

/// A string that is derived from one marked by `safe` is marked too, as with Jinja2's `Markup`.
pub(super) fn marked_like(original: &Value, result: Value) -> Value {
    match result.as_str() {
        Some(text) if original.is_safe() => Value::from_safe_string(text.to_owned()),
        _ => result,
    }
}

/// A marked string would escape what `operation` puts into it.
pub(super) fn refuse_if_marked(value: &Value, operation: &str) -> Result<()> {
    if value.is_safe() {
        return Err(unsupported(format_args!("{operation} on a string from safe or escape")));
    }
    Ok(())
}

pub(super) fn pair((key, item): (Value, Value)) -> Value {
    Tuple::from([key, item]).into()
}

fn view(name: &'static str, map: &Value, part: fn((Value, Value)) -> Value) -> Result<Value> {
    Ok(PyIterable::of(
        IterableKind::OfDictionary(name),
        pairs(map)?.into_iter().map(part).collect(),
    ))
}
