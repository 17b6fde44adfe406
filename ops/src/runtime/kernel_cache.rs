//! The device's answer for each descriptor, cached so that a warm call is a lookup.

use std::mem;
use std::sync::Arc;

use hashbrown::HashTable;
use tensorhal_hal::signature::{MAX_INPUTS, MAX_OUTPUTS};
use tensorhal_hal::{ALIGNMENT, Device, Kernel, Offer, Op, OpDesc, Result, TensorDesc};

use super::user_code::drop_kernels;

/// An entry is evicted once it has gone unused while this many others were added.
const GENERATION_SIZE: usize = 2048;

/// Whoever has the kernels for an operation: the device, or a custom operation itself.
pub(crate) type Prepare<'a> = dyn Fn(&OpDesc) -> Result<Offer> + 'a;

/// The answer to one descriptor.
pub(crate) enum Prepared {
    Native(Box<dyn Kernel>),
    Refused(Refusal),
}

#[derive(Clone)]
pub(crate) struct Refusal {
    pub(crate) reason: Arc<str>,
    /// The operands whose conversion to contiguous ND makes the device accept, if any do.
    pub(crate) operands_to_convert: Option<OperandSet>,
}

/// Some of a call's operands, numbered over the inputs that are present and then the outputs.
#[derive(Clone, Copy)]
pub(crate) struct OperandSet(u32);

const _: () = assert!(MAX_INPUTS + MAX_OUTPUTS <= OperandSet::CAPACITY);

impl OperandSet {
    pub(crate) const CAPACITY: usize = u32::BITS as usize;

    pub(crate) fn matching<T>(operands: impl Iterator<Item = T>, test: impl Fn(T) -> bool) -> Self {
        Self(operands.enumerate().map(|(at, operand)| u32::from(test(operand)) << at).sum())
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }

    fn without(self, position: usize) -> Self {
        Self(self.0 & !(1 << position))
    }
}

/// A borrowed key for the cache. Building an `OpDesc` instead would copy every operand's descriptor
/// on each warm call.
pub(crate) trait CacheKey {
    fn hash(&self) -> u64;
    fn matches(&self, desc: &OpDesc) -> bool;
    fn describe(&self) -> OpDesc;
}

struct Entry {
    hash: u64,
    desc: OpDesc,
    prepared: Arc<Prepared>,
}

/// Two generations approximate least-recently-used eviction, with no bookkeeping on a hit.
#[derive(Default)]
pub(crate) struct KernelCache {
    recent: HashTable<Entry>,
    older: HashTable<Entry>,
}

impl KernelCache {
    pub(crate) fn get(
        &mut self,
        key: &impl CacheKey,
        device: &dyn Device,
        prepare: &Prepare<'_>,
    ) -> Result<Arc<Prepared>> {
        let hash = key.hash();
        if let Some(entry) = self.recent.find(hash, |entry| key.matches(&entry.desc)) {
            return Ok(entry.prepared.clone());
        }
        let is_full = self.recent.len() >= GENERATION_SIZE;
        if is_full {
            // Queued work may still need the kernels that are about to be dropped. The wait comes
            // before any entry is moved, so that if it fails, none is lost.
            device.synchronize()?;
        }
        let entry = match self.older.find_entry(hash, |entry| key.matches(&entry.desc)) {
            Ok(found) => found.remove().0,
            Err(_) => {
                let desc = key.describe();
                Entry { hash, prepared: Arc::new(prepare_or_refuse(&desc, device, prepare)?), desc }
            }
        };
        if is_full {
            drop_kernels(device, mem::replace(&mut self.older, mem::take(&mut self.recent)));
        }
        Ok(self.recent.insert_unique(hash, entry, |entry| entry.hash).get().prepared.clone())
    }

    /// The answer for `key`, if one is cached. Its kernel may be dropped only when it has no
    /// work queued.
    pub(crate) fn cached(&mut self, key: &impl CacheKey) -> Option<&mut Arc<Prepared>> {
        let hash = key.hash();
        let mut tables = [&mut self.recent, &mut self.older].into_iter();
        let entry =
            tables.find_map(|table| table.find_mut(hash, |entry| key.matches(&entry.desc)))?;
        Some(&mut entry.prepared)
    }
}

fn prepare_or_refuse(
    desc: &OpDesc,
    device: &dyn Device,
    prepare: &Prepare<'_>,
) -> Result<Prepared> {
    let reason = match ask(desc, prepare)? {
        Ok(kernel) => return Ok(Prepared::Native(kernel)),
        Err(reason) => reason,
    };
    let accepts = |operands| {
        let offered = ask(&converted(desc, operands)?, prepare)?;
        Ok(offered.map(|unused| drop_kernels(device, unused)).is_ok())
    };
    Ok(Prepared::Refused(Refusal {
        reason: reason.into(),
        operands_to_convert: minimal_conversion(desc, accepts)?,
    }))
}

pub(super) fn ask(desc: &OpDesc, prepare: &Prepare<'_>) -> Result<Result<Box<dyn Kernel>, String>> {
    desc.validate()?;
    Ok(match prepare(desc)? {
        Offer::Kernel(kernel) => Ok(kernel),
        Offer::Declined(reason) => Err(reason),
        _ => Err("its answer is of a kind that this release does not know".to_owned()),
    })
}

/// Starts from converting everything, then leaves out each operand that the device accepts as it
/// is, largest first. So a strided activation never causes a packed weight to be unpacked.
fn minimal_conversion(
    desc: &OpDesc,
    accepts: impl Fn(OperandSet) -> Result<bool>,
) -> Result<Option<OperandSet>> {
    let mut chosen = OperandSet::matching(desc.operands(), |operand| !is_plain(operand));
    if chosen.is_empty() || is_single_step_copy(desc) || !accepts(chosen)? {
        return Ok(None);
    }
    let mut by_size: Vec<_> = desc.operands().map(TensorDesc::elements).zip(0..).collect();
    by_size.sort_unstable();
    for (_, position) in by_size.into_iter().rev() {
        let fewer = chosen.without(position);
        if chosen.contains(position) && !fewer.is_empty() && accepts(fewer)? {
            chosen = fewer;
        }
    }
    Ok(Some(chosen))
}

fn is_plain(operand: &TensorDesc) -> bool {
    operand.is_contiguous() && operand.alignment() == ALIGNMENT
}

/// Whether this is a copy that converting its operands would only repeat.
pub(crate) fn is_single_step_copy(desc: &OpDesc) -> bool {
    let casts = desc.operands().any(|operand| operand.dtype() != desc.outputs()[0].dtype());
    let rearranges = desc.operands().filter(|operand| !is_plain(operand)).count();
    // Blocks that were decoded could not be written again as they were.
    let writes_blocks = desc.outputs()[0].quantization().is_some();
    *desc.op() == Op::Copy && (usize::from(casts) + rearranges <= 1 || writes_blocks)
}

fn converted(desc: &OpDesc, chosen: OperandSet) -> Result<OpDesc> {
    let mut positions = 0..;
    let mut convert = |operand: &TensorDesc| match positions.next() {
        Some(at) if chosen.contains(at) => TensorDesc::contiguous(operand.dtype(), operand.shape()),
        _ => Ok(operand.clone()),
    };
    let inputs = desc.inputs().iter().map(|input| input.as_ref().map(&mut convert).transpose());
    let inputs = inputs.collect::<Result<_>>()?;
    let outputs = desc.outputs().iter().map(convert).collect::<Result<_>>()?;
    Ok(OpDesc::new(*desc.op(), inputs, outputs).with_precision(desc.precision()))
}
