//! The functions that transformers gives a template.

use std::fmt::Write;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, State, Value};

use super::arguments::{self, Pairs, items};
use super::objects::{IterableKind, Namespace, PyIterable};
use super::{Result, invalid, limits, print};

/// As in Jinja2's sandbox.
const MAX_RANGE: usize = 100_000;
/// A directive may have a width of up to 255.
const MAX_TIME_FORMAT_BYTES: usize = 1000;

pub(super) fn add_to(environment: &mut Environment<'_>) {
    environment.add_function("raise_exception", |message: &Value| -> Result<()> {
        Err(invalid(print::text(message)?))
    });
    environment.add_function("strftime_now", strftime_now);
    environment.add_function("range", range);
    environment.add_function("joiner", minijinja_contrib::globals::joiner);
    environment.add_function("dict", |state: &State, arguments: Rest<ValueOrKwargs>| {
        entries(state, &arguments.into_values()).map(Value::from_pairs)
    });
    environment.add_function("namespace", namespace);
}

/// Python's `datetime.now().strftime`, whose time has no zone.
fn strftime_now(pattern: &str) -> Result<String> {
    if pattern.len() > MAX_TIME_FORMAT_BYTES {
        return Err(invalid(format_args!("a time's format is over {MAX_TIME_FORMAT_BYTES} bytes")));
    }
    let mut for_jiff = String::new();
    let mut rest = pattern;
    while let Some((before, directive)) = rest.split_once('%') {
        let (letter, after) = directive.split_at_checked(1).unwrap_or(("", directive));
        for_jiff += before;
        match letter {
            "z" | "Z" => {}
            "f" => for_jiff += "%6f",
            "c" => for_jiff += "%a %b %e %H:%M:%S %Y",
            "x" => for_jiff += "%m/%d/%y",
            "X" => for_jiff += "%H:%M:%S",
            "r" => for_jiff += "%I:%M:%S %p",
            _ => write!(for_jiff, "%{letter}")?,
        }
        rest = after;
    }
    jiff::fmt::strtime::format(for_jiff + rest, &jiff::Zoned::now()).map_err(invalid)
}

fn range(first: i64, stop: Option<i64>, step: Option<i64>) -> Result<Value> {
    let (start, stop) = stop.map_or((0, first), |stop| (first, stop));
    let step = step.unwrap_or(1);
    if step == 0 {
        return Err(invalid("a range's step cannot be 0"));
    }
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    let within = numbers.take_while(|&number| if step > 0 { number < stop } else { number > stop });
    let numbers: Vec<_> = within.take(MAX_RANGE + 1).map(Value::from).collect();
    if numbers.len() > MAX_RANGE {
        return Err(invalid(format_args!("a range has over {MAX_RANGE} numbers")));
    }
    Ok(PyIterable::of(IterableKind::Range(start, stop, step), numbers))
}

fn namespace(state: &mut State, arguments: Rest<ValueOrKwargs>) -> Result<Value> {
    let namespace = Namespace::create(state);
    for (name, value) in entries(state, &arguments.into_values())? {
        namespace.set(name, value)?;
    }
    Ok(Value::from_dyn_object(namespace))
}

/// The arguments of Python's `dict`: a dictionary or a list of pairs, and then named values.
fn entries(state: &State, arguments: &[Value]) -> Result<Pairs> {
    let (by_position, by_name) = arguments::split(arguments)?;
    let mut entries = Vec::new();
    for source in by_position {
        limits::read(state, source)?;
        if source.kind() == ValueKind::Map {
            entries.extend(arguments::pairs(source)?);
            continue;
        }
        for pair in items(source)? {
            let pair = <[Value; 2]>::try_from(items(&pair)?);
            entries.push(pair.map_err(|_| invalid("expected pairs of a key and a value"))?.into());
        }
    }
    entries.extend(by_name);
    Ok(entries)
}
