//! Jinja2's filters. One that is not here is refused by name.

mod of_items;
mod of_text;

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, State, Value, filters as builtin};

use super::arguments::{self, bind, expected, is_true, required_string};
use super::case::is_space;
use super::objects::Method;
use super::operators::whole_number;
use super::{Result, json, limits, methods, unsupported};

/// It takes the value before the bar, and the arguments.
type Filter = fn(&mut State, &Value, &[Value]) -> Result<Value>;

const OTHERS: [(&str, Filter); 6] = [
    ("abs", |_, value, _| builtin::abs(value.clone())),
    ("attr", attribute),
    ("float", float),
    ("int", integer),
    ("round", round),
    ("tojson", |_, value, arguments| json::to_json(value, arguments)),
];

pub(super) fn add_to(environment: &mut Environment<'_>) {
    for &(name, filter) in of_items::ALL.iter().chain(of_text::ALL).chain(&OTHERS) {
        let within_limits = move |state: &mut State, value: &Value, rest: Rest<ValueOrKwargs>| {
            let arguments = rest.into_values();
            arguments.iter().chain([value]).try_for_each(|each| limits::read(state, each))?;
            let result = filter(state, value, &arguments)?;
            limits::made(state, result)
        };
        environment.add_filter(name, within_limits);
    }
    // These neither look into a value nor make one.
    for name in ["default", "d"] {
        environment.add_filter(name, default);
    }
    for name in ["length", "count"] {
        environment.add_filter(name, |value: &Value| {
            if value.is_undefined() { Ok(0) } else { builtin::length(value) }
        });
    }
}

/// The arguments all by name, which is the only way that minijinja takes some.
fn by_name<const N: usize>(arguments: &[Value], names: [&str; N]) -> Result<Value> {
    let bound = names.into_iter().zip(bind(arguments, names)?);
    Ok(bound.filter_map(|(name, value)| Some((name, value?))).collect::<Kwargs>().into())
}

fn default(value: Value, arguments: Rest<ValueOrKwargs>) -> Result<Value> {
    let [default, if_false] = bind(&arguments.into_values(), ["default_value", "boolean"])?;
    let is_missing = value.is_undefined() || is_true(&if_false) && !value.is_true();
    Ok(if is_missing { default.unwrap_or("".into()) } else { value })
}

/// Unlike a dot, it never takes a key for an attribute.
fn attribute(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let [name] = bind(arguments, ["name"])?;
    let found = methods::attribute(value, required_string(&name)?)?;
    let is_key = value.kind() == ValueKind::Map && found.downcast_object_ref::<Method>().is_none();
    Ok(if is_key { Value::UNDEFINED } else { found })
}

fn round(state: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let options = by_name(arguments, ["precision", "method"])?;
    // Rounding up or down makes even an integer a float.
    let is_directed = options.get_attr("method")?.as_str().is_some_and(|method| method != "common");
    let number = if is_directed { arguments::float(value)?.into() } else { value.clone() };
    Value::from_function(builtin::round).call(state, &[number, options])
}

fn float(_: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let [default] = bind(arguments, ["default"])?;
    Ok(as_float(value)?.map(Value::from).or(default).unwrap_or(0.0.into()))
}

fn integer(state: &mut State, value: &Value, arguments: &[Value]) -> Result<Value> {
    let [default, base] = bind(arguments, ["default", "base"])?;
    let default = default.unwrap_or(0.into());
    if value.is_integer() {
        return Ok(value.clone());
    }
    let number = as_float(value)?.filter(|number| number.is_finite());
    if number.is_some_and(|number| number.abs() >= i128::MAX as f64) {
        return Err(unsupported("an integer beyond 128 bits"));
    }
    match value.as_str() {
        Some(text) if number.is_some() || base.is_some() => {
            let base = base.unwrap_or(10.into());
            if !base.is_true() {
                return Err(unsupported("int with a base of 0"));
            }
            Value::from_function(builtin::int).call(state, &[numeral(text)?.into(), default, base])
        }
        _ => Ok(number.map_or(default, |number| whole_number(number as i128))),
    }
}

fn as_float(value: &Value) -> Result<Option<f64>> {
    match value.as_str() {
        Some(text) => Ok(numeral(text)?.parse().ok()),
        None if value.is_undefined() => Err(expected("a number or a string", value)),
        None => Ok(arguments::float(value).ok()),
    }
}

/// Python allows space around a number, and underscores between its digits.
fn numeral(text: &str) -> Result<String> {
    let text = text.trim_matches(is_space);
    if !text.is_ascii() && text.chars().all(|c| c.is_numeric() || "+-._".contains(c)) {
        return Err(unsupported("reading a number whose digits are not ASCII"));
    }
    let is_digit = |c: char| c.is_ascii_hexdigit();
    let is_grouped = text
        .match_indices('_')
        .all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit));
    Ok(if is_grouped { text.replace('_', "") } else { text.to_owned() })
}
