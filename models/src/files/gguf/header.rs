//! Reads a GGUF header. No count in it is trusted: memory is taken only for bytes that were read.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use super::MAGIC;
use super::table::TableEntry;
use super::value::{ARRAY, Entry, ValueType};

const MAX_HEADER_MIB: usize = 256;
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 16;
/// The format's own limits.
const MAX_NAME_BYTES: u64 = u16::MAX as u64;
const MAX_AXES: u32 = 4;
/// At least this much is read at a time.
const CHUNK_BYTES: usize = 256 << 10;

pub(super) const TRUNCATED: &str =
    "the file is cut short, perhaps by a download that did not finish";

type Result<T> = std::result::Result<T, String>;

pub(super) struct Header {
    /// The whole header, without the padding before the tensors.
    pub(super) bytes: Vec<u8>,
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) tensors: Vec<TableEntry>,
}

impl Header {
    pub(super) fn read(file: impl Read, file_bytes: u64) -> Result<Self> {
        let mut cursor = Cursor { file, file_bytes, bytes: Vec::new(), position: 0 };
        cursor.take(MAGIC.len() as u64)?;
        check_version(cursor.u32()?)?;
        let tensor_count = check_limit(MAX_TENSORS, cursor.u64()?, "tensors")?;
        let key_count = check_limit(MAX_KEYS, cursor.u64()?, "keys")?;
        let mut entries = BTreeMap::new();
        let mut tensors = Vec::new();
        for _ in 0..key_count {
            let key = cursor.name()?;
            let entry = cursor.entry().map_err(|problem| format!("{key:.80}: {problem}"))?;
            if entries.insert(key.clone(), entry).is_some() {
                return Err(format!("the key {key:.80} is there twice"));
            }
        }
        for _ in 0..tensor_count {
            tensors.push(cursor.tensor()?);
        }
        cursor.bytes.truncate(cursor.position);
        Ok(Self { bytes: cursor.bytes, entries, tensors })
    }
}

fn check_version(version: u32) -> Result<()> {
    match (version, version.swap_bytes()) {
        (2 | 3, _) => Ok(()),
        (_, 1..=0xffff) => Err("it is big-endian, which is not supported".to_owned()),
        _ => Err(format!("version {version} of GGUF is not supported; it must be 2 or 3")),
    }
}

fn check_limit(limit: u64, count: u64, things: &str) -> Result<u64> {
    if count > limit {
        return Err(format!("its header states {count} {things}, beyond the limit of {limit}"));
    }
    Ok(count)
}

struct Cursor<File> {
    file: File,
    file_bytes: u64,
    /// The start of the file, which may reach past `position`.
    bytes: Vec<u8>,
    position: usize,
}

impl<File: Read> Cursor<File> {
    /// Advances by `count` bytes, and gives their range in the buffer.
    fn take(&mut self, count: u64) -> Result<Range<usize>> {
        if count > (self.bytes.len() - self.position) as u64 {
            self.read_more(count)?;
        }
        let start = self.position;
        self.position += count as usize;
        Ok(start..self.position)
    }

    /// Fails unless the header may go on for `count` more bytes.
    fn check_room(&self, count: u64) -> Result<()> {
        let end = count.saturating_add(self.position as u64);
        if end > self.file_bytes {
            Err(format!("{TRUNCATED}, or its header is damaged"))
        } else if end > (MAX_HEADER_MIB << 20) as u64 {
            Err(format!("its header is beyond the limit of {MAX_HEADER_MIB} MiB"))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn read_more(&mut self, count: u64) -> Result<()> {
        self.check_room(count)?;
        let start = self.bytes.len();
        let end = (self.position + count as usize).max(start + CHUNK_BYTES);
        let end = (end.min(MAX_HEADER_MIB << 20) as u64).min(self.file_bytes);
        self.bytes.resize(end as usize, 0);
        self.file.read_exact(&mut self.bytes[start..]).map_err(|error| error.to_string())
    }

    fn array<const COUNT: usize>(&mut self) -> Result<[u8; COUNT]> {
        let range = self.take(COUNT as u64)?;
        Ok(self.bytes[range].try_into().expect("as many bytes were taken"))
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn name(&mut self) -> Result<String> {
        let length = check_limit(MAX_NAME_BYTES, self.u64()?, "bytes for a name")?;
        let range = self.take(length)?;
        String::from_utf8(self.bytes[range].to_vec())
            .map_err(|_| "its header is damaged: a name is not UTF-8".to_owned())
    }

    fn entry(&mut self) -> Result<Entry> {
        let (code, length) = match self.u32()? {
            ARRAY => (self.u32()?, Some(self.u64()?)),
            code => (code, None),
        };
        let kind = ValueType::of_code(code).ok_or_else(|| match code {
            ARRAY => "lists of lists are not supported".to_owned(),
            _ => format!("there is no type of value with the number {code}"),
        })?;
        let start = self.position;
        let count = length.unwrap_or(1);
        let least_bytes = count.saturating_mul(kind.bytes() as u64);
        if kind == ValueType::String {
            self.check_room(least_bytes)?;
            for _ in 0..count {
                let length = self.u64()?;
                self.take(length)?;
            }
        } else {
            self.take(least_bytes)?;
        }
        Ok(Entry { kind, length: length.map(|count| count as usize), range: start..self.position })
    }

    fn tensor(&mut self) -> Result<TableEntry> {
        let name = self.name()?;
        let axes = self.u32()?;
        if axes > MAX_AXES {
            return Err(format!("{name:.80}: expected at most {MAX_AXES} axes, got {axes}"));
        }
        let size = |size| usize::try_from(size).unwrap_or(usize::MAX);
        let mut shape = (0..axes).map(|_| self.u64().map(size)).collect::<Result<Vec<_>>>()?;
        // The file lists the fastest axis first.
        shape.reverse();
        Ok(TableEntry { name, shape, type_code: self.u32()?, offset: size(self.u64()?) })
    }
}
