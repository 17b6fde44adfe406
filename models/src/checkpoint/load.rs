//! Puts a checkpoint's weights into a model.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

use tensorhal::group::Group;
use tensorhal::{Context, DType, Quantization};

use super::Checkpoint;
use super::gguf::stores_same_weight;
use super::reader::ReadOptions;
use super::recipe::Recipe;
use crate::config::{Kind, Part, QkvOrder, Shard};
use crate::files::Stored;
use crate::transformer::abort_on_error;
use crate::{Adapter, Error, ModelSetter, Result, Transformer, mixture};

/// A load with options, from [`Checkpoint::loader`]. Set them, then [`run`](Self::run).
///
/// ```
/// use tensorhal::DType;
/// use tensorhal_models::{Adapter, Checkpoint, ModelSetter};
///
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = Checkpoint::open("tests/fixtures/chat")?;
/// let adapter = Adapter::open("tests/fixtures/chat+lora")?;
/// let model = checkpoint.loader(&cpu).dtype(DType::F16).merge_adapter(&adapter).run()?;
/// assert_eq!(model.dtype(), DType::F16);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is loaded until `run` is called"]
pub struct Loader<'a> {
    checkpoint: &'a Checkpoint,
    context: &'a Context,
    dtype: Option<DType>,
    quantization: Option<Quantization>,
    /// Replaces the checkpoint's own adapter.
    adapter: Option<&'a Adapter>,
    merges: bool,
    group: Option<&'a Group>,
}

impl<'a> Loader<'a> {
    /// The model's dtype. The default is the checkpoint's own, or `f32` if it is to be quantised.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// Quantises the weights as they are read, after any adapter has been merged into them.
    ///
    /// Each gets the scheme that llama.cpp's quantiser would give it: the output layer has a finer
    /// one, `Q4K` and `Q5K` stand for its mixtures Q4_K_M and Q5_K_M, and rows that are not whole
    /// blocks fall back to smaller blocks or to floats, with a warning. Requantising a weight to
    /// another scheme also logs a warning.
    ///
    /// Such a model is fastest when it is loaded and run at
    /// [reduced precision](tensorhal::Precision::Reduced).
    pub fn quantize(self, scheme: impl Into<Option<Quantization>>) -> Self {
        Self { quantization: scheme.into(), ..self }
    }

    /// An adapter to [apply](Transformer::set_adapter), in place of the checkpoint's
    /// [own](Checkpoint::adapter).
    pub fn adapter(self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        Self { adapter: adapter.into(), merges: false, ..self }
    }

    /// An adapter to [merge](Transformer::merge_adapter). It is added to the weights as they are
    /// stored, so a narrower dtype still rounds them only once. Given `None`, it merges the
    /// checkpoint's [own](Checkpoint::adapter), if there is one.
    pub fn merge_adapter(self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        Self { adapter: adapter.into(), merges: true, ..self }
    }

    /// Splits the model between the ranks of `group` with Megatron's tensor parallelism, and reads
    /// only this rank's shard. Every rank then makes the same calls on its model, and gets the
    /// whole of each result. A split model cannot be trained, exported or merged with an adapter.
    ///
    /// ```
    /// use tensorhal::group::Group;
    /// use tensorhal_models::{Batch, Checkpoint};
    ///
    /// let checkpoint = Checkpoint::open("tests/fixtures/gpt2")?;
    /// let devices = [tensorhal::open("cpu")?, tensorhal::open("cpu")?];
    /// let logits = Group::on_threads(&devices, |cpu, group| {
    ///     let model = checkpoint.loader(cpu).split(group).run()?;
    ///     let logits = model.forward(cpu, &Batch::new(&[[5, 6, 7]]))?.logits.unwrap();
    ///     tensorhal_models::Result::<_>::Ok(logits.to_f32_vec()?)
    /// })?;
    /// assert_eq!(logits[0], logits[1]);
    /// # Ok::<(), tensorhal_models::Error>(())
    /// ```
    pub fn split(self, group: impl Into<Option<&'a Group>>) -> Self {
        Self { group: group.into().filter(|group| group.size() > 1), ..self }
    }

    /// Reads the weights.
    pub fn run(self) -> Result<Transformer> {
        self.load(&AtomicBool::new(false))
    }

    /// For the command-line tool: reads the weights while this thread does `work`, such as building
    /// a tokenizer. If that fails, its error is the result, and the rest of the weights are not
    /// read.
    #[doc(hidden)]
    pub fn run_beside<T, E: From<Error>>(
        self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<(Transformer, T), E> {
        if self.group.is_some() {
            // Both may use the group, and collectives must be called in the same order on every
            // rank.
            let made = work()?;
            return Ok((self.run()?, made));
        }
        let is_cancelled = AtomicBool::new(false);
        thread::scope(|scope| {
            let loading = thread::Builder::new().spawn_scoped(scope, || self.load(&is_cancelled));
            let made = work().inspect_err(|_| is_cancelled.store(true, Relaxed))?;
            let model = match loading {
                Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
                Err(_) => self.load(&is_cancelled),
            };
            Ok((model?, made))
        })
    }

    fn load(&self, is_cancelled: &AtomicBool) -> Result<Transformer> {
        abort_on_error(self.group, self.read(is_cancelled))
    }

    fn shard_for(&self, group: &Group) -> Result<Shard> {
        let Self { checkpoint: checkpoint @ Checkpoint { config, .. }, quantization, .. } = self;
        Shard::new(config, group.rank(), group.size(), |part| {
            let asked = quantization.iter().flat_map(|&asked| mixture::groups(config, part, asked));
            let stored = checkpoint.recipe_of_weight(part).quantization();
            let schemes = asked.filter_map(|(_, scheme)| scheme).chain(stored);
            schemes.map(Quantization::block_elements).max().unwrap_or(1)
        })
    }

    fn read(&self, is_cancelled: &AtomicBool) -> Result<Transformer> {
        let Self { checkpoint, context, quantization, .. } = *self;
        let own = checkpoint.own_adapter_unless(self.adapter)?;
        if let Some(asked) = quantization {
            mixture::warn_of_fallbacks(&checkpoint.config, asked);
            if checkpoint.is_requantized_by(asked) {
                log::warn!(
                    "{} is quantised already; quantising it again to {asked} adds a second error, \
                     which starting from its float weights would not",
                    checkpoint.source
                );
            }
        }
        let dtype = self.dtype.unwrap_or(quantization.map_or(checkpoint.dtype, |_| DType::F32));
        let mut model = Transformer::new(context, checkpoint.config.clone(), dtype)?;
        let shard = self.group.map(|group| self.shard_for(group)).transpose()?;
        if let Some((group, shard)) = self.group.zip(shard.clone()) {
            model.set_shard(group, shard)?;
        }
        if self.merges {
            model.refuse_if_split("merging an adapter")?;
        }
        let qkv_order = QkvOrder::Stacked;
        let shard = shard.as_ref();
        let options = ReadOptions { qkv_order, is_packed: true, quantization, shard, is_cancelled };
        checkpoint.set_weights(&mut model, options)?;
        if let Some(group) = self.group {
            // Other ranks may have slower disks, and this wait has no time limit.
            group.share(0, &[])?;
            model.agree_on("a model", (format!("{:?}", model.config()), dtype, quantization))?;
        }
        if let Some(adapter) = self.adapter.or(own.as_ref()) {
            if quantization.is_some() {
                // Compare with the stored weights: within quantisation error, a trained embedding
                // could pass for an unchanged copy.
                adapter.fit(&checkpoint.config, |saved_weight| {
                    stores_same_weight(checkpoint, context, saved_weight)
                })?;
            }
            model.set_adapter(adapter)?;
            if self.merges {
                model
                    .check_mergeable(|part| Ok(checkpoint.recipe_of_weight(part).quantization()))?;
                model.merge_adapter_into(quantization, |_, part| {
                    let recipe = checkpoint.recipe_of_weight(part);
                    checkpoint.assemble(context, part, recipe)
                })?;
            }
        }
        Ok(model)
    }
}

impl Checkpoint {
    /// Its model, on `context`'s device and in its own dtype.
    pub fn load(&self, context: &Context) -> Result<Transformer> {
        self.loader(context).run()
    }

    /// As [`load`](Self::load), with options.
    pub fn loader<'a>(&'a self, context: &'a Context) -> Loader<'a> {
        Loader {
            checkpoint: self,
            context,
            dtype: None,
            quantization: None,
            adapter: None,
            merges: false,
            group: None,
        }
    }

    /// Gives `model` every weight, a layer at a time. A setter cannot take an
    /// [adapter](Self::adapter), so if the checkpoint has one, it is left out with a warning.
    pub fn load_into(&self, model: &mut (impl ModelSetter + ?Sized)) -> Result<()> {
        if self.has_adapter()? {
            log::warn!("{} has an adapter, which load_into leaves out", self.source);
        }
        if self.is_quantized() && !model.takes_quantized_weights() {
            log::warn!(
                "{} is quantised and the model does not take such weights, so they are expanded to {}",
                self.source,
                model.dtype()
            );
        }
        let options = ReadOptions {
            qkv_order: if model.takes_stacked_qkv() {
                self.qkv_order
            } else {
                QkvOrder::Interleaved
            },
            is_packed: false,
            quantization: None,
            shard: None,
            is_cancelled: &AtomicBool::new(false),
        };
        self.set_weights(model, options)
    }

    /// Its own adapter, unless another is `given`.
    pub(super) fn own_adapter_unless(&self, given: Option<&Adapter>) -> Result<Option<Adapter>> {
        let Some(Adapter { source, .. }) = given else { return self.adapter() };
        if self.has_adapter()? && source.to_string() != self.source.to_string() {
            log::warn!("{} has an adapter of its own; only {source} is applied", self.source);
        }
        Ok(None)
    }

    /// A tied output layer uses the embedding's recipe.
    pub(super) fn recipe_of_weight(&self, part: Part) -> &Recipe {
        let embedding = &self.recipes[&(Part::WordEmbeddings, Kind::Weight)];
        self.recipes.get(&(part, Kind::Weight)).unwrap_or(embedding)
    }

    /// Whether quantising to `asked` would change the scheme of a weight that has one.
    fn is_requantized_by(&self, asked: Quantization) -> bool {
        let mut weights = self.recipes.iter().filter(|((_, kind), _)| *kind == Kind::Weight);
        weights.any(|(&(part, _), recipe)| {
            recipe.quantization().is_some()
                && mixture::groups(&self.config, part, asked).into_iter().any(|(rows, scheme)| {
                    let mut stored = Stored::rows_among(&recipe.pieces, rows);
                    stored
                        .any(|piece| piece.quantization().zip(scheme).is_some_and(|(a, b)| a != b))
                })
        })
    }
}
