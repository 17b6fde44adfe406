//! Training a LoRA adapter on a decoder.
//!
//! A run is a function of its settings and its examples: all randomness comes from the seed and the
//! step number. So the weights and the optimiser's moments are all that it has to save.

mod examples;
mod factors;
mod fingerprint;
mod folder;
mod objective;
mod order;
mod rows;
mod saver;
mod schedule;
mod settings;
mod start;
mod state;
mod trainer;

use std::path::Path;

pub use examples::Examples;

pub use schedule::Schedule;
pub use trainer::{Trainer, TrainingStep};

use crate::adapter::NewAdapter;
use crate::checkpoint::{Contents, Destination};
use crate::{Adapter, Checkpoint};
use settings::Overrides;

/// The options of a run, from [`Checkpoint::training`]. Set them, then [`start`](Self::start). An
/// option that is not set, or is set to `None`, has its default. In a resumed run it keeps its
/// saved value instead, except for `recompute` and `save_every`, which are not saved.
///
/// ```
/// use tensorhal_models::{Adapter, Checkpoint, Examples};
///
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = Checkpoint::open("tests/fixtures/gpt2")?;
/// let examples = Examples::from_tokens([1, 3], &[5, 6, 7], &[5, 6, 7], None, checkpoint.config())?;
/// let mut model = checkpoint.load(&cpu)?;
/// let folder = tempfile::tempdir()?;
/// let mut trainer = checkpoint.training(&examples, &folder).steps(3).start(&cpu, &model)?;
/// let mut losses = Vec::new();
/// while let Some(step) = trainer.step()? {
///     losses.push(step.loss);
/// }
/// assert!(losses[2] < losses[0]);
/// model.set_adapter(&Adapter::open(&folder)?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is trained until `start` is called"]
pub struct Training<'a> {
    checkpoint: &'a Checkpoint,
    examples: &'a Examples,
    destination: Destination,
    resumes: bool,
    adapter: Option<&'a Adapter>,
    new: NewAdapter,
    overrides: Overrides,
    recomputes: bool,
    save_every: Option<usize>,
}

impl Checkpoint {
    /// Trains a LoRA adapter for its model with AdamW, and saves it to `folder` in PEFT's format.
    /// The folder must be new or empty, unless the run [resumes](Training::resume) or
    /// [overwrites](Training::overwrite). The model's own dropout is not applied.
    pub fn training<'a>(
        &'a self,
        examples: &'a Examples,
        folder: impl AsRef<Path>,
    ) -> Training<'a> {
        let folder = folder.as_ref().to_owned();
        Training {
            checkpoint: self,
            examples,
            destination: Destination { folder, overwrites: false, contents: Contents::Adapter },
            resumes: false,
            adapter: None,
            new: NewAdapter::default(),
            overrides: Overrides::default(),
            recomputes: false,
            save_every: None,
        }
    }
}

macro_rules! optional_setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: impl Into<Option<$type>>) -> Self {
            self.$($field).+ = $name.into();
            self
        }
    )*};
}

impl<'a> Training<'a> {
    optional_setters! {
        /// An adapter to start from, whose settings and tensor names are kept. The default is the
        /// checkpoint's [own](Checkpoint::adapter), or else a new one. Setting the rank, alpha,
        /// targets or dropout asks for a new one, and is an error together with this option.
        adapter: &'a Adapter => adapter;
        /// A new adapter's rank, from 1 to 4,096. The default is 16.
        rank: usize => new.rank;
        /// LoRA's alpha: a new adapter's update is scaled by `alpha / rank`. The default is twice
        /// the rank.
        alpha: f64 => new.alpha;
        /// The dropout probability for a new adapter's inputs. The default is 0.
        dropout: f64 => new.dropout;
        /// The total number of steps, including any before a resume. The default is three epochs,
        /// or 60 steps if that is more.
        steps: usize => overrides.steps;
        /// The number of examples in a step. If there are fewer, a step takes them all. The default
        /// is 8, or all of the examples if they were [given as tokens](Examples::from_tokens) and
        /// there are at most 64.
        batch: usize => overrides.batch;
        /// Seeds a new adapter's values, the order of the examples, and dropout. The default is 0.
        seed: u64 => overrides.seed;
        /// The peak learning rate. The default is 0.0005.
        learning_rate: f64 => overrides.learning_rate;
        /// How the learning rate changes. The default is [`Schedule::Constant`].
        schedule: Schedule => overrides.schedule;
        /// The warm-up steps, over which the learning rate rises from 0. The default is 0.
        warmup: usize => overrides.warmup;
        /// AdamW's weight decay. The default is 0.
        weight_decay: f64 => overrides.weight_decay;
        /// Clips the whole gradient to this L2 norm. 0 turns clipping off. The default is 1.
        clip: f64 => overrides.clip;
        /// Bounds memory: a step accumulates its gradient over micro-batches, called passes, of at
        /// most this many tokens. A longer sequence gets a pass of its own. It changes only
        /// rounding and dropout's masks. The default is 4,096 on a device with a
        /// [stream](tensorhal::Context::stream), and otherwise 256.
        tokens_per_pass: usize => overrides.tokens_per_pass;
        /// The number of steps between saves. By default the first step is saved, and the interval
        /// then grows to ten minutes, or further if saving would take over 5% of the time.
        save_every: usize => save_every;
    }

    /// The modules that a new adapter adapts, as suffixes of their names in transformers, such
    /// as `q_proj`. The default, `all-linear`, is every linear layer but the output layer.
    pub fn targets(mut self, targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.new.targets = Some(targets.into_iter().map(Into::into).collect());
        self
    }

    /// Whether to use gradient checkpointing: each layer is computed again in the backward pass, so
    /// that only one layer's activations are held at a time. It is off by default.
    pub fn recompute(self, recomputes: bool) -> Self {
        Self { recomputes, ..self }
    }

    /// Whether to continue from the last save in the folder, if it has one. A different model,
    /// examples or settings are refused, except for the tokens per pass, and the number of steps
    /// under a constant schedule. On the same device the result is bit-identical to an
    /// uninterrupted run's.
    pub fn resume(self, resumes: bool) -> Self {
        Self { resumes, ..self }
    }

    /// Whether the first save may replace an existing adapter's folder, with everything in it. Any
    /// other kind of folder is never replaced, nor is one that the run reads from.
    pub fn overwrite(mut self, overwrites: bool) -> Self {
        self.destination.overwrites = overwrites;
        self
    }
}
