//! A validated operation with its tensors, on its way to a device.

use tensorhal_hal::signature::{Bound, Holds};
use tensorhal_hal::{Op, OpDesc, Precision};

use super::collective::GroupOperation;
use super::custom::CustomCode;
use crate::tensor::Tensor;

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) op: Op,
    pub(crate) inputs: &'a [Option<&'a Tensor>],
    pub(crate) outputs: &'a [&'a Tensor],
    /// Present exactly for [`Op::Custom`].
    pub(crate) custom: Option<&'a CustomCode>,
}

/// An ND integer input whose values must lie in `0..end`.
pub(crate) struct Indices<'a> {
    pub(crate) name: &'static str,
    pub(crate) tensor: &'a Tensor,
    pub(crate) end: usize,
}

impl<'a> Call<'a> {
    pub(crate) fn new(op: Op, inputs: &'a [Option<&'a Tensor>], outputs: &'a [&'a Tensor]) -> Self {
        Self { op, inputs, outputs, custom: None }
    }

    pub(crate) fn input(&self, slot: usize) -> Option<&'a Tensor> {
        *self.inputs.get(slot)?
    }

    pub(crate) fn collective(&self) -> Option<&'a GroupOperation> {
        self.custom?.collective.as_ref()
    }

    /// The inputs that are present, then the outputs.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &'a Tensor> {
        self.inputs.iter().flatten().chain(self.outputs).copied()
    }

    /// The inputs that a kernel will use to compute addresses.
    pub(crate) fn indices(self) -> impl Iterator<Item = Indices<'a>> {
        let slots = self.custom.map_or(self.op.signature().inputs, |custom| &custom.slots);
        slots.iter().zip(self.inputs).filter_map(move |(slot, &tensor)| {
            let Holds::Indices(bound) = slot.holds else { return None };
            // A bound that cannot be found admits no index.
            Some(Indices { name: slot.name, tensor: tensor?, end: self.end_of(bound).unwrap_or(0) })
        })
    }

    fn end_of(self, bound: Bound) -> Option<usize> {
        let size = |tensor: &Tensor, axis: usize| tensor.shape().get(axis).copied();
        match bound {
            Bound::ChosenAxisOfInput(input) => size(self.input(input)?, self.op.axis()?),
            Bound::ChosenAxisOfOutput(output) => size(self.outputs.get(output)?, self.op.axis()?),
            Bound::Below { input, axis } => size(self.input(input)?, axis),
            Bound::UpTo { input, axis } => Some(size(self.input(input)?, axis)? + 1),
            Bound::BelowOutput { output, axis } => size(self.outputs.get(output)?, axis),
            Bound::UpToPages { table, pages } => size(self.input(table)?, 1)?
                .checked_mul(size(self.input(pages)?, 2)?)?
                .checked_add(1),
        }
    }

    pub(crate) fn describe(&self, precision: Precision) -> OpDesc {
        let inputs = self.inputs.iter().map(|input| input.map(|tensor| tensor.desc().clone()));
        let outputs = self.outputs.iter().map(|tensor| tensor.desc().clone());
        OpDesc::new(self.op, inputs.collect(), outputs.collect()).with_precision(precision)
    }
}
