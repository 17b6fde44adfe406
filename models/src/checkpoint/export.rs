//! Writes a model as a folder that transformers opens.

use std::fs::{self, File};
use std::path::Path;

use tensorhal::DType;

use super::Checkpoint;
use super::hugging_face::{self, Family};
use crate::error::{InFile, require};
use crate::files::{Settings, write_tensors};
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

/// What an export does about a folder that is there and not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// It is an error.
    Keep,
    /// It is replaced, with all that it holds, if it is a model's folder.
    Replace,
}

impl Checkpoint {
    /// Writes `model`, which was loaded from this checkpoint, as a Hugging Face folder with the
    /// checkpoint's tokenizer and settings. The folder appears whole or not at all.
    pub fn export(
        &self,
        model: &Transformer,
        folder: impl AsRef<Path>,
        existing: Existing,
    ) -> Result<()> {
        require!(
            model.adapter_weights().next().is_none(),
            "the model has an adapter, which must be merged or removed before it is exported"
        );
        // A merge may have untied it.
        require!(
            Config { is_tied: self.config.is_tied, ..model.config().clone() } == self.config,
            "the model to export was not loaded from {}",
            self.source
        );
        let mut settings = self.settings.clone().or_else(|| hugging_face::settings_for(&self.config)).ok_or_else(|| {
            let forms = "GPT-2, Llama, Mistral or Qwen2 (a pre-norm BERT and partial or interleaved rotary embeddings are none of them)";
            Error::input(format!("{} cannot be exported, because transformers would need it to be a {forms}", self.source))
        })?;
        let (family, _) = hugging_face::parse(&settings)?;
        describe(model, &mut settings);

        publish(folder.as_ref(), existing, |draft| {
            let path = draft.join("config.json");
            fs::write(&path, format!("{:#}\n", serde_json::Value::from(settings.values)))
                .in_file(&path)?;
            for name in
                COMPANIONS.map(str::to_owned).into_iter().chain(sentence_files(&self.source)?)
            {
                let (Some(original), copy) = (self.source.find(&name)?, draft.join(name)) else {
                    continue;
                };
                fs::create_dir_all(copy.parent().unwrap_or(draft)).in_file(&copy)?;
                fs::write(&copy, fs::read(&original).in_file(&original)?).in_file(&copy)?;
            }
            write_weights(model, family, &draft.join("model.safetensors"))
        })
    }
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
}

fn write_weights(model: &Transformer, family: Family, path: &Path) -> Result<()> {
    let (config, context, mut entries) = (model.config(), model.context(), Vec::new());
    let has_head = config.has_output_layer || config.has_binary_head;
    for (parameter, _) in config.parameters() {
        for piece in family.pieces(config, parameter) {
            let is_of_head = piece.name.starts_with("cls.") || piece.name.starts_with("lm_head.");
            let prefix = if has_head && !is_of_head { family.prefix() } else { "" };
            let mut names = vec![format!("{prefix}{}", piece.name)];
            // Untying BERT's output matrix also unties the two names of its bias.
            if piece.name == "cls.predictions.bias" && !config.is_tied {
                names.push("cls.predictions.decoder.bias".to_owned());
            }
            let key = (parameter, piece.rows, piece.is_transposed);
            entries.extend(
                names
                    .into_iter()
                    .map(|name| (name, model.dtype(), piece.shape.clone(), key.clone())),
            );
        }
    }
    write_tensors(
        &mut File::create_new(path).in_file(path)?,
        path,
        entries,
        |(parameter, rows, is_transposed)| {
            let whole = model.optional(parameter)?.expect("the configuration has the parameter");
            let piece = context.contiguous(whole)?.slice(0, rows)?;
            Ok(if is_transposed { piece.transpose(0, 1)? } else { piece })
        },
    )
}

/// Has `write` fill a folder beside `folder`, and then renames it.
fn publish(
    folder: &Path,
    existing: Existing,
    write: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let is_occupied =
        folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if is_occupied && existing == Existing::Keep {
        return Err(Error::in_file(
            folder,
            "it exists already, and overwriting it was not asked for",
        ));
    }
    if is_occupied && !folder.join("config.json").is_file() {
        return Err(Error::in_file(
            folder,
            "it exists and is not a model's folder, so it is not overwritten",
        ));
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
        return Err(Error::in_file(
            folder,
            format_args!(
                "it could not be replaced; its contents are in {}",
                workshop.keep().display()
            ),
        ));
    }
    renamed.in_file(folder)
}
