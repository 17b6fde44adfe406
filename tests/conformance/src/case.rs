//! One call of one operation, with what it should give.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorhal::Fusions;

use crate::backward::{gradient_name, watched_inputs};
use crate::operations::{self, AnyOperation};
use crate::setup::{Placement, Setup};
use crate::tolerance::Scale;
use crate::{Array, Error, Result, Verdict, default_tolerance};

/// What the name of an expected output starts with.
const EXPECTED: &str = "expected.";

/// One call of one operation, held on the host, with the results that it should give if known.
///
/// ```
/// use tensorhal::{DType, Format};
/// use tensorhal_conformance::{Array, Case};
///
/// let x = Array::from_values(DType::F16, &[2, 2], [0.0, 1.0, -3.0, 2.0])?;
/// let case = Case::new("softmax", r#"{"axis": 0}"#, [("x", x)])?.with_reference()?;
/// let outcome = case.replay(&tensorhal::open("cpu")?, Format::Nz, 0)?;
/// assert!(outcome.verdict.is_some_and(|verdict| verdict.passed()));
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Case {
    pub(crate) name: String,
    pub(crate) attrs: String,
    pub(crate) operation: Arc<dyn AnyOperation>,
    /// The inputs whose gradients are the outputs, if the case has a backward pass.
    pub(crate) watched: Vec<&'static str>,
    /// The inputs and the expected outputs, under their names in a file.
    pub(crate) tensors: BTreeMap<String, Array>,
    pub(crate) tolerance: Option<f64>,
    pub(crate) setup: Setup,
    /// Skips the stability check. Its inputs are exact on any device, and perturbing them would
    /// change the result.
    pub(crate) is_known_stable: bool,
}

impl Case {
    /// A call of the operation `op` with the options in the JSON object `attrs`.
    ///
    /// `tensors` are its inputs and, if known, outputs such as `expected.y`. An unknown or
    /// missing option or tensor is an error. Shapes and types are checked when it runs.
    ///
    /// With an option such as `"gradients": ["x"]`, the call goes on to a backward pass. It starts
    /// from the tensor `gradient.y`, and its output is `gradient.x`.
    pub fn new(
        op: &str,
        attrs: &str,
        tensors: impl IntoIterator<Item = (impl Into<String>, Array)>,
    ) -> Result<Self> {
        let (operation, listed) = operations::parse(op, attrs)?;
        let refuse = |problem: String| Err(Error::Invalid(format!("{op}: {problem}")));
        let watched = match listed.map(|listed| watched_inputs(&*operation, &listed)) {
            Some(Err(problem)) => return refuse(problem),
            watched => watched.and_then(Result::ok).unwrap_or_default(),
        };
        let tensors: BTreeMap<String, Array> =
            tensors.into_iter().map(|(name, array)| (name.into(), array)).collect();
        let (required, optional) = operation.inputs();
        let mut known: Vec<_> = required.iter().chain(optional).map(|it| it.to_string()).collect();
        let mut outputs = operation.outputs().to_vec();
        if !watched.is_empty() {
            known.extend(outputs.iter().map(|&name| gradient_name(name).to_owned()));
            outputs = watched.iter().copied().map(gradient_name).collect();
        }
        known.extend(outputs.iter().map(|name| format!("{EXPECTED}{name}")));
        if let Some(unknown) = tensors.keys().find(|name| !known.contains(name)) {
            let known = known.join(", ");
            return refuse(format!("unknown tensor: expected one of {known}, got {unknown:?}"));
        }
        if let Some(missing) = required.iter().find(|&&name| !tensors.contains_key(name)) {
            let given: Vec<_> = tensors.keys().collect();
            return refuse(format!("missing tensor: expected {missing:?}, got only {given:?}"));
        }
        let case = Self {
            name: op.to_owned(),
            attrs: attrs.to_owned(),
            operation,
            watched,
            tensors,
            tolerance: None,
            setup: Setup::default(),
            is_known_stable: false,
        };
        if case.is_backward() {
            case.check_backward()?;
        }
        Ok(case)
    }

    /// The same case, allowing this [error](crate::relative_error) instead of its type's default.
    pub fn with_tolerance(self, tolerance: f64) -> Result<Self> {
        if !(tolerance.is_finite() && tolerance >= 0.0) {
            let problem =
                format!("tolerance: expected a finite number, 0 or more, got {tolerance}");
            return Err(Error::Invalid(problem));
        }
        Ok(Self { tolerance: Some(tolerance), ..self })
    }

    /// The same, always replayed with these fusions rather than the context's.
    #[must_use]
    pub fn with_fusions(mut self, fusions: Fusions) -> Self {
        self.setup.fusion = Some(fusions.to_string());
        self
    }

    /// Whether the case was found under a `Guard`, and needs one to fail again.
    #[doc(hidden)]
    pub fn wants_guard(&self) -> bool {
        self.setup.guard
    }

    pub(crate) fn with_setup(self, setup: Setup) -> Result<Self> {
        let input = |name: &str| self.tensor(name).filter(|_| !name.starts_with(EXPECTED));
        for (name, placement) in &setup.layouts {
            let problem = match (input(name), placement) {
                (None, _) => "is not an input",
                (Some(own), Placement::Nz | Placement::View(_)) if own.quantization().is_some() => {
                    "is quantised, so it is never in NZ or a view"
                }
                (own, Placement::SameAs(other)) if own != input(other) => {
                    "differs from the input that it is the same as"
                }
                (_, Placement::SameAs(other))
                    if matches!(setup.layouts.get(other), Some(Placement::SameAs(_))) =>
                {
                    "is the same as another alias"
                }
                _ => continue,
            };
            return Err(Error::Invalid(format!("setup: {name:?} {problem}")));
        }
        setup.fusion.as_deref().map(str::parse::<Fusions>).transpose()?;
        Ok(Self { setup, ..self })
    }

    /// The same, expecting these outputs.
    pub(crate) fn expecting(mut self, outputs: &[(&str, Array)]) -> Self {
        self.tensors.extend(
            outputs.iter().map(|(name, array)| (format!("{EXPECTED}{name}"), array.clone())),
        );
        self
    }

    /// The verdict on the worst of `outputs`, or `None` if nothing is expected.
    pub(crate) fn judge(&self, outputs: &[(&str, Array)]) -> Option<Verdict> {
        let mut verdict = self.worst(outputs, self.tolerance)?;
        // The wider tolerance costs as much as the reference, so it is computed only after a
        // failure.
        if !verdict.passed()
            && self.tolerance.is_none()
            && let Some(wider) = self.wider_tolerance()
        {
            verdict = self.worst(outputs, Some(wider))?;
        }
        if verdict.passed() && self.is_copy_that_changed_bits(&outputs[0].1) {
            let changed = match outputs[0].1.quantization() {
                Some(_) => "a block",
                None => "a NaN or of a zero",
            };
            let reason = Some(format!("y: the copy changed the bits of {changed}"));
            return Some(Verdict { error: f64::INFINITY, reason, ..verdict });
        }
        if verdict.passed()
            && let Some(at) = self.zero_of_the_wrong_sign(&outputs[0].1)
        {
            let reason = Some(format!("y: element {at}: the zero has the wrong sign"));
            return Some(Verdict { error: f64::INFINITY, reason, ..verdict });
        }
        Some(verdict)
    }

    fn worst(&self, outputs: &[(&str, Array)], tolerance: Option<f64>) -> Option<Verdict> {
        Verdict::worst(self.verdicts(outputs, tolerance).into_iter().map(|(_, verdict)| verdict))
    }

    /// The verdict on each of `outputs` that is expected, by `tolerance` or else by the default.
    #[doc(hidden)]
    pub fn verdicts<'a>(
        &self,
        outputs: &[(&'a str, Array)],
        mut tolerance: Option<f64>,
    ) -> Vec<(&'a str, Verdict)> {
        let mut scale = self.operation.judging().scale;
        if self.is_backward() {
            scale = Scale::Gradient { of_zeros: self.largest_gradient() };
            tolerance.get_or_insert(default_tolerance(self.working_dtype()));
        }
        let seen = |array: &Array| {
            if self.may_lose_infinities() { infinities_as_nan(array) } else { array.clone() }
        };
        let verdicts = outputs.iter().filter_map(|&(name, ref got)| {
            let want = seen(self.expected(name)?);
            Some((name, Verdict::new(name, &seen(got), &want, scale, tolerance)))
        });
        verdicts.collect()
    }

    fn zero_of_the_wrong_sign(&self, y: &Array) -> Option<usize> {
        let expected = self.expected("y").filter(|_| self.setup.signed_zeros)?;
        let mut pairs = y.values().zip(expected.values());
        pairs.position(|(got, want)| {
            want == 0.0 && got.is_sign_negative() != want.is_sign_negative()
        })
    }

    /// The error measure treats all NaNs as equal, and both zeros, but a plain copy must keep the
    /// bits.
    fn is_copy_that_changed_bits(&self, y: &Array) -> bool {
        let source = self.operation.judging().keeps_bits_of.and_then(|name| self.tensor(name));
        let kind = |array: &Array| (array.dtype(), array.quantization());
        !self.is_backward() && source.is_some_and(|source| kind(source) == kind(y) && source != y)
    }

    /// The operation's name.
    pub fn op(&self) -> &str {
        &self.name
    }

    /// The options, as a JSON object.
    pub fn attrs(&self) -> &str {
        &self.attrs
    }

    /// The inputs and expected outputs, in order of name.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.tensors.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// The input or expected output called `name`, such as `x` or `expected.y`.
    pub fn tensor(&self, name: &str) -> Option<&Array> {
        self.tensors.get(name)
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.tensors().filter(|(name, _)| !name.starts_with(EXPECTED))
    }

    /// The first input that is a quantised weight.
    pub(crate) fn quantized_input(&self) -> Option<(&str, &Array)> {
        self.inputs().find(|(_, array)| array.quantization().is_some())
    }

    /// What a replay gives, in order.
    pub(crate) fn output_names(&self) -> Vec<&'static str> {
        if self.is_backward() {
            self.watched.iter().copied().map(gradient_name).collect()
        } else {
            self.operation.outputs().to_vec()
        }
    }

    pub(crate) fn expected(&self, output: &str) -> Option<&Array> {
        self.tensors.get(&format!("{EXPECTED}{output}"))
    }
}

fn infinities_as_nan(array: &Array) -> Array {
    let values = array.values().map(|value| if value.is_finite() { value } else { f64::NAN });
    Array::from_values(array.dtype(), array.shape(), values).expect("there is one for each element")
}
