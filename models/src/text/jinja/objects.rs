//! Python's objects that are neither lists nor dictionaries.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{State, Value};

use super::{Result, invalid};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The only value that can change, and so the only one that can hold itself.
#[derive(Default)]
pub(super) struct Namespace(Mutex<Vec<(Value, Value)>>);

/// Keeps each namespace until the rendering ends, and then empties it. So a cycle is freed, and
/// dropping one namespace never drops another.
#[derive(Default)]
struct Namespaces(Vec<Arc<Namespace>>);

impl Drop for Namespaces {
    fn drop(&mut self) {
        self.0.iter().for_each(|namespace| lock(&namespace.0).clear());
    }
}

impl Namespace {
    /// Attributes are found by a linear search, so their number is limited.
    const MAX_ATTRIBUTES: usize = 100;

    pub(super) fn create(state: &mut State) -> Arc<Self> {
        let namespace = Arc::<Self>::default();
        state.get_or_insert_extension_with(Namespaces::default).0.push(namespace.clone());
        namespace
    }

    pub(super) fn set(&self, name: Value, value: Value) -> Result<()> {
        let mut attributes = lock(&self.0);
        if let Some((_, old)) = attributes.iter_mut().find(|(known, _)| *known == name) {
            *old = value;
        } else if attributes.len() < Self::MAX_ATTRIBUTES {
            attributes.push((name, value));
        } else {
            return Err(invalid(format!("a namespace has over {} names", Self::MAX_ATTRIBUTES)));
        }
        Ok(())
    }

    pub(super) fn attributes(&self) -> Vec<(Value, Value)> {
        lock(&self.0).clone()
    }
}

/// minijinja compares plain objects by this text, so it tells one from another.
impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<Namespace at {self:p}>")
    }
}

impl Object for Namespace {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        lock(&self.0).iter().find(|(known, _)| known == name).map(|(_, value)| value.clone())
    }
}

/// Items that can be iterated over, but are not a list.
#[derive(Debug)]
pub(super) struct PyIterable {
    pub(super) kind: IterableKind,
    items: Mutex<VecDeque<Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum IterableKind {
    /// The result of filters such as `select` and `map`. It has no length, is true even when empty,
    /// and gives each item once.
    Generator,
    /// With its start, stop and step.
    Range(i64, i64, i64),
    /// With its name in Python, such as `dict_keys`.
    OfDictionary(&'static str),
}

impl PyIterable {
    pub(super) fn of(kind: IterableKind, items: Vec<Value>) -> Value {
        Value::from_object(Self { kind, items: Mutex::new(items.into()) })
    }

    pub(super) fn kind_of(value: &Value) -> Option<IterableKind> {
        value.downcast_object_ref::<Self>().map(|view| view.kind)
    }

    pub(super) fn remaining(&self) -> Vec<Value> {
        lock(&self.items).iter().cloned().collect()
    }
}

impl Object for PyIterable {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let view = self.clone();
        Enumerator::Iter(match self.enumerator_len() {
            Some(length) => Box::new((0..length).map(move |at| lock(&view.items)[at].clone())),
            None => Box::new(std::iter::from_fn(move || lock(&view.items).pop_front())),
        })
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        (self.kind != IterableKind::Generator).then(|| lock(&self.items).len())
    }
}

/// A method that is named and not called, as `schema.items` is even if `schema` has such a key.
#[derive(Debug)]
pub(super) struct Method {
    pub(super) receiver: Value,
    pub(super) name: String,
}

impl Object for Method {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, arguments: &[Value]) -> Result<Value> {
        self.receiver.call_method(state, &self.name, arguments)
    }
}

/// An undefined value on its way into a macro.
#[derive(Debug)]
pub(super) struct PassedUndefined;

impl Object for PassedUndefined {}
