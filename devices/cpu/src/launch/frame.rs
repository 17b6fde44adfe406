//! The operands of one launch, by slot. Every thread of the launch shares them.

use tensorhal_hal::Launch;
use tensorhal_hal::signature::{MAX_INPUTS, MAX_OUTPUTS};

use crate::layout::{Layout, Operand};
use crate::simd::philox::RandomStream;

pub(crate) struct Frame<'a> {
    inputs: [Option<Operand<'a>>; MAX_INPUTS],
    outputs: [Option<Operand<'a>>; MAX_OUTPUTS],
    pub(super) partial_sums: Option<Operand<'a>>,
}

impl<'a> Frame<'a> {
    /// # Safety
    ///
    /// `layouts` must suit [`Operand::new`] for each input of `call` that is present, and then for
    /// each output.
    pub(super) unsafe fn new(call: &Launch<'_>, layouts: &'a [Layout]) -> Self {
        let mut layouts = layouts.iter();
        // SAFETY: The caller vouches for the regions, which come in the order of their layouts.
        let mut bind = |region| Some(unsafe { Operand::new(region, layouts.next()?) });
        Self {
            inputs: std::array::from_fn(|slot| bind((*call.inputs().get(slot)?)?)),
            outputs: std::array::from_fn(|slot| bind(*call.outputs().get(slot)?)),
            partial_sums: None,
        }
    }

    pub(crate) fn input(&self, slot: usize) -> Operand<'a> {
        self.inputs[slot].expect("the runtime fills every required slot")
    }

    pub(crate) fn optional_input(&self, slot: usize) -> Option<Operand<'a>> {
        self.inputs[slot]
    }

    pub(crate) fn output(&self) -> Operand<'a> {
        self.outputs[0].expect("every operation has an output")
    }

    pub(crate) fn second_output(&self) -> Option<Operand<'a>> {
        self.outputs[1]
    }

    pub(crate) fn output_in(&self, slot: usize) -> Operand<'a> {
        self.outputs[slot].expect("the runtime fills every required slot")
    }

    /// What a kernel's tasks leave for its [`Merge`](super::Merge). It is not cleared first.
    pub(crate) fn partial_sums(&self) -> Operand<'a> {
        self.partial_sums.expect("the kernel has a merge")
    }

    /// The random words that the seed operand in `slot` chooses.
    pub(crate) fn random_stream(&self, slot: usize) -> RandomStream {
        let values = self.input(slot).matrix(0);
        RandomStream {
            seed: values.integer(0, 0).cast_unsigned(),
            offset: values.integer(0, 1).cast_unsigned(),
        }
    }
}
