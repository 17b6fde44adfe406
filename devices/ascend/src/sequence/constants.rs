//! Tensors that depend on nothing but a descriptor, uploaded once and kept on the device.
//!
//! Sequences share equal constants, and the last to hold one frees it. They are dropped only when
//! their work has run, so by then nothing reads it.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tensorhal_hal::{ErrorKind, Memory, Region, Result};

use crate::arguments::Scalar;
use crate::stream::AscendStream;
use crate::sys::DataType;

/// The most that one open device keeps. This memory is outside the runtime's pool.
const BUDGET_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Full {
        value: Scalar,
        length: usize,
    },
    /// `0, step, 2 · step, …`
    Range {
        dtype: DataType,
        length: usize,
        step: usize,
    },
    /// A square of bools, true above the diagonal.
    Triangle {
        side: usize,
    },
}

impl Constant {
    pub(super) fn bytes(self) -> Vec<u8> {
        match self {
            Self::Full { value, length } => repeat_n(value.bytes(), length).flatten().collect(),
            Self::Range { dtype, length, step } => {
                let element = |at: usize| Scalar::new(dtype, (at * step) as f64);
                (0..length).flat_map(|at| element(at).bytes()).collect()
            }
            Self::Triangle { side } => {
                let row = |row| (0..side).map(move |column| u8::from(column > row));
                (0..side).flat_map(row).collect()
            }
        }
    }
}

/// A constant in a block of its own.
pub(super) struct DeviceConstant {
    stream: Arc<AscendStream>,
    memory: Memory,
}

impl DeviceConstant {
    pub(super) fn region(&self) -> Region {
        Region::new(self.memory, 0, self.memory.bytes())
    }
}

impl Drop for DeviceConstant {
    fn drop(&mut self) {
        if let Some(bound) = self.stream.bind_for_release() {
            // SAFETY: This owns the block, and the sequences that read it have no work queued.
            _ = unsafe { bound.free(self.memory) };
        }
    }
}

/// The constants that some sequence of one open device holds.
#[derive(Default)]
pub(super) struct Constants(Mutex<HashMap<Constant, Weak<DeviceConstant>>>);

impl Constants {
    /// `None` if there is no room to keep it.
    pub(super) fn hold(
        &self,
        constant: Constant,
        stream: &Arc<AscendStream>,
    ) -> Result<Option<Arc<DeviceConstant>>> {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(uploaded) = cache.get(&constant).and_then(Weak::upgrade) {
            return Ok(Some(uploaded));
        }
        cache.retain(|_, uploaded| uploaded.strong_count() > 0);
        let held = cache.values().filter_map(Weak::upgrade);
        let held_bytes: usize = held.map(|uploaded| uploaded.memory.bytes()).sum();
        let bytes = constant.bytes();
        if held_bytes + bytes.len() > BUDGET_BYTES {
            return Ok(None);
        }
        let bound = stream.bind()?;
        let memory = match bound.alloc(bytes.len()) {
            // Scratch may still be available, since the runtime can empty its pool for that.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
            result => result?,
        };
        let uploaded = Arc::new(DeviceConstant { stream: stream.clone(), memory });
        // SAFETY: The block is live, and as long as the bytes.
        unsafe { bound.upload(uploaded.region(), &bytes) }?;
        cache.insert(constant, Arc::downgrade(&uploaded));
        Ok(Some(uploaded))
    }
}
