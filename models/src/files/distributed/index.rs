//! What a pickled `Metadata` says: which chunks each tensor has, and where each one lies.
//!
//! A pickle can refer to one large value many times, so every traversal is bounded.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::files::StoredType;
use crate::files::pickle::{Parsed, Value};
use crate::files::stored::Region;
use crate::files::torch::{name_in, stored_type};

/// Layers, rows and columns.
const MAX_AXES: usize = 3;
const MAX_FIELDS: usize = 32;
/// More than an index of the largest size can list, unless its tensors share their lists.
const MAX_CHUNKS: usize = 1 << 20;

pub(crate) struct Index<'a> {
    root: Value<'a>,
    entries: BTreeMap<&'a str, Value<'a>>,
    /// By key and first element. An object that is not a tensor has no coordinates.
    places: HashMap<(&'a str, Vec<usize>), Value<'a>>,
    chunks_seen: usize,
}

pub(super) struct TensorEntry {
    pub(super) stored_type: StoredType,
    pub(super) shape: Vec<usize>,
    /// The regions of its non-empty chunks.
    pub(super) regions: Vec<Region>,
}

impl<'a> Index<'a> {
    pub(super) fn parse(root: Value<'a>) -> Parsed<Self> {
        let table = |name| {
            let entries = field(root, name).and_then(Value::entries);
            entries.ok_or_else(|| format!("expected an index with {name}, got {}", root.describe()))
        };
        let entries = table("state_dict_metadata")?.map(|[key, entry]| {
            let unnamed = || format!("expected a tensor's name, got {}", key.describe());
            Ok((name_in(key).ok_or_else(unnamed)?, entry))
        });
        // An entry that cannot be parsed is an error only if its tensor is requested.
        let places = table("storage_data")?.filter_map(|[chunk, place]| {
            let offset = field(chunk, "offset").filter(|offset| !offset.is_none());
            let corner = offset.map_or(Some(Vec::new()), sizes)?;
            Some(((name_in(field(chunk, "fqn")?)?, corner), place))
        });
        let entries = entries.collect::<Parsed<_>>()?;
        Ok(Self { root, entries, places: places.collect(), chunks_seen: 0 })
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub(crate) fn tensor_keys(&self) -> impl Iterator<Item = &'a str> {
        let is_object = |entry: Value<'_>| {
            entry.call().is_some_and(|(class, _)| class.ends_with(".BytesStorageMetadata"))
        };
        self.entries.iter().filter(move |(_, entry)| !is_object(**entry)).map(|(key, _)| *key)
    }

    /// A field that the program which saved it may have added.
    pub(crate) fn extension(&self, name: &str) -> Option<Value<'a>> {
        field(self.root, name)
    }

    pub(super) fn tensor(&mut self, key: &str) -> Parsed<TensorEntry> {
        let entry = *self.entries.get(key).ok_or("it is not in the index")?;
        let shape = field(entry, "size")
            .and_then(sizes)
            .ok_or_else(|| format!("expected a size of up to {MAX_AXES} whole numbers"))?;
        let dtype = field(entry, "properties")
            .and_then(|properties| properties.state()?.item(0)?.global())
            .ok_or("its properties have no dtype")?;
        let chunks = field(entry, "chunks").and_then(Value::items).ok_or("it has no chunks")?;
        let mut regions = Vec::new();
        for chunk in chunks {
            self.chunks_seen += 1;
            if self.chunks_seen > MAX_CHUNKS {
                return Err(format!("the tensors have over {MAX_CHUNKS} chunks"));
            }
            let numbers = |name| {
                let numbers = field(chunk, name).and_then(sizes);
                numbers.filter(|numbers| numbers.len() == shape.len()).ok_or_else(|| {
                    format!("a chunk's {name} are not {} whole numbers", shape.len())
                })
            };
            let axes = numbers("offsets")?.into_iter().zip(numbers("sizes")?);
            let region: Region =
                axes.map(|(start, size)| start..start.saturating_add(size)).collect();
            if !region.iter().any(Range::is_empty) {
                regions.push(region);
            }
        }
        Ok(TensorEntry { stored_type: stored_type(dtype), shape, regions })
    }

    /// The name of the file that holds the chunk which starts at `corner`, and its bytes there.
    pub(super) fn place(
        &self,
        key: &'a str,
        corner: Vec<usize>,
    ) -> Parsed<(&'a str, Range<usize>)> {
        let chunk = (key, corner);
        let lost = || format!("storage_data has no valid place for its chunk at {:?}", chunk.1);
        let place = *self.places.get(&chunk).ok_or_else(lost)?;
        if let Some(transform) = field(place, "transform_descriptors").and_then(|all| all.item(0)) {
            return Err(format!("the transform {} is not supported", transform.describe()));
        }
        let number = |name| field(place, name).and_then(Value::size).ok_or_else(lost);
        let start = number("offset")?;
        let length = number("length")?;
        let name = field(place, "relative_path").and_then(name_in).ok_or_else(lost)?;
        Ok((name, start..start.saturating_add(length)))
    }
}

fn field<'a>(object: Value<'a>, name: &str) -> Option<Value<'a>> {
    let fields = object.state().filter(|state| state.call().is_none())?.entries()?;
    fields.take(MAX_FIELDS).find(|[key, _]| key.text() == Some(name)).map(|[_, value]| value)
}

/// A `torch.Size`, or a plain sequence.
fn sizes(value: Value<'_>) -> Option<Vec<usize>> {
    let sequence = match value.call() {
        Some(("torch.Size", arguments)) => arguments.item(0)?,
        _ => value,
    };
    let sizes: Option<Vec<_>> = sequence.items()?.take(MAX_AXES + 1).map(Value::size).collect();
    sizes.filter(|sizes| sizes.len() <= MAX_AXES)
}
