//! Writes a checkpoint as a GGUF file that llama.cpp opens.

use std::path::{Path, PathBuf};

use tensorhal::{Context, DType, Precision, Quantization};
use tensorhal_files::{FileDraft, claim_file};

use super::weights::WeightEncoder;
use crate::architecture::gguf::{GgufArchitecture, describe};
use crate::checkpoint::destination::check_gguf_destination;
use crate::config::check_dtype;
use crate::error::InFile;
use crate::files::gguf::{self, Metadata};
use crate::mixture::warn_of_fallbacks;
use crate::text::lists_modules;
use crate::{Adapter, Checkpoint, Config, Error, Result};

/// The version of ggml's block layouts.
const QUANTIZATION_VERSION: u32 = 2;

/// An export to GGUF, from [`Checkpoint::gguf_exporter`]. Set its options, then [`run`](Self::run).
///
/// ```
/// use tensorhal::Quantization;
/// use tensorhal_models::Checkpoint;
///
/// let cpu = tensorhal::open("cpu")?;
/// let folder = tempfile::tempdir()?;
/// let checkpoint = Checkpoint::open("tests/fixtures/chat")?;
/// let path = folder.path().join("a.gguf");
/// checkpoint.gguf_exporter(&cpu, &path).quantize(Quantization::Q8_0).run()?;
/// assert!(Checkpoint::open(&path)?.is_quantized());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is written until `run` is called"]
pub struct GgufExporter<'a> {
    checkpoint: &'a Checkpoint,
    context: &'a Context,
    path: PathBuf,
    dtype: Option<DType>,
    scheme: Option<Quantization>,
    adapter: Option<&'a Adapter>,
    overwrites: bool,
}

impl Checkpoint {
    /// Prepares a GGUF file of its weights, tokenizer and chat template, which is written
    /// atomically. No model is loaded: the stored weights pass through `context` one at a time.
    pub fn gguf_exporter<'a>(
        &'a self,
        context: &'a Context,
        path: impl AsRef<Path>,
    ) -> GgufExporter<'a> {
        GgufExporter {
            checkpoint: self,
            context,
            path: path.as_ref().to_owned(),
            dtype: None,
            scheme: None,
            adapter: None,
            overwrites: false,
        }
    }
}

impl<'a> GgufExporter<'a> {
    /// The type of the matrices that are not quantised. The default is the checkpoint's own.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// Quantises the matrices, with more bits for some, as llama.cpp's quantiser does. Without a
    /// scheme they are written as floats, even if the checkpoint is quantised.
    pub fn quantize(self, scheme: impl Into<Option<Quantization>>) -> Self {
        Self { scheme: scheme.into(), ..self }
    }

    /// An adapter to add to the stored weights before they are rounded. Without one, the
    /// checkpoint's [own](Checkpoint::adapter) is added, if there is one.
    pub fn merge_adapter(self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        Self { adapter: adapter.into(), ..self }
    }

    /// Whether an existing GGUF file is replaced. By default that is an error. No other kind of
    /// file is ever replaced, nor a file of the checkpoint or the adapter.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrites, ..self }
    }

    /// Writes the file.
    pub fn run(self) -> Result<()> {
        let Self { checkpoint, context, ref path, scheme, overwrites, .. } = self;
        let dtype = self.dtype.unwrap_or(checkpoint.dtype);
        check_dtype(dtype)?;
        let mut metadata = Metadata::new(path);
        let described = self.describe(dtype, &mut metadata)?;
        let own = checkpoint.own_adapter_unless(self.adapter)?;
        let adapter = self.adapter.or(own.as_ref());
        let context = &context.with_precision(Precision::Full);
        let mut weights = WeightEncoder::new(checkpoint, context, adapter)?;
        let outputs = weights.outputs(described, dtype, scheme)?;

        let mut sources = checkpoint.paths();
        sources.extend(adapter.iter().flat_map(|adapter| adapter.source.paths()));
        claim_file(&format!("the export to {}", path.display()), path).in_file(path)?;
        check_gguf_destination(path, overwrites, &sources)?;
        let mut draft = FileDraft::create(path).in_file(path)?;
        if let Some(asked) = scheme {
            warn_of_fallbacks(&checkpoint.config, asked);
        }
        if outputs.iter().any(|output| weights.dequantizes(output)) {
            checkpoint.warn_of_dequantizing();
        }
        gguf::write(&mut draft, &metadata, &outputs, |output| weights.bytes(output))?;
        weights.loss.report(dtype);
        // Another process may have created the file since the first check.
        check_gguf_destination(path, overwrites, &sources)?;
        draft.commit().in_file(path)
    }

    fn describe(&self, dtype: DType, metadata: &mut Metadata) -> Result<GgufArchitecture> {
        let checkpoint @ Checkpoint { source, config, .. } = self.checkpoint;
        match source.gguf() {
            Some(original) => metadata.copy_from(original, is_about_the_model),
            None => metadata.set("general.name", last_name(&source.to_string())),
        }
        let refusal = |cause| Error::input(format!("{source} cannot be written as GGUF: {cause}"));
        if !config.is_causal || lists_modules(checkpoint.modules_source()?)? {
            return Err(refusal("it is an encoder or an embedder, not a decoder".to_owned()));
        }
        let described = describe(config, metadata).map_err(refusal)?;
        checkpoint.describe_text(metadata)?;
        metadata.set("general.type", "model");
        metadata.set("general.file_type", file_type(dtype, self.scheme));
        metadata.set("general.quantization_version", QUANTIZATION_VERSION);

        let Config { context_length, .. } = *config;
        if described.context_length < context_length {
            log::warn!(
                "llama.cpp has no sliding window for {source}, so the file's context is cut from \
                 {context_length} tokens to the window's {}",
                described.context_length
            );
        }
        Ok(described)
    }
}

/// Whether `key` describes the model, as its name and licence do, and not how one file stores it.
fn is_about_the_model(key: &str) -> bool {
    let of_the_file = ["alignment", "quantized_by", "tensor_extra."];
    key.strip_prefix("general.")
        .is_some_and(|name| !of_the_file.iter().any(|it| name.starts_with(it)))
}

/// Only the last component, so that an export does not leak local paths.
fn last_name(source: &str) -> &str {
    Path::new(source).file_name().and_then(|name| name.to_str()).unwrap_or("model")
}

/// llama.cpp's `LLAMA_FTYPE` code.
fn file_type(dtype: DType, scheme: Option<Quantization>) -> u32 {
    match (scheme, dtype) {
        (Some(Quantization::Q4_0), _) => 2,
        (Some(Quantization::Q4_1), _) => 3,
        (Some(Quantization::Q8_0), _) => 7,
        (Some(Quantization::Q5_0), _) => 8,
        (Some(Quantization::Q5_1), _) => 9,
        (Some(Quantization::Q4K), _) => 15,
        (Some(Quantization::Q5K), _) => 17,
        (Some(Quantization::Q6K), _) => 18,
        (_, DType::F16) => 1,
        (_, DType::BF16) => 32,
        _ => 0,
    }
}
