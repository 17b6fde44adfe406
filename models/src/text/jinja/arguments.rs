//! Taking values as Python's functions take them.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Result, invalid, limits};

/// The arguments of a call, by position or by name.
pub(super) fn bind<const N: usize>(
    arguments: &[Value],
    names: [&str; N],
) -> Result<[Option<Value>; N]> {
    let (by_position, by_name) = split(arguments)?;
    if by_position.len() > N {
        return Err(invalid(format!("expected at most {N} arguments, got {}", by_position.len())));
    }
    let mut bound = std::array::from_fn(|index| by_position.get(index).cloned());
    for (name, value) in by_name {
        let index = names.iter().position(|&known| name.as_str() == Some(known));
        let index = index.filter(|&index| index >= by_position.len());
        bound[index.ok_or_else(|| invalid(format!("unexpected argument {name}")))?] = Some(value);
    }
    Ok(bound)
}

/// The keys of a dictionary, or the names of arguments, each with its value.
pub(super) type Pairs = Vec<(Value, Value)>;

/// The arguments that are given by position, and those that are given by name.
pub(super) fn split(arguments: &[Value]) -> Result<(&[Value], Pairs)> {
    match arguments.split_last() {
        Some((last, rest)) if last.is_kwargs() => Ok((rest, pairs(last)?)),
        _ => Ok((arguments, Vec::new())),
    }
}

pub(super) fn expected(what: &str, value: &Value) -> minijinja::Error {
    invalid(format_args!("expected {what}, got {}", value.kind()))
}

/// An argument for which Python's default is `None`.
pub(super) fn given(argument: &Option<Value>) -> Option<&Value> {
    argument.as_ref().filter(|value| !value.is_none())
}

pub(super) fn required(argument: &Option<Value>) -> Result<&Value> {
    argument.as_ref().ok_or_else(|| minijinja::ErrorKind::MissingArgument.into())
}

pub(super) fn is_true(argument: &Option<Value>) -> bool {
    argument.as_ref().is_some_and(Value::is_true)
}

pub(super) fn string(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| expected("a string", value))
}

pub(super) fn required_string(argument: &Option<Value>) -> Result<&str> {
    string(required(argument)?)
}

pub(super) fn is_integer(value: &Value) -> bool {
    value.is_integer() || value.kind() == ValueKind::Bool
}

pub(super) fn is_number(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
}

pub(super) fn integer(value: &Value) -> Result<i128> {
    if is_integer(value) { value.clone().try_into() } else { Err(expected("an integer", value)) }
}

pub(super) fn float(value: &Value) -> Result<f64> {
    if is_integer(value) { Ok(integer(value)? as f64) } else { value.clone().try_into() }
}

/// A count or a width, which means 0 if it is negative.
pub(super) fn count(value: &Value) -> Result<usize> {
    Ok(integer(value)?.max(0).try_into().unwrap_or(usize::MAX))
}

/// The most times that something is to be done. Negative means no limit.
pub(super) fn at_most(argument: &Option<Value>) -> Result<usize> {
    Ok(given(argument).map_or(Ok(-1), integer)?.try_into().unwrap_or(usize::MAX))
}

pub(super) fn is_iterable(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
}

pub(super) fn items(value: &Value) -> Result<Vec<Value>> {
    if !is_iterable(value) {
        return Err(invalid(format_args!("{} is not iterable", value.kind())));
    }
    limits::check_count(value.len().unwrap_or(0))?;
    limits::collect(value.try_iter()?)
}

pub(super) fn pairs(value: &Value) -> Result<Pairs> {
    let pairs = value.as_object().filter(|_| value.kind() == ValueKind::Map);
    let pairs = pairs.and_then(|object| object.try_iter_pairs());
    Ok(pairs.ok_or_else(|| expected("a mapping", value))?.collect())
}
