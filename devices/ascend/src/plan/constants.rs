//! Tensors that depend on nothing but a descriptor, uploaded once and kept on the device.
//!
//! Plans share equal constants, and the last plan to hold one frees it. Plans are dropped only when
//! their work has run, so by then nothing reads it.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tensorhal_hal::{ErrorKind, Memory, Region, Result};

use super::Scalar;
use crate::queue::Queue;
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
pub(super) struct Resident {
    queue: Arc<Queue>,
    memory: Memory,
}

impl Resident {
    pub(super) fn region(&self) -> Region {
        Region::new(self.memory, 0, self.memory.bytes())
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        if let Some(bound) = self.queue.bind_for_release() {
            // SAFETY: This owns the block, and the plans that read it have no work queued.
            _ = unsafe { bound.free(self.memory) };
        }
    }
}

/// The constants that some plan of one open device holds.
#[derive(Default)]
pub(crate) struct Constants(Mutex<HashMap<Constant, Weak<Resident>>>);

impl Constants {
    /// `None` if there is no room to keep it.
    pub(super) fn hold(
        &self,
        constant: Constant,
        queue: &Arc<Queue>,
    ) -> Result<Option<Arc<Resident>>> {
        let mut residents = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(resident) = residents.get(&constant).and_then(Weak::upgrade) {
            return Ok(Some(resident));
        }
        residents.retain(|_, resident| resident.strong_count() > 0);
        let held = residents.values().filter_map(Weak::upgrade);
        let held_bytes: usize = held.map(|resident| resident.memory.bytes()).sum();
        let bytes = constant.bytes();
        if held_bytes + bytes.len() > BUDGET_BYTES {
            return Ok(None);
        }
        let bound = queue.bind()?;
        let memory = match bound.alloc(bytes.len()) {
            // Scratch may still be had, since the runtime can empty its pool for that.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
            result => result?,
        };
        let resident = Arc::new(Resident { queue: queue.clone(), memory });
        // SAFETY: The block is live, and as long as the bytes.
        unsafe { bound.upload(resident.region(), &bytes) }?;
        residents.insert(constant, Arc::downgrade(&resident));
        Ok(Some(resident))
    }
}
