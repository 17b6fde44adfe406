//! Checks a program's own kernel or closure against its decomposition.

mod gradients;

use tensorhal::custom::CustomOp;
use tensorhal::{Context, DType, Fusion, Fusions, Route, Tensor};

use crate::tolerance::Scale;
use crate::{Array, Result, Verdict};
pub use gradients::check_custom_gradients;

const GUARD_BYTES: usize = 4096;

/// Runs `op` on `inputs` by its kernel, or by its host closure if it has no kernels, and judges the
/// outputs as the kit judges a device's.
///
/// What is expected comes from the CPU: from the decomposition, or from the host closure if there
/// is none. It runs on the inputs as they are, and again on copies that lie between NaNs and are
/// aligned only to an element. The verdict also fails if the kernel is declined, leaves an element
/// unwritten, writes beside an output or changes an input.
///
/// ```
/// use tensorhal::custom::CustomOp;
///
/// let double = CustomOp::new("double", |[x]| Ok([(x.dtype(), x.shape().to_vec())]))
///     .with_decomposition(|context, [x]| Ok([context.add(x, x)?]))
///     .with_host_closure(|[x], [y], _| {
///         let pairs = y.into_values::<f32>()?.iter_mut().zip(x.values::<f32>()?);
///         Ok(pairs.for_each(|(y, x)| *y = x * x))
///     });
/// let cpu = tensorhal::open("cpu")?;
/// let verdict = tensorhal_conformance::check_custom(&cpu, &double, [&cpu.tensor(&[2], &[2.0f32, 3.0])?])?;
/// assert_eq!(verdict.reason.unwrap(), "output 0: element 1: expected 6.0, got 9.0");
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
pub fn check_custom<const INPUTS: usize, const OUTPUTS: usize>(
    context: &Context,
    op: &CustomOp<INPUTS, OUTPUTS>,
    inputs: [&Tensor; INPUTS],
) -> Result<Verdict> {
    let given = each(inputs, Array::download)?;
    let cpu = tensorhal::open("cpu")?.with_fusions(Fusions::all().without(Fusion::Custom));
    let without_kernels = op.without_kernels();
    let on_cpu = each(given.each_ref(), |array| array.upload(&cpu))?;
    let expected = cpu.apply(without_kernels.as_ref().unwrap_or(op), on_cpu.each_ref())?;
    let expected = each(expected.each_ref(), Array::download)?;

    let context = &context.with_fusions(context.fusions().with(Fusion::Custom));
    let shifted = each(given.each_ref(), |array| GuardedTensor::around(context, array, 1))?;
    let mut verdicts = Vec::new();
    // Outputs are pre-filled. Floats start as NaN, and other types as 1 and then 0, so an element
    // that is never written is wrong in at least one run.
    for (inputs, filling) in [(inputs, 1.0), (shifted.each_ref().map(|it| &it.inside), 0.0)] {
        let outputs = each(expected.each_ref(), |like| {
            let filling = if like.dtype().is_float() { f64::NAN } else { filling };
            let filled =
                Array::from_values(like.dtype(), like.shape(), like.values().map(|_| filling));
            GuardedTensor::around(context, &filled?, 0)
        })?;
        context.apply_into(op, inputs, outputs.each_ref().map(|output| &output.inside))?;

        for (number, (input, given)) in inputs.iter().zip(&given).enumerate() {
            if Array::download(input)? != *given || !shifted[number].is_intact()? {
                return Ok(failure(format!("input {number} was written to")));
            }
        }
        for (number, (output, want)) in outputs.iter().zip(&expected).enumerate() {
            if !output.is_intact()? {
                return Ok(failure(format!("memory beside output {number} was written to")));
            }
            let name = format!("output {number}");
            let got = Array::download(&output.inside)?;
            verdicts.push(Verdict::new(&name, &got, want, Scale::Whole, None));
        }
    }

    let is_fallback =
        |route| route == Route::Decomposed || (route == Route::Host && without_kernels.is_some());
    let mut declines = context.declines().into_iter();
    if let Some(decline) = declines.find(|it| it.operation == op.name() && is_fallback(it.route)) {
        return Ok(failure(format!("it took the {} route, as {}", decline.route, decline.reason)));
    }
    Ok(Verdict::worst(verdicts).expect("a custom operation has an output"))
}

fn failure(reason: String) -> Verdict {
    Verdict { error: f64::INFINITY, tolerance: 0.0, reason: Some(reason) }
}

fn each<T, U, const COUNT: usize>(
    items: [T; COUNT],
    convert: impl Fn(T) -> Result<U>,
) -> Result<[U; COUNT]> {
    let converted = items.into_iter().map(convert).collect::<Result<Vec<_>>>()?;
    Ok(converted.try_into().unwrap_or_else(|_| unreachable!("there is one for each item")))
}

/// A tensor with guard bytes on either side, unless it is quantised and so cannot be a view.
struct GuardedTensor {
    inside: Tensor,
    guards: Vec<Tensor>,
    filler: u8,
}

impl GuardedTensor {
    /// `array`, starting `shift` elements after an aligned address.
    fn around(context: &Context, array: &Array, shift: usize) -> Result<Self> {
        if array.quantization().is_some() {
            return Ok(Self { inside: array.upload(context)?, guards: Vec::new(), filler: 0 });
        }
        let dtype = array.dtype();
        let count = array.values().len();
        let filler = if dtype == DType::Bool { 1 } else { 0xff };
        let guard = vec![filler; GUARD_BYTES + dtype.bytes_for(shift)];
        let margin = guard.len() / dtype.bytes_for(1);
        let bytes = [&guard, array.bytes(), &guard].concat();
        let whole = context.tensor_from_bytes(&[2 * margin + count], dtype, &bytes)?;
        Ok(Self {
            inside: whole.slice(0, margin..margin + count)?.reshape(array.shape())?,
            guards: vec![whole.slice(0, ..margin)?, whole.slice(0, margin + count..)?],
            filler,
        })
    }

    fn is_intact(&self) -> Result<bool> {
        let guards = self.guards.iter().map(Tensor::to_bytes);
        Ok(guards
            .collect::<tensorhal::Result<Vec<_>>>()?
            .concat()
            .iter()
            .all(|&byte| byte == self.filler))
    }
}
