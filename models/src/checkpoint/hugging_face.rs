//! Checkpoints as transformers saves them.

use std::collections::{BTreeMap, BTreeSet};

use super::Checkpoint;
use super::recipe::Recipe;
use crate::architecture::{Family, find_heads, parse, warn_of_ignored_keys};
use crate::config::{Kind, Part, QkvOrder};
use crate::error::InFile;
use crate::files::{Settings, StoredTensors, check_all_used, torch_dtype};
use crate::source::Source;
use crate::text::transformer_source;
use crate::{Config, Error, Result, TensorFile, adapter};

/// The key of `config.json` that names the file of weights, or their index.
pub(super) const WEIGHTS_KEY: &str = "transformers_weights";
const INDEX_ENDING: &str = ".index.json";

pub(super) fn open(mut source: Source) -> Result<Checkpoint> {
    let mut settings = source.settings("config.json")?;
    // Older embedders have a `config.json` of their own here, with only a version in it.
    if settings.as_ref().is_none_or(|settings| !settings.is_set("model_type"))
        && let Some(within) = transformer_source(&source)?
    {
        source = within;
        settings = source.settings("config.json")?;
    }
    let settings =
        settings.ok_or_else(|| or_adapter_error(&source, source.missing("config.json")))?;
    let (family, mut config) = parse(&settings)?;
    warn_of_ignored_keys(&settings, &config);

    let mut tensors = read_tensors(&source, &settings, family)?;
    find_heads(family, &settings, &mut config, &mut tensors)?;
    resolve_tied_weights(family, &mut config, &mut tensors, &source)?;

    let mut recipes = BTreeMap::new();
    for (parameter, _) in config.parameters() {
        let mut recipe = Recipe::default();
        for piece in family.pieces(&config, parameter) {
            let stored = tensors
                .remove(&piece.name)
                .ok_or_else(|| source.missing(&format!("tensor {}", piece.name)))?;
            stored.check_float_shape(&piece.shape)?;
            recipe.pieces.push(if piece.is_transposed { stored.transposed() } else { stored });
        }
        recipes.insert(parameter, recipe);
    }
    check_all_used(&tensors)?;

    let stated = settings.optional::<String>("dtype")?.or(settings.optional("torch_dtype")?);
    let dtype = match stated.as_deref().and_then(torch_dtype::parse) {
        Some(dtype) => dtype,
        None => recipes[&(Part::WordEmbeddings, Kind::Weight)].pieces[0].dtype()?,
    };
    Ok(Checkpoint {
        source,
        config,
        dtype,
        qkv_order: QkvOrder::Stacked,
        recipes,
        settings: Some(settings),
        adapter_source: None,
    })
}

/// The checkpoint's tensors, under their canonical names.
fn read_tensors(source: &Source, settings: &Settings, family: Family) -> Result<StoredTensors> {
    let weights = match settings.optional::<String>(WEIGHTS_KEY)? {
        Some(name) if name.ends_with(INDEX_ENDING) => {
            read_shards(source, &Settings::read(&source.require(&name)?)?)?
        }
        Some(name) => TensorFile::open(source.require(&name)?)?.0,
        None => find_weights(source)?
            .ok_or_else(|| or_adapter_error(source, missing_weights(source)))?,
    };
    let mut tensors = StoredTensors::new();
    for (name, stored) in weights {
        let Some(canonical) = family.canonical(&name) else { continue };
        if tensors.insert(canonical, stored).is_some() {
            return Err(source.error(format_args!("{name} is also there under another name")));
        }
    }
    Ok(tensors)
}

/// Safetensors are preferred, as in transformers.
pub(crate) fn find_weights(source: &Source) -> Result<Option<StoredTensors>> {
    for name in ["model.safetensors", "pytorch_model.bin"] {
        if let Some(path) = source.find(name)? {
            return Ok(Some(TensorFile::open(path)?.0));
        }
        if let Some(index) = source.settings(&format!("{name}{INDEX_ENDING}"))? {
            return read_shards(source, &index).map(Some);
        }
    }
    Ok(None)
}

fn read_shards(source: &Source, index: &Settings) -> Result<StoredTensors> {
    let shards: BTreeMap<String, String> = index.get("weight_map")?;
    let mut all = StoredTensors::new();
    for shard in shards.values().collect::<BTreeSet<_>>() {
        let path = source
            .find(shard)?
            .ok_or_else(|| source.missing(&format!("{shard}, a shard that its index names")))?;
        for (name, stored) in TensorFile::open(&path)?.0 {
            if all.insert(name.clone(), stored).is_some() {
                return Err(format!("{name} is in another shard too")).in_file(&path);
            }
        }
    }
    Ok(all)
}

/// `lack`, unless the likelier mistake is that an adapter was given as the model.
fn or_adapter_error(source: &Source, lack: Error) -> Error {
    match source.find(adapter::CONFIG) {
        Ok(Some(_)) => source.error("this is an adapter, not a model"),
        _ => lack,
    }
}

pub(crate) fn missing_weights(source: &Source) -> Error {
    let files =
        source.folder().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut names = files.map(|file| file.file_name().to_string_lossy().into_owned());
    let endings = [".incomplete", ".part", ".crdownload"];
    match names.find(|name| endings.iter().any(|ending| name.ends_with(ending))) {
        Some(name) => Error::file(format!(
            "{source} has no weights, only {name}, a download that did not finish"
        )),
        None => source.missing("model.safetensors, pytorch_model.bin or index of shards"),
    }
}

/// A tied table may be stored under either name or both. If the two differ, transformers keeps
/// both.
fn resolve_tied_weights(
    family: Family,
    config: &mut Config,
    tensors: &mut StoredTensors,
    source: &Source,
) -> Result<()> {
    let [input, output] = [Part::WordEmbeddings, Part::OutputLayer]
        .map(|part| format!("{}.weight", family.modules(config, part)[0]));
    let Some(stored) = tensors.get(&output).filter(|_| config.is_tied).cloned() else {
        return Ok(());
    };
    if let Some(embedding) = tensors.get(&input)
        && !embedding.equals(&stored)?
    {
        log::warn!(
            "{source} is said to be tied, but {output} differs from {input}, so both are used"
        );
        config.is_tied = false;
    } else {
        tensors.remove(&output);
        tensors.insert(input, stored);
    }
    Ok(())
}
