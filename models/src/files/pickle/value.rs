//! Accessors for a pickle's values. Each gives `None` for a value of another kind.

use super::{Node, Pickle};

/// Settings are short, and one long value could otherwise be copied for every key that shares it.
const MAX_SETTING_SIZE: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub(super) pickle: &'a Pickle,
    pub(super) number: usize,
}

impl<'a> Value<'a> {
    fn node(self) -> &'a Node {
        &self.pickle.nodes[self.number]
    }

    fn at(self, number: usize) -> Self {
        Self { number, ..self }
    }

    pub(crate) fn is_none(self) -> bool {
        matches!(self.node(), Node::None)
    }

    pub(crate) fn text(self) -> Option<&'a str> {
        if let Node::Text(text) = self.node() { Some(text) } else { None }
    }

    pub(crate) fn size(self) -> Option<usize> {
        if let Node::Integer(number) = self.node() { (*number).try_into().ok() } else { None }
    }

    pub(crate) fn global(self) -> Option<&'a str> {
        if let Node::Global(name) = self.node() { Some(name) } else { None }
    }

    pub(crate) fn persistent_id(self) -> Option<Self> {
        if let Node::Persistent(id) = self.node() { Some(self.at(*id)) } else { None }
    }

    pub(crate) fn items(self) -> Option<impl Iterator<Item = Self>> {
        if let Node::List(items) = self.node() {
            Some(items.iter().map(move |&item| self.at(item)))
        } else {
            None
        }
    }

    pub(crate) fn item(self, index: usize) -> Option<Self> {
        self.items()?.nth(index)
    }

    /// The name of what would have been called, and its arguments.
    pub(crate) fn call(self) -> Option<(&'a str, Self)> {
        let Node::Object { call: Some([callable, arguments]), .. } = *self.node() else {
            return None;
        };
        Some((self.at(callable).global()?, self.at(arguments)))
    }

    /// An object's attributes.
    pub(crate) fn state(self) -> Option<Self> {
        if let Node::Object { state, .. } = self.node() {
            state.map(|state| self.at(state))
        } else {
            None
        }
    }

    /// A dictionary's keys and values.
    pub(crate) fn entries(self) -> Option<impl Iterator<Item = [Self; 2]>> {
        let Node::Object { call, items, .. } = self.node() else { return None };
        // Python 2 passed an ordered dictionary its pairs, rather than adding them afterwards.
        let passed = match self.call() {
            Some(("collections.OrderedDict", arguments)) => arguments.item(0).and_then(Self::items),
            _ if call.is_some() && items.is_empty() => return None,
            _ => None,
        };
        let passed =
            passed.into_iter().flatten().filter_map(|pair| Some([pair.item(0)?, pair.item(1)?]));
        let added = items.as_chunks::<2>().0.iter();
        Some(passed.chain(added.map(move |pair| pair.map(|item| self.at(item)))))
    }

    pub(crate) fn get(self, key: &str) -> Option<Self> {
        self.entries()?.filter(|[name, _]| name.text() == Some(key)).last().map(|[_, value]| value)
    }

    /// For messages.
    pub(crate) fn describe(self) -> String {
        match (self.call(), self.node()) {
            (Some((name, _)), _) => format!("a call of {name}, which was not run"),
            (_, Node::Object { call: None, .. }) => "a dictionary".to_owned(),
            (_, Node::List(_)) => "a list".to_owned(),
            _ => self.to_json().to_string(),
        }
    }

    /// A scalar, or up to the first 8 items of a list, as JSON. Any other object becomes its name.
    pub(crate) fn to_json(self) -> serde_json::Value {
        let plain = |value: Self| match value.node() {
            Node::None => serde_json::Value::Null,
            Node::Bool(flag) => (*flag).into(),
            Node::Integer(number) => (*number).into(),
            Node::Float(number) => (*number).into(),
            Node::Text(text) | Node::Global(text) => format!("{text:.MAX_SETTING_SIZE$}").into(),
            _ => value.call().map_or("an object", |(name, _)| name).into(),
        };
        self.items().map_or_else(|| plain(self), |items| items.take(8).map(plain).collect())
    }
}
