//! The tensors in a file or a folder, whatever model they are for.

use std::collections::BTreeMap;
use std::path::Path;

use crate::checkpoint::{Location, hugging_face, megatron};
use crate::files::{Stored, StoredTensors, gguf, no_such_tensor};
use crate::text::transformer_source;
use crate::{Error, Result, Statistics, TensorFile, adapter};

/// Stored tensors whose [`Statistics`] can be computed, even if their architecture is not
/// supported. Reading one fails if its file has been modified in place since it was opened.
///
/// ```
/// let weights = tensorhal_models::Weights::open("tests/fixtures/gpt2+lora")?.only_lora();
/// for name in weights.names() {
///     assert_eq!(weights.statistics(name)?.nan_count, 0);
/// }
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Weights(BTreeMap<String, Joined>);

#[derive(Debug)]
struct Joined {
    shape: Vec<usize>,
    pieces: Vec<Stored>,
}

impl Weights {
    /// Opens a file of tensors, or the folder or Hub name of a model or an adapter.
    ///
    /// A Megatron checkpoint's ranks are joined, without the vocabulary's padding, under the names
    /// of [`ModelSetter`](crate::ModelSetter)'s arguments.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        // A misspelt file should not be taken for a name on the Hub.
        let is_named_as_file = name.extension().is_some_and(|ending| {
            ["safetensors", "bin", "pt", "pth"].iter().any(|known| ending == *known)
        });
        let is_gguf = gguf::has_extension(name) || gguf::is_gguf_file(name);
        if !name.is_dir() && !is_gguf && (name.exists() || is_named_as_file) {
            return Ok(Self::whole(TensorFile::open(name)?.0));
        }
        let source = match Location::of(name)? {
            Location::HuggingFace(source) => source,
            Location::Gguf(model) => return Ok(Self::whole(model.tensors)),
            Location::Megatron(folder) => {
                let recipes = megatron::open(&folder)?.recipes.into_iter();
                let joined = recipes.map(|((part, kind), recipe)| {
                    (
                        format!("{part}.{kind}"),
                        Joined { shape: recipe.shape(), pieces: recipe.pieces },
                    )
                });
                return Ok(Self(joined.collect()));
            }
        };
        let mut tensors = StoredTensors::new();
        let is_adapter = source.find(adapter::CONFIG)?.is_some();
        if is_adapter {
            tensors = adapter::read_weights(&source)?;
        }
        let mut own = hugging_face::find_weights(&source)?;
        if own.is_none()
            && let Some(within) = transformer_source(&source)?
        {
            own = hugging_face::find_weights(&within)?;
        }
        match own {
            Some(own) => tensors.extend(own),
            None if is_adapter => {}
            None => return Err(hugging_face::missing_weights(&source)),
        }
        Ok(Self::whole(tensors))
    }

    fn whole(tensors: StoredTensors) -> Self {
        let joined =
            |stored: Stored| Joined { shape: stored.shape().to_vec(), pieces: vec![stored] };
        Self(tensors.into_iter().map(|(name, stored)| (name, joined(stored))).collect())
    }

    /// Keeps only the LoRA factors: the tensors whose names contain `lora_A` or `lora_B`, or an
    /// embedding's equivalents.
    pub fn only_lora(mut self) -> Self {
        self.0.retain(|name, _| adapter::is_factor(name));
        self
    }

    /// The tensors' names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Reads one tensor, at the precision that it is stored in.
    pub fn statistics(&self, name: &str) -> Result<Statistics> {
        let joined = self.0.get(name).ok_or_else(|| no_such_tensor(name))?;
        if joined.pieces.iter().all(Stored::fits_f32) {
            joined.statistics(|value| value as f32)
        } else {
            joined.statistics(|value| value)
        }
    }
}

impl Joined {
    fn statistics<T: Copy + Into<f64>>(&self, narrow: impl Fn(f64) -> T) -> Result<Statistics> {
        let mut values = Vec::new();
        let count = self.shape.iter().product();
        if values.try_reserve_exact(count).is_err() {
            let problem = format!("{count} values do not fit in memory");
            return Err(Error::in_file(self.pieces[0].path(), problem));
        }
        for piece in &self.pieces {
            piece.for_each_value(|value| values.push(narrow(value)))?;
        }
        let quantization = self.pieces[0].quantization();
        Ok(Statistics { quantization, ..Statistics::of_values(&self.shape, values) })
    }
}
