//! Keys and values in pages, which sequences take and give back.
//!
//! Each layer is one tensor, `[2, slots, key heads, head size]`. A page is the same run of slots in
//! every layer.

use tensorhal_hal::{DType, ErrorKind, Result};

use super::{DecoderShape, SessionOptions};
use crate::group::Group;
use crate::{Context, Tensor};

/// The cache's share of the memory that other tensors leave. The rest is for activations, and for
/// growing.
const SHARE_OF_MEMORY: f64 = 0.8;
/// The old blocks of layers that have moved will not be reused, so they are returned to the device
/// as soon as this many bytes are idle.
const MAX_IDLE_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct PagedCache {
    context: Context,
    pub(super) layers: Vec<Tensor>,
    pub(super) page_size: usize,
    /// In pages, as are the next two.
    limit: usize,
    capacity: usize,
    /// The least capacity for which the device had no memory.
    refused: usize,
    free: Vec<usize>,
    /// The shape of one token's keys in one layer: `[key heads, head size]`.
    token_shape: [usize; 2],
    dtype: DType,
    pub(super) group: Option<Group>,
}

pub(super) fn halves(both: &Tensor) -> Result<[Tensor; 2]> {
    Ok([both.slice(0, ..1)?.squeeze(0)?, both.slice(0, 1..)?.squeeze(0)?])
}

impl PagedCache {
    /// It takes no memory yet.
    pub(super) fn new(
        context: &Context,
        shape: &DecoderShape,
        options: &SessionOptions,
    ) -> Result<Self> {
        let &DecoderShape { layers, key_heads, head_size, dtype, .. } = shape;
        // Kernels are given slots and lengths as `i32`.
        let addressable = i32::MAX as usize / options.page_size;
        let limit = options.cache_tokens.map(|tokens| tokens.div_ceil(options.page_size));
        Ok(Self {
            context: context.scope("cache").into_owned(),
            layers: vec![context.zeros(&[2, 0, key_heads, head_size], dtype)?; layers],
            page_size: options.page_size,
            limit: limit.unwrap_or(usize::MAX).min(addressable),
            capacity: 0,
            refused: usize::MAX,
            free: Vec::new(),
            token_shape: [key_heads, head_size],
            dtype,
            group: shape.group.clone(),
        })
    }

    pub(super) fn pages_for(&self, tokens: usize) -> usize {
        tokens.div_ceil(self.page_size)
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn limit_in_tokens(&self) -> usize {
        self.limit * self.page_size
    }

    /// How many more pages could be had, as far as is known without asking the device.
    pub(super) fn room(&self) -> usize {
        self.free.len() + self.greatest_capacity() - self.capacity
    }

    fn greatest_capacity(&self) -> usize {
        let elements = self.token_shape.iter().product::<usize>() * self.page_size;
        let page_bytes = (2 * self.layers.len()).saturating_mul(self.dtype.bytes_for(elements));
        let affordable = self.context.info().memory_bytes.map_or(usize::MAX, |memory| {
            let own = self.capacity * page_bytes;
            let others = self.context.memory().used_bytes.saturating_sub(own);
            (SHARE_OF_MEMORY * (memory as f64 - others as f64) / page_bytes as f64) as usize
        });
        // If the group has ended, the next pass says so.
        let affordable = self.least_of_ranks("a cache's room", affordable).unwrap_or(affordable);
        self.limit.min(affordable.max(1)).min(self.refused - 1).max(self.capacity)
    }

    fn least_of_ranks(&self, what: &str, value: usize) -> Result<usize> {
        self.group.as_ref().map_or(Ok(value), |group| group.minimum(what, value))
    }

    /// Lets it ask again for memory that the device once refused, as others may have freed some.
    pub(super) fn forget_refusal(&mut self) {
        self.refused = usize::MAX;
    }

    /// Gives `pages` room for `tokens`, or is false if the cache is full.
    ///
    /// If it has to grow it calls `before_moving`, which says how many pages more it should try
    /// for.
    pub(super) fn reserve(
        &mut self,
        pages: &mut Vec<usize>,
        tokens: usize,
        before_moving: impl FnOnce() -> usize,
    ) -> Result<bool> {
        let missing = self.pages_for(tokens).saturating_sub(pages.len());
        if missing > self.free.len() {
            if missing > self.room() {
                return Ok(false);
            }
            let needed = self.capacity + missing - self.free.len();
            let mut spare = before_moving().min(self.greatest_capacity().saturating_sub(needed));
            while !self.grow_to(needed + spare)? {
                if spare == 0 {
                    return Ok(false);
                }
                spare /= 2;
            }
        }
        pages.extend(self.free.drain(self.free.len() - missing..).rev());
        Ok(true)
    }

    /// Takes back the pages that the first `tokens` do not need.
    pub(super) fn truncate(&mut self, pages: &mut Vec<usize>, tokens: usize) {
        self.free.extend(pages.drain(self.pages_for(tokens).min(pages.len())..).rev());
    }

    /// Returns its memory to the device. No page may be in use.
    pub(super) fn release(&mut self) -> Result<()> {
        debug_assert_eq!(self.free.len(), self.capacity);
        self.capacity = 0;
        self.refused = usize::MAX;
        self.free.clear();
        self.move_layers(0)?;
        self.context.release_memory()
    }

    /// False if the device has too little memory, and then nothing has changed.
    fn grow_to(&mut self, capacity: usize) -> Result<bool> {
        let moved = match self.move_layers(capacity) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(false),
            moved => moved.map(|()| true),
        };
        if let (Err(error), Some(group)) = (&moved, &self.group) {
            group.abort(error);
        }
        let has_grown = moved.and_then(|own| Ok(self.least_of_ranks("growth", own.into())? == 1));
        if let Ok(true) = has_grown {
            self.free.splice(..0, (self.capacity..capacity).rev());
            self.capacity = capacity;
            return Ok(true);
        }
        // A layer that stays too large only wastes memory.
        let _ = self.move_layers(self.capacity);
        has_grown.inspect(|_| self.refused = capacity)
    }

    /// One layer at a time, so that only one is ever held twice.
    fn move_layers(&mut self, capacity: usize) -> Result<()> {
        let context = &self.context;
        let [key_heads, head_size] = self.token_shape;
        let slots = capacity * self.page_size;
        let kept = self.capacity * self.page_size;
        for layer in self.layers.iter_mut().filter(|layer| layer.shape()[1] != slots) {
            let moved = context.zeros(&[2, slots, key_heads, head_size], self.dtype)?;
            for (to, from) in halves(&moved)?.into_iter().zip(halves(layer)?) {
                context.assign(&to.slice(0, ..kept)?, &from.slice(0, ..kept)?)?;
            }
            *layer = moved;
            if kept > 0 && context.memory().idle_bytes >= MAX_IDLE_BYTES {
                context.release_memory()?;
            }
        }
        Ok(())
    }
}
