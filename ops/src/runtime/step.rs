//! One thing that a capture saw done, kept so that it can be done again.

use std::array;
use std::sync::Arc;

use tensorhal_hal::Op;
use tensorhal_hal::signature::{MAX_INPUTS, MAX_OUTPUTS};

use super::arena::Arena;
use super::plans::Plan;
use super::pool::Block;
use crate::Tensor;
use crate::call::Call;
use crate::custom::Definition;

pub(super) struct Step {
    pub(super) call: KeptCall,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// With the blocks that the kernel asked for, in order. The graph's arena keeps them.
    Launch {
        plan: Arc<Plan>,
        scratch: Vec<Block>,
    },
    /// That of a custom operation, on a device whose memory is the host's.
    RunClosure,
    RunOnHost,
    /// The call itself was decomposed into the steps that follow, or was empty.
    CheckIndices,
    /// It is the call's only input.
    CheckDivisor,
}

/// A [`Call`] that owns its tensors.
pub(super) struct KeptCall {
    pub(super) op: Op,
    inputs: Vec<Option<Tensor>>,
    pub(super) outputs: Vec<Tensor>,
    pub(super) custom: Option<Definition>,
}

impl KeptCall {
    /// # Safety
    ///
    /// The result is not used after `arena` has been dropped.
    pub(super) unsafe fn new(call: Call<'_>, arena: &Arc<Arena>) -> Self {
        let keep = |tensor: &Tensor| {
            // SAFETY: The caller's promise is passed on.
            let storage = unsafe { tensor.storage().for_graph(arena) };
            storage.map_or_else(|| tensor.clone(), |storage| tensor.in_storage(storage))
        };
        Self {
            op: call.op,
            inputs: call.inputs.iter().map(|input| input.map(keep)).collect(),
            outputs: call.outputs.iter().copied().map(keep).collect(),
            custom: call.custom.cloned(),
        }
    }

    pub(super) fn has_integers(&self) -> bool {
        self.inputs.iter().flatten().chain(&self.outputs).any(|tensor| tensor.dtype().is_index())
    }

    pub(super) fn with<T>(&self, use_call: impl FnOnce(Call<'_>) -> T) -> T {
        let Self { op, inputs, outputs, custom } = self;
        let op = *op;
        let custom = custom.as_ref();
        if custom.is_some() || outputs.is_empty() {
            let inputs: Vec<_> = inputs.iter().map(Option::as_ref).collect();
            return use_call(Call {
                op,
                inputs: &inputs,
                outputs: &Vec::from_iter(outputs),
                custom,
            });
        }
        // Nearly every step is of this kind, and need not allocate.
        let input_slots: [_; MAX_INPUTS] = array::from_fn(|slot| inputs.get(slot)?.as_ref());
        let output_slots: [_; MAX_OUTPUTS] = array::from_fn(|slot| &outputs[slot % outputs.len()]);
        use_call(Call::new(op, &input_slots[..inputs.len()], &output_slots[..outputs.len()]))
    }
}
