//! Stops at the first operation that gives NaN or infinity.

use super::{Event, Finish, Observer};
use crate::hal::Op;
use crate::{Context, Error, ErrorKind, Fallback, Result, Tensor};

/// Makes the first operation to give NaN or infinity fail with [`ErrorKind::NotFinite`]. The error
/// names the operation, its scope and the element.
///
/// Masks are made of infinities, so an infinity is allowed if a fill asks for it, or if a copy, a
/// select or plain arithmetic takes it from an input. Only the result of a decomposition is
/// checked, not its steps. Each check is a pass over the output on the device, and a wait.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FiniteGuard;

impl Observer for FiniteGuard {
    fn after(&self, event: &Event<'_>, _: &Finish) -> Result<()> {
        let is_asked_for = matches!(event.op, Op::Fill { value, .. } if !value.get().is_finite());
        if is_asked_for || !event.parents.is_empty() {
            return Ok(());
        }
        let context = &event.context.with_fallback(Fallback::Host);
        // A scatter leaves most of its output alone, and that may be a cache's unused slots.
        let results = match (event.op, event.inputs) {
            (Op::Scatter { .. }, [Some(source), ..]) => &[*source][..],
            (Op::RopeAndCache { .. }, [_, Some(k), Some(v), ..]) => &[event.outputs[0], *k, *v],
            _ => event.outputs,
        };
        // Packed blocks are as they were given, and looking at them would expand them.
        for result in results.iter().filter(|result| result.quantization().is_none()) {
            let size = max_magnitude(context, result)?;
            if size.is_finite() {
                continue;
            }
            let inputs = event.inputs.iter().map(|&input| match input {
                Some(input) => max_magnitude(context, input),
                None => Ok(0.0),
            });
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            if size.is_nan() || !(passes_infinities(event.op) && inputs.contains(&f32::INFINITY)) {
                return Err(report(event, result, size, &inputs)?);
            }
        }
        Ok(())
    }
}

fn passes_infinities(op: Op) -> bool {
    use Op::*;
    matches!(op, Copy | Unary(_) | Binary(_) | Select | Gather { .. } | Scatter { .. })
        || matches!(op, GatherElements { .. } | Reduce { .. } | Sort { .. })
}

/// The largest magnitude in `tensor`, or NaN if it has one.
fn max_magnitude(context: &Context, tensor: &Tensor) -> Result<f32> {
    if !tensor.dtype().is_float() || tensor.is_empty() {
        return Ok(0.0);
    }
    // A quantised weight is decoded here only to explain a failure, which needs no warning.
    let decoded = tensor.quantization().map(|_| context.contiguous(tensor)).transpose()?;
    let sizes = context.abs(decoded.as_ref().unwrap_or(tensor))?.reshape(&[tensor.elements()])?;
    Ok(context.max(&sizes, 0)?.to_f32_vec()?[0])
}

/// `size` is that of `result`, and `inputs` has each input's.
fn report(event: &Event<'_>, result: &Tensor, size: f32, inputs: &[f32]) -> Result<Error> {
    let values = result.to_f32_vec()?;
    let is_culprit = |value: &f32| !value.is_finite() && value.is_nan() == size.is_nan();
    let mut rest = values.iter().position(is_culprit).unwrap_or(0);
    let value = values[rest];
    let mut place = result.shape().to_vec();
    for size in place.iter_mut().rev() {
        (*size, rest) = (rest % *size, rest / *size);
    }
    let scope = if event.scope.is_empty() { String::new() } else { format!(" in {}", event.scope) };
    let cause = match inputs.iter().position(|size| !size.is_finite()) {
        Some(slot) => {
            let names = event.op.signature().inputs;
            let name = names.get(slot).map_or(slot.to_string(), |slot| slot.name.to_lowercase());
            format!(
                "; its input {name} held {}",
                if inputs[slot].is_nan() { "NaN" } else { "infinity" }
            )
        }
        None => match inputs.iter().copied().reduce(f32::max) {
            Some(largest) => format!(", from finite inputs of up to {largest:e}"),
            None => String::new(),
        },
    };
    let name = event.name();
    let dtype = result.dtype();
    let shape = result.shape();
    let message = format!("{name}{scope} gave {value} at {place:?} of {dtype} {shape:?}{cause}");
    Ok(Error::new(ErrorKind::NotFinite, message))
}
