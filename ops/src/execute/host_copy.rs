//! Remembers small integer uploads, such as a seed or key lengths, so that whatever needs their
//! values on the host does not wait for the device to give them back.
//!
//! A copy is of the whole storage. It is made by an upload and dropped by any other write, both
//! under the device lock, so it never differs from what queued work will read.

use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::runtime::lock;
use crate::tensor::Tensor;

/// Room for the lengths of 512 sequences in `i64`.
const MAX_BYTES: usize = 4096;

/// The bytes of a tensor's span.
pub(super) struct HostCopy {
    storage: Arc<[u8]>,
    span: Range<usize>,
}

impl HostCopy {
    pub(super) fn of(tensor: &Tensor) -> Option<Self> {
        if !tensor.dtype().is_index() || tensor.storage().is_shared() {
            return None;
        }
        let storage = lock(&tensor.storage().host_copy).clone()?;
        let region = tensor.region();
        Some(Self { storage, span: region.offset_bytes()..region.offset_bytes() + region.bytes() })
    }

    /// Notes that the span of `tensor` has been overwritten with `bytes`.
    pub(super) fn keep(tensor: &Tensor, bytes: &[u8]) {
        let storage = tensor.storage();
        if tensor.dtype().is_index() && bytes.len() == storage.bytes() && bytes.len() <= MAX_BYTES {
            *lock(&storage.host_copy) = Some(bytes.into());
        }
    }
}

impl Deref for HostCopy {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.span.clone()]
    }
}
