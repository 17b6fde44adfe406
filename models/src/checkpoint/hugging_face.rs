//! Checkpoints as transformers saves them.

use std::collections::{BTreeMap, BTreeSet};

use tensorhal::DType;

use super::Checkpoint;
use super::recipe::{self, Recipe};
use crate::architecture::{Family, OUTPUT_BIAS, parse};
use crate::error::InFile;
use crate::files::{Settings, StoredTensors};
use crate::part::{Kind, Part};
use crate::source::Source;
use crate::{Config, Error, Result, TensorFile};

pub(super) fn open(source: Source) -> Result<Checkpoint> {
    if let Some(folder) = source.folder()
        && !folder.join("config.json").exists()
        && folder.join(crate::adapter::CONFIG).exists()
    {
        return Err(Error::in_file(folder, "this is an adapter, not a model"));
    }
    let settings = Settings::read(&source.require("config.json")?)?;
    let (family, mut config) = parse(&settings)?;
    let mut tensors = StoredTensors::new();
    for (name, stored) in find_weights(&source)?.ok_or_else(|| lacks_weights(&source))? {
        let Some(canonical) = family.canonical(&name) else { continue };
        if tensors.insert(canonical, stored).is_some() {
            return Err(source.error(format_args!("{name} is also there under another name")));
        }
    }
    if family == Family::Bert {
        find_heads(&settings, &mut config, &mut tensors)?;
    }
    settle_tying(family, &mut config, &mut tensors, &source);

    let mut recipes = BTreeMap::new();
    for (parameter @ (part, _), _) in config.parameters() {
        let mut recipe = Recipe { needs_interleaving: part.is_qkv(), ..Recipe::default() };
        for piece in family.pieces(&config, parameter) {
            let stored = tensors
                .remove(&piece.name)
                .ok_or_else(|| source.lacks(&format!("tensor {}", piece.name)))?;
            stored.check_holds_floats(&piece.name, &piece.shape)?;
            recipe.pieces.push(if piece.is_transposed { stored.transposed() } else { stored });
        }
        recipes.insert(parameter, recipe);
    }
    recipe::check_none_left(&tensors)?;

    let stated = settings.optional::<String>("dtype")?.or(settings.optional("torch_dtype")?);
    let dtype = match stated.as_deref() {
        Some("float32" | "float64") => DType::F32,
        Some("float16") => DType::F16,
        Some("bfloat16") => DType::BF16,
        _ => recipes[&(Part::WordEmbeddings, Kind::Weight)].pieces[0].dtype()?,
    };
    Ok(Checkpoint { source, config, dtype, recipes, settings: Some(settings) })
}

/// Safetensors are preferred, as in transformers.
pub(crate) fn find_weights(source: &Source) -> Result<Option<StoredTensors>> {
    for name in ["model.safetensors", "pytorch_model.bin"] {
        if let Some(path) = source.find(name)? {
            return Ok(Some(TensorFile::open(path)?.0));
        }
        let Some(index) = source.settings(&format!("{name}.index.json"))? else { continue };
        let shards: BTreeMap<String, String> = index.get("weight_map")?;
        let mut all = StoredTensors::new();
        for shard in shards.values().collect::<BTreeSet<_>>() {
            let path = source
                .find(shard)?
                .ok_or_else(|| source.lacks(&format!("{shard}, a shard that its index names")))?;
            for (name, stored) in TensorFile::open(&path)?.0 {
                if all.insert(name.clone(), stored).is_some() {
                    return Err(format!("{name} is in another shard too")).in_file(&path);
                }
            }
        }
        return Ok(Some(all));
    }
    Ok(None)
}

pub(crate) fn lacks_weights(source: &Source) -> Error {
    let files =
        source.folder().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut names = files.map(|file| file.file_name().to_string_lossy().into_owned());
    let endings = [".incomplete", ".part", ".crdownload"];
    match names.find(|name| endings.iter().any(|ending| name.ends_with(ending))) {
        Some(name) => Error::file(format!(
            "{source} has no weights, only {name}, a download that did not finish"
        )),
        None => source.lacks("model.safetensors, pytorch_model.bin or index of shards"),
    }
}

/// Published files hold more heads than their architecture's name admits, so each head whose
/// tensors are there is loaded. One that the name promises must be there.
fn find_heads(settings: &Settings, config: &mut Config, tensors: &mut StoredTensors) -> Result<()> {
    let architectures: Vec<String> = settings.get_or("architectures", Vec::new())?;
    let has = |prefix: &str, promised_by: &str| {
        let is_promised = |name: &String| name == "BertForPreTraining" || name == promised_by;
        tensors.keys().any(|name| name.starts_with(prefix)) || architectures.iter().any(is_promised)
    };
    let has_lm_head = has("cls.predictions.", "BertForMaskedLM");
    config.has_binary_head = has("cls.seq_relationship.", "BertForNextSentencePrediction");
    config.has_pooler = config.has_binary_head || has("pooler.", "BertForNextSentencePrediction");
    config.lm_head = has_lm_head.then_some(config.activation);
    (config.has_output_layer, config.has_output_bias) = (has_lm_head, has_lm_head);
    // The bias has two names, of which this is the one that is computed with.
    if let Some(bias) = tensors.remove("cls.predictions.decoder.bias") {
        tensors.insert(OUTPUT_BIAS.to_owned(), bias);
    }
    Ok(())
}

/// A tied table may be stored under either name or both. If the two differ, transformers keeps both.
fn settle_tying(family: Family, config: &mut Config, tensors: &mut StoredTensors, source: &Source) {
    let [input, output] = [Part::WordEmbeddings, Part::OutputLayer]
        .map(|part| format!("{}.weight", family.modules(part)[0]));
    let Some(stored) = tensors.get(&output).filter(|_| config.is_tied).cloned() else { return };
    if tensors.get(&input).is_some_and(|embedding| !embedding.equals(&stored)) {
        log::warn!(
            "{source} is said to be tied, but {output} differs from {input}, so both are used"
        );
        config.is_tied = false;
    } else {
        tensors.remove(&output);
        tensors.insert(input, stored);
    }
}
