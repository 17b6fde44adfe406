//! One step of a capture, with all that a replay needs to repeat it.

use std::array;
use std::sync::Arc;

use tensorhal_hal::Op;
use tensorhal_hal::signature::{MAX_INPUTS, MAX_OUTPUTS};

use super::call::Call;
use super::custom::CustomCode;
use super::host::HostDispatch;
use crate::runtime::{Arena, PoolBlock, Prepared};
use crate::tensor::Tensor;

pub(super) struct CapturedStep {
    pub(super) call: OwnedCall,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// With the blocks that the kernel asked for, in order. The graph's arena keeps them.
    Launch {
        prepared: Arc<Prepared>,
        scratch: Vec<PoolBlock>,
    },
    /// A custom operation's closure, on a device whose memory is the host's.
    RunClosure,
    RunOnHost(HostDispatch),
    /// The call itself was decomposed into the steps that follow, or was empty.
    CheckIndices,
    /// The divisor is the call's only input.
    CheckDivisor,
}

/// A [`Call`] that owns its tensors.
pub(super) struct OwnedCall {
    pub(super) op: Op,
    inputs: Vec<Option<Tensor>>,
    pub(super) outputs: Vec<Tensor>,
    pub(super) custom: Option<CustomCode>,
}

impl OwnedCall {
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
