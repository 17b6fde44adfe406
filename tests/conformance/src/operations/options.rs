//! Reads an operation and its options from the text of a case file.

use std::fmt::{self, Display};
use std::mem;
use std::sync::Arc;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::{Map, Value};
use tensorhal::ErrorKind;

use super::definition::{AnyOperation, Operation};
use super::pack::Pack;
use super::{FAMILIES, Family};
use crate::backward::GRADIENTS;
use crate::{Error, Result};

/// `attrs` is a JSON object. Beside the operation comes the option [`GRADIENTS`], which is not its
/// own.
pub(crate) fn parse(name: &str, attrs: &str) -> Result<(Arc<dyn AnyOperation>, Option<Value>)> {
    let mut given: Map<String, Value> = serde_json::from_str(attrs).map_err(|error| {
        Error::Invalid(format!("attrs: expected a JSON object, got {attrs:?} ({error})"))
    })?;
    let family = known().find(|family| family.op == name).ok_or_else(|| unknown(name))?;
    let gradients = given.remove(GRADIENTS);
    // The text is parsed again, because a map has already dropped a repeated option.
    let operation = match gradients {
        Some(_) => (family.parse)(&without_gradients(attrs)?)?,
        None => (family.parse)(attrs)?,
    };
    (family.check_options)(&given)
        .map_err(|problem| Error::Invalid(format!("{name}: {problem}")))?;
    Ok((operation, gradients))
}

/// The object `attrs` less [`GRADIENTS`], with any repeated option still repeated.
fn without_gradients(attrs: &str) -> Result<String> {
    struct OtherOptions;

    impl<'de> Visitor<'de> for OtherOptions {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("options")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut options: A) -> Result<String, A::Error> {
            let mut others = Vec::new();
            let mut is_found = false;
            while let Some((name, value)) = options.next_entry::<Value, Value>()? {
                if name != GRADIENTS {
                    others.push(format!("{name}:{value}"));
                } else if mem::replace(&mut is_found, true) {
                    return Err(serde::de::Error::custom(format!("duplicate option {name}")));
                }
            }
            Ok(format!("{{{}}}", others.join(",")))
        }
    }

    let others = serde_json::Deserializer::from_str(attrs).deserialize_map(OtherOptions);
    others.map_err(|error| Error::Invalid(format!("attrs: {error}")))
}

pub(super) fn parse_as<T: Operation>(attrs: &str) -> Result<Arc<dyn AnyOperation>> {
    let mut parser = serde_json::Deserializer::from_str(attrs);
    let operation: T =
        serde_path_to_error::deserialize(&mut parser).map_err(|error| reword(T::NAME, error))?;
    Ok(Arc::new(operation))
}

fn known() -> impl Iterator<Item = &'static Family> {
    const PACK: &Family = &Family::of::<Pack>();
    FAMILIES.iter().chain([PACK])
}

fn unknown(name: &str) -> Error {
    let known: Vec<_> = known().map(|family| format!("`{}`", family.op)).collect();
    Error::Invalid(format!("op: unknown operation `{name}`, expected one of {}", known.join(", ")))
}

/// Says in the format's own words what serde refused, and in which option.
fn reword(name: &str, error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let is_about_one_option = error.path().iter().next().is_some();
    let place = if is_about_one_option { &format!("{name}.{}", error.path()) } else { name };
    let text = error.inner().to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    // Serde's own words come before any quoted input.
    let (words, quoted) = cause.split_at(cause.find(['`', '"']).unwrap_or(cause.len()));
    Error::Invalid(format!("{place}: {}{quoted}", words.replace("field", "option")))
}

pub(super) fn last_axis() -> isize {
    -1
}

/// The error for a `kind` that the library can parse, and the kit cannot call.
pub(super) fn newer_than_kit(kind: impl Display) -> tensorhal::Error {
    tensorhal::Error::new(ErrorKind::Unsupported, format_args!("{kind} is newer than this kit"))
}
