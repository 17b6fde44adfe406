//! Finds the GGUF model that a name stands for, and its shards.

mod names;

use std::path::{Path, PathBuf};

pub(super) use names::shard_names;

use super::Source;
use super::hub::is_safe_segment;
use crate::error::InFile;
use crate::files::StoredTensors;
use crate::files::gguf::{self, GgufFile};
use crate::{Error, Result};

/// A whole file, or all the shards of a split one.
#[derive(Debug)]
pub(crate) struct GgufModel {
    pub(crate) source: Source,
    pub(crate) tensors: StoredTensors,
}

impl GgufModel {
    /// `None` unless `name` is a GGUF file, `owner/name/file.gguf[@revision]` on the Hub, or a
    /// folder or a repository with a `:TAG` after it.
    pub(crate) fn named(name: &Path) -> Result<Option<Self>> {
        if name.exists() {
            let is_gguf = !name.is_dir() && (gguf::has_extension(name) || gguf::is_gguf_file(name));
            return is_gguf.then(|| Self::local(name)).transpose();
        }
        let text = name.to_str().unwrap_or_default();
        // An `@` in the path of a local folder does not start a revision.
        let is_local = |folder: &str| folder.contains('@') && Path::new(folder).is_dir();
        let names_folder = text.rsplit_once(':').is_some_and(|(folder, _)| is_local(folder));
        let revision_start = text.find('@').filter(|_| !names_folder);
        let (place, revision) = text.split_at(revision_start.unwrap_or(text.len()));
        let open = |place: &str| Source::open(Path::new(&format!("{place}{revision}")));
        if let Some((place, tag)) = place.rsplit_once(':').filter(|(_, tag)| is_safe_segment(tag)) {
            let source = open(place)?;
            if gguf::has_extension(Path::new(tag)) {
                return Self::within(&source, tag).map(Some);
            }
            // Every repository has this file, so even a mirror names the commit for it.
            let models = names::models(&source.file_names(".gitattributes")?);
            return Self::chosen(&source, &models, Some(tag)).map(Some);
        }
        // A misspelt file should not be taken for a name on the Hub.
        let is_misspelt = name.parent().is_some_and(Path::is_dir);
        match place.splitn(3, '/').collect::<Vec<_>>()[..] {
            [owner, repository, file] if gguf::has_extension(Path::new(file)) && !is_misspelt => {
                let source = Source::on_hub(&format!("{owner}/{repository}{revision}"));
                Self::within(&source.ok_or("there is no such file").in_file(name)?, file).map(Some)
            }
            // A repository's own name may have that ending.
            [_, _] if !is_misspelt => Ok(None),
            _ if gguf::has_extension(name) => Err("there is no such file").in_file(name),
            _ => Ok(None),
        }
    }

    /// The model of a folder or a repository whose only weights are GGUF files.
    pub(crate) fn only_model_in(source: &Source) -> Result<Option<Self>> {
        let files = source.file_names("config.json")?;
        let has_any = |endings: [&str; 2]| {
            files.iter().any(|name| endings.iter().any(|ending| name.ends_with(ending)))
        };
        // A `config.json` alone proves nothing, as GGUF repositories often include the original
        // model's.
        let has_other =
            has_any(["config.json", "modules.json"]) && has_any([".safetensors", ".bin"]);
        let has_other = has_other
            || has_any([".safetensors.index.json", ".bin.index.json"])
            || ["model.safetensors", "pytorch_model.bin"].iter().any(|&name| files.contains(name));
        let models = names::models(&files);
        let is_alone = !models.is_empty() && !has_other;
        is_alone.then(|| Self::chosen(source, &models, None)).transpose()
    }

    fn chosen(source: &Source, models: &[String], tag: Option<&str>) -> Result<Self> {
        let matching = Vec::from_iter(
            models.iter().filter(|file| tag.is_none_or(|tag| names::has_tag(file, tag))).cloned(),
        );
        let choices = |files: &[String]| format!("name one of these: {}", files.join(", "));
        match &matching[..] {
            [file] => Self::within(source, file),
            [] if models.is_empty() => Err(source.missing("GGUF file that is listed")),
            [] => {
                let lack = source.missing(&format!("GGUF file for {}", tag.unwrap_or_default()));
                Err(Error::new(lack.kind(), format!("{lack}; {}", choices(models))))
            }
            _ => Err(source.error(format!("it has several GGUF models; {}", choices(&matching)))),
        }
    }

    fn local(path: &Path) -> Result<Self> {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        Self::open(path.display().to_string(), path, &file, |shard| {
            Ok(Some(path.with_file_name(shard)).filter(|path| path.symlink_metadata().is_ok()))
        })
    }

    fn within(source: &Source, file: &str) -> Result<Self> {
        let name = format!("{}/{file}", source.to_string().trim_end_matches('/'));
        Self::open(name, &source.require(file)?, file, |shard| source.find(shard))
    }

    /// `path` is where `file` is, and `find` gives the path of another shard from its name.
    fn open(
        name: String,
        path: &Path,
        file: &str,
        find: impl Fn(&str) -> Result<Option<PathBuf>>,
    ) -> Result<Self> {
        let given = GgufFile::open(path)?;
        let count: usize = given.metadata.get_or("split.count", 0)?;
        if count <= 1 {
            let source = Source::of_gguf(name, given.metadata, vec![path.to_owned()]);
            return Ok(Self { source, tensors: given.tensors });
        }
        let names = shard_names(file).filter(|names| names.len() == count).ok_or_else(|| {
            let form = format!("NAME-00001-of-{count:05}.gguf");
            Error::in_file(
                path,
                format!("it is one of {count} shards, whose names must be as {form}"),
            )
        })?;
        let mut given = Some(given);
        let mut first = None;
        let mut tensors = StoredTensors::new();
        let mut paths = Vec::new();
        for (index, shard_name) in names.iter().enumerate() {
            let lack = || Error::in_file(path, format!("the shard {shard_name} is missing"));
            let GgufFile { metadata, tensors: own } = match given.take_if(|_| shard_name == file) {
                Some(given) => given,
                None => GgufFile::open(&find(shard_name)?.ok_or_else(lack)?)?,
            };
            let stated = [metadata.get::<usize>("split.no")?, metadata.get("split.count")?];
            if stated != [index, count] {
                let number = stated[0].saturating_add(1);
                let count = stated[1];
                return Err(metadata.error(format!("it says that it is shard {number} of {count}")));
            }
            for (name, stored) in own {
                if tensors.insert(name.clone(), stored).is_some() {
                    return Err(metadata.error(format!("{name:.80} is in another shard too")));
                }
            }
            paths.push(metadata.path().to_owned());
            first.get_or_insert(metadata);
        }
        let metadata = first.expect("there are several shards");
        let expected = metadata.get::<usize>("split.tensors.count")?;
        let actual = tensors.len();
        if expected != actual {
            let problem = format!("its shards should hold {expected} tensors, but hold {actual}");
            return Err(metadata.error(problem));
        }
        Ok(Self { source: Source::of_gguf(name, metadata, paths), tensors })
    }
}
