//! Writes a model as a folder that transformers opens.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tensorhal::DType;

use super::Checkpoint;
use crate::architecture::{self, Family};
use crate::error::{InFile, require};
use crate::files::{Settings, write_tensors};
use crate::source::Source;
use crate::text::sentence_files;
use crate::{Config, Error, ModelSetter, Result, Transformer};

/// What else a model needs in order to be used. Those that the checkpoint has are copied.
const COMPANIONS: [&str; 11] = [
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
];

/// An export with options, from [`Checkpoint::exporter`]. Set them, then [`run`](Self::run).
///
/// ```
/// use tensorhal_models::Checkpoint;
///
/// let checkpoint = Checkpoint::open("tests/fixtures/megatron-llama")?;
/// let (model, folder) = (checkpoint.load(&tensorhal::open("cpu")?)?, tempfile::tempdir()?);
/// checkpoint.export(&model, &folder)?;
/// assert!(checkpoint.export(&model, &folder).is_err());
/// checkpoint.exporter(&model, &folder).overwrite(true).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is written until `run` is called"]
pub struct Exporter<'a> {
    checkpoint: &'a Checkpoint,
    model: &'a Transformer,
    folder: PathBuf,
    overwrites: bool,
}

impl Checkpoint {
    /// Writes `model`, which was loaded from this checkpoint, as a Hugging Face folder with the
    /// checkpoint's tokenizer and settings. The folder must be new or empty, and appears whole or
    /// not at all.
    pub fn export(&self, model: &Transformer, folder: impl AsRef<Path>) -> Result<()> {
        self.exporter(model, folder).run()
    }

    /// As [`export`](Self::export), with options.
    pub fn exporter<'a>(
        &'a self,
        model: &'a Transformer,
        folder: impl AsRef<Path>,
    ) -> Exporter<'a> {
        Exporter { checkpoint: self, model, folder: folder.as_ref().to_owned(), overwrites: false }
    }
}

impl Exporter<'_> {
    /// Whether a model's folder that is there is replaced, with all that it holds. By default it is
    /// an error. No other kind of folder is ever replaced.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrites, ..self }
    }

    /// Writes the folder.
    pub fn run(self) -> Result<()> {
        let (model, Checkpoint { source, config, settings, .. }) = (self.model, self.checkpoint);
        require!(
            model.adapter_weights().next().is_none(),
            "the model has an adapter, which must be merged or removed before it is exported"
        );
        // A merge may have untied it.
        let as_loaded = Config { is_tied: config.is_tied, ..model.config().clone() };
        require!(as_loaded == *config, "the model to export was not loaded from {source}");
        let Some(mut settings) = settings.clone().or_else(|| architecture::settings_for(config))
        else {
            return Err(Error::input(format_args!(
                "{source} cannot be exported, because transformers would need it to be a GPT-2, \
                 Llama, Mistral or Qwen2 (a pre-norm BERT and partial or interleaved rotary \
                 embeddings are none of them)"
            )));
        };
        let (family, _) = architecture::parse(&settings)?;
        describe(model, &mut settings);

        publish(&self.folder, self.overwrites, |draft| {
            let (path, json) = (draft.join("config.json"), Value::from(settings.values));
            fs::write(&path, format!("{json:#}\n")).in_file(&path)?;
            copy_companions(source, draft)?;
            write_weights(model, family, &draft.join("model.safetensors"))
        })
    }
}

fn copy_companions(source: &Source, folder: &Path) -> Result<()> {
    for name in COMPANIONS.map(str::to_owned).into_iter().chain(sentence_files(source)?) {
        let Some(original) = source.find(&name)? else { continue };
        let copy = folder.join(name);
        fs::create_dir_all(copy.parent().unwrap_or(folder)).in_file(&copy)?;
        fs::write(&copy, fs::read(&original).in_file(&original)?).in_file(&copy)?;
    }
    Ok(())
}

/// Versions 4 and 5 of transformers have different keys for the type.
fn describe(model: &Transformer, settings: &mut Settings) {
    let dtype = match model.dtype() {
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        _ => "float32",
    };
    settings.values.extend(["dtype", "torch_dtype"].map(|key| (key.to_owned(), dtype.into())));
    settings.values.insert("tie_word_embeddings".to_owned(), model.config().is_tied.into());
    settings.values.shift_remove(super::hugging_face::WEIGHTS_KEY);
}

fn write_weights(model: &Transformer, family: Family, path: &Path) -> Result<()> {
    let (config, context, mut entries) = (model.config(), model.context(), Vec::new());
    let has_head = config.has_output_layer || config.has_binary_head || config.task_head.is_some();
    for (parameter @ (part, _), _) in config.parameters() {
        for piece in family.pieces(config, parameter) {
            let prefix = if has_head && !part.is_of_head() { family.prefix() } else { "" };
            let mut names = vec![format!("{prefix}{}", piece.name)];
            // Untying BERT's output matrix also unties the two names of its bias.
            if let Some([used, saved]) = family.output_bias_names()
                && piece.name == saved
                && !config.is_tied
            {
                names.push(used.to_owned());
            }
            let key = (parameter, piece.rows, piece.is_transposed);
            for name in names {
                entries.push((name, model.dtype(), piece.shape.clone(), key.clone()));
            }
        }
    }
    let mut file = File::create_new(path).in_file(path)?;
    write_tensors(&mut file, path, entries, |(parameter, rows, is_transposed)| {
        let whole = model.optional(parameter)?.expect("the configuration has the parameter");
        let piece = context.contiguous(whole)?.slice(0, rows)?;
        Ok(if is_transposed { piece.transpose(0, 1)? } else { piece })
    })
}

/// Many programs have a `config.json`, so that name alone does not make a model's folder.
fn check_replaceable(folder: &Path, overwrites: bool) -> Result<()> {
    let settings = Settings::read(&folder.join("config.json"));
    let problem = match settings {
        _ if !overwrites => "it exists already, and overwriting it was not asked for",
        Ok(settings) if settings.is_set("model_type") => return Ok(()),
        _ => "it exists and is not a model's folder, so it is not overwritten",
    };
    Err(Error::in_file(folder, problem))
}

/// Has `write` fill a folder beside `folder`, and then renames it.
fn publish(folder: &Path, overwrites: bool, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let is_occupied =
        folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if is_occupied {
        check_replaceable(folder, overwrites)?;
    }
    let target = folder.canonicalize().or_else(|_| std::path::absolute(folder)).in_file(folder)?;
    let parent = target.parent().unwrap_or(&target);
    fs::create_dir_all(parent).in_file(folder)?;
    let workshop =
        tempfile::Builder::new().prefix(".export-").tempdir_in(parent).in_file(folder)?;
    let (draft, old) = (workshop.path().join("new"), workshop.path().join("old"));
    fs::create_dir(&draft).in_file(folder)?;
    write(&draft)?;

    if is_occupied {
        fs::rename(&target, &old).in_file(folder)?;
    }
    let renamed = fs::rename(&draft, &target);
    if renamed.is_err() && is_occupied && fs::rename(&old, &target).is_err() {
        let kept = workshop.keep();
        let problem = format!("it could not be replaced; its contents are in {}", kept.display());
        return Err(Error::in_file(folder, problem));
    }
    renamed.in_file(folder)
}
