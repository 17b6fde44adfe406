//! Checks a descriptor against its operation: its slots and types by the table of signatures, and
//! its shapes by the operation's own rule.

mod gradients;
mod operands;
mod rules;

use crate::{Op, OpDesc, Result};
use operands::Operands;

impl OpDesc {
    /// Checks that the operands are as [`Op`] says: their number, types and shapes. Those of a
    /// custom operation are left to its own definition.
    ///
    /// The runtime offers a device only descriptors that pass. But anyone may call the safe
    /// [`Device::prepare`](crate::Device::prepare), so a device that relies on this calls it first.
    ///
    /// ```
    /// use tensorhal_hal::{DType, Op, OpDesc, TensorDesc};
    ///
    /// let x = TensorDesc::contiguous(DType::F32, &[2, 3])?;
    /// let softmax = |axis| OpDesc::new(Op::softmax(axis), vec![Some(x.clone())], vec![x.clone()]);
    /// assert!(softmax(1).validate().is_ok() && softmax(2).validate().is_err());
    /// # Ok::<(), tensorhal_hal::Error>(())
    /// ```
    pub fn validate(&self) -> Result<()> {
        if let Op::Custom { .. } = self.op() {
            return Ok(());
        }
        let checked = Operands::of(self).and_then(|operands| {
            operands.check_types()?;
            operands.check_quantized_outputs(self.op())?;
            rules::check(*self.op(), &operands)
        });
        checked.map_err(|error| error.in_operation(self.op().name()))
    }
}
