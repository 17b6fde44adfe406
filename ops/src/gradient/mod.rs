//! Reverse-mode gradients.
//!
//! A tape records each call on its way to a device, so no operation or layer can bypass it. It
//! tracks storage and not tensors, because a view takes no context and is never seen. The rules are
//! made of other operations, so they run on every device.

mod accumulators;
mod log;
mod place;
mod recompute;
pub(crate) mod record;
pub(crate) mod rules;
pub(crate) mod step;

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tensorhal_hal::{DType, Error, ErrorKind, Result};

use crate::{Context, Tensor, check};
use accumulators::Accumulators;
use log::Entry;
pub(crate) use log::TapeLog;
use place::Place;

type Work<'a> = Box<dyn Fn() -> Result<Vec<Tensor>> + 'a>;

/// A record of the operations on watched tensors, for reverse-mode gradients. Make one with
/// [`Context::with_tape`].
///
/// It keeps only the tensors that its backward pass will read. Gradients are `f32` whatever the
/// tensors' types, so 16-bit models need no loss scaling.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// let w = cpu.tensor(&[2], &[3.0f32, -1.0])?;
/// let (taped, tape) = cpu.with_tape();
/// tape.watch(&w)?;
/// let loss = taped.sum(&taped.mul(&w, &w)?, 0)?;
/// assert_eq!(tape.backward(&loss)?.of(&w)?.to_vec::<f32>()?, [6.0, -2.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
pub struct Tape<'a> {
    /// It has no tape.
    context: Context,
    log: Arc<TapeLog>,
    /// What [`recomputed`](Self::recomputed) was given, in order.
    to_recompute: Vec<Work<'a>>,
}

impl Context {
    /// A context on the same device whose operations are recorded on a new tape, and that tape.
    ///
    /// Contexts derived from it share the tape, unless they are given a new one. To the tape,
    /// whatever any other context computes is a constant, so its [`duplicate`](Self::duplicate)
    /// stops a gradient.
    ///
    /// See the example of [`Tape`].
    pub fn with_tape<'a>(&self) -> (Self, Tape<'a>) {
        let log = Arc::<TapeLog>::default();
        let mut taped = self.with_new_counts();
        let context = taped.untaped();
        taped.tape = Some(log.clone());
        (taped, Tape { context, log, to_recompute: Vec::new() })
    }

    pub(crate) fn untaped(&self) -> Self {
        let mut context = self.clone();
        context.tape = None;
        context
    }
}

impl Tape<'_> {
    /// Asks for the gradient of the float `tensor`, from now on. Its clones and views are watched
    /// with it. It may be NZ or packed, but not quantised.
    pub fn watch(&self, tensor: &Tensor) -> Result<()> {
        self.context.operation("watch", || {
            self.context.check_ownership([tensor])?;
            check::float("tensor", tensor.dtype())?;
            if let Some(scheme) = tensor.quantization() {
                let message =
                    format!("a {scheme} weight has no gradient; watch a Context::duplicate of it");
                return Err(Error::new(ErrorKind::InvalidLayout, message));
            }
            if Place::of(tensor)?.may_overlap_itself() {
                let message = "the tensor's elements overlap; watch a Context::duplicate of it";
                return Err(Error::new(ErrorKind::InvalidLayout, message));
            }
            self.log.lock().watch(tensor)
        })
    }

    /// The gradients of `loss`, which has one element. The tape's context records nothing
    /// afterwards.
    ///
    /// # Errors
    ///
    /// It fails if the loss does not depend on a watched tensor, or a tensor that a rule reads has
    /// been written since it was used.
    pub fn backward(self, loss: &Tensor) -> Result<Gradients> {
        let one = self.context.operation("backward", || match loss.elements() {
            1 => self.context.ones(loss.shape(), DType::F32),
            _ => Err(check::wrong_shape("loss", "with one element", loss)),
        })?;
        self.backward_from(&[(loss, &one)])
    }

    /// As [`backward`](Self::backward), but starting from pairs of a result and the gradient of the
    /// loss with respect to it. This is a vector-Jacobian product.
    pub fn backward_from(mut self, results: &[(&Tensor, &Tensor)]) -> Result<Gradients> {
        let context = self.context.clone();
        let mut accumulators = Accumulators::default();
        context.operation("backward", || {
            results.iter().try_for_each(|&(result, gradient)| {
                context.check_ownership([result, gradient])?;
                check::float("gradient", gradient.dtype())?;
                check::shape("gradient", gradient, result.shape())?;
                if !self.log.lock().is_tracked(result)? {
                    return Err(no_gradient(
                        "the tape's context did not compute it from a watched tensor",
                    ));
                }
                accumulators.add(
                    &context,
                    &Place::of(result)?,
                    context.copy_as(gradient, DType::F32)?,
                )
            })
        })?;
        while let Some(entry) = self.log.pop() {
            match entry {
                Entry::Step(step) => step.run_backward(&mut accumulators)?,
                Entry::Section(section) => context
                    .operation("recomputed", || self.recompute(section, &mut accumulators))?,
            }
        }
        let watched = self.log.lock().watched();
        accumulators.keep_only(&watched);
        Ok(Gradients { context, accumulators, watched })
    }
}

impl Drop for Tape<'_> {
    fn drop(&mut self) {
        self.log.close();
    }
}

impl fmt::Debug for Tape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tape").field("device", &self.context.device()).finish_non_exhaustive()
    }
}

/// The result of a [`Tape`]'s backward pass.
pub struct Gradients {
    context: Context,
    accumulators: Accumulators,
    watched: FxHashSet<u64>,
}

impl Gradients {
    /// Whether `tensor` was watched, and the loss was computed from it.
    pub fn has(&self, tensor: &Tensor) -> bool {
        self.accumulators.has(tensor.storage().id())
    }

    /// The gradient for `tensor`, as a new contiguous `f32` tensor of its shape. It is an error if
    /// there [is none](Self::has), because zeros would hide a gradient that was cut by mistake.
    pub fn of(&self, tensor: &Tensor) -> Result<Tensor> {
        self.context.operation("gradient", || {
            match self.accumulators.get(&self.context, &Place::of(tensor)?)? {
                Some(gradient) => self.context.duplicate(&gradient.broadcast_to(tensor.shape())?),
                None if self.watched.contains(&tensor.storage().id()) => {
                    Err(no_gradient("the tape's context did not compute the loss from this tensor"))
                }
                None => Err(no_gradient("the tensor was not watched; call Tape::watch first")),
            }
        })
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gradients").field("device", &self.context.device()).finish_non_exhaustive()
    }
}

pub(crate) fn no_gradient(reason: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("there is no gradient: {reason}"))
}
