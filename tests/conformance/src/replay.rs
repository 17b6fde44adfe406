//! Runs a case on a device, times it and judges its outputs.

use std::time::{Duration, Instant};

use tensorhal::{Context, Decline, Format, Generator, Routes};

use crate::uploaded::Uploaded;
use crate::{Array, Case, Result, Verdict};

/// The result of replaying a case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Each output with its name: `y`, and then a norm's `sum`, a sort's `indices` or a `cache`.
    /// After a backward pass they are the gradients instead, such as `gradient.x`.
    pub outputs: Vec<(&'static str, Array)>,
    /// The verdict on the worst output, or `None` if the case expects nothing.
    pub verdict: Option<Verdict>,
    /// The median time of the warm calls, or of their backward passes, if there were any.
    pub median: Option<Duration>,
    /// The routes of one call.
    pub routes: Routes,
    /// What the device declined during that call.
    pub declines: Vec<Decline>,
}

impl Outcome {
    /// That of a replay which never reached its end.
    pub(crate) fn empty() -> Self {
        let routes = Routes::default();
        Self { outputs: Vec::new(), verdict: None, median: None, routes, declines: Vec::new() }
    }
}

impl Case {
    /// Runs the case once for its outputs, and `repeat` more times for its speed.
    ///
    /// Float inputs of rank 2 or more are first put in `format`, and weights are then packed, as
    /// are quantised inputs. A time leaves that out, and includes allocating the outputs and
    /// synchronising. A case saved by the kit brings its own layouts, fusions and precision.
    pub fn replay(&self, context: &Context, format: Format, repeat: usize) -> Result<Outcome> {
        let context = &self.policy_on(context)?;
        Uploaded::new(self, context, format)
            .and_then(|inputs| self.measure(&inputs, context, repeat))
            .map_err(|error| error.in_operation(&self.name))
    }

    /// The median time of `repeat` warm replays of the call's graph, each with new seeds.
    pub(crate) fn time_graph(
        &self,
        context: &Context,
        format: Format,
        repeat: usize,
    ) -> Result<Option<Duration>> {
        let context = &self.policy_on(context)?;
        let inputs = Uploaded::new(self, context, format)?;
        let (mut graph, _outputs) = context.capture(self.operation.prepare(context, &inputs)?)?;
        let mut seeds = Generator::new(0);
        graph.replay()?;
        median_time(context, repeat, || graph.reseed(&mut seeds).and_then(|()| graph.replay()))
    }

    fn policy_on(&self, context: &Context) -> Result<Context> {
        let fusions = self.setup.fusion.as_deref().map_or(Ok(context.fusions()), str::parse)?;
        let precision = self.setup.precision.unwrap_or(context.precision());
        Ok(context.with_fusions(fusions).with_precision(precision))
    }

    fn measure(&self, inputs: &Uploaded<'_>, context: &Context, repeat: usize) -> Result<Outcome> {
        if self.is_backward() {
            return self.measure_backward(inputs, context, repeat);
        }
        let mut call = self.operation.prepare(context, inputs)?;
        let counted = context.with_new_counts();
        let mut outputs = Vec::new();
        for (&name, tensor) in self.operation.outputs().iter().zip(call(&counted)?) {
            outputs.push((name, Array::download(&tensor)?));
        }
        Ok(Outcome {
            verdict: self.judge(&outputs),
            outputs,
            median: median_time(context, repeat, || call(context))?,
            routes: counted.routes(),
            declines: counted.declines(),
        })
    }
}

/// Each time includes the wait for the device.
fn median_time<T>(
    context: &Context,
    repeat: usize,
    mut work: impl FnMut() -> tensorhal::Result<T>,
) -> Result<Option<Duration>> {
    context.synchronize()?;
    let mut times = Vec::new();
    for _ in 0..repeat {
        let start = Instant::now();
        let _results = work()?;
        context.synchronize()?;
        times.push(start.elapsed());
    }
    Ok(median(times))
}

/// The middle time, or the mean of the middle two.
pub(crate) fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort_unstable();
    Some((*times.get(times.len() / 2)? + times[(times.len() - 1) / 2]) / 2)
}
