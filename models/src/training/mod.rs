//! Training a LoRA adapter on a decoder.
//!
//! A run is a function of its settings and its examples: whatever is random comes from the seed and
//! the number of the step. So the weights and the optimiser's moments are all that it has to save.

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

/// The options of a run, from [`Checkpoint::training`]. Set them, then [`start`](Self::start). One
/// that is not set, or is set to `None`, has its default, or what it had in a run that is resumed.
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
    /// Trains a LoRA adapter for its model with AdamW, and keeps it in `folder` as PEFT would. The
    /// folder must be new or empty. The model's own dropout is not applied.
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
        /// checkpoint's [own](Checkpoint::adapter), or else a new one.
        adapter: &'a Adapter => adapter;
        /// A new adapter's rank. The default is 16.
        rank: usize => new.rank;
        /// A new adapter's product is scaled by this over its rank. The default is twice the rank.
        alpha: f64 => new.alpha;
        /// The modules of a new adapter, by the ends of their names in transformers. The default,
        /// `all-linear`, is every linear layer but the output layer.
        targets: Vec<String> => new.targets;
        /// The share of its inputs that a new adapter drops in training. The default is 0.
        dropout: f64 => new.dropout;
        /// The length of the run. The default is three epochs, or 60 steps if that is more.
        steps: usize => overrides.steps;
        /// The examples in a step, or all of them if there are fewer. The default is 8, but up to
        /// 64 that were [given as tokens](Examples::from_tokens) are one batch.
        batch: usize => overrides.batch;
        /// Seeds a new adapter's values, the order of the examples, and dropout. The default is 0.
        seed: u64 => overrides.seed;
        /// The peak learning rate. The default is 0.0005.
        learning_rate: f64 => overrides.learning_rate;
        /// How the learning rate changes. The default is [`Schedule::Constant`].
        schedule: Schedule => overrides.schedule;
        /// The steps over which the learning rate first rises from 0. The default is none.
        warmup: usize => overrides.warmup;
        /// AdamW's weight decay. The default is 0.
        weight_decay: f64 => overrides.weight_decay;
        /// The largest norm of a gradient, or 0 for no limit. The default is 1.
        clip: f64 => overrides.clip;
        /// Bounds memory: a step takes its examples in passes of so many tokens, or of one longer
        /// sequence. It changes only rounding and dropout's masks. The default is 4,096 on a device
        /// with a [stream](tensorhal::Context::stream), and otherwise 256.
        tokens_per_pass: usize => overrides.tokens_per_pass;
        /// The steps between saves. By default the first step is saved, and then saves grow rarer,
        /// to one in ten minutes, and take a twentieth of the time at most.
        save_every: usize => save_every;
    }

    /// Whether each layer is computed again for its gradient, so that only one is held at a time.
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

    /// Whether an adapter's folder that is there is replaced at the first save, with all that it
    /// holds. No other kind of folder ever is, nor one that the run reads from.
    pub fn overwrite(mut self, overwrites: bool) -> Self {
        self.destination.overwrites = overwrites;
        self
    }
}
