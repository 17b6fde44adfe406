//! The host route: runs a call on the CPU, on copies of its operands.

use std::sync::Arc;

use tensorhal_hal::{Format, Result};

use super::call::Call;
use super::capture;
use super::step::Action;
use crate::runtime::{DeviceLock, Runtime};
use crate::tensor::Tensor;

/// Runs a call whose operands are on the given host. Dispatch supplies it, since the host has
/// routes to choose from too.
pub(crate) type HostDispatch = fn(&Arc<Runtime>, Call<'_>) -> Result<()>;

impl DeviceLock<'_> {
    /// Performs `call` on copies that live on `host`, and brings the outputs back.
    ///
    /// Layouts are kept, so this needs no kernel of the device. The lock is held throughout, so
    /// the gaps in a strided output are written back unchanged.
    pub(crate) fn run_on_host(
        &self,
        host: &Arc<Runtime>,
        call: Call<'_>,
        dispatch: HostDispatch,
    ) -> Result<()> {
        capture::unrecorded(|| self.copy_and_run(host, call, dispatch))?;
        capture::add_step(self.runtime(), call, || Action::RunOnHost(dispatch));
        Ok(())
    }

    fn copy_and_run(
        &self,
        host: &Arc<Runtime>,
        call: Call<'_>,
        dispatch: HostDispatch,
    ) -> Result<()> {
        self.check_each_index(call)?;
        let allocate = |tensor: &Tensor| Tensor::allocate(host, tensor.desc().clone().at_offset(0));
        let copy_to_host = |tensor: &Tensor| {
            let copy = allocate(tensor)?;
            let bytes = self.read_or_use_host_copy(tensor)?;
            host.lock_device()?.upload(&copy, &bytes)?;
            Ok(copy)
        };
        let inputs = call.inputs.iter().map(|input| input.map(copy_to_host).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = call.outputs.iter().enumerate().map(|(slot, output)| {
            let has_gaps = output.format() == Format::Nd && !output.is_contiguous();
            if has_gaps || call.op.writes_part_of(slot) {
                copy_to_host(output)
            } else {
                allocate(output)
            }
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;

        let input_slots: Vec<_> = inputs.iter().map(Option::as_ref).collect();
        dispatch(host, Call { inputs: &input_slots, outputs: &Vec::from_iter(&outputs), ..call })?;

        for (copy, output) in outputs.iter().zip(call.outputs) {
            let bytes = host.lock_device()?.read(copy)?;
            self.upload(output, &bytes)?;
        }
        Ok(())
    }
}
