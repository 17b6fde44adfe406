//! What the device answered for each descriptor, remembered so that a warm call is a lookup.

use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::FxHasher;
use tensorhal_hal::signature::{MAX_INPUTS, MAX_OUTPUTS};
use tensorhal_hal::{ALIGNMENT, Device, Kernel, Offer, Op, OpDesc, Precision, Result, TensorDesc};

use super::custom::drop_kernels;
use crate::Tensor;
use crate::call::Call;

/// A plan is forgotten once it has gone unused while this many others were made.
const GENERATION_SIZE: usize = 2048;

/// Whoever has the kernels for an operation: the device, or a custom operation itself.
pub(super) type Prepare<'a> = dyn Fn(&OpDesc) -> Result<Offer> + 'a;

pub(super) enum Plan {
    Native(Box<dyn Kernel>),
    Refused(Refusal),
}

#[derive(Clone)]
pub(crate) struct Refusal {
    pub(crate) reason: Arc<str>,
    /// The operands whose conversion to contiguous ND makes the device accept, if any do.
    pub(crate) cure: Option<OperandSet>,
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

/// A call as a key. It finds its descriptor without building one, which would copy every
/// operand's on each warm call.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub(super) call: Call<'a>,
    pub(super) precision: Precision,
}

impl Key<'_> {
    fn hash(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.call.op.hash(&mut hasher);
        self.call.operands().for_each(|operand| operand.desc().hash(&mut hasher));
        hasher.finish()
    }

    fn is_key_of(&self, Entry { desc, .. }: &Entry) -> bool {
        let inputs = self.call.inputs.iter().map(|input| input.map(Tensor::desc));
        (*desc.op(), desc.precision()) == (self.call.op, self.precision)
            && inputs.eq(desc.inputs().iter().map(Option::as_ref))
            && self.call.outputs.iter().map(|output| output.desc()).eq(desc.outputs())
    }
}

struct Entry {
    hash: u64,
    desc: OpDesc,
    plan: Arc<Plan>,
}

#[derive(Default)]
pub(super) struct Plans {
    recent: HashTable<Entry>,
    older: HashTable<Entry>,
}

impl Plans {
    pub(super) fn get(
        &mut self,
        key: &Key<'_>,
        device: &dyn Device,
        prepare: &Prepare<'_>,
    ) -> Result<Arc<Plan>> {
        let hash = key.hash();
        if let Some(entry) = self.recent.find(hash, |entry| key.is_key_of(entry)) {
            return Ok(entry.plan.clone());
        }
        let is_full = self.recent.len() >= GENERATION_SIZE;
        if is_full {
            // Queued work may still need the kernels that are about to be dropped. The wait comes
            // before any plan is moved, so that if it fails, none is lost.
            device.synchronize()?;
        }
        let entry = match self.older.find_entry(hash, |entry| key.is_key_of(entry)) {
            Ok(found) => found.remove().0,
            Err(_) => {
                let desc = key.call.describe(key.precision);
                Entry { hash, plan: Arc::new(plan(&desc, device, prepare)?), desc }
            }
        };
        if is_full {
            drop_kernels(device, mem::replace(&mut self.older, mem::take(&mut self.recent)));
        }
        Ok(self.recent.insert_unique(hash, entry, |entry| entry.hash).get().plan.clone())
    }

    /// The answer for `key`, if one is remembered. Its kernel may be dropped only when it has no
    /// work queued.
    pub(super) fn remembered(&mut self, key: &Key<'_>) -> Option<&mut Arc<Plan>> {
        let hash = key.hash();
        let mut tables = [&mut self.recent, &mut self.older].into_iter();
        let entry = tables.find_map(|table| table.find_mut(hash, |entry| key.is_key_of(entry)))?;
        Some(&mut entry.plan)
    }
}

fn plan(desc: &OpDesc, device: &dyn Device, prepare: &Prepare<'_>) -> Result<Plan> {
    let reason = match ask(desc, prepare)? {
        Ok(kernel) => return Ok(Plan::Native(kernel)),
        Err(reason) => reason,
    };
    let accepts = |operands| {
        let offered = ask(&converted(desc, operands)?, prepare)?;
        Ok(offered.map(|unused| drop_kernels(device, unused)).is_ok())
    };
    Ok(Plan::Refused(Refusal { reason: reason.into(), cure: cheapest_cure(desc, accepts)? }))
}

pub(super) fn ask(desc: &OpDesc, prepare: &Prepare<'_>) -> Result<Result<Box<dyn Kernel>, String>> {
    desc.validate()?;
    Ok(match prepare(desc)? {
        Offer::Kernel(kernel) => Ok(kernel),
        Offer::Declined(reason) => Err(reason),
        _ => Err("its answer is newer than this runtime".to_owned()),
    })
}

/// Starts from converting everything, then spares each operand that the device can do without,
/// largest first. So an awkward activation never causes a packed weight to be unpacked.
fn cheapest_cure(
    desc: &OpDesc,
    accepts: impl Fn(OperandSet) -> Result<bool>,
) -> Result<Option<OperandSet>> {
    let mut cure = OperandSet::matching(desc.operands(), |operand| !is_plain(operand));
    if cure.is_empty() || is_single_step_copy(desc) || !accepts(cure)? {
        return Ok(None);
    }
    let mut by_size: Vec<_> = desc.operands().map(TensorDesc::elements).zip(0..).collect();
    by_size.sort_unstable();
    for (_, position) in by_size.into_iter().rev() {
        let fewer = cure.without(position);
        if cure.contains(position) && !fewer.is_empty() && accepts(fewer)? {
            cure = fewer;
        }
    }
    Ok(Some(cure))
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
