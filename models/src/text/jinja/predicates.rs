//! Jinja2's tests: what follows `is`.

use minijinja::value::ValueKind;
use minijinja::{Environment, State, Value, tests as builtin};

use super::arguments::{self, is_iterable, is_number};
use super::objects::{IterableKind, Namespace, PyIterable};
use super::operators::compare;
use super::{Result, limits, methods, print};

pub(super) fn add_to(environment: &mut Environment<'_>) {
    type OfType = fn(&Value) -> bool;
    let of_types: [(_, OfType); 15] = [
        ("defined", builtin::is_defined),
        ("undefined", builtin::is_undefined),
        ("none", builtin::is_none),
        ("boolean", builtin::is_boolean),
        ("true", builtin::is_true),
        ("false", builtin::is_false),
        ("integer", builtin::is_integer),
        ("float", builtin::is_float),
        ("string", builtin::is_string),
        ("escaped", builtin::is_safe),
        ("mapping", |value| builtin::is_mapping(value) && !is_macro(value)),
        ("number", is_number),
        ("iterable", |value| is_iterable(value) && !is_macro(value)),
        ("sequence", is_sequence),
        ("callable", is_callable),
    ];
    for (name, test) in of_types {
        environment.add_test(name, test);
    }
    for (operator, names) in [
        ("==", "== eq equalto"),
        ("!=", "!= ne"),
        ("<", "< lt lessthan"),
        ("<=", "<= le"),
        (">", "> gt greaterthan"),
        (">=", ">= ge"),
        ("in", "in"),
    ] {
        for name in names.split(' ') {
            environment.add_test(name, move |state: &State, left: &Value, right: &Value| {
                compare(state, left, operator, right)
            });
        }
    }
    for (name, method) in [("lower", "islower"), ("upper", "isupper")] {
        environment.add_test(name, move |state: &mut State, value: &Value| -> Result<bool> {
            Ok(methods::call(state, &print::text(value)?.into(), method, &[])?.is_true())
        });
    }
    for (name, remainder) in [("even", 0.0), ("odd", 1.0)] {
        environment.add_test(name, move |value: &Value| -> Result<bool> {
            Ok(arguments::float(value)?.rem_euclid(2.0) == remainder)
        });
    }
    environment.add_test("divisibleby", builtin::is_divisibleby);
    environment.add_test("sameas", |state: &State, left: &Value, right: &Value| {
        limits::read(state, right).map(|()| builtin::is_sameas(left, right))
    });
    environment.add_test("filter", builtin::is_filter);
    environment.add_test("test", builtin::is_test);
}

/// Whatever has a length and can be indexed, which a dictionary and an undefined value can.
fn is_sequence(value: &Value) -> bool {
    is_iterable(value) && matches!(PyIterable::kind_of(value), None | Some(IterableKind::Range(..)))
}

fn is_callable(value: &Value) -> bool {
    match value.kind() {
        ValueKind::Undefined => true,
        ValueKind::Plain => value.downcast_object_ref::<Namespace>().is_none(),
        _ => is_macro(value),
    }
}

/// minijinja makes a macro a mapping of facts about it.
fn is_macro(value: &Value) -> bool {
    value.kind() == ValueKind::Map
        && value
            .try_iter()
            .is_ok_and(|keys| keys.eq(["name", "arguments", "caller"].map(Value::from)))
        && value.get_attr("caller").is_ok_and(|takes_caller| builtin::is_boolean(&takes_caller))
}
