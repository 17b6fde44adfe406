//! Multi-head attention, after torch_npu's `MultiheadAttention`.

mod builder;
mod call;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensorhal_hal::Result;

pub use builder::MultiheadAttentionBuilder;
pub use call::MultiheadAttentionCall;

use super::{KvCache, Linear};
use crate::{Context, Seed, Tensor};

/// Projects queries, keys and values, attends in `num_heads` heads, and projects the result.
///
/// It starts in eval mode, where nothing is dropped. In [training](Self::set_training) mode each
/// call draws a new dropout mask.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// use tensorhal::layers::MultiheadAttention;
/// use tensorhal::{Causal, DType, Generator};
///
/// let layer = MultiheadAttention::builder(64, 4).build(&cpu, &mut Generator::new(0))?;
/// let mut cache = layer.new_cache(&cpu, 1, 128)?;
/// for length in [5, 1, 1] {
///     let x = cpu.ones(&[1, length, 64], DType::F32)?;
///     let y = layer.call(&cpu, &x, &x, &x).causal(Causal::BottomRight).run_with_cache(&mut cache)?;
///     assert_eq!(y.shape(), [1, length, 64]);
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Debug)]
pub struct MultiheadAttention {
    /// For queries, keys, values and the output.
    projections: [Linear; 4],
    num_heads: usize,
    head_size: usize,
    dropout: f64,
    /// The keys come from an encoder, so a cache is filled once.
    has_fixed_keys: bool,
    training: bool,
    dropout_key: u64,
    masks_drawn: AtomicU64,
}

/// The clone goes on to draw the same dropout masks as the original.
impl Clone for MultiheadAttention {
    fn clone(&self) -> Self {
        let masks_drawn = AtomicU64::new(self.masks_drawn.load(Relaxed));
        Self { projections: self.projections.clone(), masks_drawn, ..*self }
    }
}

impl MultiheadAttention {
    /// Starts a layer with biases and no dropout, in `f32`.
    pub fn builder(embed_dim: usize, num_heads: usize) -> MultiheadAttentionBuilder {
        MultiheadAttentionBuilder::new(embed_dim, num_heads)
    }

    /// The projection of queries, from `embed_dim` to `num_heads · head_size`.
    pub fn q_proj(&self) -> &Linear {
        &self.projections[0]
    }

    /// The projection of keys, from `kdim` to `num_heads · head_size`.
    pub fn k_proj(&self) -> &Linear {
        &self.projections[1]
    }

    /// The projection of values, from `vdim` to `num_heads · head_size`.
    pub fn v_proj(&self) -> &Linear {
        &self.projections[2]
    }

    /// The projection of the result, from `num_heads · head_size` to `embed_dim`.
    pub fn out_proj(&self) -> &Linear {
        &self.projections[3]
    }

    /// Whether dropout is applied.
    pub fn is_training(&self) -> bool {
        self.training
    }

    /// Turns dropout on or off.
    pub fn set_training(&mut self, training: bool) {
        self.training = training;
    }

    /// Makes the next training call draw its mask from `seed`, and later ones from later offsets.
    pub fn set_dropout_seed(&mut self, seed: Seed) {
        self.dropout_key = seed.key();
        self.masks_drawn = AtomicU64::new(seed.offset());
    }

    /// An empty cache for `batch` sequences of up to `capacity` positions.
    pub fn new_cache(&self, context: &Context, batch: usize, capacity: usize) -> Result<KvCache> {
        let shape = [batch, self.num_heads, capacity, self.head_size];
        KvCache::new(context, shape, self.q_proj().weight().dtype())
    }

    /// Attends from `query` to `key` and `value`, each `[batch, length, features]`, with no mask.
    pub fn forward(
        &self,
        context: &Context,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
    ) -> Result<Tensor> {
        self.call(context, query, key, value).run()
    }

    /// [`forward`](Self::forward) as a call, which also takes masks, a cache and inputs of
    /// `[batch · length, features]`.
    pub fn call<'a>(
        &'a self,
        context: &'a Context,
        query: &'a Tensor,
        key: &'a Tensor,
        value: &'a Tensor,
    ) -> MultiheadAttentionCall<'a> {
        MultiheadAttentionCall::new(self, context, [query, key, value])
    }

    /// The probability and seed of one call's dropout.
    fn next_dropout(&self) -> (f64, Seed) {
        let seed = Seed::new(self.dropout_key);
        if !self.training {
            return (0.0, seed);
        }
        (self.dropout, seed.with_offset(self.masks_drawn.fetch_add(1, Relaxed)))
    }
}
