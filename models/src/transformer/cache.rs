//! The keys and values that decoding keeps from step to step.

use tensorhal::Tensor;

use super::Transformer;
use crate::Result;
use crate::config::MAX_SIZE;
use crate::error::require;

/// Room for a fixed number of tokens in each row of a batch, from [`Transformer::new_cache`].
///
/// Its tensors never move or change shape, so every step of one size reuses the same kernels. Rows
/// may hold different numbers of tokens.
///
/// ```
/// use tensorhal_models::{Batch, Checkpoint};
///
/// let cpu = tensorhal::open("cpu")?;
/// let model = Checkpoint::open("tests/fixtures/gpt2")?.load(&cpu)?;
/// let mut cache = model.new_cache(2, 16)?;
/// model.decode(&cpu, &Batch::new(&[vec![5, 6, 7], vec![8]]), &mut cache)?;
/// let logits = model.decode(&cpu, &Batch::new(&[[9], [9]]), &mut cache)?;
/// assert_eq!(logits.shape(), [2, model.config().vocab_size]);
/// assert_eq!(cache.lengths(), [4, 2]);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Cache {
    /// Each layer's keys and values, `[key heads, rows · capacity, head size]`.
    pub(super) layers: Vec<[Tensor; 2]>,
    pub(super) capacity: usize,
    pub(super) lengths: Vec<usize>,
}

impl Cache {
    /// How many tokens each row holds.
    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// Forgets every token, ready for new sequences.
    pub fn clear(&mut self) {
        self.lengths.fill(0);
    }
}

impl Transformer {
    /// An empty cache for `rows` sequences of up to `capacity` tokens each.
    pub fn new_cache(&self, rows: usize, capacity: usize) -> Result<Cache> {
        let config = self.local();
        self.check_causal()?;
        for (name, size) in [("rows", rows), ("capacity", capacity)] {
            let is_in_range = (1..=MAX_SIZE).contains(&size);
            require!(is_in_range, "a cache's {name}: expected 1 to {MAX_SIZE}, got {size}");
        }
        let shape = [config.key_heads, rows * capacity, config.head_size];
        let zeros = || self.context.zeros(&shape, self.dtype);
        let layers = (0..config.layers).map(|_| Ok([zeros()?, zeros()?])).collect::<Result<_>>()?;
        Ok(Cache { layers, capacity, lengths: vec![0; rows] })
    }

    pub(super) fn check_causal(&self) -> Result<()> {
        require!(
            self.config.is_causal,
            "this model is an encoder, which cannot generate text or keep a cache"
        );
        Ok(())
    }

    pub(super) fn check_cache(&self, cache: &Cache, rows: usize) -> Result<()> {
        let config = self.local();
        let held = cache.lengths.len();
        let shape = [config.key_heads, held * cache.capacity, config.head_size];
        let fits = cache.layers.len() == config.layers
            && cache.layers.iter().all(|[keys, _]| keys.shape() == shape);
        require!(fits && config.is_causal, "the cache was made for another model");
        require!(held == rows, "the cache has {held} rows, and the batch has {rows}");
        Ok(())
    }
}
