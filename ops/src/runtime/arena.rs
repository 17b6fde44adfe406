//! The blocks that a graph keeps for its intermediate results and its kernels' scratch.
//!
//! A capture reuses them among its own steps as the pool would, so a graph takes about the memory
//! that its calls took. Nothing else can have them until the graph is dropped.

use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use tensorhal_hal::DType;

use super::pool::{PoolBlock, block_size};
use super::{Runtime, lock};

pub(crate) struct Arena {
    runtime: Arc<Runtime>,
    /// The free blocks, by size. A block returns here when its tensor is dropped. This is locked
    /// only under the pool's lock, which is what a forked child tests.
    idle: Mutex<FxHashMap<usize, Vec<PoolBlock>>>,
    /// A separate arena for bools. It is `None` in that arena itself.
    of_bools: Option<Arc<Self>>,
}

impl Arena {
    pub(crate) fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        let with = |of_bools| Self { runtime: runtime.clone(), idle: Mutex::default(), of_bools };
        Arc::new(with(Some(Arc::new(with(None)))))
    }

    /// Where tensors of `dtype` share blocks, if they may. Even a replay that fails half way must
    /// leave bools 0 or 1, and integers within the bounds that the runtime has for each tensor.
    pub(super) fn for_dtype(self: Arc<Self>, dtype: DType) -> Option<Arc<Self>> {
        match dtype {
            DType::Bool => self.of_bools.clone(),
            _ => dtype.is_float().then_some(self),
        }
    }

    pub(super) fn includes(&self, arena: &Weak<Self>) -> bool {
        ptr::eq(self, arena.as_ptr()) || self.of_bools.as_ref().is_some_and(|it| it.includes(arena))
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    pub(crate) fn take(&self, bytes: usize) -> Option<PoolBlock> {
        let _pool = lock(&self.runtime.pool);
        lock(&self.idle).get_mut(&block_size(bytes, self.runtime.info.max_block_bytes))?.pop()
    }
}

impl Runtime {
    /// Leaves `block` in `arena`, or else in the pool.
    pub(crate) fn give_back(&self, block: PoolBlock, arena: Option<&Arena>) {
        let mut pool = lock(&self.pool);
        match arena {
            Some(arena) => lock(&arena.idle).entry(block.size).or_default().push(block),
            None => pool.put(block),
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if !self.runtime.is_lost() {
            let idle = std::mem::take(&mut *lock(&self.idle));
            idle.into_values().flatten().for_each(|block| self.runtime.give_back(block, None));
        }
    }
}
