//! Keys and values kept between the steps of decoding.

use tensorhal_hal::{DType, Error, ErrorKind, Result};

use crate::calls::AttentionCall;
use crate::{Context, Tensor, check};

/// Room for a fixed number of keys and values, `[batch, heads, capacity, head_size]` each.
///
/// Its tensors never move or change shape, and its length reaches kernels as an operand, so every
/// step reuses the same kernels. Slots beyond the length never affect a result. All rows have one
/// length: for sequences of different lengths, use a [`Session`](super::decoding::Session).
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// use tensorhal::DType;
/// use tensorhal::layers::KvCache;
///
/// let mut cache = KvCache::new(&cpu, [1, 1, 16, 1], DType::F32)?;
/// let zero = cpu.zeros(&[1, 1, 1, 1], DType::F32)?;
/// for value in [1.0f32, 3.0] {
///     cache.append(&cpu, &zero, &cpu.tensor(&[1, 1, 1, 1], &[value])?)?;
/// }
/// // Equal scores average the two filled positions.
/// assert_eq!(cache.attention(&cpu, &zero).run()?.to_f32_vec()?, [2.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Debug)]
pub struct KvCache {
    keys: Tensor,
    values: Tensor,
    length: usize,
    /// `length`, as a scalar. It is written in place, so that a captured attention follows it.
    stored_length: Tensor,
    /// The same, once for each batch.
    key_lengths: Tensor,
}

impl KvCache {
    /// An empty cache of `[batch, heads, capacity, head_size]`.
    pub fn new(context: &Context, shape: [usize; 4], dtype: DType) -> Result<Self> {
        context.operation("KvCache", || {
            check::float("cache", dtype)?;
            let keys = context.zeros(&shape, dtype)?;
            let values = context.zeros(&shape, dtype)?;
            let stored_length = context.zeros(&[], DType::I64)?;
            let key_lengths = stored_length.broadcast_to(&shape[..1])?;
            Ok(Self { keys, values, length: 0, stored_length, key_lengths })
        })
    }

    /// How many positions are filled.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether no position is filled.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// How many positions there is room for.
    pub fn capacity(&self) -> usize {
        self.keys.shape()[2]
    }

    /// Every slot for keys, filled or not.
    pub fn keys(&self) -> &Tensor {
        &self.keys
    }

    /// Every slot for values, filled or not.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// Appends `keys` and `values [batch, heads, n, head_size]`. On an error the length stays.
    pub fn append(&mut self, context: &Context, keys: &Tensor, values: &Tensor) -> Result<()> {
        context.operation("KvCache::append", || {
            let [_, _, count, _] = check::sizes("keys", keys, "[batch, heads, n, head_size]")?;
            let shape = check::resized(self.keys.shape(), 2, count);
            check::operand("keys for this cache", keys, self.keys.dtype(), &shape)?;
            check::operand("values for this cache", values, self.keys.dtype(), &shape)?;
            let end = self.length + count;
            if end > self.capacity() {
                let expected = format!("at most {} positions", self.capacity());
                let actual = format!("{end}, with these {count}");
                let kind = ErrorKind::InvalidIndex;
                return Err(Error::mismatch(kind, "the cache is full", expected, actual));
            }
            let slots = context.arange(self.length as i64..end as i64)?;
            context.scatter(&self.keys, 2, &slots, keys)?;
            context.scatter(&self.values, 2, &slots, values)?;
            self.set_length(context, end)
        })
    }

    /// Forgets every position from `length` on. Zero makes the cache ready for new sequences.
    pub fn truncate(&mut self, context: &Context, length: usize) -> Result<()> {
        context.operation("KvCache::truncate", || self.set_length(context, length.min(self.length)))
    }

    /// Attention of `q` over the filled positions. Masks span the whole capacity. New queries are
    /// the last ones, so their causal mask is [`BottomRight`](tensorhal_hal::Causal::BottomRight).
    pub fn attention<'a>(&'a self, context: &'a Context, q: &'a Tensor) -> AttentionCall<'a> {
        context.attention(q, &self.keys, &self.values).key_lengths(&self.key_lengths)
    }

    fn set_length(&mut self, context: &Context, length: usize) -> Result<()> {
        context.write(&self.stored_length, &[length as i64])?;
        self.length = length;
        Ok(())
    }

    /// Runs `step`, and forgets what it appended if it fails.
    pub(super) fn undoing_on_error<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = self.length;
        step(self).inspect_err(|_| {
            if self.length != before {
                // The first error is the one to report, and the next append writes the length
                // again.
                _ = self.set_length(&self.keys.context(), before);
                self.length = before;
            }
        })
    }
}
