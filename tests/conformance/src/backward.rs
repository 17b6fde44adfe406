//! Cases that go on to a backward pass.
//!
//! The option `gradients` lists the inputs to watch, and a tensor such as `gradient.y` is the
//! gradient that an output is given. The case's outputs are then the watched inputs' gradients.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use tensorhal::{Context, DType, Format, Tensor};

use crate::operations::AnyOperation;
use crate::replay::median;
use crate::setup::Placement;
use crate::tolerance::rms;
use crate::uploaded::Uploaded;
use crate::{Array, Case, Error, Outcome, Result};

/// The option that every operation takes.
pub(crate) const GRADIENTS: &str = "gradients";

/// The name of the gradient of an input or output. It is static because an [`Outcome`]'s names are.
pub(crate) fn gradient_name(of: &'static str) -> &'static str {
    static NAMES: Mutex<BTreeMap<&str, &str>> = Mutex::new(BTreeMap::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.entry(of).or_insert_with(|| format!("gradient.{of}").leak())
}

/// The inputs of `operation` that `listed`, the value of [`GRADIENTS`], names.
pub(crate) fn watched_inputs(
    operation: &dyn AnyOperation,
    listed: &Value,
) -> Result<Vec<&'static str>, String> {
    let (required, optional) = operation.inputs();
    let inputs = [required, optional].concat();
    let mut watched = Vec::new();
    for name in listed.as_array().into_iter().flatten() {
        watched.extend(inputs.iter().find(|&input| name == input && !watched.contains(input)));
    }
    if watched.is_empty() || Some(watched.len()) != listed.as_array().map(Vec::len) {
        let inputs = inputs.join(", ");
        return Err(format!("{GRADIENTS}: expected a list of some of {inputs}, got {listed}"));
    }
    Ok(watched)
}

/// The result of a forward and a backward pass.
struct BackwardRun {
    gradients: Vec<Tensor>,
    /// Of the backward pass alone.
    time: Duration,
    /// It has counted the routes of both passes.
    taped: Context,
}

impl Case {
    pub(crate) fn is_backward(&self) -> bool {
        !self.watched.is_empty()
    }

    /// The same call as a backward case with nothing expected. `seeds` are the outputs' gradients,
    /// and the results are the gradients of `watched`.
    pub(crate) fn differentiated(&self, watched: &[&str], seeds: &[(&str, Array)]) -> Result<Self> {
        let mut attrs: Map<String, Value> =
            serde_json::from_str(&self.attrs).map_err(std::io::Error::from)?;
        attrs.insert(GRADIENTS.to_owned(), watched.into());
        let inputs = self.inputs().map(|(name, array)| (name, array.clone()));
        let tensors = inputs.chain(seeds.iter().cloned());
        Self::new(&self.name, &Value::from(attrs).to_string(), tensors)?
            .with_setup(self.setup.clone())
    }

    /// The gradients that the outputs are given.
    pub(crate) fn seeds(&self) -> impl Iterator<Item = &Array> {
        self.operation.outputs().iter().filter_map(|&output| self.tensor(gradient_name(output)))
    }

    /// What a gradient that should be all zeros is measured against, having no RMS of its own.
    pub(crate) fn largest_gradient(&self) -> f64 {
        let expected = self.output_names().into_iter().filter_map(|name| self.expected(name));
        expected.chain(self.seeds()).map(|array| rms(&array.to_vec())).fold(0.0, f64::max)
    }

    /// Gradients are `f32`, but no more exact than the least exact input.
    pub(crate) fn working_dtype(&self) -> DType {
        let has = |dtype| self.inputs().any(|(_, array)| array.dtype() == dtype);
        [DType::BF16, DType::F16].into_iter().find(|&dtype| has(dtype)).unwrap_or(DType::F32)
    }

    /// The input that `name` is the very same tensor as, or else `name`.
    pub(crate) fn original_of<'a>(&'a self, name: &'a str) -> &'a str {
        match self.setup.layouts.get(name) {
            Some(Placement::SameAs(other)) => other,
            _ => name,
        }
    }

    /// The shape of an input, and so of its gradient, before a view broadcasts it.
    pub(crate) fn shape_before_broadcast(&self, name: &str) -> Vec<usize> {
        let mut shape = self.tensors[name].shape().to_vec();
        if let Some(Placement::View(view)) = self.setup.layouts.get(self.original_of(name)) {
            let repeated = shape.iter_mut().zip(&view.steps).filter(|&(_, &step)| step == 0);
            repeated.for_each(|(size, _)| *size = (*size).min(1));
        }
        shape
    }

    /// As a replay of any other case, but only the backward pass is timed.
    pub(crate) fn measure_backward(
        &self,
        inputs: &Uploaded<'_>,
        context: &Context,
        repeat: usize,
    ) -> Result<Outcome> {
        let BackwardRun { gradients, taped, .. } = self.run_backward(inputs, context)?;
        let mut outputs = Vec::new();
        for (name, gradient) in self.output_names().into_iter().zip(gradients) {
            outputs.push((name, Array::download(&gradient)?));
        }
        let times = (0..repeat).map(|_| Ok(self.run_backward(inputs, context)?.time));
        Ok(Outcome {
            verdict: self.judge(&outputs),
            outputs,
            median: median(times.collect::<Result<_>>()?),
            routes: taped.routes(),
            declines: taped.declines(),
        })
    }

    fn run_backward(&self, inputs: &Uploaded<'_>, context: &Context) -> Result<BackwardRun> {
        let (taped, tape) = context.with_tape();
        let mut leaves = Vec::new();
        for &name in &self.watched {
            let placed = inputs.get(name);
            let is_written = self.writes_to(name);
            let leaf = if is_written {
                self.tensors[name].upload(context)?
            } else {
                first_slices(placed, &self.shape_before_broadcast(name))?
            };
            tape.watch(&leaf)?;
            // What is watched must stay as it is, so the operation writes to a copy.
            if is_written {
                taped.assign(placed, &leaf)?;
            }
            leaves.push(leaf);
        }
        let outputs = self.operation.prepare(&taped, inputs)?(&taped)?;
        let mut seeds = Vec::new();
        for (output, &name) in outputs.iter().zip(self.operation.outputs()) {
            let Some(seed) = inputs.optional(gradient_name(name)) else { continue };
            // This succeeds only for an output that does not depend on a watched input, which the
            // tape would otherwise refuse to start from.
            _ = tape.watch(output);
            let is_view = seed.format() == Format::Nd && !seed.is_contiguous() && seed.rank() >= 2;
            // The tape makes a seed contiguous, so only a step after the call can hand it a view.
            seeds.push(if is_view && output.format() == Format::Nd && output.rank() >= 2 {
                (taped.duplicate(&output.transpose(-2, -1)?)?, seed.transpose(-2, -1)?)
            } else {
                (output.clone(), seed.clone())
            });
        }
        let seeds: Vec<_> = seeds.iter().map(|(output, seed)| (output, seed)).collect();
        context.synchronize()?;
        let start = Instant::now();
        let found = tape.backward_from(&seeds)?;
        let mut gradients = Vec::new();
        for leaf in &leaves {
            gradients.push(if found.has(leaf) {
                found.of(leaf)?
            } else {
                context.zeros(leaf.shape(), DType::F32)?
            });
        }
        context.synchronize()?;
        Ok(BackwardRun { gradients, time: start.elapsed(), taped })
    }

    fn writes_to(&self, input: &str) -> bool {
        let written =
            if self.setup.in_place { &["residual"][..] } else { &["destination", "cache"] };
        written.iter().any(|name| self.original_of(name) == self.original_of(input))
    }

    /// Refuses a backward case that has nothing to start from, or watches what has no gradient.
    pub(crate) fn check_backward(&self) -> Result<()> {
        let can_be_watched =
            |array: &Array| array.dtype().is_float() && array.quantization().is_none();
        let problem = if self.seeds().next().is_none() {
            format!("missing tensor: expected {:?}", gradient_name(self.operation.outputs()[0]))
        } else if let Some(name) =
            self.watched.iter().find(|name| !self.tensor(name).is_some_and(can_be_watched))
        {
            let got = self.tensor(name).map_or("none".to_owned(), Array::summary);
            format!("{GRADIENTS}: {name}: expected floats that are not quantised, got {got}")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("{}: {problem}", self.name)))
    }
}

/// The slice of `tensor` that starts at 0 on every axis and has `shape`.
fn first_slices(tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut corner = tensor.clone();
    for (axis, &size) in shape.iter().enumerate() {
        if size != tensor.shape()[axis] {
            corner = corner.slice(axis as isize, ..size)?;
        }
    }
    Ok(corner)
}
