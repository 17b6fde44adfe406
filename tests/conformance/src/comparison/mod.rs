//! Finds the first operation of a program at which two devices differ.

mod observed;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use tensorhal::observe::{Event, Finish, FiniteGuard, Observer};
use tensorhal::{Context, ErrorKind, Format, Precision};

use crate::{Array, Case, Error, Result};
use observed::{Observed, observe};

/// An observer that runs each operation again on another device, from the very same inputs, so that
/// rounding errors do not accumulate and the first difference is the operation at fault.
///
/// That operation fails, as does the first to give NaN or infinity in the sense of [`FiniteGuard`].
/// Two results differ if they are further apart than their type's
/// [tolerance](crate::default_tolerance), unless both are within it of the `f64` reference. A
/// product with a quantised weight, and a 16-bit norm, gate or rotation, has the wider tolerance of
/// the less exact device. An operation that a [`Case`] cannot express, such as a custom one or a
/// fill with an infinity, is not compared, and is only checked for being finite. Use
/// [`check_custom`](crate::check_custom) for a custom operation.
///
/// ```
/// use std::sync::Arc;
/// use tensorhal_conformance::Comparison;
///
/// let comparison = Arc::new(Comparison::against(tensorhal::open("cpu")?));
/// let device = tensorhal::open("cpu")?.with_observer(comparison.clone());
/// let x = device.exp(&device.tensor(&[1], &[50.0f32])?)?;
/// assert!(device.scope("square").mul(&x, &x).is_err());
/// let found = comparison.divergence().unwrap();
/// assert_eq!((found.operation, &*found.scope, comparison.agreed()), ("mul", "square", 1));
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
pub struct Comparison {
    other: Context,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The operation that each thread is in.
    running: HashMap<ThreadId, Option<Observed>>,
    agreed: u64,
    divergence: Option<Divergence>,
}

/// The part of a [`Divergence`] that says what is wrong.
struct Difference {
    error: f64,
    reason: String,
}

/// The operation at which two devices differed, or a value stopped being finite.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Divergence {
    /// As [`Event::name`] gives it.
    pub operation: &'static str,
    /// As [`Event::scope`] gives it.
    pub scope: String,
    /// The [`relative_error`](crate::relative_error), which is infinite for a value that is not
    /// finite.
    pub error: f64,
    /// What was found, in words.
    pub reason: String,
    /// The call in its own layouts, expecting what the other device gave, if a case can express it.
    pub case: Option<Case>,
}

impl Comparison {
    /// Compares with the device of `other`, using its fusions, precision and fallback.
    pub fn against(other: Context) -> Self {
        Self { other, state: Mutex::default() }
    }

    /// How many operations have run on both devices and agreed.
    pub fn agreed(&self) -> u64 {
        self.state().agreed
    }

    /// The first operation that differed or was not finite, if any.
    pub fn divergence(&self) -> Option<Divergence> {
        self.state().divergence.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn examine(&self, event: &Event<'_>, finish: &Finish) -> Result<Option<Divergence>> {
        let observed = self.state().running.remove(&thread::current().id()).flatten();
        let mut finding = match FiniteGuard::default().after(event, finish) {
            Err(error) if error.kind() == ErrorKind::NotFinite => {
                Some(Difference { error: f64::INFINITY, reason: error.to_string() })
            }
            outcome => outcome.map(|()| None)?,
        };
        let mut replayable = None;
        if let Some(Observed { mut case, setup }) = observed {
            let theirs = case.replay(&self.other, Format::Nd, 0)?.outputs;
            let precisions = [event.context.precision(), self.other.precision()];
            case.setup.precision = precisions.into_iter().find(|&it| it == Precision::Reduced);
            finding = self.difference(event, &case, &theirs)?.or(finding);
            self.state().agreed += u64::from(finding.is_none());
            replayable = Some(case.expecting(&theirs).with_setup(setup)?);
        }
        Ok(finding.map(|Difference { error, reason }| {
            let operation = event.name();
            let scope = event.scope.to_owned();
            Divergence { operation, scope, error, reason, case: replayable }
        }))
    }

    /// How the outputs of `event` differ from `theirs`, if they do.
    fn difference(
        &self,
        event: &Event<'_>,
        case: &Case,
        theirs: &[(&'static str, Array)],
    ) -> Result<Option<Difference>> {
        let mut ours = Vec::new();
        for (output, (name, like)) in event.outputs.iter().zip(theirs) {
            // A reduction's axis is still there in the output, and gone in a case.
            let output = match output.quantization() {
                Some(_) => (*output).clone(),
                None => event.context.contiguous(output)?.reshape(like.shape())?,
            };
            ours.push((*name, Array::download(&output)?));
        }
        let verdict = case.clone().expecting(theirs).judge(&ours);
        let Some((error, Some(element))) = verdict.map(|it| (it.error, it.reason)) else {
            return Ok(None);
        };
        let referenced = case.clone().with_reference()?;
        let [Some(own), Some(other)] = [&ours[..], theirs].map(|it| referenced.judge(it)) else {
            return Ok(Some(Difference { error, reason: element }));
        };
        let device = event.context.device();
        let against = self.other.device();
        let place = if event.scope.is_empty() { "" } else { " in " };
        let reason = format!(
            "{}{place}{} differs on {device} from {against} by {error:.1e}, where {:.0e} is allowed \
             ({element}); against the f64 reference {device} is off by {:.1e} and {against} by {:.1e}",
            event.name(),
            event.scope,
            own.tolerance,
            own.error,
            other.error
        );
        Ok((!own.passed() || !other.passed()).then_some(Difference { error, reason }))
    }
}

impl Observer for Comparison {
    fn before(&self, event: &Event<'_>) -> tensorhal::Result<()> {
        if event.parents.is_empty() {
            let observed = observe(event).map_err(into_layer_error)?;
            self.state().running.insert(thread::current().id(), observed);
        }
        Ok(())
    }

    fn after(&self, event: &Event<'_>, finish: &Finish) -> tensorhal::Result<()> {
        if !event.parents.is_empty() {
            return Ok(());
        }
        let Some(found) = self.examine(event, finish).map_err(into_layer_error)? else {
            return Ok(());
        };
        let error = tensorhal::Error::new(ErrorKind::DeviceFault, &found.reason);
        self.state().divergence.get_or_insert(found);
        Err(error)
    }
}

fn into_layer_error(error: Error) -> tensorhal::Error {
    let kind =
        if let Error::Device(error) = &error { error.kind() } else { ErrorKind::Unsupported };
    tensorhal::Error::new(kind, format_args!("while comparing: {error}"))
}

impl fmt::Debug for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comparison").field("other", &self.other).finish_non_exhaustive()
    }
}
