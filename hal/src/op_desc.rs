//! An operation with its operands described: what a device prepares a kernel for.

use crate::{Op, Precision, TensorDesc};

/// Everything about a call but its addresses.
///
/// Values that change on every step, such as a cache length or a random offset, are operands
/// rather than options, so one descriptor serves a whole decoding loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpDesc {
    op: Op,
    precision: Precision,
    inputs: Vec<Option<TensorDesc>>,
    outputs: Vec<TensorDesc>,
}

impl OpDesc {
    /// Describes `op` at full precision, with operands in the slots that [`Op`] lists.
    ///
    /// Nothing is checked. [`Kernel::launch`](crate::Kernel::launch) is sound only for a
    /// descriptor that passes [`validate`](Self::validate).
    pub fn new(op: Op, inputs: Vec<Option<TensorDesc>>, outputs: Vec<TensorDesc>) -> Self {
        Self { op, precision: Precision::Full, inputs, outputs }
    }

    /// The same at another precision.
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The operation and its options.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// How exactly products and 16-bit fused operations must be computed.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The input slots, with `None` for an absent optional one.
    pub fn inputs(&self) -> &[Option<TensorDesc>] {
        &self.inputs
    }

    /// The input in `slot`, if there is one.
    pub fn input(&self, slot: usize) -> Option<&TensorDesc> {
        self.inputs.get(slot)?.as_ref()
    }

    /// The outputs.
    pub fn outputs(&self) -> &[TensorDesc] {
        &self.outputs
    }

    /// The inputs that are present, then the outputs.
    pub fn operands(&self) -> impl Iterator<Item = &TensorDesc> {
        self.inputs.iter().flatten().chain(&self.outputs)
    }
}
