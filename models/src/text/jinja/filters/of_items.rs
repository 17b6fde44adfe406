//! The filters of lists, and of whatever else has items.

use minijinja::value::Kwargs;
use minijinja::{State, Value, filters as builtin};

use super::{Filter, by_name};
use crate::text::jinja::arguments::{self, bind, given, items, required};
use crate::text::jinja::objects::{IterableKind, PyIterable};
use crate::text::jinja::print::text;
use crate::text::jinja::{Result, limits, methods, operators};

pub(super) const ALL: &[(&str, Filter)] = &[
    ("batch", |state, value, arguments| {
        grouped(state, builtin::batch, value, bind(arguments, ["linecount", "fill_with"])?)
    }),
    ("dictsort", |_, value, arguments| {
        builtin::dictsort(value, named(arguments, ["case_sensitive", "by", "reverse"])?)
    }),
    ("first", |_, value, _| match PyIterable::kind_of(value) {
        // The rest stays in a generator.
        Some(_) => Ok(value.try_iter()?.next().unwrap_or_default()),
        None if value.is_undefined() => Ok(Value::UNDEFINED),
        None => builtin::first(value),
    }),
    ("groupby", |_, value, arguments| {
        let options = named(arguments, ["attribute", "default", "case_sensitive"])?;
        builtin::groupby(list(value)?, None, options)
    }),
    ("items", |_, value, _| {
        let pairs = if value.is_undefined() { Vec::new() } else { arguments::pairs(value)? };
        Ok(PyIterable::of(IterableKind::Generator, pairs.into_iter().map(methods::pair).collect()))
    }),
    ("join", |state, value, arguments| {
        let [separator, attribute] = bind(arguments, ["d", "attribute"])?;
        let parts = attributes(state, value, &attribute)?;
        Ok(limits::joined(parts.iter().map(text), &text(&separator.unwrap_or_default())?)?.into())
    }),
    ("last", |_, value, _| match value.as_str() {
        Some(_) => builtin::last(value.clone()),
        None => Ok(items(value)?.pop().unwrap_or_default()),
    }),
    ("list", |_, value, _| list(value)),
    ("map", |state, value, arguments| {
        lazily(state, Value::from_function(builtin::map), value, arguments)
    }),
    ("max", |state, value, arguments| builtin::max(state, list(value)?, named(arguments, KEY)?)),
    ("min", |state, value, arguments| builtin::min(state, list(value)?, named(arguments, KEY)?)),
    ("reject", |state, value, arguments| {
        lazily(state, Value::from_function(builtin::reject), value, arguments)
    }),
    ("rejectattr", |state, value, arguments| {
        lazily(state, Value::from_function(builtin::rejectattr), value, arguments)
    }),
    ("reverse", |_, value, _| match value.as_str() {
        Some(_) => builtin::reverse(value),
        None => {
            let reversed: Vec<_> = items(value)?.into_iter().rev().collect();
            let is_list = PyIterable::kind_of(value) == Some(IterableKind::Generator);
            Ok(if is_list {
                reversed.into()
            } else {
                PyIterable::of(IterableKind::Generator, reversed)
            })
        }
    }),
    ("select", |state, value, arguments| {
        lazily(state, Value::from_function(builtin::select), value, arguments)
    }),
    ("selectattr", |state, value, arguments| {
        lazily(state, Value::from_function(builtin::selectattr), value, arguments)
    }),
    ("slice", |state, value, arguments| {
        grouped(state, builtin::slice, value, bind(arguments, ["slices", "fill_with"])?)
    }),
    ("sort", |state, value, arguments| {
        let options = named(arguments, ["reverse", "case_sensitive", "attribute"])?;
        builtin::sort(state, list(value)?, options)
    }),
    ("sum", sum),
    ("unique", |state, value, arguments| {
        generator(&builtin::unique(state, list(value)?, named(arguments, KEY)?)?)
    }),
];

/// The arguments that say what items are compared by.
const KEY: [&str; 2] = ["case_sensitive", "attribute"];

fn named<const N: usize>(arguments: &[Value], names: [&str; N]) -> Result<Kwargs> {
    by_name(arguments, names)?.try_into()
}

fn list(value: &Value) -> Result<Value> {
    items(value).map(Value::from)
}

fn generator(value: &Value) -> Result<Value> {
    Ok(PyIterable::of(IterableKind::Generator, items(value)?))
}

/// Calls one of minijinja's filters that in Jinja2 gives a generator, and takes anything false as
/// having no items.
fn lazily(state: &mut State, filter: Value, value: &Value, arguments: &[Value]) -> Result<Value> {
    let all = if value.is_true() { list(value)? } else { Value::UNDEFINED };
    generator(&filter.call(state, &[&[all], arguments].concat())?)
}

fn grouped(
    state: &State,
    filter: fn(&State, Value, usize, Option<Value>) -> Result<Value>,
    value: &Value,
    [count, fill]: [Option<Value>; 2],
) -> Result<Value> {
    let count = arguments::count(required(&count)?)?;
    limits::check_count(count)?;
    generator(&filter(state, list(value)?, count, given(&fill).cloned())?)
}

/// The items, or this `attribute` of each.
fn attributes(state: &mut State, value: &Value, attribute: &Option<Value>) -> Result<Vec<Value>> {
    let Some(attribute) = given(attribute) else { return items(value) };
    let options = by_name(std::slice::from_ref(attribute), ["attribute"])?;
    items(&state.apply_filter("map", &[value.clone(), options])?)
}

fn sum(state: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let [attribute, start] = bind(arguments, ["attribute", "start"])?;
    let terms = attributes(state, value, &attribute)?;
    terms.iter().try_fold(start.unwrap_or(0.into()), |total, term| {
        limits::read(state, &total)?;
        operators::add(&total, term)
    })
}
