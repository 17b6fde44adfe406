//! Checks a custom operation's gradient rule against finite differences of the operation itself.

use tensorhal::custom::CustomOp;
use tensorhal::{Context, DType, Fusion, Fusions, Tensor};

use super::{each, failure};
use crate::noise::{away_from_zero, noise};
use crate::tolerance::{Scale, rms};
use crate::{Array, Error, Result, Verdict, default_tolerance};

/// The limit on watched elements, since the operation runs four times for each.
const MAX_ELEMENTS: usize = 4096;
/// The finite-difference step, as a fraction of an input's RMS. The rounding of `f32` outputs would
/// swamp a much smaller one.
const STEP: f64 = 1.0 / 256.0;

/// Compares the gradients that `op`'s [rule](CustomOp::with_gradient) gives on `context` with the
/// numerical derivatives of `op`, for each input whose index is in `watched`.
///
/// The derivatives are finite differences in `f32` on the CPU, so `op` must take its floats in that
/// type too, and the tolerance is at least that of `f16`. An element at a kink, where the two
/// one-sided derivatives disagree, is left out. The watched inputs may have 4,096 elements in all.
///
/// ```
/// use tensorhal::custom::CustomOp;
/// use tensorhal_conformance::check_custom_gradients;
///
/// let square = CustomOp::new("square", |[x]| Ok([(x.dtype(), x.shape().to_vec())]))
///     .with_decomposition(|context, [x]| Ok([context.mul(x, x)?]))
///     .with_gradient(|context, [x], _, [dy]| Ok([Some(context.mul(dy, x)?)]));
/// let cpu = tensorhal::open("cpu")?;
/// let verdict = check_custom_gradients(&cpu, &square, [&cpu.tensor(&[2], &[2.0f32, 3.0])?], &[0])?;
/// assert!(verdict.reason.unwrap().starts_with("the gradient of input 0: element"));
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
pub fn check_custom_gradients<const INPUTS: usize, const OUTPUTS: usize>(
    context: &Context,
    op: &CustomOp<INPUTS, OUTPUTS>,
    inputs: [&Tensor; INPUTS],
    watched: &[usize],
) -> Result<Verdict> {
    let standard = op.without_kernels().unwrap_or_else(|| op.clone());
    let run = |op: &CustomOp<INPUTS, OUTPUTS>, context: &Context, inputs: &[Tensor]| {
        Ok(context.apply(op, std::array::from_fn(|number| &inputs[number]))?.into())
    };
    let given = each(inputs, Array::download)?;
    check(context, &given, watched, &|on, it| run(op, on, it), &|on, it| run(&standard, on, it))
}

type Run<'a> = &'a dyn Fn(&Context, &[Tensor]) -> Result<Vec<Tensor>>;

fn check(
    context: &Context,
    given: &[Array],
    watched: &[usize],
    run: Run<'_>,
    standard: Run<'_>,
) -> Result<Verdict> {
    let count = |&number: &usize| Some(given.get(number)?.values().len());
    let elements = watched.iter().map(count).sum::<Option<usize>>();
    if !elements.is_some_and(|elements| (1..=MAX_ELEMENTS).contains(&elements)) {
        let expected = format!("numbers below {}, of inputs", given.len());
        return Err(Error::Invalid(format!(
            "watched: expected {expected} with 1 to {MAX_ELEMENTS} elements in all, got {watched:?}"
        )));
    }
    let inputs = given.iter().map(|array| array.upload(context)).collect::<Result<Vec<_>>>()?;
    let (taped, tape) = context.with_tape();
    watched.iter().try_for_each(|&number| tape.watch(&inputs[number]))?;
    let outputs = floats(run(&taped, &inputs)?);
    let mut seeds = Vec::new();
    for (salt, output) in (1..).zip(&outputs) {
        let values = (0..output.elements()).map(|at| away_from_zero(noise(salt, at)));
        seeds.push(Array::from_values(DType::F32, output.shape(), values)?);
    }
    let uploaded = seeds.iter().map(|seed| seed.upload(context)).collect::<Result<Vec<_>>>()?;
    let gradients = tape.backward_from(&Vec::from_iter(outputs.iter().zip(&uploaded)))?;

    let seeds: Vec<_> = seeds.iter().flat_map(Array::to_vec).collect();
    let dtypes = inputs.iter().chain(&outputs).map(Tensor::dtype).chain([DType::F16]);
    let tolerance = dtypes.map(default_tolerance).fold(0.0, f64::max);
    let mut verdicts = Vec::new();
    for &number in watched {
        let got = Array::download(&gradients.of(&inputs[number])?)?;
        let slopes = slopes(given, number, &seeds, standard)?;
        if !slopes.is_empty() && slopes.iter().all(Option::is_none) {
            return Ok(failure(format!("every element of input {number} is at a kink")));
        }
        // Both sides are 0 at a kink, where a large value would widen the others' tolerance.
        let kept = slopes.iter().zip(got.values()).map(|(slope, got)| slope.map_or(0.0, |_| got));
        let got = Array::from_values(DType::F32, got.shape(), kept)?;
        let want = slopes.into_iter().map(|slope| slope.unwrap_or(0.0));
        let want = Array::from_values(DType::F32, got.shape(), want)?;
        let name = format!("the gradient of input {number}");
        let scale = Scale::Gradient { of_zeros: rms(&seeds) };
        verdicts.push(Verdict::new(&name, &got, &want, scale, Some(tolerance)));
    }
    Ok(Verdict::worst(verdicts).expect("one is watched"))
}

/// The derivative of the sum of the outputs times `seeds` with respect to each element of input
/// `number`, or `None` at a kink.
fn slopes(given: &[Array], number: usize, seeds: &[f64], run: Run<'_>) -> Result<Vec<Option<f64>>> {
    let cpu = tensorhal::open("cpu")?.with_fusions(Fusions::all().without(Fusion::Custom));
    let widened = |array: &Array| {
        if array.dtype().is_float() && array.quantization().is_none() {
            Array::from_values(DType::F32, array.shape(), array.values())?.upload(&cpu)
        } else {
            array.upload(&cpu)
        }
    };
    let mut inputs = given.iter().map(widened).collect::<Result<Vec<_>>>()?;
    let shape = given[number].shape();
    let values = given[number].to_vec();
    let step = STEP * Some(rms(&values)).filter(|&size| size > 0.0).unwrap_or(1.0);
    let mut outputs_with = |at: usize, change: f64| {
        let mut moved = values.clone();
        moved.iter_mut().skip(at).take(1).for_each(|value| *value += change);
        inputs[number] = Array::from_values(DType::F32, shape, moved)?.upload(&cpu)?;
        let outputs = floats(run(&cpu, &inputs)?).into_iter().map(|it| it.to_f32_vec());
        Ok::<_, Error>(outputs.collect::<tensorhal::Result<Vec<_>>>()?.concat())
    };
    let here = outputs_with(0, 0.0)?;
    let mut sides = Vec::new();
    for at in 0..values.len() {
        let mut rise = |steps: f64| {
            let outputs = outputs_with(at, steps * step)?.into_iter().zip(&here).zip(seeds);
            let changed = outputs.filter(|&((moved, here), _)| moved != *here);
            Ok::<f64, Error>(changed.map(|((it, here), seed)| f64::from(it - here) * seed).sum())
        };
        // One-sided derivatives of second order. They agree unless there is a kink between.
        let [ahead, behind] = [1.0, -1.0].map(|sign| {
            Ok::<_, Error>((4.0 * rise(sign)? - rise(2.0 * sign)?) / (2.0 * sign * step))
        });
        sides.push((ahead?, behind?));
    }
    // The smaller side is the one without a jump.
    let size = rms(&Vec::from_iter(sides.iter().map(|(a, b)| a.abs().min(b.abs()))));
    let agreed = |(ahead, behind): (f64, f64)| {
        let allowed = default_tolerance(DType::F16) * (ahead.abs().min(behind.abs()) + size);
        ((ahead - behind).abs() <= allowed).then_some((ahead + behind) / 2.0)
    };
    Ok(sides.into_iter().map(agreed).collect())
}

fn floats(mut tensors: Vec<Tensor>) -> Vec<Tensor> {
    tensors.retain(|tensor| tensor.dtype().is_float());
    tensors
}
