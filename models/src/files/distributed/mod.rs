//! Folders from `torch.distributed.checkpoint`: an index, and data files in which each chunk of a
//! tensor, and each other object, is a `torch.save` archive of its own.

mod index;
mod tiling;

use std::collections::{BTreeMap, HashMap};
use std::io::BufReader;
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::Arc;

use tensorhal_files::InputFile;

pub(crate) use index::Index;

use super::pickle::Pickle;
use super::stored::Chunk;
use super::{Stored, TorchFile, signature};
use crate::error::InFile;
use crate::{Error, Result};

/// A chunk takes about 50 pickle instructions, and the optimizer's state has many more chunks than
/// the weights.
const MAX_INSTRUCTIONS: usize = 16 << 20;

/// The index as it was pickled.
pub(crate) struct IndexFile {
    file: Arc<InputFile>,
    pickle: Pickle,
}

impl IndexFile {
    pub(crate) const NAME: &str = ".metadata";

    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::NAME);
        if !path.exists() {
            let problem = "the index is missing; it is a hidden file, which copying * leaves out";
            return Err(Error::in_file(&path, problem));
        }
        let (file, _) = signature::open(&path)?;
        let read =
            file.read(|reader| Pickle::read_up_to(&mut BufReader::new(reader), MAX_INSTRUCTIONS));
        let pickle = read.in_file(&path)?.in_file(&path)?;
        Ok(Self { file, pickle })
    }
}

/// Each data file is opened once, and only if something in it is asked for.
pub(crate) struct DistributedFolder<'a> {
    index_file: &'a Arc<InputFile>,
    pub(crate) index: Index<'a>,
    files: HashMap<&'a str, DataFile>,
}

struct DataFile {
    file: Arc<InputFile>,
    /// The end of each archive that has been asked for, by its start. No two share a byte, so no
    /// index can describe more data than the files hold.
    taken: BTreeMap<usize, usize>,
}

impl<'a> DistributedFolder<'a> {
    pub(crate) fn new(IndexFile { file, pickle }: &'a IndexFile) -> Result<Self> {
        let index = Index::parse(pickle.root()).in_file(file.path())?;
        Ok(Self { index_file: file, index, files: HashMap::new() })
    }

    /// An entry that is not a tensor.
    pub(crate) fn object(&mut self, key: &'a str) -> Result<TorchFile> {
        let (file, bytes) = self.archive(key, Vec::new())?;
        let read = TorchFile::read_within(&file, bytes);
        read.map_err(|problem| format!("{key}: {problem}")).in_file(file.path())
    }

    /// The tensors at `keys`, one below the other, as one that is called `name`. No chunk is read.
    pub(crate) fn tensor(&mut self, name: &str, keys: &[&'a str]) -> Result<Stored> {
        let index_file = self.index_file;
        let with_name = |key: &str, problem| {
            Error::in_file(index_file.path(), format_args!("{key}: {problem}"))
        };
        let mut chunks = Vec::new();
        let mut joined = None;
        for &key in keys {
            let entry = self.index.tensor(key).map_err(|problem| with_name(key, problem))?;
            tiling::check(&entry.shape, &entry.regions)
                .map_err(|problem| with_name(key, problem))?;
            let first_row = match &mut joined {
                None => {
                    joined = Some((entry.stored_type.clone(), entry.shape));
                    0
                }
                Some((stored_type, shape)) => {
                    let is_alike = *stored_type == entry.stored_type
                        && shape.get(1..).is_some_and(|rest| Some(rest) == entry.shape.get(1..));
                    if !is_alike {
                        let problem = format!("its type or width is not that of {}", keys[0]);
                        return Err(with_name(key, problem));
                    }
                    let rows = shape[0];
                    shape[0] = rows.saturating_add(entry.shape[0]);
                    rows
                }
            };
            for mut region in entry.regions {
                let corner = region.iter().map(|range| range.start).collect();
                let (file, bytes) = self.archive(key, corner)?;
                if let Some(rows) = region.first_mut() {
                    *rows = rows.start + first_row..rows.end + first_row;
                }
                chunks.push(Chunk::new(region, file, bytes));
            }
        }
        let (stored_type, shape) = joined.expect("there is a key");
        Stored::in_chunks(index_file, name, stored_type, shape, chunks)
            .map_err(|problem| with_name(name, problem))
    }

    fn archive(
        &mut self,
        key: &'a str,
        corner: Vec<usize>,
    ) -> Result<(Arc<InputFile>, Range<usize>)> {
        let index_path = self.index_file.path();
        let with_name = |problem| Error::in_file(index_path, format_args!("{key}: {problem}"));
        let (name, bytes) = self.index.place(key, corner).map_err(with_name)?;
        if !self.files.contains_key(name) {
            if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(with_name(format!("its relative_path, {name:?}, leaves the folder")));
            }
            let (file, _) = signature::open(&index_path.with_file_name(name))?;
            self.files.insert(name, DataFile { file, taken: BTreeMap::new() });
        }
        let DataFile { file, taken } = self.files.get_mut(name).expect("it has been opened");
        if bytes.end as u64 > file.bytes() {
            return Err(format!(
                "the file is truncated, or the index is wrong: it has {} bytes, and the index puts \
                 {key} at {bytes:?}",
                file.bytes()
            ))
            .in_file(file.path());
        }
        if taken.range(..bytes.end).next_back().is_some_and(|(_, &end)| end > bytes.start) {
            return Err(with_name(format!("bytes {bytes:?} of {name} overlap another chunk's")));
        }
        taken.insert(bytes.start, bytes.end);
        Ok((file.clone(), bytes))
    }
}
