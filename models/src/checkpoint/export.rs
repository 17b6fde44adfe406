//! Writes a model as a folder that transformers opens.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use tensorhal_files::claim_place;

use super::Checkpoint;
use super::destination::{Contents, Destination};
use crate::architecture::{self, Family};
use crate::error::{InFile, require};
use crate::files::{HeaderEntry, Settings, Stored, torch_dtype, write_tensors};
use crate::source::Source;
use crate::text::SideFiles;
use crate::{Error, ModelSetter, Result, Transformer, adapter};

const SETTINGS: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";

/// An export with options, from [`Checkpoint::exporter`]. Set them, then [`run`](Self::run).
///
/// ```
/// use tensorhal_models::Checkpoint;
///
/// let checkpoint = Checkpoint::open("tests/fixtures/megatron-llama")?;
/// let model = checkpoint.load(&tensorhal::open("cpu")?)?;
/// let folder = tempfile::tempdir()?;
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
    destination: Destination,
}

impl Checkpoint {
    /// Writes `model`, which was loaded from this checkpoint, as a Hugging Face folder with the
    /// checkpoint's tokenizer and settings. The folder must be new or empty, and is written
    /// atomically.
    pub fn export(&self, model: &Transformer, folder: impl AsRef<Path>) -> Result<()> {
        self.exporter(model, folder).run()
    }

    /// As [`export`](Self::export), with options.
    pub fn exporter<'a>(
        &'a self,
        model: &'a Transformer,
        folder: impl AsRef<Path>,
    ) -> Exporter<'a> {
        let destination = Destination {
            folder: folder.as_ref().to_owned(),
            overwrites: false,
            contents: Contents::Model,
        };
        Exporter { checkpoint: self, model, destination }
    }

    /// For the command-line tool: makes an export's checks before the model is loaded, and reserves
    /// the export's paths so that the command's other outputs cannot use them.
    #[doc(hidden)]
    pub fn claim_export(&self, folder: &Path, overwrites: bool) -> Result<()> {
        self.settings_to_export()?;
        let SideFiles { copied, rewritten } = self.side_files()?;
        Destination { folder: folder.to_owned(), overwrites, contents: Contents::Model }
            .draft(&self.paths())?;
        let name = format!("the export to {}", folder.display());
        let side_files = copied.keys().map(String::as_str).chain(rewritten.keys().copied());
        let files = side_files.chain([SETTINGS, WEIGHTS]);
        let mut paths = files.map(|file| folder.join(file)).chain([folder.to_owned()]);
        paths.try_for_each(|path| claim_place(&name, &path).in_file(&path))
    }

    fn settings_to_export(&self) -> Result<Settings> {
        let settings = self.settings.clone().or_else(|| architecture::settings_for(&self.config));
        settings.ok_or_else(|| {
            Error::input(format_args!(
                "{} cannot be exported, because transformers would need it to be a GPT-2, \
                 Llama, Mistral, Qwen or Gemma 3 (a pre-norm BERT, partial or interleaved rotary \
                 embeddings, a bias in the output layer and a rope_freqs.weight unlike Llama 3's \
                 are none of them)",
                self.source
            ))
        })
    }

    /// The tokenizer, generation and embedder files that an export needs beside the weights.
    fn side_files(&self) -> Result<SideFiles> {
        let mut files = SideFiles::of_embedder(self.modules_source()?)?;
        files.copy(&self.source, "generation_config.json")?;
        self.tokenizer_files().add_to(&mut files)?;
        Ok(files)
    }

    pub(super) fn warn_of_dequantizing(&self) {
        log::warn!(
            "the model of {} is quantised, so its weights are decoded, which does not restore the original's precision",
            self.source
        );
    }

    /// Its folder, and each file that has been read of it.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        // A Megatron checkpoint's ranks are not found through its source.
        let pieces = self.recipes.values().flat_map(|recipe| &recipe.pieces);
        let weights: BTreeSet<_> = pieces.flat_map(Stored::paths).collect();
        let sources = self.adapter_source.iter().chain([&self.source]);
        weights.into_iter().map(Path::to_owned).chain(sources.flat_map(Source::paths)).collect()
    }
}

impl Exporter<'_> {
    /// Whether an existing model folder is replaced, with everything in it. By default that is an
    /// error. No other kind of folder is ever replaced, nor one that holds a file of the checkpoint
    /// or of an adapter that was merged into the model.
    pub fn overwrite(mut self, overwrites: bool) -> Self {
        self.destination.overwrites = overwrites;
        self
    }

    /// Writes the folder.
    pub fn run(self) -> Result<()> {
        let Self { checkpoint, model, destination } = self;

        model.refuse_if_split("exporting")?;
        let adapter_files = find_own_adapter(&checkpoint.source, model)?;
        checkpoint.check_is_source_of(model, "export")?;
        let mut settings = checkpoint.settings_to_export()?;
        let (family, _) = architecture::parse(&settings)?;
        describe(model, &mut settings);

        let mut side_files = checkpoint.side_files()?;
        side_files.copied.extend(adapter_files);
        side_files.rewritten.insert(SETTINGS, settings.values.into());
        let sources = [checkpoint.paths(), model.merged_paths().to_vec()].concat();
        let mut draft = destination.draft(&sources)?;
        if checkpoint.is_quantized() || model.is_quantized() {
            checkpoint.warn_of_dequantizing();
        }
        let folder = &destination.folder;
        side_files.write_to(&mut draft, folder)?;
        write_weights(model, family, draft.add(WEIGHTS).in_file(folder)?, &folder.join(WEIGHTS))?;
        destination.commit(draft, &sources)
    }
}

/// The files of the adapter that `model` applies. It can be exported only if it is `source`'s own.
fn find_own_adapter(source: &Source, model: &Transformer) -> Result<BTreeMap<String, PathBuf>> {
    let mut found = BTreeMap::new();
    if model.adapter_weights().next().is_none() {
        return Ok(found);
    }
    for name in adapter::WEIGHTS.into_iter().chain([adapter::CONFIG]) {
        found.extend(source.find(name)?.map(|path| (name.to_owned(), path)));
    }
    let settings = found.get(adapter::CONFIG).and_then(|path| std::path::absolute(path).ok());
    require!(
        settings.is_some_and(|path| model.adapter_paths().contains(&path)),
        "the model has an adapter, which must be merged or removed before it is exported"
    );
    Ok(found)
}

/// Updates `settings` to match `model`. Versions 4 and 5 of transformers have different keys for
/// the dtype, so both are written.
fn describe(model: &Transformer, settings: &mut Settings) {
    let dtype = torch_dtype::name(model.dtype());
    settings.values.extend(["dtype", "torch_dtype"].map(|key| (key.to_owned(), dtype.into())));
    settings.values.insert("tie_word_embeddings".to_owned(), model.config().is_tied.into());
    settings.values.shift_remove(super::hugging_face::WEIGHTS_KEY);
}

fn write_weights(
    model: &Transformer,
    family: Family,
    file: &mut impl Write,
    path: &Path,
) -> Result<()> {
    let config = model.config();
    let context = model.context();
    let mut entries = Vec::new();
    let has_head = config.has_output_layer || config.has_binary_head || config.task_head.is_some();
    for (parameter @ (part, _), _) in config.parameters() {
        for piece in family.pieces(config, parameter) {
            let prefix = if has_head && !part.is_in_head() { family.prefix() } else { "" };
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
                let entry = HeaderEntry { name, dtype: model.dtype(), shape: piece.shape.clone() };
                entries.push((entry, key.clone()));
            }
        }
    }
    write_tensors(file, path, entries, |(parameter, rows, is_transposed)| {
        let piece = context.cast(&model.rows_of(parameter, rows)?, model.dtype())?;
        Ok(if is_transposed { piece.transpose(0, 1)? } else { piece })
    })
}
