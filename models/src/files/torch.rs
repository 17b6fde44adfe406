//! Files from `torch.save`: a pickle, and the storages that its tensors are views of. They come as
//! a zip archive or, from before PyTorch 1.6, one after another.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tensorhal::DType;
use tensorhal::hal::MAX_RANK;
use tensorhal_files::{InputFile, Reader};
use zip::{CompressionMethod, ZipArchive};

use super::pickle::{Parsed, Pickle, Value};
use super::{Stored, StoredTensors, StoredType, signature};
use crate::Result;
use crate::error::InFile;

const ZIP_START: &[u8] = b"PK\x03\x04";
/// The number that the older format starts with, after a pickle's first instructions.
const LEGACY_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const TRUNCATED: &str =
    "the file is cut short or damaged, perhaps by a download that did not finish";
const BIG_ENDIAN: &str = "big-endian files are not supported";
const MAX_NAME_BYTES: usize = 512;
/// Enough for the zip headers around one tensor. A larger buffer would read elements that may not
/// be needed.
const HEADER_BYTES: usize = 512;

type Buffered<'a, 'file> = BufReader<&'a mut Reader<'file>>;
type Storages = HashMap<String, Range<usize>>;

pub(super) fn matches_format(bytes: &[u8]) -> bool {
    let mut windows = bytes[..bytes.len().min(32)].windows(LEGACY_MAGIC.len());
    bytes.starts_with(ZIP_START) || windows.any(|window| window == LEGACY_MAGIC)
}

pub(crate) struct TorchFile {
    file: Arc<InputFile>,
    pickle: Pickle,
    storages: Storages,
}

impl TorchFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (file, first_bytes) = signature::open(path)?;
        Self::read(file, &first_bytes)
    }

    pub(super) fn read(file: Arc<InputFile>, first_bytes: &[u8]) -> Result<Self> {
        let path = file.path();
        if !matches_format(first_bytes) {
            return Err("expected a PyTorch file, got another kind of file").in_file(path);
        }
        let parsed = file.read(|reader| {
            let parse =
                if first_bytes.starts_with(ZIP_START) { read_archive } else { read_legacy_format };
            parse(BufReader::new(reader), file.bytes() as usize)
        });
        let (pickle, storages) = parsed.in_file(path)?.in_file(path)?;
        Ok(Self { file, pickle, storages })
    }

    /// An archive that takes up only these `bytes` of a file, and counts its offsets from the
    /// first.
    pub(super) fn read_within(file: &Arc<InputFile>, bytes: Range<usize>) -> Parsed<Self> {
        let parsed = file.read(|reader| {
            let mut first_bytes = [0; ZIP_START.len()];
            reader.read_exact_at(&mut first_bytes, bytes.start as u64).map_err(read_error)?;
            if first_bytes != ZIP_START {
                return Err(format!("no archive from torch.save starts at byte {}", bytes.start));
            }
            let archive = BufReader::with_capacity(HEADER_BYTES, entry_reader(reader, &bytes)?);
            read_archive(archive, bytes.len())
        });
        let (pickle, mut storages) = parsed.map_err(|error| error.to_string())??;
        for storage in storages.values_mut() {
            *storage = bytes.start + storage.start..bytes.start + storage.end;
        }
        Ok(Self { file: file.clone(), pickle, storages })
    }

    pub(crate) fn root(&self) -> Value<'_> {
        self.pickle.root()
    }

    /// The tensors of a state dictionary. `_extra_state` entries, which are not weights, are left
    /// out.
    pub(crate) fn tensors(&self, dictionary: Value<'_>) -> Parsed<StoredTensors> {
        let Some(entries) = dictionary.entries() else {
            return Err(format!("expected a dictionary of tensors, got {}", dictionary.describe()));
        };
        let mut tensors = StoredTensors::new();
        for [key, value] in entries {
            let name = name_in(key)
                .ok_or_else(|| format!("expected a tensor's name, got {}", key.describe()))?;
            if !name.ends_with("_extra_state") {
                let tensor = self.tensor(name, value);
                let tensor = tensor.map_err(|problem| format!("{name}: {problem}"))?;
                tensors.insert(name.to_owned(), tensor);
            }
        }
        Ok(tensors)
    }

    /// For a file that holds a bare tensor.
    pub(super) fn only_tensor(&self, name: &str) -> Parsed<Stored> {
        self.tensor(name, self.root())
    }

    fn tensor(&self, name: &str, value: Value<'_>) -> Parsed<Stored> {
        let not_a_tensor = || Err(format!("expected a tensor, got {}", value.describe()));
        self.rebuild_tensor(name, value).unwrap_or_else(not_a_tensor)
    }

    fn rebuild_tensor(&self, name: &str, value: Value<'_>) -> Option<Parsed<Stored>> {
        let (mut function, mut arguments) = value.call()?;
        if function.starts_with("torch._utils._rebuild_parameter") {
            (function, arguments) = arguments.item(0)?.call()?;
        }
        if function == "torch._tensor._rebuild_from_type_v2" {
            function = arguments.item(0)?.global()?;
            arguments = arguments.item(2)?;
        }
        let storage = arguments.item(0)?.persistent_id()?;
        let (stored_type, flags) = match function.strip_prefix("torch._utils._rebuild_tensor")? {
            "" | "_v2" => (stored_type(storage.item(1)?.global()?), arguments.item(6)),
            "_v3" => (stored_type(arguments.item(6)?.global()?), arguments.item(7)),
            _ => return None,
        };
        // These flags mark lazily negated or conjugated views, whose stored values differ from the
        // tensor's.
        if flags.and_then(Value::entries).is_some_and(|mut flags| flags.next().is_some())
            || storage.item(5).is_some_and(|view| !view.is_none())
        {
            return Some(Err("it is a kind of view that is not supported".to_owned()));
        }
        let sizes = |at| -> Option<Vec<_>> {
            arguments.item(at)?.items()?.take(MAX_RANK + 1).map(Value::size).collect()
        };
        let Some(bytes) = self.storages.get(storage.item(2)?.text()?) else {
            return Some(Err("its storage is not in the file".to_owned()));
        };
        let offset_bytes = arguments.item(1)?.size()?.saturating_mul(stored_type.bytes());
        let start = bytes.start.saturating_add(offset_bytes);
        Some(Stored::new(
            &self.file,
            name,
            start..bytes.end,
            stored_type,
            sizes(2)?,
            Some(sizes(3)?),
        ))
    }
}

pub(super) fn name_in(value: Value<'_>) -> Option<&str> {
    value.text().filter(|name| name.len() <= MAX_NAME_BYTES)
}

/// From the name of a storage's class, or of a dtype.
pub(super) fn stored_type(name: &str) -> StoredType {
    match name.rsplit('.').next().unwrap_or(name) {
        "FloatStorage" | "float32" => StoredType::Native(DType::F32),
        "HalfStorage" | "float16" => StoredType::Native(DType::F16),
        "BFloat16Storage" | "bfloat16" => StoredType::Native(DType::BF16),
        "IntStorage" => StoredType::Native(DType::I32),
        "LongStorage" => StoredType::Native(DType::I64),
        "BoolStorage" => StoredType::Native(DType::Bool),
        "DoubleStorage" | "float64" => StoredType::F64,
        "ShortStorage" => StoredType::I16,
        "CharStorage" => StoredType::I8,
        "ByteStorage" => StoredType::U8,
        _ => StoredType::Other(name.to_owned()),
    }
}

fn read_error(error: io::Error) -> String {
    format!("{TRUNCATED} ({error})")
}

fn read_archive(mut file: impl BufRead + Seek, file_bytes: usize) -> Parsed<(Pickle, Storages)> {
    let damaged = |error| format!("{TRUNCATED} ({error})");
    let mut archive = ZipArchive::new(&mut file).map_err(damaged)?;
    // A nonzero offset means that the zip reader found a later archive, which holds other tensors.
    if archive.offset() != 0 {
        return Err(TRUNCATED.to_owned());
    }
    let mut entries = Storages::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        if entry.compression() != CompressionMethod::Stored {
            return Err("the archive is compressed, so torch.save did not write it".to_owned());
        }
        let start = entry.data_start().ok_or(TRUNCATED)? as usize;
        let end = start
            .checked_add(entry.size() as usize)
            .filter(|&end| end <= file_bytes)
            .ok_or(TRUNCATED)?;
        // Everything is in one folder, which is named after the file.
        if let Some((_, name)) = entry.name().map_err(damaged)?.split_once('/') {
            entries.insert(name.to_owned(), start..end);
        }
    }
    if let Some(entry) = entries.get("byteorder") {
        let mut order = Vec::new();
        entry_reader(&mut file, entry)?.take(16).read_to_end(&mut order).map_err(read_error)?;
        if order != b"little" {
            return Err(BIG_ENDIAN.to_owned());
        }
    }
    let entry = entries.get("data.pkl");
    let entry = entry.ok_or("expected a PyTorch file, got another kind of zip archive")?;
    let pickle = Pickle::read(&mut entry_reader(&mut file, entry)?)?;
    let storages = entries
        .into_iter()
        .filter_map(|(name, range)| Some((name.strip_prefix("data/")?.to_owned(), range)));
    Ok((pickle, storages.collect()))
}

fn entry_reader<File: Read + Seek>(mut file: File, entry: &Range<usize>) -> Parsed<io::Take<File>> {
    file.seek(SeekFrom::Start(entry.start as u64)).map_err(read_error)?;
    Ok(file.take(entry.len() as u64))
}

/// The format from before PyTorch 1.6: five pickles, the last of which lists the storages, and then
/// each storage after its element count.
fn read_legacy_format(mut file: Buffered<'_, '_>, file_bytes: usize) -> Parsed<(Pickle, Storages)> {
    let mut next = || Pickle::read(&mut file);
    let _magic = next()?;
    let _version = next()?;
    let system = next()?;
    let pickle = next()?;
    let keys = next()?;
    if system.root().get("little_endian").is_some_and(|flag| flag.to_json() == false) {
        return Err(BIG_ENDIAN.to_owned());
    }

    let width_of =
        |id| Some((name_in(Value::item(id, 2)?)?, stored_type(id.item(1)?.global()?).bytes()));
    let widths: HashMap<_, _> =
        pickle.values().filter_map(Value::persistent_id).filter_map(width_of).collect();

    let mut storages = Storages::new();
    for key in keys.root().items().ok_or(TRUNCATED)? {
        let (key, &width) =
            name_in(key).and_then(|key| widths.get_key_value(key)).ok_or(TRUNCATED)?;
        if width == 0 {
            return Err("a storage has a type that is not supported".to_owned());
        }
        let mut count = [0; 8];
        file.read_exact(&mut count).map_err(read_error)?;
        let start = file.stream_position().map_err(read_error)? as usize;
        let end = start.saturating_add((u64::from_le_bytes(count) as usize).saturating_mul(width));
        if end > file_bytes {
            return Err(TRUNCATED.to_owned());
        }
        file.seek_relative((end - start) as i64).map_err(read_error)?;
        storages.insert((*key).to_owned(), start..end);
    }
    Ok((pickle, storages))
}
