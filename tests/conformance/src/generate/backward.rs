//! Turns a generated call into a case of its backward pass.

use tensorhal::DType;

use super::CaseBuilder;
use crate::backward::gradient_name;
use crate::noise::{away_from_zero, noise};
use crate::operations::{Family, Gradients};
use crate::setup::{Placement, ViewLayout};
use crate::{Array, Case, Result};

/// The largest size of an axis: wider than any SIMD vector if the gradient has a formula, and
/// otherwise small enough for a finite difference per element to be quick.
const LARGEST_WITH_FORMULA: usize = 33;
const LARGEST: usize = 4;
/// Likewise, the most elements that a call without a formula may have.
const MAX_ELEMENTS: usize = 200;
/// A gradient below this fraction of the outputs' is a residue of cancellation or saturation.
const MIN_RELATIVE_SIZE: f64 = 1.0 / 16.0;

/// What a backward pass starts from, and how far it goes.
#[derive(Clone, Copy)]
pub(crate) struct BackwardOptions {
    /// The size of the outputs' gradients.
    scale: f64,
    /// A bit for each output that is given no gradient, if another is.
    unused: usize,
    /// A bit for each input that is not watched, if another is.
    frozen: usize,
    is_transposed: bool,
    salt: u64,
}

/// The result of drawing a backward case.
pub(crate) enum Drawn {
    Case(Box<Case>),
    /// The call gives no floats, as a comparison does.
    NoGradient,
    SetAside,
}

impl BackwardOptions {
    pub(crate) const PLAIN: Self =
        Self { scale: 1.0, unused: 0, frozen: 0, is_transposed: false, salt: 7 };

    /// Also limits `builder` to sizes and values at which the gradients of `family` can be checked.
    pub(crate) fn draw(builder: &mut CaseBuilder<'_>, family: &Family) -> Self {
        let has_formula = matches!(family.gradients, Gradients::ByFormula { .. });
        builder.limit_for_gradients(if has_formula { LARGEST_WITH_FORMULA } else { LARGEST });
        Self {
            // The two extremes are beyond what an `f16` holds.
            scale: builder.pick(&[1.0, 1.0, 1e-9, 1e6]),
            unused: builder.pick(&[0, 0, 0, 1, 2]),
            frozen: builder.below(256) * usize::from(builder.rarely()),
            is_transposed: builder.rarely(),
            salt: builder.below(256) as u64,
        }
    }

    /// The backward case of `call`, with its reference.
    pub(crate) fn checkable(self, family: &Family, call: &Case) -> Result<Drawn> {
        let elements: usize = call.inputs().map(|(_, array)| array.values().len()).sum();
        if matches!(family.gradients, Gradients::ByDifferences) && elements > MAX_ELEMENTS {
            return Ok(Drawn::SetAside);
        }
        let outputs = call.outputs_on_cpu()?;
        let Some(case) = self.of(call, &outputs)? else { return Ok(Drawn::NoGradient) };
        if !outputs.iter().flat_map(Array::values).all(f64::is_finite) {
            return Ok(Drawn::SetAside);
        }
        Ok(case
            .with_stable_gradients(MIN_RELATIVE_SIZE)?
            .map_or(Drawn::SetAside, |it| Drawn::Case(Box::new(it))))
    }

    /// The backward case of `call`, whose outputs are like `outputs`, unless it has no floats.
    pub(crate) fn of(self, call: &Case, outputs: &[Array]) -> Result<Option<Case>> {
        let (required, optional) = call.operation.inputs();
        let is_float = |array: &Array| array.dtype().is_float() && array.quantization().is_none();
        let mut watched = [required, optional].concat();
        watched.retain(|name| call.tensor(name).is_some_and(is_float));
        watched.retain(|name| call.original_of(name) == *name);
        let mut seeds = Vec::new();
        for (&name, output) in call.operation.outputs().iter().zip(outputs) {
            let salt = (self.salt << 8 | 0x40) + seeds.len() as u64;
            let values = (0..output.values().len()).map(|at| away_from_zero(noise(salt, at)));
            let values = values.map(|value| value * self.scale);
            if output.dtype().is_float() {
                let seed = Array::from_values(DType::F32, output.shape(), values)?;
                seeds.push((gradient_name(name), seed));
            }
        }
        if watched.is_empty() || seeds.is_empty() {
            return Ok(None);
        }
        let watched: Vec<_> = kept(watched.len(), self.frozen).map(|at| watched[at]).collect();
        let seeds: Vec<_> = kept(seeds.len(), self.unused).map(|at| seeds[at].clone()).collect();
        let mut case = call.differentiated(&watched, &seeds)?;
        for (name, seed) in seeds.iter().filter(|it| self.is_transposed && it.1.shape().len() >= 2)
        {
            let rank = seed.shape().len();
            let order = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
            let view = ViewLayout { order, steps: vec![1; rank], margins: vec![0; rank] };
            case.setup.layouts.insert((*name).to_owned(), Placement::View(view));
        }
        Ok(Some(case))
    }
}

/// The numbers below `count` whose bit is not in `dropped`, or all if that leaves none.
fn kept(count: usize, dropped: usize) -> impl Iterator<Item = usize> {
    let is_kept = move |at: usize| dropped >> (at % 8) & 1 == 0;
    let keeps_any = (0..count).any(is_kept);
    (0..count).filter(move |&at| !keeps_any || is_kept(at))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::generate::ENTROPY_BYTES;
    use crate::operations::FAMILIES;

    /// An input that is always left out would be checked by no random case, and nothing would say
    /// so.
    #[test]
    fn random_cases_watch_every_float_input() {
        let mut unwatched = Vec::new();
        for family in FAMILIES.iter().filter(|it| !matches!(it.gradients, Gradients::Absent)) {
            let mut given = BTreeSet::new();
            let mut watched = BTreeSet::new();
            for salt in 0..40 {
                let entropy: Vec<_> =
                    (0..ENTROPY_BYTES).map(|at| (128.0 * (noise(salt, at) + 1.0)) as u8).collect();
                let mut builder = CaseBuilder::from_entropy(&entropy);
                let backward = BackwardOptions::draw(&mut builder, family);
                let attrs = (family.generate)(&mut builder, salt as usize % family.variants);
                let call = builder.finish(family.op, &attrs).unwrap();
                let floats = call.inputs().filter(|(_, array)| array.dtype().is_float());
                given.extend(floats.map(|(name, _)| name.to_owned()));
                if let Drawn::Case(case) = backward.checkable(family, &call).unwrap() {
                    watched.extend(case.watched.iter().map(|&name| name.to_owned()));
                }
            }
            unwatched.extend(given.difference(&watched).map(|it| format!("{} {it}", family.op)));
        }
        // Its gradient is all zeros, so only the clauses check it.
        assert_eq!(unwatched, ["multi_head_attention k_bias"]);
    }
}
