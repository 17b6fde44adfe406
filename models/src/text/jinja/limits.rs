//! A template comes with a download, so its time and memory are bounded.
//!
//! Every value that a template makes is measured, and text that could be far longer than its
//! sources is measured before it is made. So walking any value, be it to print, compare or drop it,
//! is bounded. Work is paid for from minijinja's fuel, at a step for each item or 64 bytes.

use minijinja::value::ValueKind;
use minijinja::{State, Value};

use super::objects::{Method, PyIterable};
use super::{Result, invalid};

/// The limit on a value's size: its text, plus [`ITEM_BYTES`] for each item at any depth. A part
/// that it holds twice counts twice.
const MAX_BYTES: usize = 16 << 20;
const ITEM_BYTES: usize = 16;
const MAX_DEPTH: usize = 200;
/// Text that a macro or a block captures is written again by whatever prints it.
const MAX_WRITTEN_BYTES: usize = 4 * MAX_BYTES;

const BYTES_PER_STEP: usize = 64;
const MIN_STEPS: usize = 5_000_000;
const MAX_STEPS: usize = 50_000_000;
/// Templates search and copy all the earlier turns at each turn, so a long conversation needs more.
const STEPS_PER_INPUT_BYTE: usize = 100;

#[derive(Default)]
struct Size {
    items: usize,
    text_bytes: usize,
}

impl Size {
    fn of(value: &Value) -> Result<Self> {
        let mut size = Self::default();
        size.add(value, 0)?;
        Ok(size)
    }

    fn bytes(&self) -> usize {
        self.text_bytes + self.items * ITEM_BYTES
    }

    fn add(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.items += usize::from(depth > 0);
        self.text_bytes += value.as_str().map_or(0, str::len);
        check_size(self.bytes())?;
        let Some(object) = value.as_object() else { return Ok(()) };
        if depth == MAX_DEPTH {
            return Err(invalid(format_args!("a value is nested more than {MAX_DEPTH} deep")));
        }
        let mut add = |part: &Value| self.add(part, depth + 1);
        if let Some(list) = object.downcast_ref::<Vec<Value>>() {
            list.iter().try_for_each(add)
        } else if let Some(view) = object.downcast_ref::<PyIterable>() {
            view.remaining().iter().try_for_each(add)
        } else if let Some(method) = object.downcast_ref::<Method>() {
            add(&method.receiver)
        } else if value.kind() == ValueKind::Map {
            let mut pairs = object.try_iter_pairs().into_iter().flatten();
            pairs.try_for_each(|(key, item)| add(&key).and_then(|()| add(&item)))
        } else {
            // A namespace has no items here. Only printing looks into one.
            object.try_iter().into_iter().flatten().try_for_each(|item| add(&item))
        }
    }
}

/// The fuel for rendering a conversation.
pub(super) fn steps_for(variables: &Value) -> Result<u64> {
    let too_long = |_| invalid(format_args!("the conversation is over {} MiB", MAX_BYTES >> 20));
    let bytes = Size::of(variables).map_err(too_long)?.bytes();
    let steps = (MIN_STEPS + bytes * STEPS_PER_INPUT_BYTE).min(MAX_STEPS);
    Ok((steps - steps % 1_000_000) as u64)
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES {
        return Err(invalid(format_args!("it makes a value of over {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

pub(super) fn check_count(items: usize) -> Result<()> {
    check_size(items.saturating_mul(ITEM_BYTES))
}

/// Checks a new value. A lazy one becomes a list, since each would hide another within it.
pub(super) fn made(state: &State, value: Value) -> Result<Value> {
    let is_lazy =
        value.kind() == ValueKind::Iterable && value.downcast_object_ref::<PyIterable>().is_none();
    let value = if is_lazy { collect(value.try_iter()?)?.into() } else { value };
    state.consume_fuel(Size::of(&value)?.items as u64)?;
    Ok(value)
}

/// Charges fuel for reading all of `value`.
pub(super) fn read(state: &State, value: &Value) -> Result<()> {
    let Size { items, text_bytes } = Size::of(value)?;
    state.consume_fuel((items + text_bytes / BYTES_PER_STEP) as u64)
}

/// Counts the `bytes` that `value` was printed as.
pub(super) fn count_written(state: &mut State, value: &Value, bytes: usize) -> Result<()> {
    struct Written(usize);

    if value.as_object().is_some() {
        read(state, value)?;
    }
    let Written(written) = state.get_or_insert_extension(Written(0));
    *written += bytes;
    if *written > MAX_WRITTEN_BYTES {
        return Err(invalid(format_args!("it writes over {} MiB", MAX_WRITTEN_BYTES >> 20)));
    }
    Ok(())
}

pub(super) fn collect<T>(items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let items: Vec<_> = items.take(MAX_BYTES / ITEM_BYTES + 1).collect();
    check_count(items.len())?;
    Ok(items)
}

pub(super) fn append(text: &mut String, more: &str) -> Result<()> {
    check_size(text.len() + more.len())?;
    text.push_str(more);
    Ok(())
}

pub(super) fn repeated(text: &str, count: usize) -> Result<String> {
    check_size(text.len().saturating_mul(count))?;
    Ok(text.repeat(count))
}

pub(super) fn joined<S: AsRef<str>>(
    parts: impl IntoIterator<Item = Result<S>>,
    separator: &str,
) -> Result<String> {
    let mut text = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        append(&mut text, if index == 0 { "" } else { separator })?;
        append(&mut text, part?.as_ref())?;
    }
    Ok(text)
}
