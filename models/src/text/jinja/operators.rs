//! The filters that a [rewritten](super::expressions) template has in place of its operators.

use std::cmp::Ordering;

use minijinja::value::{Rest, Tuple, ValueKind};
use minijinja::{Environment, State, Value};

use super::arguments::{self, expected, float, integer, is_integer, is_number, items};
use super::limits::{self, made};
use super::objects::{IterableKind, Namespace, PassedUndefined, PyIterable};
use super::print::{escaped, text};
use super::{Result, format, invalid, methods, unsupported};

pub(super) fn add_to(environment: &mut Environment<'_>) {
    type Operator = fn(&Value, &Value) -> Result<Value>;
    let operators: [(_, Operator); 4] = [
        ("py.add", add),
        ("py.multiply", multiply),
        ("py.percent", percent),
        ("py.concatenate", |left, right| concatenate(&text(left)?, &text(right)?).map(Value::from)),
    ];
    for (name, operator) in operators {
        environment.add_filter(name, move |state: &State, left: &Value, right: &Value| {
            if left.as_str().is_some() != right.as_str().is_some() {
                // The other may be printed.
                limits::read(state, if left.as_str().is_some() { right } else { left })?;
            }
            made(state, operator(left, right)?)
        });
    }
    environment.add_filter("py.made", made);
    environment.add_filter("py.compare", compare_chain);
    environment.add_filter("py.attribute", methods::attribute);
    environment.add_filter("py.item", item);
    environment.add_filter("py.read", read);
    environment.add_filter("py.iterable", iterable);
    environment.add_filter("py.sliceable", sliceable);
    environment.add_filter("py.assign", assign);
    environment.add_filter("py.detached", detached);
    environment.add_filter("py.passed", |value: Value| {
        if value.is_undefined() { Value::from_object(PassedUndefined) } else { value }
    });
    environment.add_filter("py.received", |value: Value| {
        let was_undefined = value.downcast_object_ref::<PassedUndefined>().is_some();
        if was_undefined { Value::UNDEFINED } else { value }
    });
}

fn mismatch(operator: &str, left: &Value, right: &Value) -> minijinja::Error {
    invalid(format_args!("{operator} cannot take {} and {}", left.kind(), right.kind()))
}

fn concatenate(left: &str, right: &str) -> Result<String> {
    limits::check_size(left.len() + right.len())?;
    Ok([left, right].concat())
}

fn sequence_like(original: &Value, items: Vec<Value>) -> Value {
    if original.is_tuple() { Tuple::from(items).into() } else { items.into() }
}

pub(super) fn add(left: &Value, right: &Value) -> Result<Value> {
    match (left.kind(), right.kind()) {
        // What is added to a string that `safe` has marked is escaped for HTML.
        (ValueKind::String, ValueKind::String) if left.is_safe() || right.is_safe() => {
            concatenate(&escaped(left)?, &escaped(right)?).map(Value::from_safe_string)
        }
        (ValueKind::String, ValueKind::String) => {
            concatenate(&text(left)?, &text(right)?).map(Value::from)
        }
        (ValueKind::Seq, ValueKind::Seq) if left.is_tuple() == right.is_tuple() => {
            Ok(sequence_like(left, [items(left)?, items(right)?].concat()))
        }
        _ => arithmetic("+", [left, right], i128::checked_add, |a, b| a + b),
    }
}

fn multiply(left: &Value, right: &Value) -> Result<Value> {
    let (repeated, times) = if is_integer(right) { (left, right) } else { (right, left) };
    match repeated.kind() {
        ValueKind::String => {
            Ok(limits::repeated(&text(repeated)?, arguments::count(times)?)?.into())
        }
        ValueKind::Seq => {
            let once = items(repeated)?;
            let length = once.len().saturating_mul(arguments::count(times)?);
            limits::check_count(length)?;
            Ok(sequence_like(repeated, once.iter().cycle().take(length).cloned().collect()))
        }
        _ => arithmetic("*", [left, right], i128::checked_mul, |a, b| a * b),
    }
}

fn percent(left: &Value, right: &Value) -> Result<Value> {
    if let Some(pattern) = left.as_str() {
        methods::refuse_if_marked(left, "%")?;
        return Ok(format::percent(pattern, right)?.into());
    }
    if is_number(right) && !right.is_true() {
        return Err(invalid("modulo by zero"));
    }
    // In Python a remainder has the sign of the divisor.
    let of_integers = |a: i128, b| a.checked_rem(b)?.checked_add(b)?.checked_rem(b);
    let of_floats = |a: f64, b: f64| match a % b {
        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest.copysign(b),
    };
    arithmetic("%", [left, right], of_integers, of_floats)
}

fn arithmetic(
    operator: &str,
    [left, right]: [&Value; 2],
    of_integers: fn(i128, i128) -> Option<i128>,
    of_floats: fn(f64, f64) -> f64,
) -> Result<Value> {
    if is_integer(left) && is_integer(right) {
        let result = of_integers(integer(left)?, integer(right)?);
        result.map(whole_number).ok_or_else(|| unsupported("an integer beyond 128 bits"))
    } else if is_number(left) && is_number(right) {
        Ok(of_floats(float(left)?, float(right)?).into())
    } else {
        Err(mismatch(operator, left, right))
    }
}

pub(super) fn whole_number(number: i128) -> Value {
    i64::try_from(number).map_or(number.into(), Value::from)
}

/// `rest` is an operator and its right side, once or more.
fn compare_chain(state: &State, first: &Value, rest: Rest<Value>) -> Result<bool> {
    let mut left = first;
    for [operator, right] in rest.as_chunks().0 {
        if !compare(state, left, arguments::string(operator)?, right)? {
            return Ok(false);
        }
        left = right;
    }
    Ok(true)
}

pub(super) fn compare(state: &State, left: &Value, operator: &str, right: &Value) -> Result<bool> {
    // A comparison stops at the end of the shorter operand, so only that one is charged for.
    if left.kind() == right.kind() {
        let length = |value: &Value| value.as_str().map(str::len).or_else(|| value.len());
        limits::read(state, if length(left) < length(right) { left } else { right })?;
    }
    let order = || order(left, right).ok_or_else(|| mismatch(operator, left, right));
    Ok(match operator {
        "==" => left == right,
        "!=" => left != right,
        "<" => order()?.is_lt(),
        "<=" => order()?.is_le(),
        ">" => order()?.is_gt(),
        ">=" => order()?.is_ge(),
        "in" => contains(state, right, left)?,
        _ => !contains(state, right, left)?,
    })
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    if is_integer(left) && is_integer(right) {
        Some(integer(left).ok()?.cmp(&integer(right).ok()?))
    } else if is_number(left) && is_number(right) {
        float(left).ok()?.partial_cmp(&float(right).ok()?)
    } else {
        let has_order = matches!(left.kind(), ValueKind::String | ValueKind::Seq);
        (has_order && left.kind() == right.kind()).then(|| left.cmp(right))
    }
}

fn contains(state: &State, container: &Value, wanted: &Value) -> Result<bool> {
    if container.kind() == ValueKind::Map {
        limits::read(state, wanted)?;
        return Ok(container.as_object().and_then(|map| map.get_value(wanted)).is_some());
    }
    limits::read(state, container)?;
    match container.as_str() {
        Some(text) => Ok(text.contains(arguments::string(wanted)?)),
        None => Ok(items(container)?.contains(wanted)),
    }
}

/// Charges fuel for hashing or comparing `value`.
fn read(state: &State, value: Value) -> Result<Value> {
    limits::read(state, &value)?;
    Ok(value)
}

fn item(state: &State, container: &Value, subscript: Value) -> Result<Value> {
    limits::read(state, &subscript)?;
    match PyIterable::kind_of(container) {
        Some(IterableKind::Generator | IterableKind::OfDictionary(_)) => {
            return Ok(Value::UNDEFINED);
        }
        Some(IterableKind::Range(..)) => limits::read(state, container)?,
        None => {}
    }
    let found = container.get_item(&subscript)?;
    if container.kind() != ValueKind::Map && is_number(&subscript) && !is_integer(&subscript) {
        return Ok(Value::UNDEFINED);
    }
    match subscript.as_str() {
        Some(name) if found.is_undefined() => methods::attribute(container, name),
        _ => Ok(found),
    }
}

/// Collects a value's items into a list, because `loop.length` works even over a generator.
fn iterable(value: Value) -> Result<Value> {
    if value.kind() == ValueKind::Seq { Ok(value) } else { items(&value).map(Value::from) }
}

fn sliceable(state: &State, value: Value) -> Result<Value> {
    match (value.kind(), PyIterable::kind_of(&value)) {
        (ValueKind::String, _) => {}
        (ValueKind::Seq, _) | (_, Some(IterableKind::Range(..))) => {
            state.consume_fuel(value.len().unwrap_or(0) as u64 / 8)?;
        }
        _ => return Err(expected("a string or a list to slice", &value)),
    }
    Ok(value)
}

/// Sets a namespace's attribute. The result is undefined, so that it prints as nothing.
fn assign(target: &Value, name: Value, value: Value) -> Result<Value> {
    let namespace = target.downcast_object_ref::<Namespace>();
    namespace.ok_or_else(|| expected("a namespace to assign to", target))?.set(name, value)?;
    Ok(Value::UNDEFINED)
}

/// A copy of the attributes of `loop`, which itself holds items that cannot be measured.
fn detached(state: &State, value: Value) -> Result<Value> {
    match arguments::pairs(&value) {
        Ok(attributes) => made(state, Value::from_pairs(attributes)),
        Err(_) => Ok(value),
    }
}
