//! Gives a backward case its expected gradients, and leaves out those that cannot be checked.
//!
//! They are [finite differences](super::differences) of the reference. That takes two evaluations
//! for each element, so an operation that needs large cases has a formula, which differences then
//! confirm.

use tensorhal::DType;

use super::Inputs;
use super::differences::Differences;
use super::perturbation::{Direction, Perturbation};
use super::stability::{MARGIN, PERTURBATION};
use super::values::{Values, broadcast_index};
use crate::backward::gradient_name;
use crate::tolerance::rms;
use crate::{Array, Case, Error, Result, default_tolerance, relative_error};

/// Beyond this many elements, a finite difference for each would take minutes.
const MAX_DIFFERENCES: usize = 1 << 14;
/// With fewer non-zero elements, one perturbation may cancel by luck, so more are tried.
const FEW_ELEMENTS: usize = 8;
/// A sum over aliases or a broadcast axis has cancelled if it is below this fraction of its terms.
const MIN_UNCANCELLED: f64 = 0.25;
/// A formula's result below this fraction of the outputs' gradients is rounding noise, and counts
/// as 0.
const NOISE: f64 = 1e-13;

impl Case {
    /// The same valid backward case, expecting the reference's gradients.
    pub(crate) fn expecting_gradients(self) -> Result<Self> {
        let inputs = Inputs::of(&self);
        let formula = self.operation.gradients(&inputs);
        let mut gradients = Vec::new();
        for &name in &self.watched {
            let refuse = |problem| Error::Invalid(format!("{}: {name} {problem}", self.name));
            if formula.is_empty() && self.tensors[name].values().len() > MAX_DIFFERENCES {
                return Err(refuse(format!(
                    "has over {MAX_DIFFERENCES} elements to differentiate"
                )));
            }
            let gradient = inputs.gradient(name, &formula);
            let at_kink = || refuse("is at a kink or a tie, where there is no gradient".to_owned());
            gradients.push((gradient_name(name), in_f32(gradient.ok_or_else(at_kink)?)?));
        }
        Ok(self.expecting(&gradients))
    }

    /// The same valid backward case with its reference, watching only the inputs whose gradient
    /// exists, is over `min_relative_size` times the outputs', and is not moved far by rounding.
    /// `None` if that leaves none.
    pub(crate) fn with_stable_gradients(self, min_relative_size: f64) -> Result<Option<Self>> {
        self.with_gradients_within(MARGIN, min_relative_size)
    }

    /// `margin` is the share of the tolerance that a perturbation may use.
    pub(crate) fn with_gradients_within(
        self,
        margin: f64,
        min_relative_size: f64,
    ) -> Result<Option<Self>> {
        let inputs = Inputs::of(&self);
        let dtype = self.working_dtype();
        let formula = self.operation.gradients(&inputs);
        let mut perturbed = Vec::new();
        let mut kept = Vec::new();
        let mut gradients = Vec::new();
        'inputs: for &name in &self.watched {
            let Some(gradient) = inputs.gradient(name, &formula) else { continue };
            let size = rms(&gradient.data);
            // A formula's zeros come from long sums that cancel, and a device's would not be exact.
            let is_negligible =
                size <= min_relative_size * self.seed_size() && (size > 0.0 || !formula.is_empty());
            let mut parts = self.parts_of(name, &formula);
            let has_cancelled = parts.any(|part| size < MIN_UNCANCELLED * rms(&part.data));
            if is_negligible
                || has_cancelled
                || !gradient.data.iter().all(|value| value.is_finite())
            {
                continue;
            }
            if !formula.is_empty() && !self.is_confirmed(name, &gradient)? {
                continue;
            }
            let is_few = gradient.data.iter().filter(|&&value| value != 0.0).count() < FEW_ELEMENTS;
            let want = in_f32(gradient)?;
            for salt in 0..if is_few && size > 0.0 { 8 } else { 2 } {
                // Equal values round alike, which the first perturbation imitates.
                let direction = if salt == 0 { Direction::ByValue } else { Direction::ByPosition };
                let share = PERTURBATION * default_tolerance(dtype);
                let perturbation = Some(Perturbation { share, direction, salt: salt as u64 });
                let inputs = Inputs { perturbation, ..inputs };
                if perturbed.len() == salt {
                    perturbed.push(self.operation.gradients(&inputs));
                }
                let Some(moved) = inputs.gradient(name, &perturbed[salt]) else { continue 'inputs };
                if relative_error(&in_f32(moved)?, &want) > margin * default_tolerance(dtype) {
                    continue 'inputs;
                }
            }
            kept.push(name);
            gradients.push((gradient_name(name), want));
        }
        if kept.is_empty() {
            return Ok(None);
        }
        let case = self.differentiated(&kept, &[])?.expecting(&gradients);
        Ok(case.wider_tolerance().is_none_or(super::stability::is_tight_enough).then_some(case))
    }

    /// Whether finite differences confirm the formula. They cannot at a kink.
    fn is_confirmed(&self, input: &str, gradient: &Values) -> Result<bool> {
        match Differences::by(Inputs::of(self), input).confirm(gradient) {
            Some(false) => Err(Error::Invalid(format!(
                "the kit's gradient of {} {} by {input} is not the slope of its reference",
                self.name, self.attrs
            ))),
            verdict => Ok(verdict.is_some()),
        }
    }

    /// What `formula` gives for an input and its aliases.
    fn parts_of<'a>(
        &'a self,
        input: &'a str,
        formula: &'a [(&'static str, Values)],
    ) -> impl Iterator<Item = &'a Values> {
        let given = formula.iter().filter(|(name, _)| self.tensor(name).is_some());
        let own = given.filter(|(name, _)| self.original_of(name) == self.original_of(input));
        own.map(|(_, part)| part)
    }

    fn seed_size(&self) -> f64 {
        self.seeds().map(|seed| rms(&seed.to_vec())).fold(0.0, f64::max)
    }
}

impl Inputs<'_> {
    /// The gradient with respect to an input, from `formula` or, if that is empty, by finite
    /// differences.
    fn gradient(&self, input: &str, formula: &[(&'static str, Values)]) -> Option<Values> {
        let case = self.case;
        if formula.is_empty() {
            return Differences::by(*self, input).gradient();
        }
        let mut sum = Values::from_fn(case.shape_before_broadcast(input), |_| 0.0);
        for part in case.parts_of(input, formula) {
            let is_whole = part.data.len() == sum.data.len();
            for (at, value) in part.data.iter().enumerate() {
                let place =
                    if is_whole { at } else { broadcast_index(at, &part.shape, &sum.shape) };
                sum.data[place] += value;
            }
        }
        let noise = NOISE * case.seed_size();
        if sum.data.iter().all(|value| value.abs() <= noise) {
            sum.data.fill(0.0);
        }
        Some(sum)
    }
}

fn in_f32(values: Values) -> Result<Array> {
    Array::from_values(DType::F32, &values.shape, values.data)
}
