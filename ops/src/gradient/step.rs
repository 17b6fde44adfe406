//! One call on a tape, and what its rule sees of it in the backward pass.

use std::cell::RefCell;

use tensorhal_hal::{DType, Result};

use super::accumulators::Accumulators;
use super::no_gradient;
use super::place::Place;
use crate::{Context, Tensor};

type Formula = dyn Fn(&Backward<'_>) -> Result<()> + Send;

pub(crate) struct Rule {
    reads: Reads,
    formula: Box<Formula>,
}

/// The floats that a rule reads, which the tape has to keep. Integers and bools are always kept.
#[derive(Clone, Copy)]
pub(crate) enum Reads {
    Nothing,
    Inputs,
    /// The first input times those in these slots. Each side is read only if the other has a
    /// gradient, so the input of a frozen layer is not kept.
    FactorOf(&'static [usize]),
    /// The second input, and the first only if the second has a gradient.
    Divisor,
    Outputs,
    Everything,
    Slots {
        input: usize,
        output: usize,
    },
}

impl Reads {
    pub(crate) const OTHER_FACTOR: Self = Self::FactorOf(&[1]);
}

impl Rule {
    pub(crate) fn new(
        reads: Reads,
        formula: impl Fn(&Backward<'_>) -> Result<()> + Send + 'static,
    ) -> Self {
        Self { reads, formula: Box::new(formula) }
    }
}

/// A tensor whose values will be needed again.
pub(super) struct SavedTensor {
    tensor: Tensor,
    version: u64,
}

impl SavedTensor {
    pub(super) fn new(tensor: &Tensor) -> Self {
        Self { tensor: tensor.clone(), version: tensor.storage().version() }
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        if self.version == self.tensor.storage().version() {
            return Ok(());
        }
        let dtype = self.tensor.dtype();
        let shape = self.tensor.shape();
        Err(no_gradient(format_args!(
            "it needs a {dtype} {shape:?} that has since been written in place"
        )))
    }
}

struct Operand {
    shape: Vec<usize>,
    place: Place,
    /// Before the call.
    has_gradient: bool,
    saved: Option<SavedTensor>,
}

pub(super) struct TapeStep {
    context: Context,
    name: &'static str,
    formula: Box<Formula>,
    inputs: Vec<Option<Operand>>,
    outputs: Vec<Operand>,
}

impl TapeStep {
    pub(super) fn new(
        context: Context,
        name: &'static str,
        Rule { reads, formula }: Rule,
        inputs: &[Option<&Tensor>],
        outputs: &[&Tensor],
        have_gradients: &[bool],
    ) -> Result<Self> {
        let (of_inputs, of_outputs) = have_gradients.split_at(inputs.len());
        let reads_input = |slot| match reads {
            Reads::Inputs | Reads::Everything => true,
            Reads::FactorOf(others) if slot == 0 => others.iter().any(|&other| of_inputs[other]),
            Reads::FactorOf(others) => others.contains(&slot) && of_inputs[0],
            Reads::Divisor => slot == 1 || of_inputs[1],
            Reads::Slots { input, .. } => slot == input,
            Reads::Nothing | Reads::Outputs => false,
        };
        let reads_output = |slot| match reads {
            Reads::Outputs | Reads::Everything => true,
            Reads::Slots { output, .. } => slot == output,
            Reads::Nothing | Reads::Inputs | Reads::FactorOf(_) | Reads::Divisor => false,
        };
        let operand = |tensor: &Tensor, has_gradient, is_read: bool| {
            let saved = (is_read || !tensor.dtype().is_float()).then(|| SavedTensor::new(tensor));
            Ok(Operand {
                shape: tensor.shape().to_vec(),
                place: Place::of(tensor)?,
                has_gradient,
                saved,
            })
        };
        let inputs = inputs.iter().enumerate().map(|(slot, input)| {
            input.map(|input| operand(input, of_inputs[slot], reads_input(slot))).transpose()
        });
        let outputs = outputs.iter().enumerate();
        let outputs = outputs.map(|(slot, y)| operand(y, of_outputs[slot], reads_output(slot)));
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Self { context, name, formula, inputs, outputs })
    }

    /// Turns the gradients of its outputs into those of its inputs.
    pub(super) fn run_backward(self, accumulators: &mut Accumulators) -> Result<()> {
        let context = &self.context;
        context.operation(&format!("the gradient of {}", self.name), || {
            let taken =
                self.outputs.iter().map(|y| accumulators.take(context, &y.place, y.has_gradient));
            let d_outputs = taken.collect::<Result<Vec<_>>>()?;
            if d_outputs.iter().all(Option::is_none) {
                return Ok(());
            }
            let operands = self.inputs.iter().flatten().chain(&self.outputs);
            operands
                .flat_map(|operand| &operand.saved)
                .try_for_each(SavedTensor::check_unchanged)?;
            (self.formula)(&Backward {
                context,
                step: &self,
                d_outputs,
                accumulators: RefCell::new(accumulators),
            })
        })
    }
}

/// A step in the backward pass. Every gradient is ND and `f32`, and may be shared.
pub(crate) struct Backward<'a> {
    pub(crate) context: &'a Context,
    step: &'a TapeStep,
    d_outputs: Vec<Option<Tensor>>,
    accumulators: RefCell<&'a mut Accumulators>,
}

impl Backward<'_> {
    /// The input in `slot`, if the call had one and the rule [reads](Reads) it.
    pub(crate) fn optional(&self, slot: usize) -> Option<&Tensor> {
        Some(&self.operand(slot)?.saved.as_ref()?.tensor)
    }

    pub(crate) fn input(&self, slot: usize) -> &Tensor {
        self.optional(slot).expect("a rule says which inputs it reads")
    }

    pub(crate) fn wide_input(&self, slot: usize) -> Result<Tensor> {
        self.context.widen(self.input(slot))
    }

    pub(crate) fn input_shape(&self, slot: usize) -> &[usize] {
        self.operand(slot).map_or(&[], |input| &input.shape)
    }

    pub(crate) fn output(&self, slot: usize) -> &Tensor {
        &self.step.outputs[slot].saved.as_ref().expect("a rule says which outputs it reads").tensor
    }

    /// The gradient of an output, unless the loss does not depend on it.
    pub(crate) fn d_output(&self, slot: usize) -> Option<&Tensor> {
        self.d_outputs.get(slot)?.as_ref()
    }

    pub(crate) fn d_output_or_zeros(&self, slot: usize) -> Result<Tensor> {
        match self.d_output(slot) {
            Some(gradient) => Ok(gradient.clone()),
            None => self.context.zeros(&self.step.outputs[slot].shape, DType::F32),
        }
    }

    /// The gradient of the only float output.
    pub(crate) fn dy(&self) -> &Tensor {
        self.d_output(0).expect("a rule runs only if an output has a gradient")
    }

    pub(crate) fn wants(&self, slot: usize) -> bool {
        self.operand(slot).is_some_and(|input| input.has_gradient)
    }

    /// Adds to the gradient of the input in `slot`, if it has one. The `gradient` of an input that
    /// was broadcast may have the larger shape.
    pub(crate) fn accumulate(
        &self,
        slot: usize,
        gradient: impl FnOnce() -> Result<Tensor>,
    ) -> Result<()> {
        self.add(self.operand(slot), gradient)
    }

    /// As [`accumulate`](Self::accumulate), for what the output held before a call that keeps part
    /// of it.
    pub(crate) fn accumulate_overwritten(
        &self,
        gradient: impl FnOnce() -> Result<Tensor>,
    ) -> Result<()> {
        self.add(self.step.outputs.first(), gradient)
    }

    fn operand(&self, slot: usize) -> Option<&Operand> {
        self.step.inputs.get(slot)?.as_ref()
    }

    fn add(&self, to: Option<&Operand>, gradient: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        let Some(operand) = to.filter(|operand| operand.has_gradient) else { return Ok(()) };
        let gradient = gradient()?;
        self.accumulators.borrow_mut().add(self.context, &operand.place, gradient)
    }
}
